"""Comparison of stylization methods by similarity to the content and distance to the style."""

import functools
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, astuple, dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from jaxcnn import metrics
from jaxcnn.errors import JaxcnnError, Message, logger
from jaxcnn.images.directory import list_images
from jaxcnn.images.display import encode_png
from jaxcnn.images.gallery import resolve_style
from jaxcnn.images.pixels import (
    composite_on_white,
    convert_to_float,
    convert_to_uint8,
    get_size,
    resize_image,
)
from jaxcnn.images.read import ImageSource, read_pixels
from jaxcnn.images.sheet import Panel, draw_sheet
from jaxcnn.images.sources import ImageSources, convert_to_list, expand_directories, filter_paths
from jaxcnn.images.write import read_image_settings, save_image
from jaxcnn.storage.files import write_bytes
from jaxcnn.storage.output_policy import OutputPolicy, has_json_fields
from jaxcnn.storage.tables import encode_csv, has_csv_header
from jaxcnn.style import masks, pyramid
from jaxcnn.style.api import get_style_name
from jaxcnn.style.config import StyleConfig
from jaxcnn.style.feed_forward import ModelSource, ModelStylizer
from jaxcnn.style.optimization.stylizer import Stylizer
from jaxcnn.style.protocol import StylizerProtocol
from jaxcnn.types import PathLike

NETWORKS = ("vgg16", "vgg19")

# These labels are written to the tables and the sheet.
_CONTENT_LABEL = "the photo"
_STYLE_LABEL = "the painting"
_UNNAMED_CONTENT_LABEL = "photo {number}"
_UNNAMED_MODEL_LABEL = "trained network"


