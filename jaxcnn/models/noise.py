"""Noise that is a pure function of the position, so that a tile gets the same as a whole image."""

import itertools

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

# Each channel interpolates random values that are this many pixels apart. No spacing is a multiple
# of another, or of a generator's stride, so that the lattices do not add up to a visible grid.
LATTICE_SPACINGS = (2, 5, 13)


def _hash_position(rows: Array, columns: Array, seed: int) -> Array:
    """Return a pseudorandom value with mean 0 and variance 1 for each row and column index."""
    bits = rows.astype(jnp.uint32) * jnp.uint32(0x9E3779B1) + jnp.uint32(seed)
    bits = (bits ^ (bits >> 15)) * jnp.uint32(0x85EBCA6B) + columns.astype(jnp.uint32)
    for multiplier in (0x7FEB352D, 0x846CA68B):
        bits = (bits ^ (bits >> 16)) * jnp.uint32(multiplier)
    return ((bits >> 8) / 2**24 - 0.5) * 12**0.5


def _get_lattice_neighbors(positions: Array, spacing: int) -> list[tuple[Array, Array]]:
    """Return the index and the weight of both neighbors. The weights keep the variance at 1."""
    angles = jnp.pi / 2 * (positions % spacing) / spacing
    return [(positions // spacing, jnp.cos(angles)), (positions // spacing + 1, jnp.sin(angles))]


def generate_noise(size: tuple[int, int], origin: ArrayLike) -> Float[Array, "*batch h w 3"]:
    """Return the region of `size` whose top left corner is `origin`, of shape (*batch, 2)."""
    origin = jnp.asarray(origin)[..., None, None]
    rows, columns = jnp.expand_dims(jnp.indices(size), range(1, origin.ndim - 2))
    rows = rows[..., :1] + origin[..., 0, :, :]
    columns = columns[..., :1, :] + origin[..., 1, :, :]
    channels = [
        sum(
            row_weights * column_weights * _hash_position(row_indices, column_indices, spacing)
            for (row_indices, row_weights), (column_indices, column_weights) in itertools.product(
                _get_lattice_neighbors(rows, spacing), _get_lattice_neighbors(columns, spacing)
            )
        )
        for spacing in LATTICE_SPACINGS
    ]
    return jnp.stack(channels, -1)
