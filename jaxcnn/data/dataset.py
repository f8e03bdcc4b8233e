"""A data set, and its batches as functions of (seed, step)."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Array

from jaxcnn.images.pixels import Preprocessing


class Batch(NamedTuple):
    """A batch of labeled images, as a pytree.

    `Split.batch` pads a partial batch with examples of weight 0, so that all batches have the same
    shape.

    Attributes:
        images: The images, with shape (count, height, width, 3), as uint8 or as floats in [0, 1].
        labels: The class index of each example.
        weights: The weight of each example in the loss.
        parities: A boolean for each example that alternates between epochs, for `augment`.
        indices: The index of each example in its split.
    """

    images: Array | np.ndarray
    labels: Array | np.ndarray
    weights: Array | np.ndarray
    parities: Array | np.ndarray | None = None
    indices: Array | np.ndarray | None = None


class IndexBatch(NamedTuple):
    """A `Batch` without its images, which `indices` select from a split."""

    labels: Array | np.ndarray
    weights: Array | np.ndarray
    parities: Array | np.ndarray
    indices: Array | np.ndarray


class Images(Protocol):
    """An array of images, or a sequence that decodes them on demand."""

    def __getitem__(self, indices: np.ndarray, /) -> np.ndarray: ...


@functools.lru_cache(maxsize=4)
def _create_permutation(example_count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(example_count)


def count_batches(example_count: int, batch_size: int) -> int:
    return -(-example_count // batch_size)


def sample_indices(labels: np.ndarray, step: int, batch_size: int, seed: int | None) -> IndexBatch:
    """Return the examples for `step`, which counts across epochs. `seed` shuffles each epoch."""
    example_count = len(labels)
    batch_size = min(batch_size, example_count)
    epoch, batch_index = divmod(step, count_batches(example_count, batch_size))
    positions = batch_index * batch_size + np.arange(batch_size)
    indices = positions % example_count
    if seed is not None:
        indices = _create_permutation(example_count, seed, epoch)[indices]
    weights = (positions < example_count).astype(np.float32)
    parities = (indices + epoch) % 2 == 1
    return IndexBatch(labels[indices], weights, parities, indices)


@dataclass(frozen=True)
class Split:
    """The training or test examples of a data set.

    Attributes:
        images: The uint8 images. Indexing with an array of indices gives the shape (count, height,
            width, 3). Images that exceed the memory budget are decoded on access.
        labels: The int32 class index of each example.
    """

    images: Images
    labels: np.ndarray

    def count_batches(self, batch_size: int) -> int:
        """Count the batches of one epoch.

        Args:
            batch_size: The number of examples in a batch.

        Returns:
            The batch count, including a last partial batch.
        """
        return count_batches(len(self.labels), batch_size)

    def batch(self, step: int, batch_size: int, *, seed: int | None = None) -> Batch:
        """Return the batch for a training step. The same arguments always give the same batch.

        Args:
            step: The index of the step, which starts at 0 and counts across epochs.
            batch_size: The number of examples. It is limited to the size of the split.
            seed: The seed that shuffles each epoch, or None for the stored order.

        Returns:
            The batch. The last one of an epoch is padded with examples of weight 0.
        """
        examples = sample_indices(self.labels, step, batch_size, seed)
        return Batch(self.images[np.asarray(examples.indices)], *examples)

    def iterate_batches(self, batch_size: int) -> Iterator[Batch]:
        """Iterate over one unshuffled epoch.

        Args:
            batch_size: The number of examples in a batch.

        Returns:
            An iterator of batches. The last one is padded with examples of weight 0.
        """
        return (self.batch(step, batch_size) for step in range(self.count_batches(batch_size)))


@dataclass(frozen=True)
class Origin:
    """The metadata that a model stores about its training data."""

    fingerprint: str
    holdout_fraction: float  # This is 0 if the data set's own test split was used.
    seed: int
    # The signatures of the training images (see `duplicates`). A format version 1 model has none.
    signatures: np.ndarray | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class Dataset:
    """A labeled data set, from `load_dataset`.

    Attributes:
        train: The training examples.
        test: The test examples: the data set's own, or those held out from the training data.
        classes: The class names, which the labels index.
        origin: The metadata that a model stores about this training data.
        test_fingerprint: A digest with which a resumed run detects changed test data.
        preprocessing: The `size` and `resize_mode` with which the images were resized.
        is_user_data: False for a published or generated data set.
    """

    train: Split
    test: Split
    classes: tuple[str, ...]
    origin: Origin
    test_fingerprint: str
    preprocessing: Preprocessing
    is_user_data: bool
