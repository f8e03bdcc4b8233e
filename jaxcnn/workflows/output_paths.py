"""The paths of the result, the snapshots and the checkpoint of one content image."""

import itertools
import os
import re
from dataclasses import dataclass
from pathlib import Path

from jaxcnn.storage.files import find_unused_path, generate_numbered_paths
from jaxcnn.storage.output_policy import OutputPolicy
from jaxcnn.types import PathLike
from jaxcnn.video.metadata import read_settings

# File systems allow 255 bytes per name, and a number, a step or a fingerprint may follow the stem.
_MAX_STEM_BYTES = 200


def is_directory_path(output: PathLike) -> bool:
    return Path(output).is_dir() or os.fspath(output).endswith(("/", os.sep))


@dataclass(frozen=True)
class OutputPaths:
    path: Path
    is_user_specified: bool  # Only a path that the user specified may replace an existing file.

    @classmethod
    def create_in_directory(cls, directory: Path, stem: str, suffix: str = ".png") -> "OutputPaths":
        while len(os.fsencode(stem)) > _MAX_STEM_BYTES:
            stem = stem[:-1]
        return cls(directory / f"{stem}{suffix}", is_user_specified=False)

    def check_replaceable(self, policy: OutputPolicy, *, has_snapshots: bool) -> None:
        """Raise a JaxcnnError if the result or a snapshot would replace a protected file."""
        if not self.is_user_specified:
            return
        paths = [self.path]
        if has_snapshots:
            paths += self._list_siblings(r"-step\d+" + re.escape(self.path.suffix))
        for path in paths:
            policy.check(path, read_settings)

    def resolve_path(self, policy: OutputPolicy, step: int | None = None) -> Path:
        """Return the path of the result, or of the snapshot at `step`.

        Call this method just before writing, since another process may have created the file.
        """
        path = self.path if step is None else self.path.with_stem(f"{self.path.stem}-step{step:04}")
        if self.is_user_specified:
            return policy.resolve(path, read_settings)
        return find_unused_path(path)

    def get_checkpoint_path(self, fingerprint: str) -> Path:
        return self.path.with_suffix(f".{fingerprint}.resume")

    def list_checkpoints(self) -> list[Path]:
        """Return the checkpoint files of all unfinished runs with this output path."""
        return self._list_siblings(r"\.[0-9a-f]+\.resume")

    def find_finished_result(self, fingerprint: str) -> Path | None:
        """Return the path of an existing finished result with `fingerprint`, if there is one."""
        candidates = [self.path] if self.is_user_specified else generate_numbered_paths(self.path)
        for path in itertools.takewhile(Path.exists, candidates):
            metadata = read_settings(path)
            if metadata.get("fingerprint") == fingerprint and metadata.get("finished"):
                return path
        return None

    def _list_siblings(self, suffix_pattern: str) -> list[Path]:
        """Return the files beside `self.path` named with its stem followed by `suffix_pattern`."""
        pattern = re.compile(re.escape(self.path.stem) + suffix_pattern, re.IGNORECASE)
        return [path for path in self.path.parent.glob("*") if pattern.fullmatch(path.name)]
