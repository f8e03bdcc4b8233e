"""Contact sheets of training samples, augmentations, feature maps and misclassified images."""

from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from jaxcnn.classify.classifier import Classifier
from jaxcnn.classify.config import TrainConfig
from jaxcnn.classify.evaluation import Evaluation
from jaxcnn.data.augmentation import augment
from jaxcnn.data.dataset import Dataset, Split
from jaxcnn.errors import Argument, JaxcnnError
from jaxcnn.images.directory import decode_name
from jaxcnn.images.pixels import (
    Preprocessing,
    Resampling,
    convert_to_float,
    convert_to_rgb_image,
    get_size,
    resize_image,
    scale_size,
)
from jaxcnn.images.read import ImageSource, read_pixels
from jaxcnn.images.sheet import Panel, draw_sheet, shorten_title

_THUMBNAIL_SIZE = 96
_COLUMN_COUNT = 8
_MAX_CLASS_COUNT = 40
_MAX_MISTAKE_COUNT = 24
_MISTAKES_PER_ROW = 6
_MISTAKE_LENGTH = 224


def create_thumbnail(image: np.ndarray) -> np.ndarray:
    """Resize with a box filter, which keeps the input pixels of a small image visible."""
    return resize_image(image, (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE), Resampling.BOX)


def create_thumbnail_row(images: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    padding = ((0, 0), (0, 4), (0, 0))
    thumbnails = [np.pad(create_thumbnail(image), padding, constant_values=1) for image in images]
    return np.hstack(thumbnails)


def _read_network_input(source: ImageSource, preprocessing: Preprocessing) -> np.ndarray:
    return convert_to_float(preprocessing.apply(convert_to_rgb_image(read_pixels(source))))


def samples_sheet(data: Dataset, seed: int = 0) -> np.ndarray:
    """Draw a row of up to eight random training images for each of the first 40 classes.

    Args:
        data: The result of `load_dataset`.
        seed: The seed that selects the images.

    Returns:
        The contact sheet, as a float32 RGB image.

    Example:
        >>> jaxcnn.save_image(jaxcnn.samples_sheet(jaxcnn.load_dataset("pets")), "samples.png")
    """
    rng = np.random.default_rng(seed)
    rows = []
    for label, class_name in enumerate(data.classes[:_MAX_CLASS_COUNT]):
        indices = rng.permutation(np.flatnonzero(data.train.labels == label))
        title = f"{label}: {class_name} ({len(indices)} pictures)"
        images = data.train.images[indices[:_COLUMN_COUNT]]
        rows.append([(title, create_thumbnail_row(images))])
    return draw_sheet(rows)


def augmentations_sheet(picture: ImageSource, config: TrainConfig) -> np.ndarray:
    """Draw a row for each augmentation that `config` enables, and one for their combination.

    Args:
        picture: The image to augment: a path, a PIL image or an array.
        config: The augmentation settings, and the `size`, `resize_mode` and `seed` to use.

    Returns:
        The contact sheet, as a float32 RGB image.

    Raises:
        JaxcnnError: If `config` enables no augmentation, or the image cannot be read.
    """
    augmentations = config.augmentation
    if not augmentations:
        raise JaxcnnError(
            "no augmentation is enabled; try ",
            Argument("config", "augment"),
            ", or a setting such as ",
            Argument("rotate"),
        )
    preprocessing = Preprocessing(int(config.architecture.size), config.resize_mode)
    image = _read_network_input(picture, preprocessing)
    images = jax.numpy.stack([image] * _COLUMN_COUNT)
    key = jax.random.key(config.seed)
    settings_by_title = {
        f"{name} = {amount}": {name: amount} for name, amount in augmentations.items()
    }
    if len(augmentations) > 1:
        settings_by_title["together"] = augmentations
    rows: list[list[Panel]] = [[("original", create_thumbnail_row([image]))]]
    for title, settings in settings_by_title.items():
        augmented_images = np.asarray(augment(key, images, **settings))
        rows.append([(title, create_thumbnail_row(augmented_images))])
    return draw_sheet(rows)


def features_sheet(classifier: Classifier, picture: ImageSource) -> np.ndarray:
    """Draw the eight channels of each block that have the highest variance, scaled to [0, 1].

    Args:
        classifier: The classifier whose feature maps are drawn.
        picture: The input image: a path, a PIL image or an array. It is resized as in training.

    Returns:
        The contact sheet, as a float32 RGB image.

    Raises:
        JaxcnnError: If the image cannot be read, or the network is your own module.
    """
    if classifier.custom_network is not None:
        raise JaxcnnError("the feature maps of your own module are unknown; use explain instead")
    image = _read_network_input(picture, classifier.preprocessing)
    _, collections = classifier.model.apply(classifier.variables, image, mutable=["intermediates"])
    feature_maps = collections["intermediates"]["trunk"]["feature_maps"]
    rows: list[list[Panel]] = [[("picture", create_thumbnail_row([image]))]]
    for block_number, feature_map in enumerate(map(np.asarray, feature_maps), 1):
        height, width, channel_count = feature_map.shape
        channel_indices = np.argsort(-feature_map.std((0, 1)))[:_COLUMN_COUNT]
        channels = feature_map.transpose(2, 0, 1)[channel_indices]
        normalized = [(channel - channel.min()) / (np.ptp(channel) + 1e-12) for channel in channels]
        gray_images = [np.dstack([channel] * 3) for channel in normalized]
        title = (
            f"block {block_number}: {len(channels)} of {channel_count} channels, {width}x{height}"
        )
        rows.append([(title, create_thumbnail_row(gray_images))])
    return draw_sheet(rows)


def mistakes_sheet(evaluation: Evaluation) -> np.ndarray:
    """Draw up to 24 misclassified images, those whose true class has the lowest probability.

    Args:
        evaluation: The result of `evaluate`.

    Returns:
        The contact sheet, as a float32 RGB image. Each title has the true class, the predicted
        class and the probability of the latter. An image from a file has its name below.
    """
    indices = evaluation.mistakes[:_MAX_MISTAKE_COUNT]
    if not len(indices):
        return draw_sheet([[("no mistakes", np.ones((1, 1, 3)))]])
    listing = evaluation.listing
    panels = []
    captions = []
    for index in indices:
        probabilities = evaluation.probabilities[index]
        true_class = evaluation.classes[evaluation.split.labels[index]]
        predicted_class = evaluation.classes[probabilities.argmax()]
        image = listing.read(listing.items[index])
        size = scale_size(get_size(image), _MISTAKE_LENGTH / max(get_size(image)))
        thumbnail = resize_image(
            image, size, Resampling.BOX if size > get_size(image) else Resampling.LANCZOS
        )
        panels.append((f"{true_class} as {predicted_class} {probabilities.max():.0%}", thumbnail))
        name = decode_name(Path(listing.get_name(index))) or f"image {index}"
        captions.append((shorten_title(name), np.ones((1, 1, 3))))
    row_starts = range(0, len(panels), _MISTAKES_PER_ROW)
    return draw_sheet(
        [
            row[start : start + _MISTAKES_PER_ROW]
            for start in row_starts
            for row in (panels, captions)
        ]
    )


def draw_predictions(classifier: Classifier, split: Split) -> np.ndarray:
    """Draw a few fixed images of `split`, each with its true and its predicted class."""
    batch = split.batch(0, _COLUMN_COUNT, seed=0)
    predictions = np.asarray(classifier(batch.images)).argmax(1)
    classes = classifier.classes
    titles = (
        f"{classes[label]} as {classes[prediction]}"
        for label, prediction in zip(batch.labels, predictions, strict=True)
    )
    return draw_sheet([list(zip(titles, map(create_thumbnail, batch.images), strict=True))])
