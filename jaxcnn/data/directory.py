"""A data set in a directory, with a subdirectory for each class."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxcnn.data.layout import Layout, infer_layout
from jaxcnn.data.listing import DatasetSource, Listing
from jaxcnn.errors import format_count, join_names, logger
from jaxcnn.images.directory import DirectoryTree, decode_name

_ClassDirectories = list[tuple[str, DirectoryTree]]


def describe_files(paths: Iterable[Path]) -> list[tuple[str, int]]:
    """Return each file's name and length, which stay the same when it is moved."""
    return [(decode_name(path), path.is_file() and path.stat().st_size) for path in paths]


def read_source(root: DirectoryTree) -> DatasetSource:
    """List the data set under `root`, and log the files that are not part of it."""
    tree = _remove_jaxcnn_outputs(root)
    layout = infer_layout(tree)
    _log_ignored_files(tree, layout)
    return create_source(layout)


def create_source(layout: Layout) -> DatasetSource:
    classes = tuple(sorted({name for name, _ in layout.train}))
    train = _create_listing(layout.train, classes)
    test = _create_listing(layout.test, classes) if layout.test else None
    return DatasetSource(train, test, classes, fingerprint=None, is_user_data=True)


def _remove_jaxcnn_outputs(root: DirectoryTree) -> DirectoryTree:
    """Drop the runs and evaluations that commands started inside the data directory leave there."""
    children = [child for child in root.children if not _is_jaxcnn_output(child)]
    return replace(root, children=children)


def _is_jaxcnn_output(directory: DirectoryTree) -> bool:
    image_names = {path.name for path in directory.images}
    if image_names == {"confusion.png", "mistakes.png"}:
        return True
    if image_names - {"curves.png"}:
        return False
    if any((directory.path / name).exists() for name in (".lock", "metrics.jsonl")):
        return True
    return bool(directory.children) and all(map(_is_jaxcnn_output, directory.children))


def _create_listing(directories: _ClassDirectories, classes: tuple[str, ...]) -> Listing:
    by_class: dict[str, list[Path]] = {name: [] for name in classes}
    for name, directory in directories:
        by_class.get(name, []).extend(directory.list_images())
    paths = np.array([path for images in by_class.values() for path in images], object)
    counts = np.array([len(images) for images in by_class.values()], int)
    labels = np.arange(len(classes), dtype=np.int32).repeat(counts)
    return Listing(paths, labels, location=_describe_location(directories))


def _describe_location(directories: _ClassDirectories) -> str:
    """Return the classes' parent, or a pattern such as pets/*/train."""
    if not directories:
        return ""
    first = directories[0][1].path
    if all(directory.path.parent == first.parent for _, directory in directories):
        return os.fspath(first.parent)
    return os.fspath(first.parent.parent / "*" / first.name)


def _log_ignored_files(root: DirectoryTree, layout: Layout) -> None:
    used = {directory for _, directory in layout.train + layout.test}
    used_paths = {path for directory in used for path in directory.path.parents}
    pending = [root]
    while pending:
        directory = pending.pop(0)
        if directory in used:
            continue
        if directory.path in used_paths:
            pending += directory.children
            count = len(directory.images)
            reason = "not in a class directory"
        else:
            count = directory.image_count
            reason = "unlabeled, or not in the splits used"
        if count:
            logger.warning(
                "ignoring %s in %s: %s", format_count(count, "image"), directory.path, reason
            )
    other_files = [os.fspath(path) for directory in root.walk() for path in directory.other_files]
    if other_files:
        files = format_count(len(other_files), "file")
        logger.warning("ignoring %s without an image suffix: %s", files, join_names(other_files))
