"""Inferring which directories of a data set are its splits and which are its classes.

A directory is a split only if its name and its contents agree, since "train" and "test tube" are
also classes. An ambiguous layout is refused.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from jaxcnn.data.split_names import Role, is_placeholder_class, parse_split_name
from jaxcnn.errors import JaxcnnError, join_names
from jaxcnn.images.directory import DirectoryTree

TABLE_SUFFIXES = (".csv", ".tsv", ".xls", ".xlsx")
_ANNOTATION_NAMES = {"annotations", "labels", "masks"}
_SHARD_NAME = re.compile(r"(images?|imgs?|part|batch|shard)[\W_]*\d+$", re.IGNORECASE)
_TEST_ROLES = ("validation", "test")  # in order of preference


class LabelTableError(JaxcnnError):
    """The directories are not classes, and the table at `path` has the labels instead."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"the labels appear to be in {path}")
        self.path = path


@dataclass(frozen=True)
class Layout:
    """The class directories of each split, as (class name, directory) pairs."""

    train: list[tuple[str, DirectoryTree]]
    test: list[tuple[str, DirectoryTree]]


def infer_layout(root: DirectoryTree) -> Layout:
    """Return the layout under `root`. Whatever it does not list is to be ignored."""
    parent = _skip_wrappers(root)
    children = [child for child in parent.children if child.image_count]
    named = [child for child in children if _get_role(child)]
    nested = [child for child in named if _has_class_directories(_skip_wrappers(child))]
    train = _select_training_split(nested)
    tests = sorted((child for child in nested if _get_role(child) in _TEST_ROLES), key=_rank_split)
    # Beside other directories, "bullet train" and "test tube" are classes.
    if train and tests and (named == children or _get_qualifier(train) == _get_qualifier(tests[0])):
        return _create_layout(_skip_wrappers(train).children, tests)
    if len(children) < 2:
        _check_label_files(root, parent)
    if not children:
        raise JaxcnnError(f"{parent.path} needs a subdirectory of images for each class")
    if parent.path.name.casefold() == "train":
        return _create_layout(parent.children, [])
    if train:
        return _infer_beside_training_split(parent, train, children)
    if tests and (layout := _infer_beside_test_split(parent, tests, children)):
        return layout
    if layout := _infer_splits_inside_classes(children):
        return layout
    _check_are_classes(root, parent, children)
    return _create_layout(parent.children, [])


def _get_role(directory: DirectoryTree) -> Role | None:
    name = parse_split_name(directory.name)
    return name and name.role


def _get_qualifier(directory: DirectoryTree) -> tuple[str, ...]:
    name = parse_split_name(directory.name)
    return name.qualifier if name else ()


def _rank_split(directory: DirectoryTree) -> tuple[int, bool]:
    return len(_get_qualifier(directory)), _get_role(directory) == "test"


def _get_subdirectory_names(directory: DirectoryTree) -> set[str]:
    return {child.name.casefold() for child in directory.children if child.image_count}


def _has_class_directories(directory: DirectoryTree) -> bool:
    """A few stray images beside the class directories do not make `directory` a class."""
    return 2 * len(directory.images) < directory.image_count


def _skip_wrappers(directory: DirectoryTree, classes: Collection[str] = ()) -> DirectoryTree:
    """Descend while a single subdirectory, which is none of `classes`, holds all others.

    An empty sibling stops the descent, because it is an empty class and must be reported.
    """
    while True:
        children = [
            child
            for child in directory.children
            if child.image_count or not (child.other_files or child.children)
        ]
        if len(children) != 1 or children[0].name.casefold() in classes:
            return directory
        if not _has_class_directories(children[0]):
            return directory
        directory = children[0]


