"""The inputs of the module under training: images, or the features of a frozen trunk."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array

from jaxcnn.data.dataset import Images, IndexBatch, count_batches, sample_indices
from jaxcnn.training.devices import LocalImages


class ExampleBatch(NamedTuple):
    inputs: Array | np.ndarray | None  # None if the step gathers them on the device.
    targets: IndexBatch


class EvaluationTargets(NamedTuple):
    examples: IndexBatch
    # The factor of each example with which all classes count equally, for the balanced metrics.
    class_weights: Array | np.ndarray | None


@dataclass(frozen=True)
class _Subset:
    images: Images
    indices: np.ndarray

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        return self.images[self.indices[indices]]


@dataclass(frozen=True)
class Examples:
    inputs: Images | np.ndarray
    labels: np.ndarray
    is_balanced: bool = False  # Whether evaluation adds the balanced metrics.

    def select(self, mask: np.ndarray) -> "Examples":
        indices = np.flatnonzero(mask)
        is_array = isinstance(self.inputs, np.ndarray)
        inputs = self.inputs[indices] if is_array else _Subset(self.inputs, indices)
        return Examples(inputs, self.labels[indices], self.is_balanced)

    def sample_batch(
        self, step: int, batch_size: int, seed: int | None, *, with_inputs: bool = True
    ) -> ExampleBatch:
        """Return the batch of `step`, with the inputs of only this process's devices."""
        targets = sample_indices(self.labels, step, batch_size, seed)
        inputs = LocalImages(self.inputs)[np.asarray(targets.indices)] if with_inputs else None
        return ExampleBatch(inputs, targets)

    def iterate_batches(self, batch_size: int) -> Iterator[tuple[Any, EvaluationTargets]]:
        counts = np.bincount(self.labels)
        weights = np.float32(len(self.labels) / np.count_nonzero(counts)) / counts.clip(1)
        for step in range(count_batches(len(self.labels), batch_size)):
            inputs, targets = self.sample_batch(step, batch_size, seed=None)
            class_weights = weights[targets.labels].astype(np.float32) if self.is_balanced else None
            yield inputs, EvaluationTargets(targets, class_weights)
