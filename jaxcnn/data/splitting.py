"""Dividing a data set into training and test images that have no image in common."""

from dataclasses import replace

import numpy as np

from jaxcnn.data import duplicates
from jaxcnn.data.dataset import Dataset, Origin, Split
from jaxcnn.data.listing import DatasetSource, DecodedListing, Listing
from jaxcnn.errors import Argument, JaxcnnError, Message, format_count, join_names, logger
from jaxcnn.images.pixels import Preprocessing
from jaxcnn.storage.digest import compute_digest

_DEFAULT_HOLDOUT_FRACTION = 0.2  # for data that has no test set


def select_holdout(
    labels: np.ndarray, groups: np.ndarray, fraction: float, seed: int
) -> np.ndarray:
    """Return a mask of about `fraction` of each class, made of whole groups.

    `groups` has the lowest index in each example's group. A class's last group stays in training,
    and so does a group that spans classes. Stored runs depend on the result for groups of one.
    """
    rng = np.random.default_rng(seed)
    group_sizes = np.bincount(groups, minlength=len(labels))
    is_eligible = group_sizes > 0
    is_eligible[groups[labels != labels[groups]]] = False
    is_selected = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        candidates = members[is_eligible[members] & (group_sizes[members] < len(members))]
        remaining = min(max(1, round(fraction * len(members))), len(members) - 1)
        for group in candidates:
            if group_sizes[group] <= remaining:
                is_selected[group] = True
                remaining -= group_sizes[group]
        if len(candidates) and not is_selected[candidates].any():
            is_selected[candidates[group_sizes[candidates].argmin()]] = True
    return is_selected[groups]


def split_source(
    source: DatasetSource,
    name: str,
    preprocessing: Preprocessing,
    *,
    validation: float,
    seed: int,
    memory: float,
    deduplicate: bool,
    earlier_signatures: duplicates.Signatures | None = None,
) -> Dataset:
    """Decode and split `source`, which messages call `name`. The settings are those of `train`.

    `earlier_signatures` are those of the images that the initial weights were trained on.
    """
    _check_classes(source.train.labels, source.classes, name)
    fraction = validation or (_DEFAULT_HOLDOUT_FRACTION if source.test is None else 0)
    excludes_copies = deduplicate and (fraction > 0 or source.is_user_data)
    if fraction:
        train = test = source.train.decode(preprocessing, memory / (1 - min(fraction, 1 / 3)))
        groups = _group_examples(train) if deduplicate else np.arange(len(train.readable))
        is_held_out = select_holdout(source.train.labels, groups, fraction, seed)
        train_mask = train.readable & ~is_held_out
        test_mask = train.readable & is_held_out
    else:
        assert source.test is not None
        train = source.train.decode(preprocessing, memory)
        test = source.test.decode(preprocessing, memory / 2, with_signatures=excludes_copies)
        train_mask = train.readable
        test_mask = test.readable
    _check_classes(source.train.labels[train_mask], source.classes, name)
    signatures = train.signatures[train_mask]
    if not deduplicate:
        signatures = duplicates.restrict_to_identical(signatures)
    if earlier_signatures is not None:
        signatures = np.vstack([signatures, np.unique(earlier_signatures, axis=0)])
    if excludes_copies:
        test_mask = _exclude_training_images(test, test_mask, signatures)
    if not test_mask.any():
        remedy = Message(", or add ", Argument("deduplicate", False), " if they are distinct")
        raise JaxcnnError(
            f"{name} has no readable image left to test on that is not also in training; add more",
            remedy if deduplicate else "",
        )
    fingerprint = source.fingerprint or compute_digest(
        source.classes, source.train.select(train_mask).compute_fingerprint()
    )
    test_split = test.copy_split(test_mask) if test is train else test.take_split(test_mask)
    return Dataset(
        train.take_split(train_mask),
        test_split,
        source.classes,
        Origin(fingerprint, fraction, seed, signatures),
        test_fingerprint=test.listing.select(test_mask).compute_fingerprint(),
        preprocessing=preprocessing,
        is_user_data=source.is_user_data,
    )


def _check_classes(labels: np.ndarray, classes: tuple[str, ...], name: str) -> None:
    if len(classes) < 2:
        raise JaxcnnError(f"{name} has only the class {classes[0]}; training needs two or more")
    counts = np.bincount(labels, minlength=len(classes))
    if not counts.all():
        empty_class = classes[counts.argmin()]
        raise JaxcnnError(
            f"class {empty_class} of {name} has no readable image to train on; "
            "add some, or remove its directory"
        )


def _group_examples(decoded: DecodedListing) -> np.ndarray:
    """Return the lowest index among each example's copies. An unreadable example has none."""
    groups = np.arange(len(decoded.readable))
    indices = np.flatnonzero(decoded.readable)
    groups[indices] = indices[duplicates.group_copies(decoded.signatures[indices])]
    if copy_count := len(groups) - len(np.unique(groups)):
        logger.warning(
            "found %s; copies stay in one split", format_count(copy_count, "duplicate image")
        )
    return groups