def _select_training_split(splits: list[DirectoryTree]) -> DirectoryTree | None:
    candidates = sorted((split for split in splits if _get_role(split) == "train"), key=_rank_split)
    tied = [split for split in candidates if _rank_split(split) == _rank_split(candidates[0])]
    if len(tied) > 1:
        raise JaxcnnError(
            f"{tied[0].path.parent} has several training splits ({_join_directories(tied)}); "
            "merge them into one directory named train, or pass one of them as the data"
        )
    return candidates[0] if candidates else None


def _create_layout(class_directories: list[DirectoryTree], tests: list[DirectoryTree]) -> Layout:
    """Use the first of `tests` that has labels."""
    _check_not_annotated(class_directories)
    train = [(directory.name, directory) for directory in class_directories]
    names = {name for name, _ in train}
    folded_names = {name.casefold(): name for name in names}
    for split in tests:
        split = _skip_wrappers(split, folded_names)
        directories = [directory for directory in split.children if directory.image_count]
        unknown = [child for child in directories if child.name.casefold() not in folded_names]
        unknown_classes = [child for child in unknown if not is_placeholder_class(child.name)]
        if unknown_classes:
            raise JaxcnnError(
                f"class {unknown_classes[0].name} is in {split.path} but not in "
                f"{class_directories[0].path.parent}; add it there, or rename it to unknown if "
                "its images have no labels"
            )
        test = [
            (child.name if child.name in names else folded_names[child.name.casefold()], child)
            for child in directories
            if child not in unknown
        ]
        if test:
            return Layout(train, test)
    return Layout(train, [])


def _infer_beside_training_split(
    parent: DirectoryTree, train: DirectoryTree, children: list[DirectoryTree]
) -> Layout:
    """Handle a training split that has no labeled sibling with a test split's name."""
    classes = _skip_wrappers(train)
    others = [
        child
        for child in children
        if child is not train
        and (not _get_role(child) or _get_qualifier(child) not in ((), _get_qualifier(train)))
    ]
    if not others:
        return _create_layout(classes.children, [])
    # A directory named exactly "train" may be a class whose siblings have the same subdirectories.
    is_split_name = train.name.casefold() != "train" and not _get_qualifier(train)
    if is_split_name and len(others) == 1 and _have_same_subdirectories(classes, others[0]):
        return _create_layout(classes.children, others)
    raise JaxcnnError(
        f"{parent.path} is ambiguous: {train.name} could be the training split, or a class beside "
        f"{_join_directories(others)}. If it is the split, pass {train.path} as the data, or name "
        f"the test split val; if they are classes, move them all into a new directory named train"
    )


def _infer_beside_test_split(
    parent: DirectoryTree, tests: list[DirectoryTree], children: list[DirectoryTree]
) -> Layout | None:
    """Handle a test split whose siblings are the classes, or are one unnamed training split."""
    others = [child for child in children if child not in tests]
    is_split_name = not _get_qualifier(tests[0])
    if is_split_name and len(others) == 1 and _have_same_subdirectories(others[0], tests[0]):
        return _create_layout(_skip_wrappers(others[0]).children, tests)
    names = {other.name.casefold() for other in others}
    if names & _get_subdirectory_names(_skip_wrappers(tests[0], names)):
        return _create_layout([child for child in parent.children if child not in tests], tests)
    return None


def _have_same_subdirectories(first: DirectoryTree, second: DirectoryTree) -> bool:
    names = _get_subdirectory_names(_skip_wrappers(first))
    return len(names) > 1 and names == _get_subdirectory_names(_skip_wrappers(second))


def _infer_splits_inside_classes(classes: list[DirectoryTree]) -> Layout | None:
    """Handle cat/train, cat/test, dog/train and dog/test."""
    train = []
    test = []
    for directory in classes:
        splits = [child for child in directory.children if child.image_count]
        training_split = _select_training_split(splits)
        if training_split is None or not all(map(_get_role, splits)):
            return None
        train.append((directory.name, training_split))
        tests = sorted(
            (split for split in splits if _get_role(split) in _TEST_ROLES), key=_rank_split
        )
        test += [(directory.name, split) for split in tests[:1]]
    return Layout(train, test)


