"""The training loop. Batches and keys are functions of (seed, step), so a run resumes exactly."""

import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NoReturn

import jax
import numpy as np
from jaxtyping import Array, PyTree

from jaxcnn import ops
from jaxcnn.errors import Argument, JaxcnnError, Message, logger
from jaxcnn.ops.compilation import TopLevelProgram
from jaxcnn.training import checkpoint, dispatch, interrupts, run_directory
from jaxcnn.training.config import RunConfig
from jaxcnn.training.devices import DeviceMesh, broadcast_from_leader
from jaxcnn.training.prefetch import prefetch_iterator
from jaxcnn.training.task import (
    DIVERGENCE_MESSAGE,
    Metrics,
    MetricSums,
    Task,
    TrainProgress,
    accumulate_sums,
    compute_means,
)

# When only a head is trained, an epoch can take less time than saving a checkpoint.
_MIN_CHECKPOINT_INTERVAL_SECONDS = 1.0


@dataclass
class _LoopRecord:
    """The metadata that a checkpoint holds beside the state. The field names are stored keys."""

    data_fingerprint: str
    test_fingerprint: str
    step: int = 0
    history: list[Metrics] = field(default_factory=list)
    totals: Metrics = field(default_factory=dict)  # The metric sums since the last row.
    seconds: float = 0  # The training time since the last row.


