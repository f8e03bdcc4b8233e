"""Labeled images that are listed but not yet decoded, and their decoding."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from PIL import Image

from jaxcnn.data import duplicates
from jaxcnn.data.dataset import Split
from jaxcnn.errors import JaxcnnError, describe_value, logger
from jaxcnn.images.pixels import Preprocessing, convert_to_rgb_image
from jaxcnn.images.read import ImageSource, read_pixels
from jaxcnn.storage.digest import compute_digest, compute_sha256

T = TypeVar("T")

_THREAD_COUNT = min(16, os.cpu_count() or 1)
_CHUNK_SIZE = 256


def _hash_file(path: Path) -> str | None:
    with contextlib.suppress(OSError):
        return compute_sha256(path)
    return None


@dataclass(frozen=True)
class Listing:
    items: np.ndarray  # The arguments for `read`: images, paths or record indices.
    labels: np.ndarray
    read: Callable[[Any], np.ndarray] = read_pixels
    location: str = ""  # The directory that messages name.
    # It identifies the contents of an item. The default suits paths, and samples an array.
    hash_item: Callable[[Any], object] | None = None

    @classmethod
    def from_images(cls, images: Sequence[ImageSource]) -> "Listing":
        """Label each image with its index."""
        if isinstance(images, dict) or not hasattr(images, "__len__") or not len(images):
            raise JaxcnnError(f"give a list of one or more images, not {describe_value(images)}")
        return cls(np.fromiter(images, object), np.arange(len(images)))

    def select(self, selection: np.ndarray) -> "Listing":
        return replace(self, items=self.items[selection], labels=self.labels[selection])

    def compute_fingerprint(self) -> str:
        """Hash the labels with the files' contents, or with a sample of any other items."""
        if self.items.dtype != object and self.hash_item is None:
            return compute_digest(self.labels, self.items[::100])
        return compute_digest(self.labels, list(map(self.hash_item or _hash_file, self.items)))

    def get_name(self, index: int) -> str:
        """Return the path of an item, or "" if it has none."""
        item = self.items[index]
        return os.fspath(item) if isinstance(item, str | os.PathLike) else ""

    def map_images(self, function: Callable[[Image.Image], T]) -> Iterator[T | JaxcnnError]:
        """Yield `function` of each item as an RGB image, or the error from reading the item."""

        def process_item(item: Any) -> T | JaxcnnError:
            try:
                return function(convert_to_rgb_image(self.read(item)))
            except JaxcnnError as error:
                return error

        with ThreadPoolExecutor(_THREAD_COUNT) as pool:
            for start in range(0, len(self.items), _CHUNK_SIZE):
                yield from pool.map(process_item, self.items[start : start + _CHUNK_SIZE])

    def decode(
        self, preprocessing: Preprocessing, memory: float, *, with_signatures: bool = True
    ) -> "DecodedListing":
        """Read every item, and log those that are unreadable.

        The pixels are kept if they fit in `memory` gigabytes. Without `with_signatures`, the
        signatures are zeros.
        """
        count = len(self.items)
        size = preprocessing.size
        readable = np.ones(count, bool)
        signatures = np.zeros((count, duplicates.SIGNATURE_LENGTH), np.float16)
        if self.items.shape[1:] == (size, size, 3):
            if with_signatures:
                signatures = duplicates.compute_signatures(self.items)
            return DecodedListing(self, preprocessing, readable, signatures, self.items)

        def process_image(image: Image.Image) -> tuple[np.ndarray, np.ndarray | float]:
            signature = duplicates.compute_signature(image) if with_signatures else 0
            return preprocessing.apply(image), signature

        fits_in_memory = count * size * size * 3 <= memory * 1e9
        images = np.empty((count, size, size, 3), np.uint8) if fits_in_memory else None
        if count > 4 * _CHUNK_SIZE:
            logger.info("reading %d images", count)
        for index, result in enumerate(self.map_images(process_image)):
            if isinstance(result, JaxcnnError):
                logger.warning("%s; skipping it", result)
                readable[index] = False
                continue
            image, signature = result
            signatures[index] = signature
            if images is not None:
                images[index] = image
        return DecodedListing(self, preprocessing, readable, signatures, images)

    def load(self, preprocessing: Preprocessing, memory: float) -> Split:
        """Return the readable images. Past `memory` gigabytes, each batch is decoded again."""
        decoded = self.decode(preprocessing, memory, with_signatures=False)
        return decoded.take_split(decoded.readable)

    def stream(self, preprocessing: Preprocessing) -> Split:
        """Return a split that decodes each batch on demand, and raises for an unreadable item."""
        return Split(_StreamedImages(self, preprocessing), self.labels)


@dataclass(frozen=True)
class DecodedListing:
    """Each array has a row for every item of `listing`, including the unreadable ones."""

    listing: Listing
    preprocessing: Preprocessing
    readable: np.ndarray
    signatures: duplicates.Signatures
    images: np.ndarray | None  # None if they exceed the memory budget

    def copy_split(self, mask: np.ndarray) -> Split:
        if self.images is None:
            return self.listing.select(mask).stream(self.preprocessing)
        return Split(self.images[mask], self.listing.labels[mask])

    def take_split(self, mask: np.ndarray) -> Split:
        """Like `copy_split`, but overwrites `images`, so that peak memory does not double."""
        if self.images is not None and mask.all():
            return Split(self.images, self.listing.labels)
        if self.images is None or self.images is self.listing.items:
            return self.copy_split(mask)
        for destination, source in enumerate(np.flatnonzero(mask)):
            self.images[destination] = self.images[source]
        return Split(self.images[: mask.sum()], self.listing.labels[mask])


@dataclass(frozen=True)
class _StreamedImages:
    listing: Listing
    preprocessing: Preprocessing

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        images = []
        for result in self.listing.select(indices).map_images(self.preprocessing.apply):
            if isinstance(result, JaxcnnError):
                raise result
            images.append(result)
        return np.stack(images)


class DatasetSource(NamedTuple):
    """The listed splits and class names of the data set that `--data` names."""

    train: Listing
    test: Listing | None
    classes: tuple[str, ...]
    fingerprint: str | None  # Identifies the training data; None to compute it from the files.
    is_user_data: bool = False  # False for a published data set, whose test set is used whole

    @classmethod
    def from_arrays(
        cls, train: Listing, test: Listing, classes: tuple[str, ...]
    ) -> "DatasetSource":
        return cls(train, test, classes, compute_digest(classes, train.labels, train.items[::100]))
