"""Contact sheets: grids of titled images, each at its original resolution."""

import functools
import math
import os
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from jaxcnn.errors import JaxcnnError
from jaxcnn.images.display import DisplayArray
from jaxcnn.images.pixels import composite_on_white, convert_to_float, convert_to_uint8
from jaxcnn.images.read import ImageSource, read_pixels

_MARGIN = 8
_FONT_SIZE = 14
_MAX_TITLE_LENGTH = 28
_TITLE_HEIGHT = _FONT_SIZE + 2 * _MARGIN

Panel = tuple[str, np.ndarray]  # title, image


@functools.cache
def find_font(text: str) -> str:
    """Return the path of a font with a glyph for every character of `text`, or of DejaVu Sans."""
    default_path = font_manager.findfont("DejaVu Sans")
    installed_fonts = sorted(font_manager.fontManager.ttflist, key=lambda font: font.weight != 400)
    # The Last Resort font maps every character to a placeholder glyph.
    installed_paths = [font.fname for font in installed_fonts if "Last Resort" not in font.name]
    for path in filter(os.path.exists, [default_path, *installed_paths]):
        font = font_manager.get_font(path)
        if all(font.get_char_index(ord(character)) for character in text):
            return str(path)
    return str(default_path)


def shorten_title(text: str) -> str:
    """Omit the middle of a long name, which would widen every column."""
    half = _MAX_TITLE_LENGTH // 2
    return text if len(text) <= _MAX_TITLE_LENGTH else f"{text[:half]}…{text[-half:]}"


def draw_sheet(rows: Sequence[Sequence[Panel]]) -> np.ndarray:
    """Return a float32 image of `rows` on white, in columns of equal width."""
    panels = [panel for row in rows for panel in row]
    fonts = {title: ImageFont.truetype(find_font(title), _FONT_SIZE) for title, _ in panels}
    max_image_width = max(image.shape[1] for _, image in panels)
    max_title_width = max(math.ceil(font.getlength(title)) for title, font in fonts.items())
    column_width = _MARGIN + max(max_image_width, max_title_width)
    column_count = max(map(len, rows))
    row_heights = [_TITLE_HEIGHT + max(image.shape[0] for _, image in row) for row in rows]
    sheet_width = _MARGIN + column_width * column_count
    sheet_height = sum(row_heights) + _MARGIN
    sheet = Image.new("RGB", (sheet_width, sheet_height), "white")
    for row_index, row in enumerate(rows):
        top = sum(row_heights[:row_index])
        for column_index, (title, image) in enumerate(row):
            left = _MARGIN + column_index * column_width
            ImageDraw.Draw(sheet).text((left, top + _MARGIN), title, "black", fonts[title])
            pixels = convert_to_uint8(composite_on_white(convert_to_float(image)))
            sheet.paste(Image.fromarray(pixels), (left, top + _TITLE_HEIGHT))
    return convert_to_float(np.asarray(sheet)).view(DisplayArray)


def side_by_side(images: Mapping[str, ImageSource]) -> np.ndarray:
    """Draw images in one row, each at its own size under a title.

    Args:
        images: A mapping from each title to a path, a PIL image or an array.

    Returns:
        The contact sheet, as a float32 RGB image.

    Raises:
        JaxcnnError: If `images` is empty, or an image cannot be read.

    Example:
        >>> sheet = jaxcnn.side_by_side({"content": "content.png", "style": "style.png"})
        >>> jaxcnn.save_image(sheet, "inputs.png")
    """
    if not images:
        raise JaxcnnError("`images` is empty; pass at least one image")
    return draw_sheet([[(title, read_pixels(image)) for title, image in images.items()]])
