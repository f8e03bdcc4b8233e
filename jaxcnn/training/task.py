"""The interface of the training loop: the task that it runs and the progress that it reports."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from jax.tree_util import Partial
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxcnn import ops
from jaxcnn.errors import JaxcnnError

# Each metric is summed over the examples of a batch. The key "count" holds the example count.
MetricSums = dict[str, Array]
Metrics = dict[str, float]

DIVERGENCE_MESSAGE = (
    "the loss is no longer finite (any checkpoint predates this); try a lower learning_rate"
)


@dataclass(frozen=True)
class Task:
    """The pure functions that define a training problem. Their state is opaque to the loop.

    Batches are pytrees of NumPy arrays. To shard a batch, the loop may pad it with all-zero
    examples, which must not affect the result.
    """

    init: Callable[[PRNGKeyArray], PyTree]
    # This maps (state, batch, key) to (state, sums). The arrays that it binds, such as a frozen
    # network's weights, are not part of the compiled program or of the checkpoints.
    step: Partial
    get_train_batch: Callable[[int], PyTree]
    data_fingerprint: str
    steps_per_log: int  # The number of steps between rows of metrics.
    unit: Literal["epoch", "step"] = "step"  # The key that numbers the rows of metrics.
    steps_per_dispatch: int | None = None  # If set, this replaces the backend's.
    test_fingerprint: str = ""
    iterate_test_batches: Callable[[], Iterator[PyTree]] = lambda: iter(())
    iterate_validation_batches: Callable[[], Iterator[PyTree]] = lambda: iter(())
    evaluate: Callable[[PyTree, PyTree], MetricSums] | None = None
    # If set, this replaces `evaluate` after the last step.
    evaluate_final: Callable[[PyTree, PyTree], MetricSums] | None = None
    # These receive all rows after each new one. They return the next state, and whether to stop.
    finish_epoch: Callable[[PyTree, list[Metrics]], PyTree] = lambda state, history: state
    is_converged: Callable[[list[Metrics]], bool] = lambda history: False
    # These convert between the state and the pytree that a checkpoint stores.
    to_checkpoint: Callable[[PyTree], PyTree] = lambda state: state
    from_checkpoint: Callable[[PyTree], PyTree] = lambda stored: stored


@dataclass(frozen=True)
class TrainProgress:
    """A progress event: running means after each step, or a row of metrics after each epoch.

    On an accelerator, one event covers several steps. For a generator, an epoch is the interval
    between two previews.

    Attributes:
        epoch: The number of the current epoch, starting at 1.
        step: The number of completed steps, counted across epochs.
        steps: The number of steps in the whole run.
        metrics: The means of the training metrics in this epoch or, if `epoch_done`, the epoch's
            row of `history`.
        history: The rows of all completed epochs.
        epoch_done: Whether this event ends an epoch.
    """

    epoch: int
    step: int
    steps: int
    metrics: Metrics
    history: list[Metrics]
    epoch_done: bool = False


def accumulate_sums(totals: Metrics, sums: MetricSums) -> None:
    for name, value in ops.copy_to_host(sums).items():
        totals[name] = totals.get(name, 0) + float(value)
        if not math.isfinite(totals[name]):
            raise JaxcnnError(DIVERGENCE_MESSAGE)


def compute_means(totals: Metrics, prefix: str) -> Metrics:
    names = sorted(totals.keys() - {"count"})
    return {prefix + name: totals[name] / totals["count"] for name in names}
