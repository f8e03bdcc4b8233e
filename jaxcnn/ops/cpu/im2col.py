"""Convolution as one matrix product. On a CPU, its kernel gradient is much faster than XLA's."""

import math

import jax.numpy as jnp
from jaxtyping import Array, Float


def convolve(
    x: Float[Array, "n h w c"], kernel_matrix: Float[Array, "taps_and_c o"], stride: int = 1
) -> Array:
    """Cross-correlate `x`, without padding, with a square kernel that is flattened to a matrix."""
    kernel_size = math.isqrt(len(kernel_matrix) // x.shape[-1])
    output_height = x.shape[1] - kernel_size + 1
    output_width = x.shape[2] - kernel_size + 1
    shifted_inputs = [
        x[:, top : top + output_height : stride, left : left + output_width : stride]
        for top in range(kernel_size)
        for left in range(kernel_size)
    ]
    return jnp.concatenate(shifted_inputs, axis=-1) @ kernel_matrix
