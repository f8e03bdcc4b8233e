"""Atomic file writes, validation of output paths, and selection of unused file names."""

import codecs
import itertools
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from jaxcnn.errors import JaxcnnError
from jaxcnn.types import PathLike


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` only after it has been written completely."""
    target = Path(path).resolve()
    temporary_path = target.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    except OSError as error:
        raise JaxcnnError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        if temporary_path.exists():
            temporary_path.unlink()


def write_bytes(path: PathLike, contents: bytes) -> None:
    with atomic_write(path) as file:
        file.write(contents)


def check_writable(path: Path) -> None:
    """Raise a JaxcnnError before a long computation if `atomic_write(path)` would fail after it."""
    try:
        if path.exists() and not path.is_file():
            raise JaxcnnError(f"cannot write {path}: it is a directory or a device, not a file")
        directory = next(parent for parent in path.resolve().parents if parent.exists())
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise JaxcnnError(f"cannot write {path}: {error.strerror}") from error


def decode_text(contents: bytes) -> str:
    """Decode UTF-8, or the UTF-16 of Notepad's "Unicode", Excel and PowerShell's >."""
    is_utf16 = contents.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return contents.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text; save it as UTF-8") from None


def check_utf8(path: str, description: str) -> None:
    """Refuse a path with undecodable bytes, which neither TOML nor Orbax can represent."""
    try:
        path.encode()
    except UnicodeEncodeError:
        printable = os.fsencode(path).decode(errors="backslashreplace")
        raise JaxcnnError(f"{description} {printable} is not valid UTF-8; rename it") from None


def generate_numbered_paths(path: Path) -> Iterator[Path]:
    """Yield `path`, then its numbered variants: a.png, a-2.png, a-3.png and so on."""
    yield path
    for number in itertools.count(2):
        yield path.with_stem(f"{path.stem}-{number}")


def find_unused_path(path: Path) -> Path:
    return next(candidate for candidate in generate_numbered_paths(path) if not candidate.exists())
