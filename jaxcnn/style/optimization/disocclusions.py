"""The initial values of the pixels that a frame reveals.

A frame has too few steps to draw strokes from nothing, so they start with the style's own.
"""

import numpy as np

from jaxcnn.images.pixels import Size, get_size
from jaxcnn.style.temporal import Propagation
from jaxcnn.video.motion import blur_image

# A result has about this fraction of the local contrast of its content.
_CONTENT_GAIN = 0.7
# These are fractions of the frame's longer dimension.
_PATCH_LENGTH = 1 / 10
_TEXTURE_BLUR_SIGMA = 1 / 80
_COLOR_BLUR_SIGMA = 1 / 50
# A larger value in a high-pass image is an outline of the style's subject rather than a stroke.
_MAX_TEXTURE_DEVIATIONS = 2


def create_texture(style_image: np.ndarray, size: Size, seed: int) -> np.ndarray:
    """Return a mosaic of random patches of the style's strokes, too small to show its subject."""
    strokes = style_image - blur_image(style_image, _TEXTURE_BLUR_SIGMA * max(size))
    limit = _MAX_TEXTURE_DEVIATIONS * strokes.std() + 1e-6
    strokes = limit * np.tanh(strokes / limit)
    length = min(max(4, round(_PATCH_LENGTH * max(size))), *get_size(strokes))
    rng = np.random.default_rng(seed)

    def sample_patch() -> np.ndarray:
        top, left = rng.integers(np.subtract(get_size(strokes), length - 1))
        return strokes[top : top + length, left : left + length]

    row_count, column_count = (-(-dimension // length) for dimension in size)
    rows = [np.hstack([sample_patch() for _ in range(column_count)]) for _ in range(row_count)]
    return np.vstack(rows)


def sample_texture(texture: np.ndarray, size: Size, offset: np.ndarray) -> np.ndarray:
    """Return the region of the repeated `texture` that starts at the (column, row) `offset`."""
    column, row = offset.round().astype(int)
    rows = texture.take(row + np.arange(size[0]), 0, mode="wrap")
    return rows.take(column + np.arange(size[1]), 1, mode="wrap")


def fill_disocclusions(
    propagation: Propagation, content_image: np.ndarray, texture: np.ndarray
) -> np.ndarray:
    """Start each new pixel from the content, with `texture` and the colors of the valid pixels."""
    change = propagation.image - _CONTENT_GAIN * propagation.reference_image
    weights = propagation.confidence + 1e-3
    sigma = _COLOR_BLUR_SIGMA * max(get_size(content_image))
    color_change = blur_image(weights * change, sigma) / blur_image(weights, sigma)
    fill = _CONTENT_GAIN * content_image + color_change + texture
    return (fill + propagation.confidence * (propagation.image - fill)).clip(0, 1)
