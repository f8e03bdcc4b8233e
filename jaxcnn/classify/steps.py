"""The loss and steps of classification, as pure functions for `jit`, `grad` and `vmap`."""

import math
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree

from jaxcnn.classify.examples import EvaluationTargets
from jaxcnn.data.augmentation import translate_image
from jaxcnn.data.dataset import Batch, IndexBatch
from jaxcnn.ops import convert_to_unit_range
from jaxcnn.training.task import MetricSums


class TrainState(NamedTuple):
    """The state of classifier training, as a pytree. The field names are checkpoint keys.

    Attributes:
        params: The trainable parameters.
        stats: The other Flax collections, such as "batch_stats", which the optimizer does not
            update.
        opt_state: The state of the Optax optimizer.
    """

    params: PyTree
    stats: dict[str, Any]
    opt_state: optax.OptState

    @property
    def variables(self) -> dict[str, Any]:
        """`params` and `stats` together, as the variables for `model.apply`."""
        return {"params": self.params, **self.stats}


def init_state(
    model: nn.Module, optimizer: optax.GradientTransformation, images: ArrayLike, key: PRNGKeyArray
) -> TrainState:
    """Initialize a model's variables at random, and an optimizer's state.

    Args:
        model: A module from `build_network`.
        optimizer: An Optax optimizer.
        images: An example batch, as uint8 or as floats in [0, 1]. It determines the input shape.
        key: The PRNG key of the initialization.

    Returns:
        The initial state for `train_step`.

    Raises:
        JaxcnnError: If `images` has an invalid dtype or value range, or is too small for `model`.
    """
    stats = dict(model.init(key, convert_to_unit_range(images)))
    params = stats.pop("params")
    return TrainState(params, stats, optimizer.init(params))


def compute_cross_entropies(logits: Array, batch: Batch | IndexBatch) -> Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits, jnp.asarray(batch.labels))


def sum_metrics(logits: Array, batch: Batch | IndexBatch) -> MetricSums:
    return {
        "loss": jnp.sum(compute_cross_entropies(logits, batch) * batch.weights),
        "accuracy": jnp.sum((logits.argmax(-1) == batch.labels) * batch.weights),
        "count": jnp.sum(batch.weights),
    }


def _compute_loss(
    params: PyTree,
    model: nn.Module,
    stats: dict[str, Any],
    inputs: Array,
    batch: Batch | IndexBatch,
    dropout_key: PRNGKeyArray | None,
    label_smoothing: float,
    log_priors: np.ndarray | None = None,
) -> tuple[Array, tuple[Array, dict[str, Any]]]:
    logits, updated_stats = model.apply(
        {"params": params, **stats},
        inputs,
        train=dropout_key is not None,
        mask=batch.weights,
        rngs=None if dropout_key is None else {"dropout": dropout_key},
        mutable=["batch_stats"],
    )
    # With the class frequencies added here, the network need not learn them (Menon et al., 2021).
    adjusted_logits = logits if log_priors is None else logits + log_priors[None]
    losses = compute_cross_entropies(adjusted_logits, batch)
    if label_smoothing:
        losses += label_smoothing * (-jax.nn.log_softmax(logits).mean(-1) - losses)
    return jnp.average(losses, weights=batch.weights), (logits, stats | dict(updated_stats))


def classification_loss(
    model: nn.Module,
    params: PyTree,
    batch: Batch,
    dropout_key: PRNGKeyArray | None = None,
    *,
    stats: dict[str, Any] | None = None,
    label_smoothing: float = 0,
) -> tuple[Array, tuple[MetricSums, dict[str, Any]]]:
    """Compute the weighted mean cross-entropy of a batch. The function is pure.

    Args:
        model: A module from `build_network`.
        params: The trainable parameters, such as `TrainState.params`.
        batch: The images, their labels and their weights.
        dropout_key: The PRNG key of dropout. With None, the model runs in inference mode, which
            disables dropout and uses the stored batch statistics.
        stats: The other Flax collections, such as `TrainState.stats`. A model with batch
            normalization requires them.
        label_smoothing: The fraction of each label's probability that is distributed over all
            classes.

    Returns:
        `(loss, (sums, stats))`, as `jax.grad(..., has_aux=True)` expects. `sums` has the weighted
        sums "loss" (without smoothing), "accuracy" and "count", and `stats` has the updated batch
        statistics.

    Raises:
        JaxcnnError: If the images have an invalid dtype or value range.
    """
    loss, (logits, stats) = _compute_loss(
        params,
        model,
        stats or {},
        convert_to_unit_range(batch.images),
        batch,
        dropout_key,
        label_smoothing,
    )
    return loss, (sum_metrics(logits, batch), stats)


