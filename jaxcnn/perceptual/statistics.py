"""Feature statistics of an image, computed in one pass or tile by tile with the same result."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float

from jaxcnn import ops
from jaxcnn.models.vgg import Variables, VGGFeatures
from jaxcnn.models.vgg_layers import get_stride
from jaxcnn.perceptual.tiling import Tile, Tiling

Image = Float[Array, "h w 3"]
Regions = Float[Array, "h w regions"]  # The weight of each pixel in each region.
LayerArrays = dict[str, Array]


@jax.custom_jvp
def _sum_outer_products(rows: Float[Array, "n c"]) -> Float[Array, "c c"]:
    return jnp.matmul(rows.T, rows, preferred_element_type=jnp.float32)


@_sum_outer_products.defjvp
def _sum_outer_products_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Use symmetry to compute the derivative with one large product, where autodiff needs two."""
    product = jnp.matmul(primals[0].T, tangents[0], preferred_element_type=jnp.float32)
    return _sum_outer_products(*primals), product + product.T


def gram(features: Float[Array, "h w c"]) -> Float[Array, "c c"]:
    """Compute the Gram matrix, divided by height * width so that image sizes are comparable.

    Args:
        features: Feature maps of shape (height, width, channels), with any batch axes in front.

    Returns:
        The float32 matrix of shape (channels, channels), after the batch axes.

    Example:
        >>> jaxcnn.gram(np.full((4, 4, 2), 3.0)).tolist()
        [[9.0, 9.0], [9.0, 9.0]]
    """
    if features.ndim > 3:
        return jax.vmap(gram)(features)
    rows = features.reshape(-1, features.shape[-1])
    return _sum_outer_products(rows) / len(rows)


def _downsample_to_layer(weights: Array, layer: str) -> Array:
    pooling_count = get_stride(layer).bit_length() - 1
    for _ in range(pooling_count):
        weights = ops.avg_pool(weights)
    return weights


class Moments(NamedTuple):
    """The first and second moments of one layer's activations, for each region."""

    mean: Float[Array, "regions c"]
    gram: Float[Array, "regions c c"]

    @property
    def covariance(self) -> Float[Array, "regions c c"]:
        return self.gram - self.mean[:, :, None] * self.mean[:, None, :]


LayerMoments = dict[str, Moments]


class FeatureStatistics(NamedTuple):
    """Sums over positions, so that the statistics of the tiles add up to those of the image."""

    moment_sums: LayerMoments
    region_areas: LayerArrays
    content_errors: LayerArrays

    @property
    def moments(self) -> LayerMoments:
        moments = {}
        for layer, sums in self.moment_sums.items():
            # A small region can have area 0 in a deep layer, since pooling drops a last odd row.
            areas = jnp.maximum(self.region_areas[layer], 1e-6)
            moments[layer] = Moments(sums.mean / areas[:, None], sums.gram / areas[:, None, None])
        return moments


