"""Reading an image from a file, a PIL image or an array, within stated limits."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, Protocol, TypeGuard, cast

import numpy as np
from PIL import Image, PngImagePlugin, UnidentifiedImageError

from jaxcnn.errors import JaxcnnError
from jaxcnn.images import signatures, tiff
from jaxcnn.images.decode import decode_image
from jaxcnn.images.display import DisplayArray
from jaxcnn.images.metadata import Resolution, get_resolution
from jaxcnn.images.pixels import composite_on_white, convert_to_float
from jaxcnn.types import PathLike
from jaxcnn.validation import check_image_shape, check_pixel_values

MAX_PIXELS = 250_000_000
MAX_PNG_METADATA_BYTES = 128 * 2**20

# The formats are restricted because Pillow would pass EPS, which is a program, to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "GIF", "BMP", "PPM")


class SupportsArray(Protocol):
    """An object that NumPy converts to an array, such as a JAX array or a `StyleResult`."""

    def __array__(self) -> np.ndarray: ...


ImageSource = PathLike | Image.Image | np.ndarray | SupportsArray


def load_image(path: ImageSource, *, alpha: bool = False) -> np.ndarray:
    """Read an image, apply its orientation and convert it to sRGB.

    Args:
        path: A path, a PIL image, or a channels-last array of uint8 or of floats in [0, 1].
        alpha: Whether an image with transparency keeps its alpha as a fourth channel. Otherwise, it
            is composited on white.

    Returns:
        A float32 array in [0, 1] of shape (height, width, 3), or (height, width, 4) with alpha. A
        notebook displays it as an image.

    Raises:
        JaxcnnError: If the file is missing, damaged, in an unsupported format or over 250
            megapixels, or the array has an invalid shape or value range.

    Example:
        >>> image = jaxcnn.load_image("content.png")
        >>> image.shape, image.dtype
        ((48, 64, 3), dtype('float32'))
    """
    image = convert_to_float(read_pixels(path))
    return (image if alpha else composite_on_white(image)).view(DisplayArray)


def read_pixels(source: ImageSource) -> np.ndarray:
    """Return uint8 or float32 pixels, with an alpha channel only if some are not opaque."""
    return read_pixels_and_resolution(source)[0]


def read_pixels_and_resolution(source: ImageSource) -> tuple[np.ndarray, Resolution | None]:
    """Like `read_pixels`, but also return the dots per inch of an image with a physical size."""
    resolution = None
    if isinstance(source, Image.Image):
        name = getattr(source, "filename", "") or "the PIL image"
        with _translate_errors(name), _pillow_limits:
            pixels = decode_image(source, name)
            resolution = get_resolution(source)
    elif isinstance(source, str | os.PathLike):
        with open_image(Path(source)) as image:
            pixels = decode_image(image, str(source))
            resolution = get_resolution(image)
    else:
        pixels = _read_array(source)
    return _drop_opaque_alpha(pixels), resolution


def read_file_pixels(file: BinaryIO, name: str) -> np.ndarray:
    """Like `read_pixels`, for an open file that messages call `name`."""
    with _translate_errors(name), _pillow_limits:
        return _drop_opaque_alpha(decode_image(_identify_image(file), name))


def _drop_opaque_alpha(pixels: np.ndarray) -> np.ndarray:
    is_opaque = pixels.shape[2] == 4 and convert_to_float(pixels[..., 3].min()) == 1
    return pixels[..., :3] if is_opaque else pixels


def is_single_image(source: object) -> TypeGuard[ImageSource]:
    """Return False for a list or a batch of images.

    A 3-D array whose first axis has length 3 or 4 counts as a single image, so that channels-first
    data is refused and not read as a batch of gray images.
    """
    if isinstance(source, str | os.PathLike | Image.Image):
        return True
    is_nested_list = isinstance(source, list) and source and isinstance(source[0], list)
    if not (is_nested_list or hasattr(source, "shape")):
        return False
    shape = np.array(source, object).shape if is_nested_list else np.shape(cast(np.ndarray, source))
    return len(shape) in (0, 2) or (len(shape) == 3 and (shape[2] <= 4 or shape[0] in (3, 4)))


def _read_array(source: object) -> np.ndarray:
    array = check_pixel_values(source, margin=1e-3)
    if array.ndim == 2:
        array = array[..., None]
    check_image_shape(array.shape)
    if array.shape[2] == 1:
        array = array.repeat(3, axis=2)
    if array.dtype == np.uint8 or (array.min() >= 0 and array.max() <= 1):
        return array
    return array.clip(0, 1)


class _PillowLimits:
    """Replaces Pillow's global limits, which reject a 200-megapixel image or large metadata.

    Threads decode concurrently: the first to enter sets the limits, and the last restores them.
    """

    _LIMITS = (
        (Image, "MAX_IMAGE_PIXELS", MAX_PIXELS),
        (PngImagePlugin, "MAX_TEXT_CHUNK", MAX_PNG_METADATA_BYTES),
        (PngImagePlugin, "MAX_TEXT_MEMORY", MAX_PNG_METADATA_BYTES),
    )

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._thread_count = 0
        self._cleanup = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._thread_count += 1
            if self._thread_count == 1:
                self._cleanup.enter_context(warnings.catch_warnings())
                # Pillow's warnings concern metadata that jaxcnn does not use.
                warnings.filterwarnings("ignore", module="PIL")
                warnings.simplefilter("error", Image.DecompressionBombWarning)
                for module, name, limit in self._LIMITS:
                    self._cleanup.callback(setattr, module, name, getattr(module, name))
                    setattr(module, name, limit)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._thread_count -= 1
            if self._thread_count == 0:
                self._cleanup.close()


_pillow_limits = _PillowLimits()


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open `path`. Any error while it is open becomes a one-line JaxcnnError that names it."""
    with _translate_errors(str(path)), path.open("rb") as file, _pillow_limits:
        yield _identify_image(file)


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    try:
        yield
        return
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        reason = f"it is over the limit of {MAX_PIXELS // 10**6} megapixels"
    except JaxcnnError as error:
        reason = str(error)
    except MemoryError:
        reason = "there is not enough memory to decode it"
    except Exception as error:  # Each Pillow decoder raises different types for corrupt data.
        reason = getattr(error, "strerror", None) or f"it is truncated or damaged ({error})"
        if "MAX_TEXT_" in str(error):
            reason = f"its metadata is over the limit of {MAX_PNG_METADATA_BYTES // 2**20} MiB"
    raise JaxcnnError(f"cannot read {name}: {' '.join(reason.split())}")


def _identify_image(file: BinaryIO) -> Image.Image:
    header = file.read(signatures.HEADER_LENGTH)
    if not header:
        raise JaxcnnError("the file is empty")
    if signatures.is_camera_raw(header):
        raise JaxcnnError(tiff.RAW_MESSAGE)
    try:
        return Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        if signatures.is_heif(header):
            return _open_heif(file)
    if signatures.get_video_format(header):
        raise JaxcnnError("it is a video, and an image is required here")
    tags = tiff.read_tags(file)
    tiff.check_first_page(tags)
    if tiff.is_complete(tags):
        raise JaxcnnError(
            f"a TIFF in {tiff.describe_pixel_format(tags)} is not supported; "
            "export it as 8-bit or 16-bit RGB"
        )
    raise JaxcnnError(f"it is damaged, or not an image ({', '.join(_FORMATS)} or HEIC)")


def _open_heif(file: BinaryIO) -> Image.Image:
    try:
        import pillow_heif
    except ImportError:
        raise JaxcnnError("HEIC needs the heic extra: pip install pillow-heif") from None
    file.seek(0)
    image = pillow_heif.HeifImageFile(file)
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    return image
