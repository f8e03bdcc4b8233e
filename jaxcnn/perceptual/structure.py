"""The pixel-space part of the content term, which preserves edges everywhere and faces in detail.

VGG's deep features tolerate color bleeding across an outline, and local artifacts on a face. These
terms compare finite differences instead, on a Gaussian pyramid. Differences do not constrain the
mean color of a region, so it still takes the style's palette.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxcnn import ops
from jaxcnn.perceptual.statistics import Image

# The weights of the pyramid's levels, finest first.
# At the coarsest levels, any change of chroma has a small cost, which limits color bleeding.
_CHROMA_LEVEL_WEIGHTS = (0, 0, 0, 0.02, 0.06)
_DETAIL_LEVEL_WEIGHTS = (0.25, 1, 1, 1, 0.5)
# An edge with this color difference is clear. Requiring more would only override a pale palette.
_SUFFICIENT_CONTRAST = 0.2
_BINOMIAL_KERNEL = np.outer([1, 3, 3, 1], [1, 3, 3, 1]) / 64


class StructureTargets(NamedTuple):
    """The content image, and the weights with which its edges and its details are preserved."""

    content_image: Image
    edge_weight: Array
    detail_weights: Float[Array, "h w 1"]


def _downsample_image(x: Array) -> Array:
    kernel = _BINOMIAL_KERNEL[..., None, None] * np.eye(x.shape[-1])
    return ops.conv2d(x, jnp.asarray(kernel, x.dtype), stride=2, padding="valid")


def _build_coarse_levels(x: Array) -> list[Array]:
    """Return the levels of the Gaussian pyramid after the first, while they have differences."""
    levels = [x]
    while len(levels) < len(_DETAIL_LEVEL_WEIGHTS) and min(levels[-1].shape[:2]) >= 6:
        levels.append(_downsample_image(levels[-1]))
    return levels[1:]


def _stack_levels(levels: list[Array]) -> Array:
    """Join the levels from top to bottom, so that they share each compiled kernel."""
    width = levels[0].shape[1]
    return jnp.concatenate([ops.pad(x, ((0, 0), (0, width - x.shape[1]))) for x in levels])


def _compute_differences(image: Image) -> tuple[Image, Image]:
    return image[1:, :-1] - image[:-1, :-1], image[:-1, 1:] - image[:-1, :-1]


def _compute_inner_products(left: tuple[Image, Image], right: tuple[Image, Image]) -> Array:
    return (left[0] * right[0] + left[1] * right[1]).sum(2, keepdims=True)


def _compute_edge_errors(image: Image, content_image: Image) -> Array:
    """Penalize only the contrast that an edge loses, so that flat areas are free for strokes."""
    differences = _compute_differences(image)
    target_differences = _compute_differences(content_image)
    target_energy = _compute_inner_products(target_differences, target_differences)
    inverse_norm = jax.lax.rsqrt(target_energy + 1e-4)
    required_contrast = jnp.minimum(target_energy * inverse_norm, _SUFFICIENT_CONTRAST)
    contrast = _compute_inner_products(differences, target_differences) * inverse_norm
    return jnp.square(jax.nn.relu(required_contrast - contrast))


def _compute_energy(image: Image) -> Array:
    differences = _compute_differences(image)
    return _compute_inner_products(differences, differences)


def _sum_level_means(
    errors: Array, level_heights: list[int], level_indices: range, valid_size: ops.ValidSize
) -> Array:
    """Sum the mean of each level's valid region. `errors` has the layout of `_stack_levels`."""
    levels = np.repeat(level_indices, level_heights)[:-1, None, None]
    rows = np.concatenate([np.arange(height) for height in level_heights])[:-1, None, None]
    # Each level turns a length n into n // 2 - 1, and its differences have one position less.
    height, width = (((length + 2) >> levels) - 3 for length in valid_size)
    is_valid = (rows < height) & (np.arange(errors.shape[1])[:, None] < width)
    return jnp.where(is_valid, errors / jnp.maximum(height * width, 1), 0).sum()


def compute_structure_error(
    image: Image, targets: StructureTargets, valid_size: ops.ValidSize | None
) -> Array:
    """Return the weighted sum of the mean edge and detail errors at each level of the pyramid.

    The finest level has no edge term, and so is left to the brush strokes.
    """
    content_image, edge_weight, detail_weights = targets
    valid_size = ops.get_valid_size(image, valid_size)
    errors = (
        _DETAIL_LEVEL_WEIGHTS[0] * detail_weights[1:, 1:] * _compute_energy(image - content_image)
    )
    total = _sum_level_means(errors, [len(image)], range(1), valid_size)
    pyramids = [_build_coarse_levels(x) for x in (image, content_image, detail_weights)]
    if not pyramids[0]:
        return total
    heights = [len(level) for level in pyramids[0]]
    level_indices = range(1, len(heights) + 1)
    image, content_image, detail_weights = map(_stack_levels, pyramids)
    detail_factors, chroma_factors = (
        np.repeat(np.array(weights, np.float32)[level_indices], heights)[:-1, None, None]
        for weights in (_DETAIL_LEVEL_WEIGHTS, _CHROMA_LEVEL_WEIGHTS)
    )
    change = image - content_image
    chroma_change = change - change.mean(2, keepdims=True)
    errors = detail_weights[1:, 1:] * _compute_energy(change) * detail_factors
    errors += edge_weight * (
        chroma_factors * _compute_energy(chroma_change) + _compute_edge_errors(image, content_image)
    )
    return total + _sum_level_means(errors, heights, level_indices, valid_size)
