"""Layer-by-layer generator inference on fixed-size tiles, equal to whole-image inference.

With a fixed tile size, images of all sizes reuse a few small compiled programs. Each tile takes its
halo from its neighbors, and is normalized only after the moments of all of the layer's tiles are
known.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxcnn import ops
from jaxcnn.images.pixels import Size, get_size
from jaxcnn.models.generator import Generator, Layer, Params
from jaxcnn.ops.compilation import TopLevelProgram

TileRow = list[Array]

_MIN_AUTO_TILE_SIZE = 512
# A layer holds its input, a padded copy, its output and a temporary, each of 4 bytes a value.
_BYTES_PER_TILE_VALUE = 16


class _ConvolvedTile(NamedTuple):
    values: Array
    moments: Float[Array, "3 c"]  # The area, mean and variance of the region inside the image.


class _TiledFeatureMap(NamedTuple):
    """A layer's output, whose tiles are either cached or recomputed on each iteration."""

    # The last consumer passes True, which releases each cached row once it has been yielded.
    iterate_rows: Callable[[bool], Iterable[TileRow]]
    size: Size
    tile_size: int


def _get_source_indices(indices: Array, length: Array, fill: ops.Fill) -> Array:
    """Map `indices` on a padded axis to the indices in [0, `length`) that they copy."""
    if fill != "reflect":
        return indices.clip(0, length - 1)
    period = jnp.maximum(2 * length - 2, 1)
    return jnp.minimum(indices % period, -indices % period)


def _add_halo(layer: Layer, neighborhood: list[TileRow], origin: Array, input_size: Array) -> Array:
    """Return the center tile of the 3x3 `neighborhood`, with a halo from the adjacent tiles.

    `origin` is the tile's top left corner. Positions outside `input_size` get the layer's padding.
    """
    tile_size = len(neighborhood[1][1])
    halo = layer.conv.get_pad_widths(tile_size)[0]
    slices = (slice(-halo, None), slice(None), slice(halo))
    strips = [
        jnp.hstack([tile[rows, columns] for tile, columns in zip(tile_row, slices, strict=True)])
        for tile_row, rows in zip(neighborhood, slices, strict=True)
    ]
    window = jnp.vstack(strips)
    for axis in (0, 1):
        indices = origin[axis] + jnp.arange(-halo, tile_size + halo)
        source_indices = _get_source_indices(indices, input_size[axis], layer.fill)
        window = window.take(source_indices - indices[0], axis, mode="clip")
        if layer.fill == 0:
            is_inside = jnp.expand_dims(source_indices == indices, (1 - axis, 2))
            window = jnp.where(is_inside, window, 0)
    return window


@functools.partial(TopLevelProgram, workload="long", caches_traces=True, static_argnums=0)
def _convolve_tile(
    layer: Layer,
    kernel: ops.Kernel,
    neighborhood: list[TileRow],
    first_tile: Array,
    geometry: Array,
) -> _ConvolvedTile:
    """Convolve the center tile of `neighborhood`, and compute the moments of the output.

    The rows of `geometry` are the tile's (row, column) index, the input size and the output size.
    """
    tile_index, input_size, output_size = geometry
    window = _add_halo(layer, neighborhood, tile_index * len(first_tile), input_size)
    if layer.use_norm and layer.fill != 0:
        # Instance norm cancels any offset. Subtracting the first pixel makes a constant image
        # exactly 0; otherwise the norms would amplify its rounding errors into a visible pattern.
        window = window - first_tile[:1, :1]
    with layer.conv.backend.set_matmul_precision():
        y = layer.conv(window, kernel)
    is_inside = jnp.arange(len(y))[None] < (output_size - tile_index * len(y))[:, None]
    weights = jnp.outer(*is_inside).ravel().astype(y.dtype)
    values = y.reshape(-1, y.shape[2])
    area = weights.sum()
    mean = jnp.matmul(weights, values, precision="highest") / area
    variance = jnp.matmul(weights, jnp.square(values - mean[None]), precision="highest") / area
    return _ConvolvedTile(y, jnp.stack([jnp.full_like(mean, area), mean, variance]))


