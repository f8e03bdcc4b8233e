"""Random training examples for the learned optimizer, generated on the device.

A data set has few styles. Random filters turn its images into the flat colors, outlines and
palettes of other styles. Random masks and loss weights cover the settings that users change.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcnn import ops
from jaxcnn.perceptual.statistics import Image

_MAX_ZOOM = 2.2
_MAX_PADDING_FRACTION = 1 / 6


class Example(NamedTuple):
    content_image: Image
    style_image: Image
    regions: Float[Array, "h w 1"]
    detail_weights: Float[Array, "h w 1"]
    valid_size: ops.ValidSize
    strength: Array  # It is at most 1. A higher strength is a lower `weight_factors[0]`.
    # The factors of the whole content term, of its features, of its edges, and of the smoothness.
    weight_factors: Float[Array, "4"]


def resize_square(image: Array, size: int) -> Array:
    return jax.image.resize(image, (size, size, image.shape[-1]), "lanczos3").clip(0)


def _sample_choice(
    key: PRNGKeyArray, probability: float, chosen: Array, default: Array | float
) -> Array:
    return jnp.where(jax.random.bernoulli(key, probability), chosen, default)


def _sample_crop(key: PRNGKeyArray, image: Image, crop_size: int) -> Image:
    """Crop at a random scale, which is most often near that of the whole image."""
    zoom_key, offset_key = jax.random.split(key)
    zoom = 1 + (_MAX_ZOOM - 1) * jax.random.uniform(zoom_key) ** 3
    offset = jax.random.uniform(offset_key, (2,)) * crop_size * (zoom - 1)
    scale = jnp.full(2, zoom * crop_size / len(image))
    shape = (crop_size, crop_size, 3)
    return jax.image.scale_and_translate(image, shape, (0, 1), scale, -offset, "lanczos3")


def _blur_image(image: Image, factor: int) -> Image:
    small = jax.image.resize(image, (len(image) // factor,) * 2 + (3,), "linear")
    return jax.image.resize(small, image.shape, "cubic")


def _map_colors(key: PRNGKeyArray, image: Image) -> Image:
    """Apply a random affine map about the mean color, and a random sinusoidal distortion."""
    noise = jax.random.normal(key, (11, 3))
    mean = image.mean((0, 1))
    centered = image - mean
    distortion = jnp.sin(centered @ (5 * noise[3:6])) @ (0.05 * noise[6:9] * noise[9, 0])
    mapped = centered @ (jnp.eye(3) + 0.4 * noise[:3]) * jnp.exp(0.1 + 0.35 * noise[9, 1])
    return mapped + distortion + mean + 0.1 * noise[10]


def _filter_style(key: PRNGKeyArray, image: Image) -> Image:
    keys = iter(jax.random.split(key, 12))
    amounts = jax.random.uniform(next(keys), (3,))
    smooth = _blur_image(image, 2)
    outlines = jax.nn.sigmoid(60 * (smooth - _blur_image(image, 4)).mean(2, keepdims=True) + 3)
    image = _sample_choice(next(keys), 0.3, image + 1.5 * amounts[0] * (image - smooth), image)
    level_count = 2 + 4 * amounts[1]
    posterized = _blur_image(image, 3) * level_count
    posterized = jnp.floor(posterized) + jax.nn.sigmoid(25 * (posterized % 1 - 0.5))
    image = _sample_choice(
        next(keys), 0.2, posterized / level_count + 0.2 * (image - smooth), image
    )
    image = _sample_choice(next(keys), 0.06, 0.85 + 0.15 * image, image)
    image = _sample_choice(next(keys), 0.25, image * outlines, image)
    image = _sample_choice(next(keys), 0.1, 1 - image, image)
    image = _sample_choice(next(keys), 0.55, _map_colors(next(keys), image), image)
    image = _sample_choice(next(keys), 0.15, image + (image - image.mean(2, keepdims=True)), image)
    image = _sample_choice(next(keys), 0.08, image.mean(2, keepdims=True), image)
    return _sample_choice(next(keys), 0.3, image.swapaxes(0, 1), image)


def _sample_ellipse(key: PRNGKeyArray, size: int) -> Float[Array, "h w 1"]:
    """Return a mask of a random ellipse with a soft edge."""
    center, radius_draws = jax.random.uniform(key, (2, 2))
    radii = (0.07 + 0.35 * radius_draws[0]) * jnp.array([1, 0.6 + 0.5 * radius_draws[1]])
    offsets = (jnp.linspace(0, 1, size)[:, None] - center) / radii
    distance = jnp.hypot(offsets[:, None, :1], offsets[None, :, 1:])
    return jnp.square(((1.2 - distance) / 0.6).clip(0, 1))


def sample_example(
    key: PRNGKeyArray, content_image: Image, style_image: Image, crop_size: int
) -> Example:
    keys = iter(jax.random.split(key, 20))
    images = jnp.stack([content_image, style_image])
    content_image, style_image = _sample_choice(next(keys), 0.15, images[::-1], images)
    content_image = _sample_crop(next(keys), content_image, crop_size)
    content_image = _sample_choice(
        next(keys), 0.25, _map_colors(next(keys), content_image), content_image
    )
    style_image = _filter_style(next(keys), _sample_crop(next(keys), style_image, crop_size))
    images = jnp.stack([content_image, style_image]).clip(0, 1)
    content_image, style_image = _sample_choice(
        next(keys), 0.06, images.mean(3, keepdims=True), images
    )

    noise = jax.random.normal(next(keys), (5,))
    excluded = (8 * _sample_ellipse(next(keys), crop_size)).clip(0, 1)
    face_weights = _sample_ellipse(next(keys), crop_size) * jnp.exp(noise[4])
    padding = jax.random.randint(next(keys), (2,), 0, int(_MAX_PADDING_FRACTION * crop_size))
    strength = _sample_choice(next(keys), 0.2, jax.random.uniform(next(keys), minval=0.15), 1.0)
    weight_factors = jnp.exp(noise[:4] * jnp.array([0.6, 0.5, 0.6, 0.4]))
    return Example(
        content_image=content_image,
        style_image=style_image,
        regions=1 - _sample_choice(next(keys), 0.15, excluded, 0.0),
        detail_weights=_sample_choice(next(keys), 0.5, face_weights, 0.0),
        valid_size=crop_size - (padding if crop_size > 32 else jnp.zeros_like(padding)),
        strength=strength,
        weight_factors=weight_factors.at[0].divide(strength),
    )
