"""The optimizer for each kind of network."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree

from jaxcnn.classify.config import TrainConfig

# A new head needs a high learning rate, which would destroy the features of a pretrained trunk.
_TRUNK_LEARNING_RATE_FACTOR = 1 / 30


def _create_base_optimizer(
    config: TrainConfig, learning_rate: float
) -> optax.GradientTransformation:
    if config.optimizer == "adamw":
        return optax.adamw(learning_rate, weight_decay=config.weight_decay)
    is_sgd = config.optimizer == "sgd"
    optimizer = optax.sgd(learning_rate, momentum=0.9) if is_sgd else optax.adam(learning_rate)
    if not config.weight_decay:
        return optimizer
    return optax.chain(optax.add_decayed_weights(config.weight_decay), optimizer)


def _skip_frozen_params(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """Leave a parameter that gets no gradient unchanged, in spite of any weight decay."""

    def compute_updates(gradients: PyTree, state: Any, params: PyTree = None) -> tuple[PyTree, Any]:
        updates, state = optimizer.update(gradients, state, params)
        return jax.tree.map(
            lambda update, gradient: update * gradient.any(), updates, gradients
        ), state

    return optax.GradientTransformation(optimizer.init, compute_updates)


def _create_schedule(config: TrainConfig, step_count: int) -> optax.Schedule | None:
    """Return the factor of the learning rate at each step, or None if it is constant."""
    if config.schedule == "cosine":
        return optax.cosine_decay_schedule(1.0, step_count)
    if config.schedule == "linear" or (config.schedule == "auto" and config.decay):
        return optax.linear_schedule(1.0, 0.0, step_count)
    if config.schedule == "trapezoid":
        constant_count = step_count // 3
        return optax.linear_schedule(1.0, 0.0, step_count - constant_count, constant_count)
    return None


def create_optimizer(
    config: TrainConfig, step_count: int, batch_size: int
) -> optax.GradientTransformation:
    learning_rate = float(config.learning_rate)
    is_muon = config.network == "speedrun" and config.optimizer == "auto"
    if is_muon:
        optimizer = create_speedrun_optimizer(learning_rate, batch_size)
    elif config.pretrained and config.freeze != "all":
        optimizers = {
            "trunk": _create_base_optimizer(config, learning_rate * _TRUNK_LEARNING_RATE_FACTOR),
            "head": _create_base_optimizer(config, learning_rate),
        }
        optimizer = optax.partition(dict(optimizers), {"trunk": "trunk", "head": "head"})
    else:
        optimizer = _create_base_optimizer(config, learning_rate)
    if schedule := _create_schedule(config, step_count):
        optimizer = optax.chain(optimizer, optax.scale_by_schedule(schedule))
    if is_muon:
        optimizer = optax.chain(optimizer, renormalize_kernels())
    changes_frozen_params = config.freeze != "none" and (is_muon or config.weight_decay)
    return _skip_frozen_params(optimizer) if changes_frozen_params else optimizer


def create_speedrun_optimizer(
    learning_rate: float, batch_size: int
) -> optax.GradientTransformation:
    """Return Muon for the kernels and SGD for the other parameters, with the published rates."""

    def create_sgd(rate_per_example: float) -> optax.GradientTransformation:
        return optax.chain(
            optax.add_decayed_weights(2e-6 / rate_per_example),
            optax.sgd(rate_per_example * batch_size, momentum=0.85, nesterov=True),
        )

    def create_dimension_numbers(tree: PyTree) -> Any:
        return jax.tree.map(lambda _: optax.contrib.MuonDimensionNumbers((0, 1, 2), 3), tree)

    muon = optax.chain(
        optax.contrib.scale_by_muon(
            ns_steps=3, beta=0.6, weight_dimension_numbers=create_dimension_numbers
        ),
        optax.scale(-learning_rate),
    )
    labels_by_ndim = {1: "bias", 2: "head", 4: "kernel"}
    return optax.partition(
        {"kernel": muon, "bias": create_sgd(0.053), "head": create_sgd(0.67)},
        lambda params: jax.tree.map(lambda leaf: labels_by_ndim[leaf.ndim], params),
    )


def renormalize_kernels() -> optax.GradientTransformation:
    """Add a term to each kernel's update that rescales its filters to a mean squared norm of 1.

    Batch norm makes the loss invariant to a kernel's norm, so a growing norm would only reduce the
    effective learning rate.
    """

    def renormalize_kernel(update: Array, kernel: Array) -> Array:
        if kernel.ndim != 4:
            return update
        return update + kernel * (kernel.shape[-1] ** 0.5 / jnp.linalg.norm(kernel) - 1)

    return optax.stateless_with_tree_map(renormalize_kernel)