def _exclude_training_images(
    test: DecodedListing, mask: np.ndarray, training_signatures: duplicates.Signatures
) -> np.ndarray:
    """Return `mask` without the copies of training images, and log those."""
    is_copy = np.zeros_like(mask)
    is_copy[mask] = duplicates.find_copies(test.signatures[mask], training_signatures)
    if is_copy.any():
        names = [*filter(None, map(test.listing.get_name, np.flatnonzero(is_copy).tolist()))]
        examples = f": {join_names(names, 3)}" if names else ""
        message = "leaving %d of %d images out of the score, because they are also in training%s"
        logger.warning(message, is_copy.sum(), mask.sum(), examples)
    return mask & ~is_copy


def list_dataset(data: Dataset) -> DatasetSource:
    """Return the splits of `data` as a source, so that they can be resized or divided again."""

    def list_split(split: Split, name: str) -> Listing:
        def read_image(index: int) -> np.ndarray:
            return split.images[np.array([index])][0]

        items = split.images if isinstance(split.images, np.ndarray) else None
        location = f"the data set's {name} split"
        if items is not None:
            return Listing(items, split.labels, location=location)
        return Listing(np.arange(len(split.labels)), split.labels, read_image, location)

    train = list_split(data.train, "training")
    test = list_split(data.test, "test")
    return DatasetSource(train, test, data.classes, data.origin.fingerprint, data.is_user_data)


def describe_dataset(data: Dataset, source: DatasetSource, name: str) -> str:
    """Return the splits in use and the image count of each class, as lines of text."""
    origin = data.origin
    train_location = source.train.location or f"the training set of {name}"
    if origin.holdout_fraction:
        test_location = (
            f"the same data ({origin.holdout_fraction:.0%} held out, seed {origin.seed})"
        )
    else:
        assert source.test is not None
        test_location = source.test.location or "its test set"
    train_counts = np.bincount(data.train.labels, minlength=len(data.classes))
    test_counts = np.bincount(data.test.labels, minlength=len(data.classes))
    classes = [
        f"{class_name} {train_count}/{test_count}"
        for class_name, train_count, test_count in zip(
            data.classes, train_counts, test_counts, strict=True
        )
    ]
    return (
        f"training on {train_counts.sum()} images from {train_location}\n"
        f"testing on {test_counts.sum()} images from {test_location}\n"
        f"{len(classes)} classes (training/test images): {', '.join(classes)}"
    )


def load_unseen_split(
    source: DatasetSource,
    name: str,
    preprocessing: Preprocessing,
    classes: tuple[str, ...],
    origin: Origin,
    *,
    assume_unseen: bool,
) -> tuple[Split, Listing]:
    """Decode and list the test images of `source` that a model from `origin` did not train on.

    The labels are indices into the model's `classes`. Data without a test split is used whole.
    """
    if unknown := [class_name for class_name in source.classes if class_name not in classes]:
        raise JaxcnnError(
            f"the model has no class {unknown[0]}; it knows {join_names(classes, 20)}"
        )
    listing = source.test or source.train
    is_official_test_set = source.test is not None and not source.is_user_data
    training_signatures = None
    if not (assume_unseen or is_official_test_set):
        training_signatures = origin.signatures
        if training_signatures is None:
            training_signatures = _recover_training_signatures(source, name, origin)
    labels = np.array([classes.index(class_name) for class_name in source.classes], np.int32)
    decoded = replace(listing, labels=labels[listing.labels]).decode(
        preprocessing, memory=1, with_signatures=training_signatures is not None
    )
    mask = decoded.readable
    if training_signatures is not None:
        mask = _exclude_training_images(decoded, mask, training_signatures)
    if not mask.any():
        raise JaxcnnError(f"{name} has no readable image that the model did not train on")
    logger.info("testing on %d images from %s", mask.sum(), listing.location or name)
    return decoded.take_split(mask), decoded.listing.select(mask)


def _recover_training_signatures(
    source: DatasetSource, name: str, origin: Origin
) -> duplicates.Signatures:
    """Compute the record that a format version 1 model lacks, if `source` is its training data."""
    if source.fingerprint != origin.fingerprint:
        raise JaxcnnError(
            f"this model has no record of its training images, and {name} is not its unchanged "
            "training data, so the two may overlap. Retrain the model; or, if it trained on none "
            "of these test images, add ",
            Argument("assume_unseen", True),
        )
    train = source.train
    if origin.holdout_fraction:
        singletons = np.arange(len(train.labels))
        train = train.select(
            ~select_holdout(train.labels, singletons, origin.holdout_fraction, origin.seed)
        )
    decoded = train.decode(Preprocessing(size=1), memory=0)
    return decoded.signatures[decoded.readable]
