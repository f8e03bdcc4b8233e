"""Operations on padded arrays, whose top left `valid_size` positions hold an image.

`valid_size` is a traced value, so one compiled program serves every image that fits the array.
None means that the whole array is valid.
"""

from typing import Literal

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxcnn.ops.conv import pad

ValidSize = Int[Array, "2"]  # height, width


def get_valid_size(x: Float[Array, "*batch h w c"], valid_size: ValidSize | None) -> ValidSize:
    return jnp.array(x.shape[-3:-1]) if valid_size is None else valid_size


def downsample_size(valid_size: ValidSize, stride: int) -> ValidSize:
    """Divide by `stride`, a power of 2. Unlike `//`, a shift is one operation in each kernel."""
    return valid_size >> (stride.bit_length() - 1)


@jax.jit(static_argnums=0)
def _create_mask(size: tuple[int, int], valid_size: ValidSize) -> Bool[Array, "h w 1"]:
    is_valid_row = jnp.arange(size[0]) < valid_size[0]
    is_valid_column = jnp.arange(size[1]) < valid_size[1]
    return is_valid_row[:, None, None] & is_valid_column[:, None]


def mask_padding(x: Float[Array, "*batch h w c"], valid_size: ValidSize | None) -> Array:
    """Return `x` with zeros outside its valid region."""
    if valid_size is None:
        return x
    mask = lax.broadcast_in_dim(
        _create_mask(x.shape[-3:-1], valid_size), x.shape, range(x.ndim)[-3:]
    )
    return lax.select(mask, x, lax.full_like(x, 0))


def pad_valid_region(
    x: Float[Array, "*batch h w c"],
    width: int,
    fill: Literal["edge", "reflect"],
    valid_size: ValidSize | None,
) -> Array:
    """Like `pad`, but the bottom and right borders adjoin the valid region."""
    x = pad(x, width, fill)
    if valid_size is None:
        return x
    for axis, length in ((-3, valid_size[0]), (-2, valid_size[1])):
        indices = jnp.arange(x.shape[axis]).reshape(-1, *[1] * (-1 - axis))
        source = x
        for offset in range(width):
            distance = offset + 1 if fill == "edge" else 2 * offset + 2
            x = jnp.where(indices == width + length + offset, jnp.roll(source, distance, axis), x)
    return x
