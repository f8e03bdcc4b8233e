"""A data set that is given as arrays of images and labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcnn.data.listing import DatasetSource, Listing
from jaxcnn.errors import JaxcnnError, describe_value, join_names
from jaxcnn.images.pixels import convert_to_uint8
from jaxcnn.images.read import read_pixels
from jaxcnn.storage.digest import compute_digest
from jaxcnn.validation import check_pixel_values, suggest_channels_last

# (images, labels), or two such pairs for training and testing.
ArrayData = tuple[Any, Any]


def _read_images(images: Any) -> np.ndarray:
    """Return a uint8 batch, or an object array of images if they are given one by one."""
    if not hasattr(images, "shape"):
        if isinstance(images, str) or not isinstance(images, Sequence) or not images:
            raise JaxcnnError(f"images must be an array or a list, not {describe_value(images)}")
        return np.fromiter(images, object)
    pixels = check_pixel_values(images, margin=1e-3)
    shape = pixels.shape
    if pixels.ndim == 3:
        pixels = pixels[..., None]
    if pixels.ndim != 4 or pixels.shape[3] not in (1, 3, 4):
        raise JaxcnnError(
            f"images must be count x height x width x 3 (or 1 or 4, or without channels), not "
            f"{shape}{suggest_channels_last(shape)}"
        )
    pixels = pixels if pixels.dtype == np.uint8 else convert_to_uint8(pixels.clip(0, 1))
    return pixels.repeat(3, 3) if pixels.shape[3] == 1 else pixels


def _read_labels(labels: Any, image_count: int) -> np.ndarray:
    """Accept integers, names, a column of either as in Keras, or one-hot rows."""
    array = np.asarray(labels)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    elif array.ndim == 2 and np.isin(array, (0, 1)).all() and (array.sum(1) == 1).all():
        array = array.argmax(1)
    if array.shape != (image_count,):
        raise JaxcnnError(
            f"labels has shape {array.shape}, expected one for each of the {image_count} images"
        )
    if array.dtype.kind == "O" and all(isinstance(label, str) for label in array):
        return array.astype(str)
    if array.dtype.kind in "US":
        return array.astype(str)
    if array.dtype.kind not in "biuf" or not (np.abs(array) < 2**31).all() or (array % 1).any():
        raise JaxcnnError(f"labels must be whole numbers or names, not {describe_value(labels)}")
    return array.astype(np.int32)


def _hash_image(image: Any) -> str | None:
    try:
        return compute_digest(read_pixels(image))
    except JaxcnnError:
        return None  # Decoding reports it.


def read_source(data: ArrayData) -> DatasetSource:
    """List `data`. Its classes are the distinct training labels, in sorted order."""
    is_pair = isinstance(data, list | tuple) and len(data) == 2
    if not is_pair:
        raise JaxcnnError(
            f"data is {describe_value(data)} but should be a name, a path, (images, labels), a "
            "pair of those, or the result of load_dataset"
        )
    is_split = all(isinstance(part, list | tuple) and len(part) == 2 for part in data)
    splits = []
    for images, labels in data if is_split else [data]:
        items = _read_images(images)
        splits.append((items, _read_labels(labels, len(items))))
    values = np.unique(splits[0][1])
    if unknown := sorted(set(splits[-1][1].tolist()) - set(values.tolist())):
        names = join_names([*map(str, unknown)])
        raise JaxcnnError(f"the test labels {names} are not among the training labels")
    listings = [
        Listing(
            items,
            np.searchsorted(values, labels).astype(np.int32),
            location=f"the {role} arrays",
            hash_item=_hash_image,
        )
        for (items, labels), role in zip(splits, ("training", "test"), strict=False)
    ]
    test = listings[1] if is_split else None
    return DatasetSource(listings[0], test, tuple(map(str, values)), None, is_user_data=True)


def get_square_size(data: Any) -> int | None:
    """Return the size of the images of `data` if they are one array of squares, or else None."""
    while isinstance(data, list | tuple) and len(data) == 2:
        data = data[0]
    shape: tuple[int, ...] = getattr(data, "shape", ())
    return shape[1] if len(shape) >= 3 and shape[1] == shape[2] else None