@struct.dataclass
class FeatureExtractor:
    """A frozen network, configured for images of one size."""

    variables: Variables
    valid_size: ops.ValidSize | None  # It is set if the images are padded, and never with `tiling`.
    network: VGGFeatures = struct.field(pytree_node=False)
    style_layers: tuple[str, ...] = struct.field(pytree_node=False)
    tiling: Tiling | None = struct.field(pytree_node=False)
    matmul_precision: str | None = struct.field(pytree_node=False)

    def compute_activations(self, image: Image) -> LayerArrays:
        """Return the activations of `image` at the network's layers, without tiling."""
        return self.network.apply(self.variables, image, self.valid_size)  # type: ignore[return-value]

    def reduce_activations(
        self,
        activations: LayerArrays,
        regions: Regions | None,
        content_targets: LayerArrays,
        interior_mask: Array | None = None,
    ) -> FeatureStatistics:
        if interior_mask is not None:
            regions = interior_mask if regions is None else regions * interior_mask
        statistics = FeatureStatistics({}, {}, {})
        for layer in self.style_layers:
            rows = activations[layer].reshape(-1, activations[layer].shape[-1])
            if regions is None:
                weights = jnp.ones((*activations[layer].shape[:2], 1))
            else:
                weights = _downsample_to_layer(regions, layer)
            if self.valid_size is not None:
                weights = ops.mask_padding(
                    weights, ops.downsample_size(self.valid_size, get_stride(layer))
                )
            weights = weights.reshape(len(rows), -1).T.astype(rows.dtype)
            if regions is None:
                rows_by_region = [rows]  # The rows of the padding are already zero.
            else:
                rows_by_region = [rows * root[:, None] for root in jnp.sqrt(weights)]
            gram_sums = jnp.stack(
                [_sum_outer_products(region_rows) for region_rows in rows_by_region]
            )
            statistics.moment_sums[layer] = Moments(
                jnp.matmul(weights, rows, preferred_element_type=jnp.float32), gram_sums
            )
            statistics.region_areas[layer] = weights.sum(1, jnp.float32)
        for layer, target in content_targets.items():
            errors = jnp.square(activations[layer].astype(jnp.float32) - target)
            if interior_mask is not None:
                errors *= _downsample_to_layer(interior_mask, layer)
            statistics.content_errors[layer] = errors.sum()
        return statistics

    def compute_statistics(
        self, image: Image, regions: Regions | None, content_targets: LayerArrays
    ) -> FeatureStatistics:
        """Compute the moments of each region and the squared distances to `content_targets`."""
        tiling = self.tiling
        if tiling is None:
            return self.reduce_activations(
                self.compute_activations(image), regions, content_targets
            )

        # Under `jax.grad`, `jax.checkpoint` results in two passes. The first sums the statistics,
        # and the second recomputes each tile and backpropagates through it from that sum.
        @functools.partial(jax.checkpoint, prevent_cse=False)
        def compute_tile_statistics(tile: Tile) -> FeatureStatistics:
            window = tiling.crop_window(image, tile)
            window_regions = None if regions is None else tiling.crop_window(regions, tile)
            window_targets = {
                layer: tiling.crop_window(target, tile, get_stride(layer))
                for layer, target in content_targets.items()
            }
            return self.reduce_activations(
                self.compute_activations(window),
                window_regions,
                window_targets,
                tiling.create_interior_mask(tile),
            )

        def accumulate_tile(total: FeatureStatistics, tile: Tile) -> FeatureStatistics:
            return jax.tree.map(jnp.add, total, compute_tile_statistics(tile))

        placeholder_tile = Tile(*jnp.zeros((3, 2), jnp.int32))
        shapes = jax.eval_shape(compute_tile_statistics, placeholder_tile)
        return tiling.reduce_tiles(accumulate_tile, jax.tree.map(jnp.zeros_like, shapes))

    def extract_features(self, image: Image, layers: tuple[str, ...]) -> LayerArrays:
        """Return the activations of the whole `image` at `layers`."""

        def extract_window_features(window: Image) -> LayerArrays:
            activations = self.compute_activations(window)
            return {layer: activations[layer].astype(jnp.float32) for layer in layers}

        tiling = self.tiling
        if tiling is None:
            return extract_window_features(image)

        def write_tile_features(features: LayerArrays, tile: Tile) -> LayerArrays:
            updated_features = {}
            window_features = extract_window_features(tiling.crop_window(image, tile))
            for layer, new_values in window_features.items():
                stride = get_stride(layer)
                old_values = tiling.crop_window(features[layer], tile, stride)
                is_interior = _downsample_to_layer(tiling.create_interior_mask(tile), layer) > 0
                values = jnp.where(is_interior, new_values, old_values)
                start_indices = (*tile.origin // stride, 0)
                updated_features[layer] = jax.lax.dynamic_update_slice(
                    features[layer], values, start_indices
                )
            return updated_features

        shapes = jax.eval_shape(extract_window_features, image)
        return tiling.reduce_tiles(write_tile_features, jax.tree.map(jnp.zeros_like, shapes))
