"""Prediction on image files, and evaluation of a classifier on a labeled data set."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from jaxcnn.classify.classifier import Classifier
from jaxcnn.data.arrays import ArrayData
from jaxcnn.data.dataset import Dataset, Split
from jaxcnn.data.listing import Listing
from jaxcnn.data.sources import find_source, get_data_name
from jaxcnn.data.splitting import list_dataset, load_unseen_split
from jaxcnn.storage.files import write_bytes
from jaxcnn.storage.tables import encode_csv
from jaxcnn.types import PathLike

MISTAKE_COLUMNS = ("path", "label", "prediction", "label_probability", "prediction_probability")


def predict_files(
    classifier: Classifier, paths: list[Path], backend: str
) -> list[tuple[Path, np.ndarray]]:
    """Return the path and class probabilities of each readable image, and log the other paths."""
    split = Listing.from_images(paths).load(classifier.preprocessing, memory=1)
    if not len(split.labels):
        return []
    readable_paths = [paths[index] for index in split.labels]
    probabilities = classifier.compute_probabilities(split, backend=backend)
    return list(zip(readable_paths, probabilities, strict=True))


def _divide_counts(counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
    return np.divide(counts, totals, out=np.full(len(counts), np.nan), where=totals > 0)


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`. A notebook displays it as its confusion matrix.

    Attributes:
        classes: The classifier's class names.
        split: The evaluated images, whose labels are indices into `classes`.
        probabilities: The predictions, with shape (image count, class count).
        listing: The original images, of which `listing.get_name(index)` returns a path.
    """

    classes: tuple[str, ...]
    split: Split = field(repr=False)
    probabilities: np.ndarray = field(repr=False)
    listing: Listing = field(repr=False)

    @property
    def confusion(self) -> np.ndarray:
        """The confusion matrix, with true classes as rows and predicted classes as columns."""
        counts = np.zeros((len(self.classes),) * 2, int)
        np.add.at(counts, (self.split.labels, self.probabilities.argmax(1)), 1)
        return counts

    @property
    def accuracy(self) -> float:
        """The fraction of images whose most probable class is the true class."""
        return float(np.mean(self.probabilities.argmax(1) == self.split.labels))

    @property
    def recall(self) -> np.ndarray:
        """For each class, the fraction of its images that are found, or NaN if it has none."""
        return _divide_counts(self.confusion.diagonal(), self.confusion.sum(1))

    @property
    def precision(self) -> np.ndarray:
        """For each class, the fraction of its predictions that are right, or NaN if it has none."""
        return _divide_counts(self.confusion.diagonal(), self.confusion.sum(0))

    @property
    def f1(self) -> np.ndarray:
        """For each class, the harmonic mean of its precision and recall."""
        confusion = self.confusion
        return _divide_counts(2 * confusion.diagonal(), confusion.sum(0) + confusion.sum(1))

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that have images."""
        return float(np.nanmean(self.recall))

    @property
    def mistakes(self) -> np.ndarray:
        """The indices of misclassified images, by ascending probability of the true class."""
        labels = self.split.labels
        indices = np.flatnonzero(self.probabilities.argmax(1) != labels)
        true_class_probabilities = self.probabilities[indices, labels[indices]]
        return indices[np.argsort(true_class_probabilities, kind="stable")]

    def save_mistakes(self, path: PathLike) -> None:
        """Write a CSV file with a row for each of `mistakes`, in which to look for wrong labels.

        Args:
            path: The output path. An existing file is replaced.

        Raises:
            JaxcnnError: If `path` cannot be written.
        """
        rows = []
        for index in self.mistakes:
            probabilities = self.probabilities[index].astype(float).round(4)
            labels = [self.split.labels[index], self.probabilities[index].argmax()]
            names = [self.classes[label] for label in labels]
            rows.append([self.listing.get_name(index) or index, *names, *probabilities[labels]])
        write_bytes(path, encode_csv(MISTAKE_COLUMNS, rows))

    def _repr_png_(self) -> bytes:
        # This import is deferred so that `jaxcnn predict` does not load matplotlib.
        from jaxcnn import plots

        return plots.plot_confusion(self.confusion, self.classes)


def evaluate(
    classifier: Classifier,
    data: PathLike | ArrayData | Dataset,
    *,
    label_column: str = "",
    assume_unseen: bool = False,
    backend: str = "auto",
) -> Evaluation:
    """Evaluate a classifier on the test images of a data set, excluding its training images.

    Args:
        classifier: The result of `load_model`, or `TrainResult.classifier`.
        data: A data set's name or path, arrays or the result of `load_dataset`, as in `train`. If
            it has no test split, all its images are candidates.
        label_column: The name of a CSV file's column of labels, if it has several candidates.
        assume_unseen: Whether to assume that the classifier trained on none of the images. A model
            file from before release 0.4.0 needs this for any data but its training data.
        backend: The name of a backend, as in `select_backend`. All compute in float32 here.

    Returns:
        The predictions, with their accuracy and confusion matrix.

    Raises:
        JaxcnnError: If `data` cannot be read, has a class that the classifier lacks, or has no
            image that the classifier is known not to have trained on.

    Example:
        >>> evaluation = jaxcnn.evaluate(jaxcnn.load_model("runs/pets"), "pets")
        >>> evaluation.confusion.shape
        (2, 2)
    """
    origin = classifier.origin
    version_1_fingerprint = origin.fingerprint if origin.signatures is None else None
    if isinstance(data, Dataset):
        source = list_dataset(data)
    else:
        source = find_source(data, version_1_fingerprint, label_column)
    split, listing = load_unseen_split(
        source,
        get_data_name(data),
        classifier.preprocessing,
        classifier.classes,
        origin,
        assume_unseen=assume_unseen,
    )
    probabilities = classifier.compute_probabilities(split, backend=backend)
    return Evaluation(classifier.classes, split, probabilities, listing)