class TrainingLoop:
    """Trains a task, starting from the checkpoint in `directory` if there is one.

    It writes to `directory` only after that checkpoint has loaded. If `directory` is None, it saves
    nothing.
    """

    def __init__(
        self, task: Task, config: RunConfig, backend: ops.Backend, directory: Path | None
    ) -> None:
        self._task = task
        steps_per_dispatch = task.steps_per_dispatch or backend.steps_per_dispatch
        self._steps_per_dispatch = min(steps_per_dispatch, task.steps_per_log)
        self._directory = directory
        self._checkpoint_seconds = config.checkpoint_seconds
        self._mesh = DeviceMesh()
        self._seed = np.uint32(config.seed)
        create_program = functools.partial(
            TopLevelProgram, workload="long", out_shardings=self._mesh.replicated_sharding
        )
        self._run_steps = functools.partial(
            create_program(dispatch.run_steps, donate_argnums=1), self._mesh.replicate(task.step)
        )
        self._evaluate_batch = create_program(
            lambda evaluate, state, batch: evaluate(state, batch), static_argnums=0
        )
        state, record = broadcast_from_leader(*self._restore_or_initialize())
        self.state = self._mesh.replicate(state)
        self._record = _LoopRecord(**record)
        if directory is not None:
            run_directory.save_config(directory, config)
            if self.history:
                run_directory.save_metrics(directory, self.history)
        self._last_checkpoint_time = time.monotonic()

    @property
    def step(self) -> int:
        return self._record.step

    @property
    def history(self) -> list[Metrics]:
        return self._record.history

    def _restore_or_initialize(self) -> tuple[PyTree, dict]:
        """Return the state on the host, and the fields of its `_LoopRecord`."""
        task = self._task
        directory = self._directory
        stored_record = checkpoint.load_record(directory / "checkpoint") if directory else None
        run_directory.check_same_data(
            directory, stored_record, task.data_fingerprint, task.test_fingerprint
        )
        init_key = jax.random.split(jax.random.key(self._seed))[0]
        state = ops.copy_to_host(task.init(init_key))
        record = asdict(_LoopRecord(task.data_fingerprint, task.test_fingerprint))
        if directory is None or not stored_record:
            return state, record
        stored_state = checkpoint.load_state(directory / "checkpoint", task.to_checkpoint(state))
        return task.from_checkpoint(stored_state), record | stored_record

    def run(
        self,
        total_steps: int,
        progress: Callable[[TrainProgress], None],
        on_epoch_end: Callable[[], None],
    ) -> None:
        """Train until `total_steps`.

        On SIGINT or SIGTERM, it saves a checkpoint and raises `KeyboardInterrupt`.
        """
        task = self._task
        record = self._record
        with interrupts.defer_interrupts() as stop_requested:
            while record.step < total_steps and not self._is_converged():
                epoch = record.step // task.steps_per_log + 1
                should_stop = self._train_epoch(epoch, total_steps, progress, stop_requested.is_set)
                is_last_epoch = record.step == total_steps

                start_time = time.perf_counter()
                test_totals = self._evaluate_batches(task.iterate_test_batches(), is_last_epoch)
                validation_totals = self._evaluate_batches(task.iterate_validation_batches())
                seconds = record.seconds + time.perf_counter() - start_time
                row: Metrics = {task.unit: epoch if task.unit == "epoch" else record.step}
                row |= compute_means(record.totals, "train_") | compute_means(test_totals, "test_")
                row |= compute_means(validation_totals, "validation_")
                row["seconds"] = seconds
                record.history.append(row)
                self.state = task.finish_epoch(self.state, record.history)
                is_last_epoch = is_last_epoch or self._is_converged()
                record.totals = {}
                record.seconds = 0

                min_interval = min(_MIN_CHECKPOINT_INTERVAL_SECONDS, self._checkpoint_seconds)
                is_checkpoint_due = time.monotonic() - self._last_checkpoint_time >= min_interval
                if is_checkpoint_due or should_stop or epoch == 1 or is_last_epoch:
                    self._save_checkpoint()
                on_epoch_end()
                progress(
                    TrainProgress(
                        epoch, record.step, total_steps, row, record.history, epoch_done=True
                    )
                )
                if should_stop and not is_last_epoch:
                    self._raise_interrupt()

    def _is_converged(self) -> bool:
        return bool(self.history) and self._task.is_converged(self.history)

    def _evaluate_batches(self, batches: Iterator[PyTree], is_last_epoch: bool = False) -> Metrics:
        """Return the metric sums over `batches`."""
        task = self._task
        evaluate = task.evaluate_final if is_last_epoch and task.evaluate_final else task.evaluate
        pending_metrics = [
            self._evaluate_batch(evaluate, self.state, self._mesh.shard_batch(batch))
            for batch in prefetch_iterator(batches)
        ]
        totals: Metrics = {}
        for sums in pending_metrics:
            accumulate_sums(totals, sums)
        return totals

    def _train_epoch(
        self,
        epoch: int,
        total_steps: int,
        progress: Callable[[TrainProgress], None],
        is_stop_requested: Callable[[], bool],
    ) -> bool:
        """Train to the end of `epoch`, and return whether a stop request is still pending."""
        record = self._record
        mesh = self._mesh
        end_step = min(epoch * self._task.steps_per_log, total_steps)
        start_time = time.perf_counter() - record.seconds
        pending_metrics: list[MetricSums] = []
        pending_stop: Array | bool = False

        def flush_metrics(keep_count: int) -> None:
            while len(pending_metrics) > keep_count:
                accumulate_sums(record.totals, pending_metrics.pop(0))
            record.seconds = time.perf_counter() - start_time

        dispatches = dispatch.generate_dispatches(
            self._task.get_train_batch, record.step, end_step, self._steps_per_dispatch
        )
        for step_count, batches in prefetch_iterator(dispatches):
            local_stop_flags = np.full(mesh.device_count, is_stop_requested())
            sharded_batches, stop_flags = mesh.shard_batch((batches, local_stop_flags))
            should_stop = pending_stop
            self.state, sums, pending_stop = self._run_steps(
                self.state, sharded_batches, self._seed, record.step, step_count, stop_flags
            )
            record.step += step_count
            pending_metrics.append(sums)
            # Blocking only on the previous dispatch keeps the device busy with the current one.
            flush_metrics(keep_count=1)
            seconds_since_checkpoint = time.monotonic() - self._last_checkpoint_time
            is_checkpoint_due = seconds_since_checkpoint >= self._checkpoint_seconds
            if record.step < end_step and (is_checkpoint_due or should_stop):
                flush_metrics(keep_count=0)
                self._save_checkpoint()
                if should_stop:
                    self._raise_interrupt()
            if record.totals:
                means = compute_means(record.totals, "train_")
                progress(TrainProgress(epoch, record.step, total_steps, means, record.history))
        flush_metrics(keep_count=0)
        return bool(pending_stop)

    def _raise_interrupt(self) -> NoReturn:
        if self._directory is not None:
            saved = f"saved step {self._record.step} in {self._directory}"
            logger.info(Message(saved, "; add ", Argument("resume", True), " to continue"))
        raise KeyboardInterrupt

    def _save_checkpoint(self) -> None:
        if self._directory is not None:
            state = jax.tree.map(np.array, self._task.to_checkpoint(self.state))
            if not all(np.isfinite(array).all() for array in jax.tree.leaves(state)):
                raise JaxcnnError(DIVERGENCE_MESSAGE)
            checkpoint.save_checkpoint(
                self._directory / "checkpoint", self._record.step, state, asdict(self._record)
            )
            run_directory.save_metrics(self._directory, self._record.history)
        self._last_checkpoint_time = time.monotonic()
