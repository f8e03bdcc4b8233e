"""Preparation of the images that enter the perceptual loss."""

import numpy as np

from jaxcnn.errors import JaxcnnError
from jaxcnn.images.gallery import resolve_style
from jaxcnn.images.pixels import fill_transparent_pixels, get_size, split_alpha
from jaxcnn.images.read import ImageSource, read_pixels
from jaxcnn.images.sources import describe_source
from jaxcnn.perceptual.config import LossConfig


def prepare_input_image(
    pixels: np.ndarray, name: str, config: LossConfig, trim_fraction: float = 0
) -> np.ndarray:
    """Validate `pixels`, which messages call `name`, trim its edges and fill its hidden colors."""
    height, width = get_size(pixels)
    if min(height, width) < config.min_image_size:
        raise JaxcnnError(
            f"{name} is too small ({width}x{height}): "
            f"the selected layers require at least {config.min_image_size} pixels per dimension"
        )
    row_margin = int(trim_fraction * height)
    column_margin = int(trim_fraction * width)
    pixels = pixels[row_margin : height - row_margin, column_margin : width - column_margin]
    _, alpha = split_alpha(pixels)
    if alpha is not None and not alpha.any():
        raise JaxcnnError(f"{name} is fully transparent")
    return fill_transparent_pixels(pixels)


def read_style_image(source: ImageSource, config: LossConfig) -> np.ndarray:
    name = describe_source(source, "style image")
    return prepare_input_image(read_pixels(resolve_style(source)), name, config, config.trim)
