"""Padding of images to a few shapes, so that a new image rarely needs a new compiled program."""

import math
from dataclasses import dataclass, replace

import jax
import numpy as np
from jaxtyping import ArrayLike, PyTree

from jaxcnn import ops
from jaxcnn.images.pixels import Size
from jaxcnn.perceptual.config import LossConfig
from jaxcnn.perceptual.objective import plan_image_tiling
from jaxcnn.style.config import StyleConfig
from jaxcnn.style.learned.network import SIZE_MULTIPLE

# L-BFGS filters a padded image with dense matrices, whose size is the square of its length.
_MAX_PADDED_LENGTH = 4096
_COMMON_RATIOS = (9 / 16, 2 / 3)  # The other common ones, 3:4 and 1:1, are multiples of a quarter.


@dataclass(frozen=True)
class Bucket:
    """The layout of an image of `size` on the device.

    A portrait image is transposed, as are the kernels that process it, so that it shares a program
    with landscape images. It is then padded with zeros to `padded_size`, unless that is None.
    """

    size: Size
    padded_size: Size | None = None
    is_transposed: bool = False

    @property
    def valid_size(self) -> np.ndarray | None:
        if self.padded_size is None:
            return None
        return np.array(self.size[::-1] if self.is_transposed else self.size, np.int32)

    def shrink_padding(self) -> "Bucket":
        """Return the smallest possible bucket if it saves a tenth, for many images of one size."""
        if self.padded_size is None:
            return self
        padded_size = _round_up(self.size[::-1] if self.is_transposed else self.size, SIZE_MULTIPLE)
        saves_much = math.prod(padded_size) < 0.9 * math.prod(self.padded_size)
        return replace(self, padded_size=padded_size) if saves_much else self

    def pad(self, array: np.ndarray, stride: int = 1) -> np.ndarray:
        """Lay out an image, or a feature map with that `stride`, of shape (..., h, w, c)."""
        if self.padded_size is None:
            return array
        array = array.swapaxes(-3, -2) if self.is_transposed else array
        height, width = (length // stride for length in self.padded_size)
        padded = np.zeros((*array.shape[:-3], height, width, array.shape[-1]), array.dtype)
        padded[..., : array.shape[-3], : array.shape[-2], :] = array
        return padded

    def crop(self, array: ArrayLike, stride: int = 1) -> np.ndarray:
        """Undo `pad`, on the host. The result may be a view of `array`."""
        array = np.asarray(array)
        array = array.swapaxes(-3, -2) if self.is_transposed else array
        height, width = (math.ceil(length / stride) for length in self.size)
        return array[..., :height, :width, :]


def _round_up(size: Size, multiple: int) -> Size:
    return math.ceil(size[0] / multiple) * multiple, math.ceil(size[1] / multiple) * multiple


def uses_buckets(config: StyleConfig, backend: ops.Backend) -> bool:
    """Return whether images are padded to share programs. Square images share them anyway."""
    return backend.shape_buckets and not config.square


def select_bucket(
    size: Size,
    config: LossConfig,
    backend: ops.Backend,
    *,
    capacity: Size | None = None,
    is_single_pass: bool = False,
) -> Bucket:
    """Return a bucket that fits `size`, or the larger `capacity`, within the memory budget.

    Its dimensions are multiples of about a quarter of the longer one. On a CPU, padding slows every
    step, so common aspect ratios have closer buckets, unless `is_single_pass`. An image that needs
    tiles is not padded, because its steps take far longer than their compilation.
    """
    is_transposed = backend.shape_buckets and size[0] > size[1]
    oriented_size = (size[1], size[0]) if is_transposed else size
    candidates = [_round_up(oriented_size, SIZE_MULTIPLE)]
    if backend.shape_buckets:
        short_length, long_length = sorted(capacity or size)
        multiple = max(SIZE_MULTIPLE, 2 ** round(math.log2(long_length)) // 4)
        height, width = _round_up((short_length, long_length), multiple)
        if backend.convolution == "winograd" and not is_single_pass:
            heights = [
                _round_up((math.ceil(ratio * width), width), SIZE_MULTIPLE)[0]
                for ratio in _COMMON_RATIOS
            ]
            height = min(length for length in (height, *heights) if length >= short_length)
        candidates.insert(0, (height, width))
    for padded_size in candidates:
        is_too_long = max(padded_size) > _MAX_PADDED_LENGTH
        if not is_too_long and plan_image_tiling(padded_size, config, backend) is None:
            return Bucket(size, padded_size, is_transposed)
    return Bucket(size)


def transpose_kernels(params: PyTree) -> PyTree:
    """Return the parameters of the network that gives transposed outputs for transposed inputs."""

    def transpose_kernel(array: ArrayLike) -> np.ndarray:
        array = np.asarray(array)
        return np.ascontiguousarray(array.swapaxes(0, 1)) if array.ndim == 4 else array

    return jax.device_put(jax.tree.map(transpose_kernel, params))
