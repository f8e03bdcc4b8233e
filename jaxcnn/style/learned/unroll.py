"""Unrolled optimization of a training example, and the surrogate loss that trains the network."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from jaxcnn import ops
from jaxcnn.models.vgg import Variables
from jaxcnn.perceptual import objective as objectives
from jaxcnn.perceptual.loss import Evaluation, Objective, evaluate_gradient_and_features
from jaxcnn.perceptual.statistics import Image, LayerArrays
from jaxcnn.perceptual.structure import StructureTargets
from jaxcnn.style.compositing import MIN_DETAIL_FRACTION
from jaxcnn.style.config import StyleConfig
from jaxcnn.style.learned.examples import Example, resize_square
from jaxcnn.style.learned.network import UpdateNetwork, init_hidden_state


class UnrollState(NamedTuple):
    image: Image
    evaluation: Evaluation  # That of `image`.
    hidden: LayerArrays


def _resize_example(example: Example, size: int) -> Example:
    if size == len(example.content_image):
        return example
    return example._replace(
        content_image=resize_square(example.content_image, size).clip(0, 1),
        style_image=resize_square(example.style_image, size).clip(0, 1),
        regions=resize_square(example.regions, size),
        detail_weights=resize_square(example.detail_weights, size),
        valid_size=example.valid_size * size // len(example.content_image),
    )


def create_example_objective(vgg: Variables, example: Example, backend: ops.Backend) -> Objective:
    """Return the default objective, with the example's masks, strength and weights."""
    config = StyleConfig()
    content_factor, feature_factor, edge_factor, smoothness_factor = example.weight_factors

    def compute_moments(image: Image, regions: Array | None) -> PyTree:
        return objectives.compute_style_moments(
            vgg, image, config, backend, regions, example.valid_size
        )

    style_targets = objectives.interpolate_moments(
        compute_moments(example.content_image, example.regions),
        compute_moments(example.style_image, None),
        example.strength,
    )
    structure = StructureTargets(
        example.content_image,
        content_factor * edge_factor * config.edge_weight,
        content_factor * example.detail_weights,
    )
    objective = objectives.create_objective(
        vgg,
        example.content_image,
        style_targets,
        config,
        backend,
        regions=example.regions,
        structure=structure,
        valid_size=example.valid_size,
    )
    return objective._replace(
        content_weights={
            layer: content_factor * feature_factor * weight
            for layer, weight in objective.content_weights.items()
        },
        smoothness_weight=smoothness_factor * config.smoothness,
    )


def _replace_vgg(objective: Objective, vgg: Variables) -> Objective:
    return objective._replace(extractor=replace(objective.extractor, variables=vgg))


def start_stage(
    vgg: Variables, backend: ops.Backend, size: int, example: Example, coarse_image: Image | None
) -> tuple[UnrollState, Objective]:
    """Start at `size` from the content image or from the previous stage, as `Stylizer` does.

    The objective is returned without `vgg`, which `vmap` would copy for each example.
    """
    example = _resize_example(example, size)
    image = example.content_image
    if coarse_image is not None:
        detail = image - resize_square(resize_square(image, len(coarse_image)), size)
        image = (resize_square(coarse_image, size) + MIN_DETAIL_FRACTION * detail).clip(0, 1)
    objective = create_example_objective(vgg, example, backend)
    evaluation = evaluate_gradient_and_features(image, objective)
    return UnrollState(image, evaluation, init_hidden_state(image)), _replace_vgg(objective, {})


def unroll_updates(
    network: UpdateNetwork,
    vgg: Variables,
    update_count: int,
    params: PyTree,
    state: UnrollState,
    objective: Objective,
) -> tuple[Array, UnrollState]:
    """Apply `update_count` updates, and return the surrogate loss and the last state.

    The gradient of the surrogate loss by `params` is that of a weighted mean of the log losses,
    with the network's inputs from VGG held constant. It needs no second derivative of VGG. Later
    losses weigh more, but every one counts, so that a run may stop after any update.
    """
    objective = _replace_vgg(objective, vgg)
    valid_size = objective.extractor.valid_size

    def run_update(state: UnrollState, _: None) -> tuple[UnrollState, Array]:
        image, evaluation = state.image, state.evaluation
        hidden: Any
        update, hidden = network.apply(
            {"params": params}, image, evaluation, objective.structure, valid_size, state.hidden
        )
        image = (image + update).clip(0, 1)
        evaluation = evaluate_gradient_and_features(jax.lax.stop_gradient(image), objective)
        linearized_log_loss = jnp.sum(image * evaluation.gradient) / (evaluation.terms.total + 1e-6)
        return UnrollState(image, evaluation, hidden), linearized_log_loss

    state, linearized_log_losses = jax.lax.scan(run_update, state, length=update_count)
    weights = jnp.arange(1, update_count + 1)
    return linearized_log_losses @ weights / weights.sum(), state
