"""Computation of the targets and weights of the perceptual loss."""

import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike

from jaxcnn.images.pixels import Size
from jaxcnn.models import vgg_layers
from jaxcnn.models.vgg import Variables, VGGFeatures, has_winograd_kernels
from jaxcnn.ops import Backend
from jaxcnn.ops.compilation import jit_nestable
from jaxcnn.perceptual import tiling
from jaxcnn.perceptual.config import LossConfig
from jaxcnn.perceptual.loss import LossTerms, Objective, perceptual_loss
from jaxcnn.perceptual.statistics import (
    FeatureExtractor,
    Image,
    LayerArrays,
    LayerMoments,
    Regions,
)
from jaxcnn.perceptual.structure import StructureTargets
from jaxcnn.perceptual.whitening import compute_whitening_matrices

# Memory that the loss gradient needs per pixel of a window, from XLA's memory analysis on a CPU.
_BYTES_PER_PIXEL = 2400


def plan_image_tiling(size: Size, config: LossConfig, backend: Backend) -> tiling.Tiling | None:
    """Return the tiles of an image whose gradient exceeds the memory budget, or else None."""
    return tiling.plan_tiling(
        size,
        max_pixels=int(min(backend.memory_budget * 1e9 / _BYTES_PER_PIXEL, size[0] * size[1])),
        stride=config.min_image_size,
        receptive_radius=vgg_layers.get_receptive_radius(config.network, config.layers),
    )


def _create_extractor(
    variables: Variables,
    image: Image,
    valid_size: ArrayLike | None,
    config: LossConfig,
    backend: Backend,
) -> FeatureExtractor:
    network = VGGFeatures(
        config.layers, config.network, config.pooling, config.normalize, config.padding
    )
    is_padded = valid_size is not None
    size = (image.shape[0], image.shape[1])
    return FeatureExtractor(
        variables=variables,
        valid_size=jnp.asarray(valid_size) if is_padded else None,
        network=network,
        style_layers=tuple(sorted(config.style_layers)),
        tiling=None if is_padded else plan_image_tiling(size, config, backend),
        matmul_precision=backend.matmul_precision,
    )


def _adapt_for_single_pass(extractor: FeatureExtractor) -> FeatureExtractor:
    """Return `extractor` without its Winograd kernels, unless the image is tiled.

    They take longer to compile than they save in one pass over a small image.
    """
    if extractor.tiling is not None or not has_winograd_kernels(extractor.variables):
        return extractor
    return replace(extractor, variables={"params": extractor.variables["params"]})


def _trace_moments(
    extractor: FeatureExtractor, image: Image, regions: Regions | None
) -> LayerMoments:
    return extractor.compute_statistics(image, regions, {}).moments


_compute_winograd_moments = jit_nestable(_trace_moments)
_compute_direct_moments = jit_nestable(_trace_moments, workload="single")


def _compute_moments(
    extractor: FeatureExtractor, image: Image, regions: ArrayLike | None
) -> LayerMoments:
    is_winograd = has_winograd_kernels(extractor.variables)
    compute = _compute_winograd_moments if is_winograd else _compute_direct_moments
    return compute(extractor, image, regions)


def compute_style_moments(
    variables: Variables,
    style_image: ArrayLike,
    config: LossConfig,
    backend: Backend,
    alpha: ArrayLike | None = None,
    valid_size: ArrayLike | None = None,
    *,
    is_repeated: bool = False,
) -> LayerMoments:
    """Compute the moments of `style_image` as one region, weighted by `alpha` (h, w, 1).

    `is_repeated` is as in `create_objective`.
    """
    style_image = jnp.asarray(style_image)
    extractor = _create_extractor(variables, style_image, valid_size, config, backend)
    extractor = extractor if is_repeated else _adapt_for_single_pass(extractor)
    return _compute_moments(extractor, style_image, alpha)


@jax.jit
def interpolate_moments(
    content_moments: LayerMoments, style_moments: LayerMoments, strength: ArrayLike
) -> LayerMoments:
    """Return the style targets for a `strength` of at most 1."""
    return jax.tree.map(
        lambda content, style: content + strength**0.5 * (style - content),
        content_moments,
        style_moments,
    )


def compute_content_factor(strength: float) -> float:
    """Return the factor of the content term at `strength`.

    The exponents were tuned visually, so that equal ratios of `strength` look like equal steps.
    """
    return 1 / max(strength, strength**2)


def _normalize_layer_weights(weights: dict[str, float], term_weight: float) -> dict[str, float]:
    """Scale `weights` so that they sum to `term_weight`."""
    weight_sum = sum(weights.values())
    return {layer: term_weight * weight / weight_sum for layer, weight in weights.items()}


