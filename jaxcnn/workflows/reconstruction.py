"""Image reconstruction from VGG features (figure 1 of Gatys, Ecker and Bethge, 2016)."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Unpack

import numpy as np

from jaxcnn.config.settings import ReconstructSettings
from jaxcnn.errors import JaxcnnError
from jaxcnn.images.pixels import get_size, resize_image
from jaxcnn.images.read import ImageSource
from jaxcnn.images.sheet import Panel, draw_sheet
from jaxcnn.models.vgg import Variables
from jaxcnn.style import pyramid
from jaxcnn.style.config import ReconstructConfig, StyleConfig
from jaxcnn.style.inputs import SharedInputs
from jaxcnn.style.optimization.stylizer import Stylizer
from jaxcnn.style.results import StyleProgress
from jaxcnn.types import PathLike
from jaxcnn.weights.vgg import load_vgg

_BLOCK_NUMBERS = range(1, 6)
# The disabled loss term uses the first layer, so that it does not add layers to the forward pass.
_DISABLED_TERM_LAYER = "relu1_1"


class _PanelSpec(NamedTuple):
    title: str
    settings: dict[str, Any]


class _RowSpec(NamedTuple):
    title: str
    image: np.ndarray
    panels: list[_PanelSpec]


def _create_content_spec(block: int) -> _PanelSpec:
    layer = f"conv{block}_2"
    settings = {
        "content_layers": layer,
        "style_layers": _DISABLED_TERM_LAYER,
        "content_weight": 1,
        "style_weight": 0,
    }
    return _PanelSpec(layer, settings)


def _create_style_spec(last_block: int) -> _PanelSpec:
    layers = [f"relu{block}_1" for block in range(1, last_block + 1)]
    title = layers[0] if last_block == 1 else f"{layers[0]} to {layers[-1]}"
    settings = {"content_layers": _DISABLED_TERM_LAYER, "style_layers": layers, "content_weight": 0}
    return _PanelSpec(title, settings)


def reconstruct(
    content: ImageSource | None = None,
    style: ImageSource | None = None,
    *,
    weights: PathLike | Variables | None = None,
    progress: Callable[[str, float], None] = lambda title, fraction: None,
    **settings: Unpack[ReconstructSettings],
) -> np.ndarray:
    """Reconstruct images from noise at five depths of VGG, to show what each block preserves.

    Args:
        content: An image to reconstruct from the activations of one layer in each block.
        style: An image to reconstruct from the statistics of blocks 1 to k, for each k.
        weights: A file of VGG weights, or the result of `load_vgg`. By default, they are downloaded
            once.
        progress: A callback that receives the current panel's title and the completed fraction of
            all panels.
        **settings: Fields of `ReconstructConfig`.

    Returns:
        A contact sheet with a row for each given image, as a float32 RGB image.

    Raises:
        JaxcnnError: If both images are None, or a setting, an image or the weights are invalid.
    """
    config = StyleConfig.load(
        **ReconstructConfig.load(**settings).model_dump(),
        init="noise",
        coarse_to_fine=False,
        smoothness=0,
        edge_weight=0,
        face_weight=0,
        trim=0,
    )
    if config.precision == "auto":  # A panel runs to convergence, which rounding would stall.
        config = StyleConfig.load(config, precision="float32")
    inputs = SharedInputs.read(config, style_count=1, mask=None, keep=None)
    rows = []
    if content is not None:
        specs = [_create_content_spec(block) for block in _BLOCK_NUMBERS]
        rows.append(_RowSpec("content", inputs.read_content(content).pixels, specs))
    if style is not None:
        specs = [_create_style_spec(block) for block in _BLOCK_NUMBERS]
        rows.append(_RowSpec("style", inputs.read_content(style, "style image").pixels, specs))
    if not rows:
        raise JaxcnnError("specify a content image, a style image or both")
    panel_count = len(rows) * len(_BLOCK_NUMBERS)

    def report_progress(title: str, panel_index: int, event: StyleProgress) -> None:
        progress(title, (panel_index + event.fraction) / panel_count)

    variables = load_vgg(config.network, weights)
    panel_rows: list[list[Panel]] = []
    for row_index, row in enumerate(rows):
        size = pyramid.compute_final_size(get_size(row.image), config)
        panels: list[Panel] = [(row.title, resize_image(row.image, size))]
        for column_index, spec in enumerate(row.panels):
            stylizer = Stylizer(row.image, config, weights=variables, **spec.settings)
            panel_index = row_index * len(_BLOCK_NUMBERS) + column_index
            on_progress = functools.partial(report_progress, spec.title, panel_index)
            panels.append((spec.title, stylizer(row.image, progress=on_progress).image))
        panel_rows.append(panels)
    return draw_sheet(panel_rows)
