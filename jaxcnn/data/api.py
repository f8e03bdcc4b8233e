"""Loading a data set by its name or path."""

from pydantic import Field

from jaxcnn.config.base import Config, Seed
from jaxcnn.data.arrays import ArrayData
from jaxcnn.data.dataset import Dataset
from jaxcnn.data.sources import find_source, get_data_name
from jaxcnn.data.splitting import describe_dataset, split_source
from jaxcnn.errors import logger
from jaxcnn.images.pixels import Preprocessing, ResizeMode
from jaxcnn.types import PathLike


class _DatasetSettings(Config):
    size: int = Field(ge=1, le=2048)
    resize_mode: ResizeMode
    validation: float = Field(ge=0, le=0.9)
    deduplicate: bool
    seed: Seed
    memory: float = Field(ge=0)


def load_dataset(
    source: PathLike | ArrayData,
    *,
    label_column: str = "",
    size: int = 32,
    resize_mode: ResizeMode = "stretch",
    validation: float = 0,
    deduplicate: bool = True,
    seed: int = 0,
    memory: float = 2,
) -> Dataset:
    """Load a labeled data set, and split it as `train` does.

    Args:
        source: "cifar10", "digits", "tfds:NAME", a directory with a subdirectory for each class, a
            CSV file of images and labels, a zip of either, CIFAR-10's archive or directory,
            `(images, labels)`, or two such pairs for training and testing.
        label_column: The name of a CSV file's column of labels, if it has several candidates.
        size: The width and height that each image is resized to.
        resize_mode: "stretch" resizes the whole image to a square, and "crop" takes its central
            square.
        validation: The fraction of the training data to hold out as the test split. With 0, the
            data set's own test split is used, or 20% is held out if it has none.
        deduplicate: Whether to exclude copies of training images from the test split.
        seed: The seed that selects the held-out images.
        memory: The gigabytes of memory for decoded images. Larger data is decoded per batch.

    Returns:
        The training split, the test split and the class names.

    Raises:
        JaxcnnError: If an argument is invalid, `source` cannot be read or downloaded, it has fewer
            than two classes, or a class or the test split has no readable image.

    Example:
        >>> data = jaxcnn.load_dataset("pets", size=16)
        >>> data.classes, data.train.batch(0, 4).images.shape
        (('cat', 'dog'), (4, 16, 16, 3))
    """
    _DatasetSettings.load(
        size=size,
        resize_mode=resize_mode,
        validation=validation,
        deduplicate=deduplicate,
        seed=seed,
        memory=memory,
    )
    listed_source = find_source(source, label_column=label_column)
    data = split_source(
        listed_source,
        get_data_name(source),
        Preprocessing(size, resize_mode),
        validation=validation,
        seed=seed,
        memory=memory,
        deduplicate=deduplicate,
    )
    if listed_source.is_user_data or data.origin.holdout_fraction:
        logger.warning("%s", describe_dataset(data, listed_source, get_data_name(source)))
    return data
