"""Label-preserving random image augmentations, as pure functions of a PRNG key."""

from typing import Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxcnn.ops import convert_to_unit_range
from jaxcnn.validation import check_choice, check_image_shape

Image = Float[Array, "h w 3"]
Flip = Literal["none", "horizontal", "both", "alternate"]

# The first matrix projects an RGB color onto the gray axis. The second rotates the orthogonal
# component by 90 degrees about that axis.
_GRAY_PROJECTION = np.full((3, 3), 1 / 3, np.float32)
_QUARTER_TURN = (np.roll(np.eye(3), 1, 1) - np.roll(np.eye(3), -1, 1)) / np.sqrt(3)


def translate_image(
    images: Float[Array, "*batch h w 3"], offset: ArrayLike, max_offset: int
) -> Array:
    """Move the crop window by `offset`, which is (down, right) in pixels, with reflect padding."""
    batch_ndim = images.ndim - 3
    padding = [(0, 0)] * batch_ndim + [(max_offset, max_offset)] * 2 + [(0, 0)]
    padded = jnp.pad(images, padding, mode="reflect")
    top, left = jnp.asarray(offset) + max_offset
    start_indices = (*[0] * batch_ndim, top, left, 0)
    return jax.lax.dynamic_slice(padded, start_indices, images.shape)


def warp_image(image: Image, degrees: ArrayLike, scale: ArrayLike, offset: ArrayLike) -> Image:
    """Rotate counterclockwise and scale about a point that is `offset` pixels from the center.

    It samples the nearest pixel, because bilinear interpolation would blur every training image
    and no test image.
    """
    center = (np.array(image.shape[:2], np.float32) - 1) / 2
    y, x = np.indices(image.shape[:2], np.float32) - center[:, None, None]
    cos = jnp.cos(jnp.radians(degrees)) / scale
    sin = jnp.sin(jnp.radians(degrees)) / scale
    pivot = center + jnp.asarray(offset)
    coordinates = [pivot[0] + cos * y + sin * x, pivot[1] + cos * x - sin * y]

    def resample_channel(channel: Array) -> Array:
        return map_coordinates(channel, coordinates, order=0, mode="mirror")

    return jax.vmap(resample_channel, in_axes=2, out_axes=2)(image)


def rotate_hue(colors: Float[Array, "*shape 3"], turns: ArrayLike) -> Array:
    """Rotate RGB `colors` about the gray axis. A third of a turn maps red to green."""
    angle = 2 * jnp.pi * turns
    rotation = (
        _GRAY_PROJECTION
        + jnp.cos(angle) * (np.eye(3) - _GRAY_PROJECTION)
        + jnp.sin(angle) * _QUARTER_TURN
    )
    return colors @ rotation


def cover_square(image: Image, width: int, key: PRNGKeyArray) -> Image:
    """Fill a random square that lies within `image` with gray (DeVries and Taylor, 2017)."""
    size = np.array(image.shape[:2])
    corner = jax.random.randint(key, (2,), 0, np.maximum(size - width, 0) + 1)
    offsets = jnp.indices(image.shape[:2]) - corner[:, None, None]
    return jnp.where(((offsets >= 0) & (offsets < width)).all(0)[..., None], 0.5, image)


def augment(
    key: PRNGKeyArray,
    images: ArrayLike,
    parities: ArrayLike | None = None,
    *,
    flip: Flip = "none",
    shift: int = 0,
    rotate: float = 0,
    crop: float = 0,
    zoom: float = 0,
    hue: float = 0,
    brightness: float = 0,
    contrast: float = 0,
    cutout: int = 0,
    noise: float = 0,
) -> Float[Array, "n h w 3"]:
    """Augment each image of a batch independently. The function is pure.

    Each amount is a maximum, and 0 disables its augmentation. Under `jit`, the keyword-only
    arguments must be static.

    Args:
        key: The PRNG key.
        images: A batch of shape (count, height, width, 3), as uint8 or as floats in [0, 1].
        parities: `Batch.parities`, which selects the images that `flip="alternate"` flips. Without
            it, they are selected at random.
        flip: "none", "horizontal" or "both" for random flips along those axes, or "alternate" for a
            horizontal flip in alternate epochs.
        shift: The translation in any direction, in whole pixels.
        rotate: The rotation in either direction, in degrees.
        crop: The fraction of the width and height that a crop removes before resizing.
        zoom: The change of scale; 0.1 gives factors from 0.9 to 1.1.
        hue: The hue rotation in either direction, in turns; 0.5 allows any hue.
        brightness: The change of brightness; 0.1 gives factors from 0.9 to 1.1.
        contrast: The change of contrast; 0.1 gives factors from 0.9 to 1.1.
        cutout: The width in pixels of a gray square that covers a random part of every image.
        noise: The standard deviation of Gaussian noise, which is the same for every image.

    Returns:
        The augmented batch, with the shape of `images`, as floats in [0, 1].

    Raises:
        JaxcnnError: If the shape, dtype or value range of `images` is invalid.

    Example:
        >>> images = np.zeros((2, 8, 8, 3), np.uint8)
        >>> jaxcnn.augment(jax.random.key(0), images, flip="horizontal").dtype
        dtype('float32')
    """

    def augment_image(key: PRNGKeyArray, image: Image, parity: Array | None) -> Image:
        uniform_key, noise_key = jax.random.split(key)
        # Each augmentation has its own samples in [-1, 1), so that enabling one does not change
        # the others.
        samples = jax.random.uniform(uniform_key, (6, 2), minval=-1)
        flip_samples = samples[0]
        shift_samples = samples[1]
        crop_offset_samples = samples[2]
        rotation_sample = samples[3, 0]
        crop_sample = samples[3, 1]
        zoom_sample = samples[4, 0]
        hue_sample = samples[4, 1]
        brightness_sample = samples[5, 0]
        contrast_sample = samples[5, 1]

        if flip != "none":
            should_flip = (
                parity if flip == "alternate" and parity is not None else flip_samples[0] > 0
            )
            image = jnp.where(should_flip, image[:, ::-1], image)
        if flip == "both":
            image = jnp.where(flip_samples[1] > 0, image[::-1], image)
        if shift:
            shift_offset = jnp.round(shift_samples * (shift + 0.5)).astype(int)
            image = translate_image(image, shift_offset, shift)
        if rotate or crop or zoom:  # These are combined, because each resampling loses detail.
            crop_fraction = crop * abs(crop_sample)
            crop_offset = crop_offset_samples * crop_fraction * np.array(image.shape[:2]) / 2
            degrees = rotate * rotation_sample
            scale = (1 + zoom * zoom_sample) / (1 - crop_fraction)
            image = warp_image(image, degrees, scale, crop_offset)
        if hue:
            image = rotate_hue(image, hue * hue_sample)
        if contrast:
            image = image.mean() + (1 + contrast * contrast_sample) * (image - image.mean())
        if brightness:
            image *= 1 + brightness * brightness_sample
        if cutout:
            image = cover_square(image, cutout, jax.random.fold_in(noise_key, 1))
        if noise:
            image += noise * jax.random.normal(noise_key, image.shape)
        return image.clip(0, 1)

    check_choice("flip", flip, get_args(Flip))
    images = convert_to_unit_range(images)
    check_image_shape(images.shape, batched=True)
    keys = jax.random.split(key, len(images))
    parity_array = None if parities is None else jnp.asarray(parities)
    return jax.vmap(augment_image)(keys, images, parity_array)
