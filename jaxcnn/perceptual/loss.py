"""The perceptual loss: the content, style and smoothness terms of an image."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxcnn import ops
from jaxcnn.images.read import ImageSource, load_image
from jaxcnn.models.vgg_layers import get_stride
from jaxcnn.ops import UNCLIPPED_MARGIN, convert_to_unit_range
from jaxcnn.ops.backend import set_matmul_precision
from jaxcnn.perceptual.statistics import (
    FeatureExtractor,
    FeatureStatistics,
    Image,
    LayerArrays,
    LayerMoments,
    Moments,
    Regions,
)
from jaxcnn.perceptual.structure import StructureTargets, compute_structure_error
from jaxcnn.validation import check_image_shape


class LossTerms(NamedTuple):
    """The terms of the perceptual loss, each a scalar that is already multiplied by its weight.

    Attributes:
        content: The error of the image's features and edges from those of the content image.
        style: The error of the image's feature statistics from those of the style image.
        smoothness: The penalty on total variation and speckles.
    """

    content: Array
    style: Array
    smoothness: Array

    @property
    def total(self) -> Array:
        """The sum of the three terms."""
        return self.content + self.style + self.smoothness


class Objective(NamedTuple):
    """The targets and weights of the loss, from `make_objective`.

    It is a pytree. Pass it to a jitted function as an argument, so that the VGG weights are not
    compiled into the program.

    Attributes:
        extractor: The VGG network with its variables, and the tiling of the image.
        regions: The weight of each pixel in each region, with shape (height, width, regions), or
            None if the whole image is one region.
        content_targets: The content image's features, by layer.
        style_targets: The target mean and Gram matrix of each region, by layer.
        whitening_matrices: An array of shape (regions, channels, channels) for each style layer.
            The dict is empty if Gram matrices are compared directly.
        content_weights: The factor of each content layer's sum of squared errors.
        style_weights: The factors of each style layer's errors, one for each region.
        smoothness_weight: The factor of the smoothness term, or None to skip its computation.
        structure: The content image with the weights of its edges and details, or None to compare
            only its features.
        damping_matrices: Arrays like `whitening_matrices` that weight the Gram matrices' errors in
            the gradient but not in the loss, or None for the exact gradient.
    """

    extractor: FeatureExtractor
    regions: Regions | None
    content_targets: LayerArrays
    style_targets: LayerMoments
    whitening_matrices: LayerArrays
    content_weights: LayerArrays
    style_weights: LayerArrays
    smoothness_weight: Array | None
    structure: StructureTargets | None = None
    damping_matrices: LayerArrays | None = None


def _compute_weighted_norms(difference: Array, matrix: Array) -> Array:
    """Return the squared norm of each symmetric `difference`, with `matrix` as its metric."""
    product = matrix @ difference
    return (product * product.mT).sum((1, 2))


def _compute_style_errors(
    moments: Moments, target: Moments, whitening_matrix: Array | None, damping_matrix: Array | None
) -> Array:
    """Return the squared distance between `moments` and `target` for each region.

    The error of a Gram matrix is dominated by its few largest eigenvalues, so bright speckle
    noise can minimize it. Comparing means, and covariances whitened by the target's, takes every
    direction into account. It approximates the Wasserstein distance between two Gaussians.
    """
    if whitening_matrix is not None:
        mean_errors = jnp.square(moments.mean - target.mean).sum(1)
        difference = moments.covariance - target.covariance
        return mean_errors + _compute_weighted_norms(difference, whitening_matrix) / 4
    errors = jnp.square(moments.gram - target.gram).sum((1, 2))
    if damping_matrix is None:
        return errors
    damped_errors = _compute_weighted_norms(moments.gram - target.gram, damping_matrix)
    return jax.lax.stop_gradient(errors) + (damped_errors - jax.lax.stop_gradient(damped_errors))


def _create_hessian_kernel() -> Array:
    """Return the kernel of the second derivatives yy, xx and xy of an image after a 3x3 blur."""
    identity, first, second = (
        np.convolve([0.25, 0.5, 0.25], taps) for taps in ([0, 1, 0], [-0.5, 0, 0.5], [1, -2, 1])
    )
    kernels = [np.outer(second, identity), np.outer(identity, second), np.outer(first, first)]
    return jnp.asarray(np.dstack(kernels)[:, :, None], jnp.float32)


def _compute_smoothness_penalty(image: Image, valid_size: ops.ValidSize | None) -> Array:
    """Return the squared total variation of `image` plus a penalty on speckles.

    Total variation alone would blur the brush strokes before it removed the speckles. A speckle
    has curvature of the same sign in every direction. A stroke is curved in one direction only,
    so the determinant of its Hessian is near 0. The coefficients were tuned visually.
    """
    size = ops.get_valid_size(image, valid_size)
    squared_differences = sum(
        ops.mask_padding(jnp.square(jnp.diff(image, axis=axis)), size - offset).sum()
        for axis, offset in enumerate(np.eye(2, dtype=np.int32))
    )
    gray = ops.pad_valid_region(image.mean(2, keepdims=True), 2, "reflect", valid_size)
    with set_matmul_precision("highest"):
        hessian = ops.conv2d(gray, _create_hessian_kernel(), padding="valid")
    hessian_yy, hessian_xx, hessian_xy = jnp.split(hessian, 3, axis=2)
    speckle_response = jax.nn.relu(hessian_xx * hessian_yy - hessian_xy**2)
    speckles = ops.mask_padding(20 * speckle_response + 6000 * speckle_response**2, valid_size)
    return (squared_differences / 3 + speckles.sum()) / size.prod()


def convert_to_device_image(image: ImageSource | Array) -> Image:
    if not isinstance(image, jax.Array):
        return jnp.asarray(load_image(image))
    check_image_shape(image.shape)
    return convert_to_unit_range(image, margin=UNCLIPPED_MARGIN)


def perceptual_loss(image: ImageSource | Array, objective: Objective) -> LossTerms:
    """Compute the weighted loss terms of an image. This works under `jit`, `grad` and `vmap`.

    Args:
        image: An image of the same size as the objective's content image: a JAX or NumPy array, a
            path or a PIL image.
        objective: The result of `make_objective`.

    Returns:
        The content, style and smoothness terms, and their `total`.

    Raises:
        JaxcnnError: If `image` cannot be read, or has an invalid dtype, value range or layout.

    Example:
        >>> image = jaxcnn.load_image("content.png")
        >>> config = jaxcnn.StyleConfig.load(content_layers="relu1_1", style_layers="relu1_1")
        >>> objective = jaxcnn.make_objective(jaxcnn.load_vgg(), image, "style.png", config)
        >>> def compute_loss(image, objective):
        ...     return jaxcnn.perceptual_loss(image, objective).total
        >>> jax.jit(jax.grad(compute_loss))(image, objective).shape
        (48, 64, 3)
    """
    with set_matmul_precision(objective.extractor.matmul_precision):
        image = convert_to_device_image(image)
        statistics = objective.extractor.compute_statistics(
            image, objective.regions, objective.content_targets
        )
        return _compute_loss_terms(image, statistics, objective)


def _compute_loss_terms(
    image: Image, statistics: FeatureStatistics, objective: Objective
) -> LossTerms:
    valid_size = objective.extractor.valid_size
    content_term = sum(
        weight * statistics.content_errors[layer]
        for layer, weight in objective.content_weights.items()
    )
    if objective.structure is not None:
        content_term += compute_structure_error(image, objective.structure, valid_size)
    style_term = jnp.zeros(())
    for layer, moments in statistics.moments.items():
        errors = _compute_style_errors(
            moments,
            objective.style_targets[layer],
            objective.whitening_matrices.get(layer),
            (objective.damping_matrices or {}).get(layer),
        )
        areas = statistics.region_areas[layer]
        area_fractions = areas / jnp.maximum(areas.sum(), 1e-6)
        style_term += jnp.sum(objective.style_weights[layer] * area_fractions * errors)
    if objective.smoothness_weight is None:
        smoothness_term = jnp.zeros(())
    else:
        smoothness_term = objective.smoothness_weight * _compute_smoothness_penalty(
            image, valid_size
        )
    return LossTerms(jnp.asarray(content_term), style_term, smoothness_term)


class Evaluation(NamedTuple):
    """The loss of an image and its derivatives."""

    terms: LossTerms
    gradient: Image
    features: LayerArrays  # The activations of the style layers, if they are requested.
    cotangents: LayerArrays  # The gradient of the loss by each of `features`.


def evaluate_gradient(image: Image, objective: Objective) -> Evaluation:
    def compute_loss(image: Image) -> tuple[Array, LossTerms]:
        terms = perceptual_loss(image, objective)
        return terms.total, terms

    gradient, terms = jax.grad(compute_loss, has_aux=True)(image)
    return Evaluation(terms, gradient, {}, {})


def evaluate_gradient_and_features(image: Image, objective: Objective) -> Evaluation:
    """Also return the intermediate values at the style layers. The image must not be tiled."""
    extractor = objective.extractor

    def compute_loss(image: Image, perturbations: LayerArrays) -> tuple[Array, Any]:
        variables = extractor.variables | {"perturbations": perturbations}
        activations = replace(extractor, variables=variables).compute_activations(image)
        statistics = extractor.reduce_activations(
            activations, objective.regions, objective.content_targets
        )
        terms = _compute_loss_terms(image, statistics, objective)
        return terms.total, (terms, {layer: activations[layer] for layer in perturbations})

    # The gradient by a zero that is added to an activation is the gradient by that activation.
    perturbations = {
        layer: jnp.zeros(
            (*(length // get_stride(layer) for length in image.shape[:2]), target.mean.shape[-1])
        )
        for layer, target in objective.style_targets.items()
    }
    compute_gradients = jax.grad(compute_loss, argnums=(0, 1), has_aux=True)
    (gradient, cotangents), (terms, features) = compute_gradients(image, perturbations)
    return Evaluation(terms, gradient, features, cotangents)