_normalize_and_activate = jax.jit(Layer.normalize_and_activate, static_argnums=0, donate_argnums=1)


def _convolve_rows(
    layer: Layer,
    kernel: ops.Kernel,
    input_map: _TiledFeatureMap,
    output_size: Size,
    release_input: bool,
) -> Iterator[list[_ConvolvedTile]]:
    """Yield each row of convolved tiles.

    A tile at the border substitutes for its missing neighbor, whose values padding then replaces.
    """
    rows = iter(input_map.iterate_rows(release_input))
    current_row = next(rows)
    previous_row = current_row
    first_tile = current_row[0]
    for row_index, next_row in enumerate(itertools.chain(rows, [None])):
        padded_rows = [
            [row[0], *row, row[-1]] for row in (previous_row, current_row, next_row or current_row)
        ]
        yield [
            _convolve_tile(
                layer,
                kernel,
                [row[column_index : column_index + 3] for row in padded_rows],
                first_tile,
                np.array([(row_index, column_index), input_map.size, output_size], np.int32),
            )
            for column_index in range(len(current_row))
        ]
        previous_row = current_row
        current_row = next_row or current_row


def _combine_moments(tile_moments: list[Array]) -> tuple[Array, Array]:
    """Return the mean and variance of a feature map from the moments of its tiles."""
    if len(tile_moments) == 1:  # This stays on the device, so a whole image never waits.
        return tile_moments[0][1], tile_moments[0][2]
    areas, means, variances = np.array(ops.copy_to_host(tile_moments), np.float64).swapaxes(0, 1)
    mean = np.average(means, axis=0, weights=areas)
    variance = np.average(variances + np.square(means - mean), axis=0, weights=areas)
    return jax.device_put((mean.astype(np.float32), variance.astype(np.float32)))


def _iterate_cached_rows(rows: list[TileRow], release: bool) -> Iterable[TileRow]:
    if release:
        return (rows.pop(0) for _ in range(len(rows)))
    return rows


def _apply_layer(
    layer: Layer,
    params: Params,
    input_map: _TiledFeatureMap,
    shortcut_map: _TiledFeatureMap | None,
    *,
    backend: ops.Backend,
    image_tile_size: int,
    memory_gigabytes: float,
    is_last_consumer: bool,
) -> _TiledFeatureMap:
    """Apply `layer` to `input_map`. `is_last_consumer` means that no later layer reads that map."""
    input_height, input_width = input_map.size
    output_size = (
        layer.conv.get_output_length(input_height),
        layer.conv.get_output_length(input_width),
    )
    tile_size = layer.conv.get_output_length(input_map.tile_size)
    output_bytes = 4 * math.prod(output_size) * layer.features
    # Recomputing a layer at the lowest resolution would recompute all the layers before it.
    is_lowest_resolution = 4 * tile_size == image_tile_size
    use_cache = is_lowest_resolution or not layer.use_norm or output_bytes <= memory_gigabytes * 1e9
    convolve_rows = functools.partial(
        _convolve_rows, layer, params["kernel"], input_map, output_size
    )
    convolved_rows = []
    tile_moments = []
    for row in convolve_rows(is_last_consumer and use_cache):
        tile_moments += [tile.moments for tile in row]
        if backend.steps_per_dispatch == 1:  # Waiting limits the number of rows in memory.
            jax.block_until_ready(tile_moments[-len(row) :])
        if use_cache:
            convolved_rows.append(row)
    mean, variance = _combine_moments(tile_moments)
    affine_params = {name: value for name, value in params.items() if name != "kernel"}

    def normalize_rows(rows: Iterable[list[_ConvolvedTile]]) -> Iterator[TileRow]:
        shortcut_rows = shortcut_map.iterate_rows(True) if shortcut_map else itertools.repeat([])
        for row, shortcut_row in zip(rows, shortcut_rows, strict=False):
            yield [
                _normalize_and_activate(layer, tile.values, affine_params, mean, variance, shortcut)
                for tile, shortcut in itertools.zip_longest(row, shortcut_row)
            ]

    def recompute_rows(release_input: bool) -> Iterator[TileRow]:
        return normalize_rows(convolve_rows(release_input))

    if use_cache:
        cached_rows = list(normalize_rows(convolved_rows))
        iterate_rows = functools.partial(_iterate_cached_rows, cached_rows)
        return _TiledFeatureMap(iterate_rows, output_size, tile_size)
    return _TiledFeatureMap(recompute_rows, output_size, tile_size)


