"""Resolving the `data` setting to a listed data set."""

import os
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from jaxcnn.data import arrays, cifar10, digits, directory, directory_v1, table, tfds_catalog
from jaxcnn.data.archive import Archive
from jaxcnn.data.layout import TABLE_SUFFIXES, LabelTableError
from jaxcnn.data.listing import DatasetSource, Listing
from jaxcnn.errors import Argument, JaxcnnError
from jaxcnn.images.directory import scan_directory
from jaxcnn.types import PathLike

# A run stores this as its setting `data` if that was no name or path.
IN_MEMORY_DATA = "<arrays>"


def find_source(
    data: PathLike | arrays.ArrayData, stored_fingerprint: str | None = None, label_column: str = ""
) -> DatasetSource:
    """List the data set that `data` names.

    A directory that has `stored_fingerprint` in format version 1 is listed as it was then, so that
    a stored run keeps its classes and its split.
    """
    if not isinstance(data, str | os.PathLike):
        return arrays.read_source(data)
    if data == IN_MEMORY_DATA:
        raise JaxcnnError(
            "this run was given its data in Python; pass it again as ", Argument("data")
        )
    if data == "cifar10":
        return cifar10.read_source(cifar10.download())
    if data in ("digits", "colored-digits"):
        return digits.generate_source(colored=data == "colored-digits")
    if isinstance(data, str) and data.startswith("tfds:"):
        return tfds_catalog.read_source(data.removeprefix("tfds:"))
    path = Path(data)
    if not os.path.exists(path):  # noqa: PTH110  (Path.exists raises for an overlong name)
        raise JaxcnnError(f"data {path} does not exist; give cifar10, digits, tfds:NAME or a path")
    if not path.is_dir():
        if path.suffix.lower() in (*TABLE_SUFFIXES, ".txt"):
            return _read_table(path, label_column)
        if path.suffix.lower() == ".zip" or zipfile.is_zipfile(path):
            return _read_archive(Archive(path), label_column)
    if cifar10.is_cifar10_path(path):
        return cifar10.read_source(path)
    if stored_fingerprint is not None:
        source = directory_v1.read_source(path)
        if source.fingerprint == stored_fingerprint:
            return source
    try:
        return directory.read_source(scan_directory(path))
    except LabelTableError as error:
        return _read_table(error.path, label_column)


def _check_table_format(path: Path) -> None:
    if path.suffix.lower() in (".xls", ".xlsx"):
        raise JaxcnnError(f"the labels appear to be in {path}; save it as CSV UTF-8")


def _read_table(path: Path, label_column: str) -> DatasetSource:
    _check_table_format(path)
    try:
        contents = path.read_bytes()
    except OSError as error:
        raise JaxcnnError(f"cannot read {path}: {error.strerror}") from error
    searches = table.generate_image_searches(path, contents)
    return table.read_source(path, contents, searches, label_column)


def _read_archive(archive: Archive, label_column: str) -> DatasetSource:
    tree = archive.scan()
    try:
        source = directory.read_source(tree)
    except LabelTableError as error:
        _check_table_format(error.path)
        contents = archive.read_bytes(error.path)
        source = table.read_source(error.path, contents, [tree.list_images()], label_column)

    def bind_archive(listing: Listing) -> Listing:
        return replace(listing, read=archive.read_pixels, hash_item=archive.get_checksum)

    return source._replace(
        train=bind_archive(source.train), test=source.test and bind_archive(source.test)
    )


def get_data_name(data: object) -> str:
    """Return the name of `data` for messages."""
    return str(data) if isinstance(data, str | os.PathLike) else "the data"


def list_source_files(data: PathLike) -> Iterator[Path]:
    """Yield `data` itself and the images that it may read. It is not scanned until then."""
    path = Path(data)
    yield path
    if path.is_dir():
        for child in scan_directory(path).children:
            yield from child.list_images()
    elif path.suffix.lower() in TABLE_SUFFIXES:
        yield from scan_directory(path.parent).list_images()
