"""Running a task to its end, with periodic exports and a partial result on interruption."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import jax
import numpy as np
from jaxtyping import PyTree

from jaxcnn import ops, plots
from jaxcnn.errors import Interrupted, translate_oom_errors
from jaxcnn.storage.files import write_bytes
from jaxcnn.training.config import RunConfig
from jaxcnn.training.loop import TrainingLoop
from jaxcnn.training.task import Metrics, Task, TrainProgress
from jaxcnn.training.tensorboard import EventWriter


@dataclass(frozen=True)
class RunResult:
    """The base class of training results. A notebook displays one as its curves."""

    history: list[Metrics]
    # The run directory; None in a process that does not write files. As in typeshed, Any stands
    # for that rare None, so that a single-process caller need not check for it.
    folder: Path | Any

    def _repr_png_(self) -> bytes | None:
        return plots.plot_curves(self.history) if self.history else None


ResultT = TypeVar("ResultT", bound=RunResult)


@dataclass(frozen=True)
class Job(Generic[ResultT]):
    """A task, its length, and the conversion of its state to a result and to files."""

    task: Task
    step_count: int
    # Its arguments are the state on the host, the history and the run directory.
    create_result: Callable[[PyTree, list[Metrics], Path | None], ResultT]
    export_result: Callable[[ResultT, Path], None]
    min_export_seconds: float = 0  # The minimum time between two intermediate exports.
    draw_preview: Callable[[ResultT], np.ndarray] | None = None  # This is for TensorBoard.


def run_job(
    create_job: Callable[[], Job[ResultT]],
    config: RunConfig,
    backend: ops.Backend,
    directory: Path | None,
    progress: Callable[[TrainProgress], None],
) -> ResultT:
    """Create the job under the precision of `backend`, and train it in the locked `directory`."""
    last_export_time = time.monotonic()

    def create_result() -> ResultT:
        # The state is copied, because the next step donates its buffers.
        return job.create_result(jax.tree.map(np.array, loop.state), loop.history, directory)

    def export_result() -> ResultT:
        result = create_result()
        if directory is not None:
            job.export_result(result, directory)
            write_bytes(directory / "curves.png", plots.plot_curves(loop.history))
        if events is not None and job.draw_preview is not None:
            events.write_preview(job.draw_preview(result), loop.history[-1])
        return result

    def export_if_due() -> None:
        nonlocal last_export_time
        if events is not None:
            events.write_rows(loop.history)
        is_due = time.monotonic() >= last_export_time + job.min_export_seconds
        if is_due and loop.step < job.step_count:
            export_result()
            last_export_time = time.monotonic()

    with (
        backend.set_matmul_precision(),
        translate_oom_errors(config.memory_settings),
        contextlib.ExitStack() as cleanup,
    ):
        job = create_job()
        loop = TrainingLoop(job.task, config, backend, directory)
        events = None
        if config.tensorboard and directory is not None:
            events = EventWriter(directory, config.unit)
            cleanup.callback(events.close)
            events.write_rows(loop.history)
        try:
            loop.run(job.step_count, progress, export_if_due)
        except KeyboardInterrupt:
            raise Interrupted(create_result) from None
        return export_result()
