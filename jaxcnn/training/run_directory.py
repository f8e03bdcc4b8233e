"""Selection and locking of a run directory, and storage of its settings and metrics."""

import contextlib
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import filelock
import tomli_w

from jaxcnn.config.toml import read_toml
from jaxcnn.errors import Argument, JaxcnnError, Message, logger
from jaxcnn.storage.files import check_utf8, check_writable, generate_numbered_paths, write_bytes
from jaxcnn.training import checkpoint
from jaxcnn.training.config import RunConfig, is_run_config
from jaxcnn.training.devices import broadcast_from_leader, is_leader
from jaxcnn.training.tensorboard import import_summary_writer
from jaxcnn.types import PathLike

ConfigT = TypeVar("ConfigT", bound=RunConfig)

_RUNS_DIRECTORY = Path("runs")
_CHANGEABLE_ON_RESUME = ("backend", "checkpoint_seconds", "memory", "tensorboard")


def _load_stored_settings(directory: Path, config: RunConfig) -> dict[str, Any]:
    return type(config).load(directory / "config.toml").model_dump()


def _list_inherited_names(config: RunConfig) -> set[str]:
    return set(config.inherited_on_resume) - config.model_fields_set


def _list_conflicts(directory: Path, config: RunConfig) -> list[str]:
    """Describe each setting of `config` that prevents resuming the run in `directory`."""
    stored = _load_stored_settings(directory, config)
    current = config.model_dump()
    length_name = f"{config.unit}s"
    exempt_names = {length_name, *_CHANGEABLE_ON_RESUME, *_list_inherited_names(config)}
    names = [name for name in current if name not in exempt_names and current[name] != stored[name]]
    is_length_inherited = length_name in _list_inherited_names(config)
    if stored[length_name] == "auto" or (
        current[length_name] < stored[length_name] and not is_length_inherited
    ):
        names.append(length_name)
    return [f"{name} was {stored[name]!r} and is now {current[name]!r}" for name in names]


def _is_finished(directory: Path, config: RunConfig) -> bool:
    try:
        last_row = json.loads((directory / "metrics.jsonl").read_bytes().splitlines()[-1])
        length = _load_stored_settings(directory, config)[f"{config.unit}s"]
        return bool(last_row[config.unit] >= length)
    except (LookupError, OSError, TypeError, ValueError):
        return False


def _find_latest_run(config: RunConfig) -> Path | None:
    """Return the newest run with these settings; else this command's newest, if unfinished."""
    config_paths = sorted(
        _RUNS_DIRECTORY.glob("*/config.toml"), key=lambda path: -path.stat().st_mtime
    )
    conflicting_runs = []
    for directory in (path.parent for path in config_paths):
        with contextlib.suppress(JaxcnnError):  # The config of another command fails to load.
            if not _list_conflicts(directory, config):
                return directory
            conflicting_runs.append(directory)
    if conflicting_runs and not _is_finished(conflicting_runs[0], config):
        return conflicting_runs[0]
    return None


def _check_directory(directory: Path, config: RunConfig, resume: bool) -> None:
    checkpoint.check_path(directory)
    check_writable(directory / "config.toml")
    entries = directory.iterdir() if directory.is_dir() else ()
    names = {entry.name for entry in entries if not entry.name.startswith(".")}
    if not (resume and "config.toml" in names):
        if names:
            remedy = (
                Message(", or add ", Argument("resume", True)) if "config.toml" in names else ""
            )
            raise JaxcnnError(f"{directory} is not empty; choose a new directory", remedy)
        return
    if conflicts := _list_conflicts(directory, config):
        raise JaxcnnError(f"cannot resume {directory}: {'; '.join(conflicts)}")
    if checkpoint.list_steps(directory / "checkpoint"):
        return
    # Only a run that stopped before its first checkpoint may start again in its directory.
    stored = read_toml(directory / "config.toml")
    if names - {"config.toml", "checkpoint"} or not is_run_config(stored):
        raise JaxcnnError(
            f"cannot resume {directory}: it has no checkpoint, and starting again would replace "
            "its files; restore checkpoint/, or choose a new directory"
        )


