"""Grouping of training steps into dispatches, each of which is one call of one compiled program."""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, PyTree

from jaxcnn.training.task import MetricSums


def generate_dispatches(
    get_batch: Callable[[int], PyTree], start_step: int, end_step: int, capacity: int
) -> Iterator[tuple[int, PyTree]]:
    """Yield the step count of each call to `run_steps`, and its batches stacked along axis 1.

    That axis is always padded to `capacity`, so that one program serves every step count.
    """
    for first_step in range(start_step, end_step, capacity):
        batches = list(map(get_batch, range(first_step, min(first_step + capacity, end_step))))
        padded_batches = batches + batches[-1:] * (capacity - len(batches))
        yield len(batches), jax.tree.map(lambda *arrays: np.stack(arrays, 1), *padded_batches)


def run_steps(
    task_step: Partial,
    state: PyTree,
    batches: PyTree,
    seed: Array,
    first_step: Array,
    step_count: Array,
    stop_flags: Array,
) -> tuple[PyTree, MetricSums, Array]:
    """Run one step for each of the first `step_count` batches along axis 1 of `batches`.

    The last result is whether any process set its `stop_flags`, so that all stop at the same step.
    """

    def run_step(index: Array | int, state: PyTree) -> tuple[PyTree, MetricSums]:
        training_key = jax.random.split(jax.random.key(seed))[1]
        key = jax.random.fold_in(training_key, first_step + index)
        return task_step(state, jax.tree.map(lambda array: array[:, index], batches), key)

    # On a CPU, the gradient of a kernel takes several times as long inside any XLA loop.
    if jax.tree.leaves(batches)[0].shape[1] == 1:
        return *run_step(0, state), stop_flags.any()

    traced_step = jax.jit(run_step)  # `eval_shape` and the loop share its trace.

    def accumulate_step(index: Array, carry: tuple[PyTree, MetricSums]) -> PyTree:
        state, sums = traced_step(index, carry[0])
        return state, jax.tree.map(jnp.add, carry[1], sums)

    zero_index = jnp.zeros_like(step_count)
    zero_sums = jax.tree.map(jnp.zeros_like, traced_step.eval_shape(zero_index, state)[1])
    state, sums = jax.lax.fori_loop(zero_index, step_count, accumulate_step, (state, zero_sums))
    return state, sums, stop_flags.any()
