"""A data set whose labels are in a CSV file."""

import contextlib
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

import numpy as np

from jaxcnn.data import table_rows
from jaxcnn.data.listing import DatasetSource, Listing
from jaxcnn.data.split_names import parse_split_name
from jaxcnn.data.table_rows import Record
from jaxcnn.errors import JaxcnnError, format_count, join_names, logger
from jaxcnn.images.directory import scan_directory


def _split_name(name: str) -> tuple[str, ...]:
    """Return the components of a path from any operating system, in comparable form."""
    name = unicodedata.normalize("NFC", name).casefold().replace("\\", "/")
    return tuple(part for part in PurePosixPath(name).parts if part != "..")


class _ImageIndex:
    """Finds an image by its name or its stem, and by as many of its directories as are given."""

    def __init__(self, images: Iterable[Path], table_path: Path) -> None:
        self._table_path = table_path
        self._paths_by_key: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        for path in images:
            *directories, name = _split_name(os.path.abspath(path))  # noqa: PTH100
            stem = name.rpartition(".")[0]
            for depth in range(len(directories) + 1):
                for last_part in (name, stem):
                    self._paths_by_key[(*directories[depth:], last_part)].append(path)
            if stem.isdigit():  # A spreadsheet removes the leading zeros of a number.
                self._paths_by_key["", stem.lstrip("0") or "0"].append(path)

    def find_images(self, name: str) -> list[Path]:
        parts = _split_name(name)
        # An absolute path may be from another machine, so its leading directories may differ.
        is_absolute = bool(parts) and (parts[0] == "/" or parts[0].endswith(":"))
        keys = [parts[depth:] for depth in range(max(1, len(parts) - 1) if is_absolute else 1)]
        keys.append(("", name.removesuffix(".0")))
        paths = next((self._paths_by_key[key] for key in keys if key in self._paths_by_key), [])
        if len(paths) < 2:
            return paths
        # An exact path comes first. Otherwise, train.csv belongs to a directory such as train/.
        exact_path = self._table_path.parent / name.replace("\\", "/")
        role = parse_split_name(self._table_path.stem)
        roles = {path: parse_split_name(path.parent.name) for path in paths}
        return (
            [path for path in paths if exact_path in (path, path.with_suffix(""))]
            or [path for path, name in roles.items() if role and name and name.role == role.role]
            or paths
        )

    def is_image(self, name: str) -> bool:
        return bool(self.find_images(name))


def generate_image_searches(table_path: Path, contents: bytes) -> Iterator[list[Path]]:
    """Yield the images that a table may name, from the cheapest search to the widest."""
    directory = table_path.parent
    images = scan_directory(directory).list_images()
    yield images
    # The images may be in a sibling of the table's directory, or have paths that lead elsewhere.
    cells = {cell for row in table_rows.parse_rows(contents, table_path) for cell in row.cells}
    paths = (directory / cell.replace("\\", "/") for cell in cells)
    yield [Path(os.path.normpath(path)) for path in paths if os.path.isfile(path)]  # noqa: PTH113
    parent = Path(os.path.normpath(directory / os.pardir))
    for sibling in sorted(parent.iterdir()):
        if sibling.is_dir() and not sibling.name.startswith("."):
            with contextlib.suppress(JaxcnnError):
                images = images + scan_directory(sibling, recursive=False).images
    yield list({path.resolve(): path for path in images}.values())


def _resolve_records(records: list[Record], index: _ImageIndex, path: Path) -> dict[Path, Record]:
    matches = [index.find_images(record.file_name) for record in records]
    if missing := [record for record, paths in zip(records, matches, strict=True) if not paths]:
        names = [f"{record.file_name!r} (line {record.line_number})" for record in missing]
        raise JaxcnnError(
            f"cannot find {format_count(len(missing), 'image')} of {path}: {join_names(names, 3)}"
        )
    resolved: dict[Path, Record] = {}
    for record, paths in zip(records, matches, strict=True):
        if len(paths) > 1:
            raise JaxcnnError(
                f"{record.file_name!r} in line {record.line_number} of {path} could be "
                f"{paths[0]} or {paths[1]}; give its directory and its suffix"
            )
        first = resolved.setdefault(paths[0], record)
        if first.label != record.label:
            raise JaxcnnError(
                f"{path} labels {paths[0]} as {first.label!r} in line {first.line_number} and as "
                f"{record.label!r} in line {record.line_number}; an image must have one class"
            )
    return resolved


def _list_classes(records: Iterable[Record], path: Path) -> tuple[str, ...]:
    spellings: dict[str, Record] = {}
    for record in records:
        first = spellings.setdefault(record.label.casefold(), record)
        if first.label != record.label:
            raise JaxcnnError(
                f"{path} has the labels {first.label!r} (line {first.line_number}) and "
                f"{record.label!r} (line {record.line_number}); spell each class in one way"
            )
    labels = [record.label for record in spellings.values()]
    return tuple(sorted(labels, key=int) if all(map(str.isdecimal, labels)) else sorted(labels))


def read_source(
    path: Path, contents: bytes, image_searches: Iterable[list[Path]], label_column: str
) -> DatasetSource:
    """List the table `contents`, with the first of `image_searches` that finds its images."""
    rows = table_rows.parse_rows(contents, path)
    for images in image_searches:
        index = _ImageIndex(images, path)
        file_column = table_rows.find_file_column(rows, index.is_image, path)
        if file_column is not None:
            break
    else:
        raise JaxcnnError(
            f"no column of {path} names an image in or beside {path.parent}; "
            f"line {rows[-1].line_number} is {join_names(rows[-1].cells)}"
        )
    records = table_rows.select_records(rows, file_column, index.is_image, label_column, path)
    if unlabeled := [f"line {record.line_number}" for record in records if not record.label]:
        rows_text = format_count(len(unlabeled), "row")
        logger.warning(
            "ignoring %s of %s without a label: %s", rows_text, path, join_names(unlabeled)
        )
    resolved = _resolve_records([record for record in records if record.label], index, path)
    classes = _list_classes(resolved.values(), path)
    class_indices = {name: label for label, name in enumerate(classes)}
    paths_by_role: dict[str, list[Path]] = defaultdict(list)
    # Sorting makes the split independent of the order of the rows.
    for image_path in sorted(resolved):
        split_name = parse_split_name(resolved[image_path].split_name)
        paths_by_role[split_name.role if split_name else "train"].append(image_path)

    def create_listing(role: str) -> Listing | None:
        paths = paths_by_role[role]
        labels = np.array([class_indices[resolved[path].label] for path in paths], np.int32)
        return Listing(np.array(paths, object), labels, location=str(path)) if paths else None

    train = create_listing("train")
    test = create_listing("validation") or create_listing("test")
    if not (train or test):
        raise JaxcnnError(f"{path} has no labeled image for training or testing")
    return DatasetSource(train or test, train and test, classes, None, is_user_data=True)  # type: ignore[arg-type]
