"""The checkpoint of an unfinished clip: its encoded frames, and the state after the last one.

It is an SQLite database, so frames are appended without rewriting it, and a crash loses only
those since the last commit.
"""

import contextlib
import io
import sqlite3
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jaxcnn.errors import JaxcnnError
from jaxcnn.style.optimization.checkpoint import SAVE_INTERVAL_SECONDS
from jaxcnn.style.temporal import FrameState
from jaxcnn.video.encode import Packet

FORMAT_VERSION = 1
_SCHEMA = f"""
    CREATE TABLE packets (frame_index INTEGER PRIMARY KEY, data BLOB, is_keyframe INTEGER);
    CREATE TABLE state (frame_count INTEGER, arrays BLOB);
    PRAGMA user_version = {FORMAT_VERSION};
"""


class ClipCheckpoint:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._last_commit_time = time.monotonic()
        # The count and the state are one value, so that Ctrl-C cannot separate them.
        self._position: tuple[int, FrameState | None] = (0, None)
        for frame_count, arrays in connection.execute("SELECT frame_count, arrays FROM state"):
            with np.load(io.BytesIO(arrays), allow_pickle=False) as archive:
                self._position = (frame_count, dict(archive))
        self.committed_count = self.frame_count

    @property
    def frame_count(self) -> int:
        return self._position[0]

    @property
    def state(self) -> FrameState | None:
        return self._position[1]

    def restart(self) -> None:
        """Start from the first frame. The stored frames remain until new ones outnumber them."""
        self._position = (0, None)

    def append_frame(self, packet: Packet, state: FrameState) -> None:
        self._connection.execute(
            "INSERT OR REPLACE INTO packets VALUES (?, ?, ?)", (self.frame_count, *packet)
        )
        self._position = (self.frame_count + 1, state)
        if time.monotonic() - self._last_commit_time >= SAVE_INTERVAL_SECONDS:
            self.commit()

    def commit(self) -> None:
        if self.state is None or self.frame_count <= self.committed_count:
            return
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **self.state)
        self._connection.execute(
            "INSERT OR REPLACE INTO state (rowid, frame_count, arrays) VALUES (1, ?, ?)",
            (self.frame_count, buffer.getbuffer()),
        )
        self._connection.commit()
        self.committed_count = self.frame_count
        self._last_commit_time = time.monotonic()

    def read_packets(self) -> Iterator[Packet]:
        query = "SELECT data, is_keyframe FROM packets WHERE frame_index < ? ORDER BY frame_index"
        for data, is_keyframe in self._connection.execute(query, (self.frame_count,)):
            yield Packet(data, bool(is_keyframe))


@contextlib.contextmanager
def open_checkpoint(path: Path) -> Iterator[ClipCheckpoint]:
    """Open or create the checkpoint at `path`, and lock it against other processes.

    It is deleted if it is closed without any frames.
    """
    checkpoint = None
    path.parent.mkdir(parents=True, exist_ok=True)
    damaged_error = JaxcnnError(f"{path} is damaged; delete it to restart the run")
    try:
        with contextlib.closing(sqlite3.connect(path.absolute(), timeout=0)) as connection:
            connection.executescript(
                "PRAGMA trusted_schema = OFF; PRAGMA locking_mode = EXCLUSIVE;"
                "BEGIN EXCLUSIVE; COMMIT;"
            )
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise JaxcnnError(
                    f"{path} was written by a newer jaxcnn (format version {version}, supported: "
                    f"{FORMAT_VERSION}); upgrade to resume it"
                )
            if not version:
                connection.executescript(f"BEGIN; {_SCHEMA} COMMIT;")
            try:
                checkpoint = ClipCheckpoint(connection)
            except (EOFError, OSError, TypeError, ValueError, zipfile.BadZipFile) as error:
                raise damaged_error from error
            yield checkpoint
    except sqlite3.OperationalError as error:
        is_locked = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
        reason = "another run is writing to it" if is_locked else error
        raise JaxcnnError(f"cannot write {path}: {reason}") from error
    except sqlite3.DatabaseError as error:
        raise damaged_error from error
    finally:
        if checkpoint is not None and not checkpoint.committed_count:
            path.unlink()