def has_matching_run(output: PathLike | None, config: RunConfig) -> bool:
    """Return whether `resume` would find a run with the settings of `config`."""
    has_run = False
    if is_leader():
        directory = _find_latest_run(config) if output is None else Path(output)
        with contextlib.suppress(JaxcnnError):
            has_run = directory is not None and not _list_conflicts(directory, config)
    return broadcast_from_leader((), has_run)[1]


def select_directory(output: PathLike | None, config: RunConfig, *, resume: bool) -> Path | None:
    """Select and validate the run directory early. None means a new directory under runs/."""
    for name, value in config:
        if isinstance(value, str):
            check_utf8(value, name)
    if config.tensorboard:
        import_summary_writer()
    if not is_leader():
        return None
    directory = None
    if output is not None:
        directory = Path(output)
    elif resume:
        directory = _find_latest_run(config)
    _check_directory(directory or _RUNS_DIRECTORY / ".new", config, resume)
    if resume and not (directory and (directory / "config.toml").exists()):
        logger.warning("found no run to resume, so starting a new one")
    return directory


def read_stored_run(
    directory: Path | None, config: ConfigT
) -> tuple[ConfigT, dict[str, Any] | None]:
    """Return `config` with the settings that it inherits, and the checkpoint's record, if any."""
    inherited = {}
    record = None
    if directory is not None and (directory / "config.toml").exists():
        stored = _load_stored_settings(directory, config)
        inherited = {name: stored[name] for name in _list_inherited_names(config)}
        with _acquire_lock(directory):
            record = checkpoint.load_record(directory / "checkpoint")
    _, (inherited, record) = broadcast_from_leader((), (inherited, record))
    return config.model_copy(update=inherited), record


def check_same_data(
    directory: Path | None, record: dict[str, Any] | None, fingerprint: str, test_fingerprint: str
) -> None:
    """Refuse to resume from `record` with other data. Format version 1 has no test fingerprint."""
    if not record:
        return
    prefix = f"cannot resume {directory or 'the run'}"
    if record["data_fingerprint"] != fingerprint:
        raise JaxcnnError(f"{prefix}: the data has changed since it was saved")
    if record.get("test_fingerprint", test_fingerprint) != test_fingerprint:
        raise JaxcnnError(f"{prefix}: the test data has changed since it was saved")


def _create_directory() -> Path:
    paths = generate_numbered_paths(_RUNS_DIRECTORY / time.strftime("%Y%m%d-%H%M%S"))
    while True:
        with contextlib.suppress(FileExistsError):
            directory = next(paths)
            directory.mkdir(parents=True)
            return directory


def _acquire_lock(directory: Path) -> contextlib.AbstractContextManager[Any]:
    """Lock `directory`. The operating system releases the lock even if the process is killed."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        return filelock.FileLock(directory / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise JaxcnnError(f"another run is writing to {directory}") from None
    except OSError as error:
        raise JaxcnnError(f"cannot write {directory}: {error.strerror}") from error


@contextlib.contextmanager
def lock_directory(
    directory: Path | None, config: RunConfig, *, resume: bool
) -> Iterator[Path | None]:
    """Lock the run directory against other runs. A process that does not write gets None."""
    if not is_leader():
        yield None
        return
    try:
        directory = directory or _create_directory()
    except OSError as error:
        raise JaxcnnError(f"cannot write {_RUNS_DIRECTORY}: {error.strerror}") from error
    with _acquire_lock(directory):
        _check_directory(directory, config, resume)
        yield directory


def save_config(directory: Path, config: RunConfig) -> None:
    write_bytes(directory / "config.toml", tomli_w.dumps(config.model_dump()).encode())


def save_metrics(directory: Path, rows: list[dict[str, Any]]) -> None:
    text = "".join(f"{json.dumps(row)}\n" for row in rows)
    write_bytes(directory / "metrics.jsonl", text.encode())