@dataclass(frozen=True)
class Row:
    """The metrics of one method on one content image. A failed method has only an `error`.

    Attributes:
        photo: The name of the content image.
        method: The name of the method. "the photo" is the unstylized content image.
        psnr: The peak signal-to-noise ratio to the resized content image, in decibels.
        ssim: The structural similarity to the resized content image.
        style_distance: `Stylizer.distance` with VGG16 and the default settings, or None if those
            weights cannot be loaded.
        seconds: The duration of the stylization, or None if `compare` did not compute the image.
        error: The error message if the method failed.
    """

    photo: str
    method: str
    psnr: float | None = None
    ssim: float | None = None
    style_distance: float | None = None
    seconds: float | None = None
    error: str | None = None


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`. A notebook displays it as its sheet.

    Attributes:
        rows: The metrics of each content image and method.
        sheet: A contact sheet of the style image, and of a row of results for each content image.
        input_files: The paths of the inputs, which `save` never replaces.
    """

    rows: list[Row]
    sheet: np.ndarray = field(repr=False)
    input_files: list[Path] = field(repr=False)

    def _repr_png_(self) -> bytes:
        return encode_png(self.sheet)

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write sheet.png, table.csv and table.json.

        Args:
            folder: The output directory, which is created if necessary.
            overwrite: Whether to replace a file that jaxcnn did not write.

        Raises:
            JaxcnnError: If a file cannot be written, is an input, or requires `overwrite`.
        """
        directory = Path(folder)
        check_outputs(directory, OutputPolicy(self.input_files, overwrite))
        save_image(self.sheet, directory / "sheet.png", settings={"command": "compare"})
        write_bytes(directory / "table.json", _encode_json(self.rows))
        write_bytes(
            directory / "table.csv",
            encode_csv([column.name for column in fields(Row)], map(astuple, self.rows)),
        )


def check_outputs(directory: Path, policy: OutputPolicy) -> None:
    """Raise a JaxcnnError if `policy` forbids saving a comparison in `directory`."""
    columns = [column.name for column in fields(Row)]
    policy.check(directory / "sheet.png", read_image_settings)
    policy.check(directory / "table.csv", functools.partial(has_csv_header, columns))
    policy.check(directory / "table.json", lambda path: has_json_fields(path, columns))


def list_input_files(*sources: object) -> list[Path]:
    """Return the paths among `sources`, and the images in those that are directories."""
    paths = filter_paths(*(item for source in sources for item in convert_to_list(source)))
    return paths + [image for path in paths if path.is_dir() for image in list_images(path)]


def _encode_json(rows: list[Row]) -> bytes:
    # JSON cannot represent infinity.
    finite_rows = [replace(row, psnr=None) if row.psnr == math.inf else row for row in rows]
    return json.dumps([asdict(row) for row in finite_rows], indent=1).encode()


@dataclass(frozen=True)
class _ComparisonInput:
    name: str
    original: np.ndarray
    resized: np.ndarray


# A method returns its result image and, if it computed that image, the duration in seconds.
_Method = Callable[[_ComparisonInput], tuple[np.ndarray, float | None]]


def _get_unstylized_image(content_image: _ComparisonInput) -> tuple[np.ndarray, None]:
    return content_image.resized, None


def _create_stylizer_method(load_stylizer: Callable[[], StylizerProtocol]) -> _Method:
    """Load the stylizer now, so that the measured durations exclude loading.

    If loading fails, the method raises that error for each content image.
    """
    stylizer_or_error: StylizerProtocol | JaxcnnError
    try:
        stylizer_or_error = load_stylizer()
        stylizer_or_error.load()
    except JaxcnnError as error:
        stylizer_or_error = error

    def stylize_image(content_image: _ComparisonInput) -> tuple[np.ndarray, float]:
        if isinstance(stylizer_or_error, JaxcnnError):
            raise stylizer_or_error
        result = stylizer_or_error(content_image.original)
        return result.image, result.seconds

    return stylize_image


def _create_precomputed_method(path: Path, content_images: list[_ComparisonInput]) -> _Method:
    """Return a method that reads existing results from the file or directory `path`.

    A file in a directory belongs to the content image with the longest stem that prefixes its own.
    """
    if not path.is_dir() and len(content_images) > 1:
        raise JaxcnnError(
            f"{path} is not a directory; results must be directories for multiple content images"
        )
    stems = sorted((Path(image.name).stem for image in content_images), key=len, reverse=True)

    def find_content_stem(result_path: Path) -> str | None:
        for stem in stems:
            if result_path.stem == stem or result_path.stem.startswith((f"{stem}-", f"{stem}_")):
                return stem
        return None

    def read_result(content_image: _ComparisonInput) -> tuple[np.ndarray, None]:
        stem = Path(content_image.name).stem
        if path.is_dir():
            matches = [file for file in list_images(path) if find_content_stem(file) == stem]
        else:
            matches = [path]
        if len(matches) != 1:
            raise JaxcnnError(f"{path} has {len(matches)} images named after {stem}, expected 1")
        result = read_pixels(matches[0])
        masks.check_aspect_ratio(
            result, get_size(content_image.original), str(matches[0]), content_image.name
        )
        return resize_image(result, get_size(content_image.resized)), None

    return read_result


def _read_content_images(content: ImageSources, stylizer: Stylizer) -> list[_ComparisonInput]:
    sources = expand_directories(content)
    if not sources:
        raise JaxcnnError("content must include at least one image")
    content_images = []
    for number, source in enumerate(sources, 1):
        paths = filter_paths(source)
        name = paths[0].name if paths else _UNNAMED_CONTENT_LABEL.format(number=number)
        image = stylizer.read_content(source)
        resized = resize_image(image.pixels, image.result_size)
        content_images.append(_ComparisonInput(name, image.pixels, resized))
    return content_images


def _create_thumbnail(image: np.ndarray) -> np.ndarray:
    return resize_image(image, pyramid.compute_final_size(get_size(image), StyleConfig(size=256)))


def compare(
    content: ImageSources,
    style: ImageSource,
    methods: Sequence[str | ModelSource] = (),
    *,
    results: Sequence[PathLike] = (),
    size: int | Literal["full"] = 512,
    config: PathLike | StyleConfig | None = None,
    weights: dict[str, Any] | None = None,
    on_row: Callable[[Row], None] = lambda _: None,
) -> Comparison:
    """Compare stylization methods by similarity to the content and distance to the style.

    Args:
        content: A content image or a directory of them, or several.
        style: The style image.
        methods: Each is "vgg16", "vgg19", a trained generator or its path. Without `methods` and
            `results`, both VGG networks are compared.
        results: Existing stylized images, or directories of images that are named after the content
            images.
        size: The longer dimension at which the images are compared, or "full".
        config: The recipe name, TOML path or `StyleConfig` of the VGG methods.
        weights: A mapping from "vgg16" or "vgg19" to a weights file or the result of `load_vgg`.
        on_row: A callback that receives each row as soon as it is computed.

    Returns:
        The metrics and a contact sheet. A method that fails has a row with an `error`.

    Raises:
        JaxcnnError: If `content`, `style`, `size` or `config` is invalid, or if there are several
            content images and one of `results` is not a directory.

    Example:
        >>> comparison = jaxcnn.compare("content.png", "style.png", ["generator.pth"], size=64)
        >>> [(row.method, row.error) for row in comparison.rows]
        [('the photo', None), ('generator', None)]
    """
    weights = weights or {}
    vgg_config = StyleConfig.load(config, size=size, square=False)
    style_image = read_pixels(resolve_style(style))
    reference_stylizer = Stylizer(
        style_image, size=size, backend=vgg_config.backend, weights=weights.get("vgg16")
    )
    content_images = _read_content_images(content, reference_stylizer)
    precomputed_methods = [
        (str(path), _create_precomputed_method(Path(path), content_images)) for path in results
    ]

    def load_stylizer(source: str | ModelSource) -> StylizerProtocol:
        if isinstance(source, str) and source in NETWORKS:
            network_config = StyleConfig.load(vgg_config, network=source)
            return Stylizer(style_image, network_config, weights=weights.get(source))
        return ModelStylizer(source, size=size, backend=vgg_config.backend)

    default_methods = [] if results else list(NETWORKS)
    named_methods: list[tuple[str, _Method]] = [(_CONTENT_LABEL, _get_unstylized_image)]
    for source in convert_to_list(methods) or default_methods:
        name = get_style_name(source) if filter_paths(source) else _UNNAMED_MODEL_LABEL
        named_methods.append((name, _create_stylizer_method(partial(load_stylizer, source))))
    named_methods += precomputed_methods

    has_reference_weights = True
    try:
        reference_stylizer.load()
    except JaxcnnError as error:
        logger.warning(Message(error.message, "; omitting the style distances"))
        has_reference_weights = False

    rows: list[Row] = []
    panel_rows: list[list[Panel]] = [[(_STYLE_LABEL, _create_thumbnail(style_image))]]
    for content_image in content_images:
        panels: list[Panel] = []
        for name, method in named_methods:
            try:
                image, seconds = method(content_image)
                # The metrics are computed on the pixel values that a saved file would have.
                image = convert_to_uint8(composite_on_white(convert_to_float(image)))
                reference = convert_to_uint8(composite_on_white(content_image.resized))
                psnr = metrics.psnr(image, reference)
                ssim = metrics.ssim(image, reference)
                distance = reference_stylizer.distance(image) if has_reference_weights else None
                rows.append(Row(content_image.name, name, psnr, ssim, distance, seconds))
                panels.append((name, image))
            except JaxcnnError as error:
                rows.append(Row(content_image.name, name, error=error.message))
            on_row(rows[-1])
        panel_rows.append(panels)
    input_files = list_input_files(content, style, methods, results, config, [*weights.values()])
    return Comparison(rows, draw_sheet(panel_rows), input_files)