_prepare_kernel = jax.jit(ops.ResamplingConv.prepare_kernel, static_argnums=0)


def prepare_params(model: Generator, params: Params) -> Params:
    """Return `params` on the device, with each kernel prepared for `generate_image`."""
    params = jax.device_put(params)
    return {
        name: params[name] | {"kernel": _prepare_kernel(layer.conv, params[name]["kernel"])}
        for name, layer in model.layers.items()
    }


_preprocess_input = jax.jit(Generator.preprocess_input, static_argnums=0)
_postprocess_output = jax.jit(Generator.postprocess_output, static_argnums=0)


def select_tile_size(model: Generator, size: Size, memory_gigabytes: float) -> int:
    """Return the backend's tile size. "auto" is the power of 2 that covers `size`, if it fits."""
    if isinstance(model.backend.generator_tile_size, int):
        return model.backend.generator_tile_size
    max_pixel_count = memory_gigabytes * 1e9 / (_BYTES_PER_TILE_VALUE * model.width)
    tile_size = _MIN_AUTO_TILE_SIZE
    while tile_size < max(size) and (2 * tile_size) ** 2 <= max_pixel_count:
        tile_size *= 2
    return tile_size


def generate_image(
    model: Generator,
    prepared_params: Params,
    image: np.ndarray,
    memory_gigabytes: float,
    on_layer: Callable[[int], None],
) -> np.ndarray:
    """Run `model` on `image`, and call `on_layer` with the count of finished layers after each.

    The output of a high-resolution layer is recomputed instead of cached if it is larger than
    `memory_gigabytes`.
    """
    height, width = get_size(image)
    tile_size = select_tile_size(model, (height, width), memory_gigabytes)
    row_offsets = range(0, height, tile_size)

    def iterate_input_rows() -> Iterator[TileRow]:
        for top in row_offsets:
            strip = image[top : top + tile_size]
            strip = np.pad(strip, ((0, tile_size - len(strip)), (0, -width % tile_size), (0, 0)))
            tiles = np.hsplit(strip, strip.shape[1] // tile_size)
            yield [
                _preprocess_input(model, tile, np.array([top, index * tile_size], np.int32))
                for index, tile in enumerate(tiles)
            ]

    layers = list(model.layers.items())
    feature_map = _TiledFeatureMap(lambda _: iterate_input_rows(), (height, width), tile_size)
    shortcut_map = None
    for layer_number, (name, layer) in enumerate(layers, 1):
        is_next_layer_residual = layer_number < len(layers) and layers[layer_number][1].residual
        output_map = _apply_layer(
            layer,
            prepared_params[name],
            feature_map,
            shortcut_map,
            backend=model.backend,
            image_tile_size=tile_size,
            memory_gigabytes=memory_gigabytes,
            is_last_consumer=not is_next_layer_residual,
        )
        shortcut_map = feature_map if is_next_layer_residual else None
        feature_map = output_map
        on_layer(layer_number)
    output_image = np.empty_like(image)
    for top, output_row, input_row in zip(
        row_offsets, feature_map.iterate_rows(True), iterate_input_rows(), strict=True
    ):
        tiles = [
            _postprocess_output(model, output_tile, input_tile)
            for output_tile, input_tile in zip(output_row, input_row, strict=True)
        ]
        strip = np.hstack(ops.copy_to_host(tiles))
        output_image[top : top + tile_size] = strip[: height - top, :width].clip(0, 1)
    return output_image
