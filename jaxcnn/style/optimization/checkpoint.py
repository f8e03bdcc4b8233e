"""Checkpoint files, from which an unfinished pixel optimization resumes exactly."""

import json
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcnn.errors import JaxcnnError
from jaxcnn.images.pixels import get_size
from jaxcnn.storage.files import atomic_write
from jaxcnn.style.buckets import Bucket
from jaxcnn.style.optimization.step import OptimizationState, init_optimization
from jaxcnn.style.results import History
from jaxcnn.types import PathLike

FORMAT_VERSION = 2
SAVE_INTERVAL_SECONDS = 10.0


class Checkpoint(NamedTuple):
    histories: list[History]  # There is one for each stage that has started.
    state: OptimizationState
    bucket: Bucket  # The layout of the arrays in `state`. A file stores them without padding.
    step_count: int | None  # The planned steps of the current stage. Version 1 does not store it.


def _count_steps(histories: list[History]) -> int:
    return sum(len(history) for history in histories)


@contextmanager
def _open_archive(path: Path) -> Iterator[Any]:
    try:
        with np.load(path, allow_pickle=False) as archive:
            yield archive
    except (EOFError, LookupError, OSError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise JaxcnnError(f"{path} is damaged; delete it to restart the run") from error


def read_fingerprint(path: Path) -> str:
    with _open_archive(path) as archive:
        return json.loads(archive["header"].item())["fingerprint"]


class CheckpointFile:
    """Stores the checkpoint of a run with the most steps, even if the run is restarted.

    If `path` is None, nothing is stored.
    """

    def __init__(self, path: PathLike | None, fingerprint: str) -> None:
        self._path = None if path is None else Path(path)
        self._fingerprint = fingerprint
        self._last_save_time = time.monotonic()
        self._saved_histories: list[History] = []
        if self._path is not None and self._path.exists():
            with _open_archive(self._path) as archive:
                header = json.loads(archive["header"].item())
                self._check_header(header)
                self._saved_histories = header["histories"]

    def load(self, optimizer: str) -> Checkpoint | None:
        """Read the state to the host. `optimizer` applies to version 1, which does not name it."""
        if self._path is None or not self._saved_histories:
            return None
        with _open_archive(self._path) as archive:
            header = json.loads(archive["header"].item())
            optimizer = header.get("optimizer", optimizer)
            leaf_count = len(archive) - 1  # One entry is the header.
            leaves = [archive[f"arr_{index}"] for index in range(leaf_count)]
            template = init_optimization.eval_shape(leaves[0], optimizer=optimizer)
            state = jax.tree.unflatten(jax.tree.structure(template), leaves)
            bucket = Bucket(get_size(state.image))
            return Checkpoint(self._saved_histories, state, bucket, header.get("step_count"))

    def save(self, checkpoint: Checkpoint) -> None:
        has_more_steps = _count_steps(checkpoint.histories) > _count_steps(self._saved_histories)
        # Ctrl-C can arrive just after a step or a new stage has deleted the buffers of the state.
        if self._path is None or not has_more_steps or checkpoint.state.gradient.is_deleted():
            return
        header = {
            "format_version": FORMAT_VERSION,
            "fingerprint": self._fingerprint,
            "histories": checkpoint.histories,
            "optimizer": checkpoint.state.optimizer,
            "step_count": checkpoint.step_count,
        }
        arrays = jax.tree.leaves(checkpoint.state.map_images(checkpoint.bucket.crop))
        with atomic_write(self._path) as file:
            np.savez(file, *arrays, header=json.dumps(header))
        self._saved_histories = checkpoint.histories
        self._last_save_time = time.monotonic()

    def save_if_due(self, checkpoint: Checkpoint) -> None:
        if time.monotonic() - self._last_save_time >= SAVE_INTERVAL_SECONDS:
            self.save(checkpoint)

    def _check_header(self, header: dict[str, Any]) -> None:
        if header["format_version"] > FORMAT_VERSION:
            raise JaxcnnError(
                f"{self._path} was written by a newer jaxcnn (format version "
                f"{header['format_version']}, supported: {FORMAT_VERSION}); upgrade to resume it"
            )
        if header["fingerprint"] != self._fingerprint:
            raise JaxcnnError(f"{self._path} was saved with different images or settings")
