"""Three-dimensional color lookup tables: their application, and Adobe's .cube format."""

import contextlib
import io
import itertools
from dataclasses import dataclass, field
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxcnn.storage.files import write_bytes
from jaxcnn.types import PathLike

LUT_SIZE = 33  # Every photo and video editor reads this size.
_CUBE_TITLE = 'TITLE "jaxcnn"'
# Images of all sizes are processed in chunks of this many pixels, by one compiled program.
_CHUNK_LENGTH = 2**16


def create_identity_table(size: int) -> np.ndarray:
    return np.moveaxis(np.indices((size,) * 3, np.float32), 0, -1) / np.float32(size - 1)


@jax.jit
def _interpolate_table(table: Float[Array, "n n n 3"], colors: Float[Array, "count 3"]) -> Array:
    size = len(table)
    positions = colors.clip(0, 1) * (size - 1)
    corners = jnp.minimum(positions.astype(int), size - 2)
    fractions = positions - corners
    result = jnp.zeros_like(colors)
    for offsets in np.array(list(itertools.product((0, 1), repeat=3)))[:, None]:
        weights = jnp.where(offsets, fractions, 1 - fractions).prod(1, keepdims=True)
        result += weights * table[tuple((corners + offsets).T)]
    return result.clip(0, 1)


@dataclass(frozen=True)
class ColorLut:
    """A map from each sRGB color to another, from the recipe `photo`.

    Attributes:
        table: The outputs for 33 equally spaced values of each channel, indexed by red, green and
            blue, with shape (33, 33, 33, 3). Values in between are interpolated linearly.
    """

    table: np.ndarray = field(repr=False)

    def apply(self, image: np.ndarray, *, dither: bool = False) -> np.ndarray:
        """Map the colors of an image of any size.

        Args:
            image: A float array in [0, 1] whose last axis is RGB, as from `load_image`.
            dither: Whether to add noise of half an 8-bit step to the input. It prevents bands where
                the map stretches the steps of an 8-bit image, and is the same in each call.

        Returns:
            A float32 array of the same shape.
        """
        colors = image.reshape(-1, 3)
        table = jnp.asarray(self.table)
        uniform = np.random.default_rng(0).random((_CHUNK_LENGTH, 1), np.float32).repeat(3, 1)
        noise = (uniform - 0.5) * (0.98 / 255 if dither else 0)
        result = np.empty(colors.shape, np.float32)
        for offset in range(0, len(colors), _CHUNK_LENGTH):
            chunk = colors[offset : offset + _CHUNK_LENGTH]
            padded = noise.copy()
            padded[: len(chunk)] += chunk
            mapped = np.asarray(_interpolate_table(table, padded))
            result[offset : offset + len(chunk)] = mapped[: len(chunk)]
        return result.reshape(image.shape)

    def save(self, path: PathLike) -> None:
        """Write a .cube file for photo and video editors.

        Args:
            path: The output path. An existing file is replaced.

        Raises:
            JaxcnnError: If `path` cannot be written.
        """
        buffer = io.BytesIO()
        rows = self.table.transpose(2, 1, 0, 3).reshape(-1, 3)  # Red changes fastest.
        header = f"{_CUBE_TITLE}\nLUT_3D_SIZE {len(self.table)}"
        np.savetxt(buffer, rows, "%.6f", header=header, comments="")
        write_bytes(path, buffer.getvalue())


def is_saved_lut(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(len(_CUBE_TITLE)) == _CUBE_TITLE.encode()
    return False
