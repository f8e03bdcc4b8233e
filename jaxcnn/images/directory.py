"""Finding the images in a directory."""

import functools
import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from jaxcnn.errors import JaxcnnError

_IMAGE_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in "avif bmp gif heic heif jfif jpe jpeg jpg mpo png ppm tif tiff webp".split()  # noqa: SIM905
)
# These match hidden entries, such as .DS_Store and ._a.jpg, and macOS metadata in zip files.
HIDDEN_PREFIXES = (".", "__MACOSX")
# These also match the thumbnails, recycle bins and snapshots of Synology, QNAP and Windows.
SYSTEM_PREFIXES = (
    *HIDDEN_PREFIXES,
    *("@eaDir", "#recycle", "#snapshot", "@Recycle", "@Recently-Snapshot", "@__thumb"),
    *("$RECYCLE.BIN", "System Volume Information", "Thumbs.db", "desktop.ini"),
)


def has_image_suffix(path: Path) -> bool:
    return path.suffix.lower() in _IMAGE_SUFFIXES


def decode_name(path: Path) -> str:
    """Return a printable name in Unicode form NFC, so that it is identical on macOS and Linux."""
    return unicodedata.normalize("NFC", os.fsencode(path.name).decode(errors="backslashreplace"))


@dataclass(frozen=True, eq=False)
class DirectoryTree:
    """A directory's contents, each list sorted. Images are recognized by their suffixes."""

    path: Path
    images: list[Path]
    other_files: list[Path]
    children: list["DirectoryTree"]

    @functools.cached_property
    def image_count(self) -> int:
        """The number of images in this directory and in all its subdirectories."""
        return len(self.images) + sum(child.image_count for child in self.children)

    @property
    def name(self) -> str:
        return decode_name(self.path)

    def walk(self) -> Iterator["DirectoryTree"]:
        """Yield this directory, then its subdirectories, depth first."""
        yield self
        for child in self.children:
            yield from child.walk()

    def list_images(self) -> list[Path]:
        """Return the images of this directory and of all its subdirectories."""
        return [path for directory in self.walk() for path in directory.images]


def scan_directory(
    path: Path,
    *,
    recursive: bool = True,
    skipped_prefixes: tuple[str, ...] = SYSTEM_PREFIXES,
    _ancestors: tuple[Path, ...] = (),
) -> DirectoryTree:
    """List `path`. Symbolic links are followed, except those that lead to an ancestor."""
    try:
        entries = sorted(path.iterdir())
        entries = [entry for entry in entries if not entry.name.startswith(skipped_prefixes)]
        directories = {entry: entry.resolve() for entry in entries if entry.is_dir()}
    except OSError as error:
        raise JaxcnnError(f"cannot read {path}: {error.strerror}") from error
    files = [entry for entry in entries if entry not in directories]
    images = [file for file in files if has_image_suffix(file)]
    other_files = [file for file in files if not has_image_suffix(file)]
    ancestors = (*_ancestors, path.resolve())
    children = [
        scan_directory(directory, skipped_prefixes=skipped_prefixes, _ancestors=ancestors)
        for directory, target in directories.items()
        if recursive and target not in ancestors
    ]
    return DirectoryTree(path, images, other_files, children)


def list_images(directory: Path) -> list[Path]:
    """Return the images in `directory` itself, sorted."""
    return scan_directory(directory, recursive=False).images


def list_images_recursively(directory: Path) -> list[Path]:
    """Return the images in `directory`, followed by those in its subdirectories."""
    return scan_directory(directory).list_images()
