"""Convolution and pooling, and the `Backend` that selects their algorithms and dtypes."""

from jaxcnn.ops.backend import REFERENCE_BACKEND, Backend, select_backend, select_float32_backend
from jaxcnn.ops.conv import Fill, Kernel, Padding, conv2d, convolve_prepared, pad, prepare_kernel
from jaxcnn.ops.memory import check_memory, copy_to_host
from jaxcnn.ops.pixels import UNCLIPPED_MARGIN, convert_to_unit_range
from jaxcnn.ops.pool import avg_pool, max_pool, pyramid_pool, stochastic_pool
from jaxcnn.ops.resampling_conv import ResamplingConv
from jaxcnn.ops.valid_region import (
    ValidSize,
    downsample_size,
    get_valid_size,
    mask_padding,
    pad_valid_region,
)

__all__ = [
    "REFERENCE_BACKEND",
    "UNCLIPPED_MARGIN",
    "Backend",
    "Fill",
    "Kernel",
    "Padding",
    "ResamplingConv",
    "ValidSize",
    "avg_pool",
    "check_memory",
    "conv2d",
    "convert_to_unit_range",
    "convolve_prepared",
    "copy_to_host",
    "downsample_size",
    "get_valid_size",
    "mask_padding",
    "max_pool",
    "pad",
    "pad_valid_region",
    "prepare_kernel",
    "pyramid_pool",
    "select_backend",
    "select_float32_backend",
    "stochastic_pool",
]
