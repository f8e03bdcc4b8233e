"""A contact sheet of drafts of one content image, for several styles and strengths."""

import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Unpack

import numpy as np

from jaxcnn.config.settings import StyleSettings
from jaxcnn.errors import JaxcnnError
from jaxcnn.images.directory import decode_name
from jaxcnn.images.display import encode_png
from jaxcnn.images.gallery import resolve_style
from jaxcnn.images.pixels import Size, get_size, resize_image, scale_size
from jaxcnn.images.read import read_pixels
from jaxcnn.images.sheet import Panel, draw_sheet, shorten_title
from jaxcnn.images.sources import convert_to_list, expand_directories, filter_paths
from jaxcnn.models.vgg import Variables
from jaxcnn.perceptual.inputs import prepare_input_image
from jaxcnn.style.config import StyleConfig
from jaxcnn.style.optimization.cache import StyleCache
from jaxcnn.style.optimization.stylizer import Stylizer
from jaxcnn.types import PathLike
from jaxcnn.workflows.commands import format_stylize_command

MAX_CELL_COUNT = 200
_CELL_LENGTH = 256
_COLUMN_COUNT = 6
_LAST_STAGE_STEP_COUNT = 4


@dataclass(frozen=True)
class PreviewCell:
    """One draft of a contact sheet.

    Attributes:
        number: The number that the sheet shows above the draft, from 1.
        style: The path of the style image.
        strength: The setting `strength`.
        image: The draft's float32 pixels.
        command: The shell command that makes the full result.
    """

    number: int
    style: Path
    strength: float
    image: np.ndarray = field(repr=False)
    command: str


@dataclass(frozen=True)
class Preview:
    """The result of `preview`. A notebook displays its sheet.

    Attributes:
        sheet: The float32 image of all cells, in which an unfinished one is gray.
        cells: The finished cells.
        cell_count: The number of cells when all are finished.
    """

    sheet: np.ndarray = field(repr=False)
    cells: list[PreviewCell]
    cell_count: int

    def _repr_png_(self) -> bytes:
        return encode_png(self.sheet)


def _create_draft_config(config: StyleConfig) -> StyleConfig:
    """Return the settings that follow the run of `config` until shortly into its second stage.

    The first stage decides the layout of the colors and strokes, so a draft runs all of it.
    """
    draft = StyleConfig.load(config, size=_CELL_LENGTH)
    if config.transform == "lut" or not config.coarse_to_fine:
        return draft
    return StyleConfig.load(draft, steps=_LAST_STAGE_STEP_COUNT)


def _create_thumbnail(path: Path, pixels: np.ndarray, cell_size: Size) -> Panel:
    size = get_size(pixels)
    factor = min(cell_size[0] / size[0], cell_size[1] / size[1])
    return shorten_title(decode_name(path)), resize_image(pixels, scale_size(size, factor))


def _draw_cells(
    content: Panel, styles: list[Panel], strengths: list[float], cells: list[PreviewCell]
) -> np.ndarray:
    """Draw each style followed by its drafts, with as many styles in a row as fit."""
    placeholder = np.full((*get_size(content[1]), 3), 0.9, np.float32)
    panels = []
    for style_index, style in enumerate(styles):
        panels.append(style)
        for index, strength in enumerate(strengths, style_index * len(strengths)):
            image = cells[index].image if index < len(cells) else placeholder
            panels.append((f"{index + 1}: strength {strength:g}", image))
    group_length = len(strengths) + 1
    row_length = group_length * max(1, _COLUMN_COUNT // group_length)
    rows = [panels[start : start + row_length] for start in range(0, len(panels), row_length)]
    return draw_sheet([[content], *rows])


def preview(
    content: PathLike,
    style: PathLike | Sequence[PathLike],
    config: PathLike | None = None,
    *,
    strengths: Sequence[float] = (),
    weights: PathLike | Variables | None = None,
    cache: StyleCache | None = None,
    on_update: Callable[[Preview], None] = lambda _: None,
    cancel: threading.Event | None = None,
    **settings: Unpack[StyleSettings],
) -> Preview:
    """Draw a contact sheet with a small draft for each style and strength.

    Args:
        content: The path of the content image. Of a clip, the first frame is used.
        style: The path of a style image or of a directory of them, a painting's name, or several.
        config: The recipe name or TOML path of the full results. None selects the defaults.
        strengths: The values of `strength` to try. By default, it is that of the settings.
        weights: A file of VGG weights, or the result of `load_vgg`. By default, they are downloaded
            once.
        cache: A `StyleCache` that other calls share, or None.
        on_update: A callback that receives the sheet so far, at the start and after each cell.
        cancel: An event that, once set, has the effect of Ctrl-C at the next step.
        **settings: Fields of `StyleConfig` for the full results, which override `config`.

    Returns:
        The sheet and its cells. No file is written.

    Raises:
        JaxcnnError: If a setting, an image or the weights are invalid, or there are over 200 cells.

    Example:
        >>> result = jaxcnn.preview("content.png", "style.png", "photo", strengths=[0.5], steps=1)
        >>> result.cells[0].command.split()[-6:]
        ['--strength', '0.5', '--config', 'photo', '--steps', '1']
    """
    full_config = StyleConfig.load(config, **settings)
    strengths = [
        StyleConfig.load(full_config, strength=strength).strength
        for strength in convert_to_list(strengths) or [full_config.strength]
    ]
    style_paths = expand_directories(style)
    if not style_paths or len(filter_paths(content, *style_paths)) <= len(style_paths):
        raise JaxcnnError("content and style must be paths, which the cells' commands name")
    cell_count = len(style_paths) * len(strengths)
    if cell_count > MAX_CELL_COUNT:
        raise JaxcnnError(
            f"{len(style_paths)} styles at {len(strengths)} strengths exceed the limit of "
            f"{MAX_CELL_COUNT} cells"
        )
    create_stylizer = functools.partial(
        Stylizer,
        config=_create_draft_config(full_config),
        weights=weights,
        cache=cache or StyleCache(),
    )
    stylizer = create_stylizer(style_paths[0])
    content_image = stylizer.read_content(content)
    size = content_image.result_size
    content_panel = _create_thumbnail(Path(content), content_image.pixels, size)
    style_panels = [
        _create_thumbnail(
            path,
            prepare_input_image(
                read_pixels(resolve_style(path)), f"style image {path}", full_config
            ),
            size,
        )
        for path in style_paths
    ]
    stylizer.load()

    shared_options = {
        "config": filter_paths(config),
        "weights": filter_paths(weights),
        **{name: getattr(full_config, name) for name in settings if name != "strength"},
    }
    cells: list[PreviewCell] = []

    def report_sheet() -> Preview:
        result = Preview(
            _draw_cells(content_panel, style_panels, strengths, cells), [*cells], cell_count
        )
        on_update(result)
        return result

    result = report_sheet()
    for style_path in style_paths:
        for strength in strengths:
            stylizer = create_stylizer(style_path, strength=strength)
            image = stylizer(content_image.pixels, cancel=cancel).image
            options = {"content": content, "style": style_path, "strength": strength}
            command = format_stylize_command(options | shared_options)
            cells.append(PreviewCell(len(cells) + 1, style_path, strength, image, command))
            result = report_sheet()
    return result