def update_state(
    model: nn.Module,
    optimizer: optax.GradientTransformation,
    state: TrainState,
    inputs: Array,
    batch: Batch | IndexBatch,
    dropout_key: PRNGKeyArray | None,
    label_smoothing: float,
    log_priors: np.ndarray | None = None,
) -> tuple[TrainState, Array]:
    """Return the updated state, and the logits computed before the update."""
    grads, (logits, stats) = jax.grad(_compute_loss, has_aux=True)(
        state.params, model, state.stats, inputs, batch, dropout_key, label_smoothing, log_priors
    )
    updates, opt_state = optimizer.update(grads, state.opt_state, state.params)
    return TrainState(optax.apply_updates(state.params, updates), stats, opt_state), logits


def train_step(
    model: nn.Module,
    optimizer: optax.GradientTransformation,
    state: TrainState,
    batch: Batch,
    dropout_key: PRNGKeyArray | None,
    *,
    label_smoothing: float = 0,
) -> tuple[TrainState, MetricSums]:
    """Run one training step. To `jit` it, bind `model` and `optimizer` with `functools.partial`.

    Args:
        model: A module from `build_network`.
        optimizer: The Optax optimizer that `init_state` received.
        state: The result of `init_state` or of the previous step.
        batch: The images, their labels and their weights.
        dropout_key: The PRNG key of dropout. With None, the model runs in inference mode.
        label_smoothing: The fraction of each label's probability that is distributed over all
            classes.

    Returns:
        The updated state, and the sums "loss", "accuracy" and "count" from before the update.
        Divide a sum by "count" to get its mean.

    Raises:
        JaxcnnError: If the images have an invalid dtype or value range.

    Example:
        >>> import functools, optax
        >>> model = jaxcnn.build_network(classes=2, widths=[4])
        >>> optimizer = optax.sgd(0.1)
        >>> batch = jaxcnn.load_dataset("pets", size=8).train.batch(0, 4)
        >>> key = jax.random.key(0)
        >>> initialize = jax.jit(functools.partial(jaxcnn.init_state, model, optimizer))
        >>> state = initialize(batch.images, key)
        >>> step = jax.jit(functools.partial(jaxcnn.train_step, model, optimizer))
        >>> state, sums = step(state, batch, key)
        >>> int(sums["count"])
        4
    """
    images = convert_to_unit_range(batch.images)
    state, logits = update_state(
        model, optimizer, state, images, batch, dropout_key, label_smoothing
    )
    return state, sum_metrics(logits, batch)


def _sum_test_metrics(logits: Array, batch: EvaluationTargets) -> MetricSums:
    sums = sum_metrics(logits, batch.examples)
    if batch.class_weights is None:
        return sums
    weights = batch.examples.weights * batch.class_weights
    balanced_sums = sum_metrics(logits, batch.examples._replace(weights=weights))
    return sums | {f"balanced_{name}": balanced_sums[name] for name in ("accuracy", "loss")}


def evaluate_step(
    model: nn.Module, state: TrainState, inputs: Array, batch: EvaluationTargets
) -> MetricSums:
    _, (logits, _) = _compute_loss(
        state.params, model, state.stats, inputs, batch.examples, None, 0
    )
    return _sum_test_metrics(logits, batch)


def evaluate_step_with_tta(
    model: nn.Module, state: TrainState, images: Array, batch: EvaluationTargets, fraction: float
) -> MetricSums:
    """Return the metric sums, with "accuracy_tta" from test-time augmentation.

    The six views are the image and its two diagonal shifts, each with and without a flip. Only the
    least confident `fraction` of the batch gets the last five, which rarely overturn the others.
    """
    images = convert_to_unit_range(images)
    logits = jnp.asarray(model.apply(state.variables, images))
    confidences = jnp.where(batch.examples.weights > 0, jax.nn.softmax(logits).max(-1), jnp.inf)
    _, indices = jax.lax.top_k(-confidences, math.ceil(fraction * len(images)))
    selected_images = images[indices]

    def compute_view_logits(view: tuple[Array, Array]) -> Array:
        shift, is_flipped = view
        view_images = translate_image(selected_images, jnp.stack([shift, shift]), 1)
        view_images = jnp.where(is_flipped, view_images[:, :, ::-1], view_images)
        return jnp.asarray(model.apply(state.variables, view_images))

    shifts = jnp.array([0, -1, -1, 1, 1])
    flips = jnp.arange(5) % 2 == 0
    view_logits = jax.lax.map(compute_view_logits, (shifts, flips))
    mean_logits = (logits[indices] + view_logits[0]) / 4 + view_logits[1:].mean(0) / 2
    tta_sums = sum_metrics(logits.at[indices].set(mean_logits), batch.examples)
    return _sum_test_metrics(logits, batch) | {"accuracy_tta": tta_sums["accuracy"]}
