"""A zip archive as a directory tree. Its members are read in place, and never extracted."""

import io
import zipfile
import zlib
from collections import defaultdict
from pathlib import Path, PurePosixPath

import numpy as np

from jaxcnn.errors import JaxcnnError
from jaxcnn.images.directory import SYSTEM_PREFIXES, DirectoryTree, has_image_suffix
from jaxcnn.images.read import read_file_pixels

_MAX_MEMBER_BYTES = 2**30
_MAX_DEPTH = 64
_UTF8_FLAG = 0x800


def _decode_member_name(member: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 without the flag that says so, which `zipfile` decodes as CP437."""
    name = member.filename
    if not member.flag_bits & _UTF8_FLAG:
        name = name.encode("cp437", "replace").decode(errors="backslashreplace")
    return name


class Archive:
    """Its members have paths below that of the archive, such as pets.zip/cat/1.jpg."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._file = zipfile.ZipFile(path)
        except (NotImplementedError, OSError, ValueError, zipfile.BadZipFile) as error:
            raise JaxcnnError(f"cannot read {path}: it is truncated or damaged ({error})") from None
        self._members = {}
        for member in self._file.infolist():
            # Older Windows tools separate directories with backslashes.
            name = member.filename.replace("\\", "/")
            member.filename = name
            parts = PurePosixPath(_decode_member_name(member).lstrip("/")).parts
            is_skipped = any(part.startswith(SYSTEM_PREFIXES) for part in parts)
            if not (is_skipped or member.is_dir() or len(parts) > _MAX_DEPTH):
                self._members[path.joinpath(*parts)] = member
        if any(member.flag_bits & 1 for member in self._members.values()):
            raise JaxcnnError(f"{path} is encrypted; unpack it, and pass that directory")

    def scan(self) -> DirectoryTree:
        entries: dict[Path, set[Path]] = defaultdict(set)
        for path in self._members:
            while path != self.path and path not in entries[path.parent]:
                entries[path.parent].add(path)
                path = path.parent

        def create_tree(directory: Path) -> DirectoryTree:
            paths = sorted(entries[directory])
            files = [path for path in paths if path not in entries]
            return DirectoryTree(
                directory,
                images=[path for path in files if has_image_suffix(path)],
                other_files=[path for path in files if not has_image_suffix(path)],
                children=[create_tree(path) for path in paths if path in entries],
            )

        return create_tree(self.path)

    def read_bytes(self, path: Path) -> bytes:
        member = self._members[path]
        if member.file_size > _MAX_MEMBER_BYTES:
            raise JaxcnnError(f"cannot read {path}: it is over the limit of 1 GiB")
        try:
            with self._file.open(member) as file:
                return file.read(member.file_size + 1)
        except (EOFError, NotImplementedError, OSError, zipfile.BadZipFile, zlib.error) as error:
            raise JaxcnnError(f"cannot read {path}: {error}") from None

    def read_pixels(self, path: Path) -> np.ndarray:
        return read_file_pixels(io.BytesIO(self.read_bytes(path)), str(path))

    def get_checksum(self, path: Path) -> object:
        return self._members[path].CRC, self._members[path].file_size
