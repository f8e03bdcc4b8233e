"""Saving an image with an sRGB profile, the settings that produced it, and its resolution."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from xml.sax.saxutils import escape, unescape

from PIL import Image, PngImagePlugin

from jaxcnn.errors import JaxcnnError
from jaxcnn.images.decode import SRGB
from jaxcnn.images.metadata import Resolution
from jaxcnn.images.pixels import Size, composite_on_white, convert_to_float, convert_to_uint8
from jaxcnn.images.read import ImageSource, open_image, read_pixels
from jaxcnn.storage.files import atomic_write, check_writable, find_unused_path
from jaxcnn.storage.output_policy import OutputPolicy
from jaxcnn.types import PathLike


class _ImageFormat(NamedTuple):
    name: str  # Pillow's identifier for the format.
    max_size: int  # The maximum width and height in pixels.
    save_options: dict[str, Any]


_JPEG = _ImageFormat("JPEG", 65_500, {"quality": 95, "subsampling": 0})
_TIFF = _ImageFormat("TIFF", 2**31, {"compression": "tiff_adobe_deflate"})
_FORMATS = {
    ".png": _ImageFormat("PNG", 2**31, {}),
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
    ".webp": _ImageFormat("WEBP", 16_383, {"quality": 95}),
    ".avif": _ImageFormat("AVIF", 16_384, {"quality": 90, "subsampling": "4:4:4"}),
    ".tif": _TIFF,
    ".tiff": _TIFF,
    ".gif": _ImageFormat("GIF", 65_535, {}),
}
OUTPUT_SUFFIXES = tuple(_FORMATS)
_TIFF_XMP_TAG = 700
_XMP_PREFIX = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
    '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description rdf:about="" xmlns:jaxcnn="urn:jaxcnn:1"><jaxcnn:settings>'
)
_XMP_SUFFIX = "</jaxcnn:settings></rdf:Description></rdf:RDF></x:xmpmeta>"


def check_output_path(path: Path, size: Size = (1, 1)) -> None:
    """Raise a JaxcnnError if an image of `size` cannot be saved at `path`."""
    if path.suffix.lower() not in _FORMATS:
        raise JaxcnnError(f"cannot write {path}: its name must end in {', '.join(_FORMATS)}")
    image_format = _FORMATS[path.suffix.lower()]
    if max(size) > image_format.max_size:
        raise JaxcnnError(
            f"cannot write {path}: {image_format.name} is limited to {image_format.max_size} "
            f"pixels in width and height, but the image is {size[1]}x{size[0]}"
        )
    check_writable(path)


def prepare_sheet_output(
    output: PathLike | None, default_name: str, policy: OutputPolicy
) -> Callable[[ImageSource, dict[str, Any]], Path]:
    """Validate the output path now, and return a function that saves an image and settings there.

    Without `output`, the path is `default_name`, numbered if that file already exists.
    """
    path = Path(output) if output else find_unused_path(Path(default_name))
    check_output_path(path)
    policy.check(path, read_image_settings)

    def save_sheet(image: ImageSource, settings: dict[str, Any]) -> Path:
        if output:
            target = policy.resolve(path, read_image_settings)
        else:
            target = find_unused_path(Path(default_name))
        save_image(image, target, settings=settings)
        return target

    return save_sheet


def save_image(
    image: ImageSource,
    path: PathLike,
    *,
    settings: dict[str, Any] | None = None,
    dpi: Resolution | None = None,
) -> None:
    """Save an image atomically, with 8 bits per channel and an sRGB profile.

    Args:
        image: A path, a PIL image, an array or a `StyleResult`. For JPEG, which has no alpha
            channel, it is composited on white.
        path: The output path, whose suffix selects the format: .png, .jpg, .jpeg, .webp, .avif,
            .tif, .tiff or .gif. An existing file is replaced.
        settings: JSON-serializable metadata to embed, which `read_settings` returns.
        dpi: The horizontal and vertical resolution, which PNG, JPEG and TIFF store.

    Raises:
        JaxcnnError: If `image` is invalid or too large for the format, the suffix is unsupported,
            or `path` cannot be written.
    """
    path = Path(path)
    pixels = read_pixels(image)
    check_output_path(path, pixels.shape[:2])
    if _FORMATS[path.suffix.lower()] is _JPEG and pixels.shape[2] == 4:
        pixels = composite_on_white(convert_to_float(pixels))
    options = {"dpi": dpi} if dpi else {}
    write_image(Image.fromarray(convert_to_uint8(pixels)), path, settings, **options)


def write_image(
    image: Image.Image, path: Path, settings: dict[str, Any] | None, **options: Any
) -> None:
    """Write `image` atomically, with `settings` as XMP. `options` are passed to Pillow."""
    image_format = _FORMATS[path.suffix.lower()]
    options = image_format.save_options | options
    if settings is not None:
        xmp = _XMP_PREFIX + escape(json.dumps(settings)) + _XMP_SUFFIX
        options = options | _create_xmp_options(image_format.name, xmp)
    with atomic_write(path) as file:
        image.save(file, image_format.name, icc_profile=SRGB.tobytes(), **options)


def _create_xmp_options(format_name: str, xmp: str) -> dict[str, Any]:
    if format_name == "PNG":
        chunks = PngImagePlugin.PngInfo()
        chunks.add_itxt("XML:com.adobe.xmp", xmp)
        return {"pnginfo": chunks}
    if format_name == "TIFF":
        return {"tiffinfo": {_TIFF_XMP_TAG: xmp.encode()}}
    return {"comment" if format_name == "GIF" else "xmp": xmp.encode()}


def read_image_settings(path: PathLike) -> dict[str, Any]:
    """Return the settings that `write_image` embedded, or {} for any other file."""
    try:
        with open_image(Path(path)) as image:
            xmp = image.info.get("comment" if image.format == "GIF" else "xmp", b"").decode()
        escaped_json = xmp.removeprefix(_XMP_PREFIX).removesuffix(_XMP_SUFFIX)
        return dict(json.loads(unescape(escaped_json)))
    except (JaxcnnError, TypeError, ValueError):
        return {}