def _check_are_classes(
    root: DirectoryTree, parent: DirectoryTree, children: list[DirectoryTree]
) -> None:
    """Refuse directories whose names or contents suggest that they are splits."""
    names = {child: name for child in children if (name := parse_split_name(child.name))}
    training_qualifiers = {name.qualifier for name in names.values() if name.role == "train"}
    likely_splits = [
        child
        for child, name in names.items()
        if name.role != "train" and (not name.qualifier or name.qualifier in training_qualifiers)
    ]
    if likely_splits or all(_SHARD_NAME.search(child.name) for child in children):
        _check_label_files(root, parent)
    if likely_splits and _has_class_directories(likely_splits[0]):
        raise JaxcnnError(
            f"{parent.path} has the split {likely_splits[0].name} but no training split; pass "
            f"{likely_splits[0].path} as the data, or name the training split train"
        )
    if likely_splits:
        _refuse_as_ambiguous(
            parent, f"{likely_splits[0].name} is named like a split but has no class subdirectories"
        )
    nested = [_skip_wrappers(child) for child in children if _has_class_directories(child)]
    counts = Counter(child.name.casefold() for child in children)
    counts.update(name for directory in nested for name in _get_subdirectory_names(directory))
    repeated = sorted(name for name, count in counts.items() if count > 1)
    if nested and len(repeated) > 1:
        _refuse_as_ambiguous(
            parent,
            f"{_join_directories(children)} could be classes or splits, because the subdirectories "
            f"{join_names(repeated)} repeat",
        )
    for child in children:
        subdirectory_names = _get_subdirectory_names(_skip_wrappers(child))
        holds_splits = sum(parse_split_name(name) is not None for name in subdirectory_names) > 1
        is_only_nested = len(nested) == 1 and len(subdirectory_names) > 1
        holds_most_images = 2 * child.image_count > parent.image_count
        if _has_class_directories(child) and (
            holds_splits or (is_only_nested and holds_most_images)
        ):
            raise JaxcnnError(
                f"{parent.path} is ambiguous: {child.name} could be a class or a whole data set. "
                f"If it is the data set, pass {child.path} as the data; if it is a class, move all "
                "the classes into a new directory named train"
            )


def _check_not_annotated(directories: list[DirectoryTree]) -> None:
    """Refuse images/ beside labels/ or masks/, the layout of YOLO, VOC and their relatives."""
    names = [directory.name.casefold() for directory in directories]
    if _ANNOTATION_NAMES.intersection(names) and any(name.endswith("images") for name in names):
        raise JaxcnnError(
            f"{directories[0].path.parent} has {_join_directories(directories)}, as a detection or "
            "segmentation data set does; classification needs a subdirectory for each class"
        )


def _refuse_as_ambiguous(parent: DirectoryTree, reason: str) -> NoReturn:
    raise JaxcnnError(
        f"{parent.path} is ambiguous: {reason}. Arrange the images as train/CLASS and val/CLASS; "
        "or, if these directories are the classes, move them all into a new directory named train"
    )


def _check_label_files(*directories: DirectoryTree) -> None:
    paths = [path for directory in directories for path in directory.other_files]
    tables = [path for path in paths if path.suffix.lower() in TABLE_SUFFIXES]
    if tables:
        likely_tables = [path for path in tables if re.search("train|label", path.stem.casefold())]
        training_tables = [path for path in likely_tables if "train" in path.stem.casefold()]
        candidates = sorted(set(training_tables or likely_tables or tables))
        if len(candidates) > 1:
            names = join_names([*map(str, candidates)])
            raise JaxcnnError(f"the labels appear to be in one of {names}; pass that as the data")
        raise LabelTableError(candidates[0])


def _join_directories(directories: Iterable[DirectoryTree]) -> str:
    return join_names([directory.name for directory in directories])
