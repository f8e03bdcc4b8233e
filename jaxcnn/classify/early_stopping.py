"""Early stopping: a validation split within the training data, and the best epoch's variables."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import PRNGKeyArray, PyTree

from jaxcnn.classify.examples import Examples
from jaxcnn.data import duplicates
from jaxcnn.data.dataset import Dataset
from jaxcnn.data.splitting import select_holdout
from jaxcnn.errors import JaxcnnError, logger
from jaxcnn.training.task import Metrics, MetricSums, Task

_VALIDATION_FRACTION = 0.15


class BestState(NamedTuple):
    """The field names are checkpoint keys."""

    current: PyTree
    variables: dict[str, Any]  # Those after the epoch with the lowest validation loss.


def select_validation_mask(data: Dataset, seed: int) -> np.ndarray:
    """Return the training examples to hold out. Copies of an image stay together."""
    labels = data.train.labels
    assert data.origin.signatures is not None
    groups = duplicates.group_copies(data.origin.signatures[: len(labels)])
    mask = select_holdout(labels, groups, _VALIDATION_FRACTION, seed)
    if not mask.any():
        raise JaxcnnError("early_stopping needs a class with at least two distinct training images")
    logger.info("holding out %d training images to select the best epoch", mask.sum())
    return mask


def find_best_epoch(history: list[Metrics]) -> int:
    """Return the epoch with the lowest validation loss, or balanced loss if there is one."""
    name = (
        "validation_balanced_loss"
        if "validation_balanced_loss" in history[0]
        else "validation_loss"
    )
    return int(min(history, key=lambda row: row[name])["epoch"])


def _run_step(
    step: Partial, state: BestState, batch: PyTree, key: PRNGKeyArray
) -> tuple[BestState, MetricSums]:
    current, sums = step(state.current, batch, key)
    return state._replace(current=current), sums


def add_early_stopping(task: Task, examples: Examples, batch_size: int, epoch_count: int) -> Task:
    """Return `task`, stopped after `epoch_count` epochs without a lower loss on `examples`."""
    evaluate = task.evaluate
    assert evaluate is not None

    def keep_variables(current: PyTree) -> BestState:
        return BestState(current, jax.tree.map(jnp.copy, current.variables))

    def finish_epoch(state: BestState, history: list[Metrics]) -> BestState:
        return keep_variables(state.current) if find_best_epoch(history) == len(history) else state

    return replace(
        task,
        init=lambda key: keep_variables(task.init(key)),
        step=Partial(_run_step, task.step),
        evaluate=lambda state, batch: evaluate(state.current, batch),
        iterate_validation_batches=partial(examples.iterate_batches, batch_size),
        finish_epoch=finish_epoch,
        is_converged=lambda history: len(history) - find_best_epoch(history) >= epoch_count,
        to_checkpoint=lambda state: state._replace(current=task.to_checkpoint(state.current)),
        from_checkpoint=lambda stored: stored._replace(
            current=task.from_checkpoint(stored.current)
        ),
    )