@functools.partial(jit_nestable, static_argnames="scaling")
def _compute_content_targets(
    extractor: FeatureExtractor, image: Image, layer_weights: dict[str, float], scaling: str
) -> tuple[LayerArrays, LayerArrays]:
    """Return the features of `image`, and the factor of each layer's sum of squared errors."""
    targets = extractor.extract_features(image, tuple(layer_weights))
    size = image.shape[:2] if extractor.valid_size is None else extractor.valid_size
    weights = {}
    for layer, target in targets.items():
        if scaling == "relative":
            normalizer = jnp.square(target).sum() + 1e-6
        else:
            position_count = (jnp.asarray(size) // vgg_layers.get_stride(layer)).prod(dtype=float)
            normalizer = position_count * target.shape[-1]
        weights[layer] = layer_weights[layer] / normalizer
    return targets, weights


@functools.partial(jit_nestable, workload="trivial", static_argnames="scaling")
def _compute_style_weights(
    targets: LayerMoments, layer_weights: dict[str, float], scaling: str
) -> LayerArrays:
    """Return the factors of each layer's style errors, one per region."""
    weights = {}
    for layer, target in targets.items():
        region_count, channel_count = target.mean.shape
        if scaling == "relative":
            scale = 1 / (jnp.trace(target.gram, axis1=1, axis2=2) + 1e-6)
        elif scaling == "tutorial":
            # The tutorial divides each Gram matrix by its channel count and sums over the layers.
            scale = jnp.full(region_count, len(targets) / channel_count**4, "float32")
        else:
            scale = jnp.full(region_count, 1 / (4 * channel_count**2), "float32")
        weights[layer] = layer_weights[layer] * scale
    return weights


def replace_content(objective: Objective, content_image: Image, config: LossConfig) -> Objective:
    """Return `objective` with the content targets of another image of its size, at strength 1."""
    layer_weights = _normalize_layer_weights(config.content_layers, config.content_weight)
    targets, weights = _compute_content_targets(
        objective.extractor, content_image, layer_weights, config.scaling
    )
    return objective._replace(content_targets=targets, content_weights=weights)


def create_objective(
    variables: Variables,
    content_image: ArrayLike,
    style_targets: LayerMoments,
    config: LossConfig,
    backend: Backend,
    *,
    strength: float = 1,
    regions: ArrayLike | None = None,
    structure: StructureTargets | None = None,
    valid_size: ArrayLike | None = None,
    is_repeated: bool = False,
    whitening_matrices: LayerArrays | None = None,
) -> Objective:
    """Create the objective from `style_targets`, which has one target for each region.

    `variables` come from `prepare_kernels`. If `regions` is None, the whole image is one region.
    If the images are padded, `valid_size` is their size without the padding. `is_repeated` means
    that many images of this shape follow, so that faster kernels are worth their compilation.
    `whitening_matrices` are those of `style_targets`, if known and `strength` is at least 1.
    """
    content_image = jnp.asarray(content_image)
    regions = None if regions is None else jnp.asarray(regions)
    extractor = _create_extractor(variables, content_image, valid_size, config, backend)
    single_pass_extractor = extractor if is_repeated else _adapt_for_single_pass(extractor)
    content_weight = config.content_weight * compute_content_factor(strength)
    content_targets, content_weights = _compute_content_targets(
        single_pass_extractor,
        content_image,
        _normalize_layer_weights(config.content_layers, content_weight),
        config.scaling,
    )
    style_weights = _compute_style_weights(
        style_targets,
        _normalize_layer_weights(config.style_layers, config.style_weight),
        config.scaling,
    )
    if strength < 1:
        content_moments = _compute_moments(single_pass_extractor, content_image, regions)
        style_targets = interpolate_moments(content_moments, style_targets, strength)
    if whitening_matrices is None and config.scaling == "relative":
        whitening_matrices = compute_whitening_matrices(style_targets)
    return Objective(
        extractor=extractor,
        regions=regions,
        content_targets=content_targets,
        style_targets=jax.tree.map(jnp.asarray, style_targets),
        whitening_matrices=whitening_matrices or {},
        content_weights=content_weights,
        style_weights=style_weights,
        smoothness_weight=jnp.float32(config.smoothness) if config.smoothness else None,
        structure=jax.tree.map(jnp.asarray, structure),
    )


_jitted_perceptual_loss = jax.jit(perceptual_loss)


def evaluate_loss_once(image: ArrayLike, objective: Objective) -> LossTerms:
    """Evaluate `perceptual_loss` with the kernels that are fastest for a single call."""
    extractor = _adapt_for_single_pass(objective.extractor)
    return _jitted_perceptual_loss(image, objective._replace(extractor=extractor))
