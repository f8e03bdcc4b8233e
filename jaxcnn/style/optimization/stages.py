"""Coarse-to-fine optimization of one content image, as a stream of checkpoints."""

import functools
from collections.abc import Generator, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np

from jaxcnn import ops
from jaxcnn.images.pixels import Size, get_size
from jaxcnn.ops.backend import set_matmul_precision
from jaxcnn.style import pyramid
from jaxcnn.style.buckets import Bucket
from jaxcnn.style.compositing import Compositor
from jaxcnn.style.config import StyleConfig
from jaxcnn.style.faces import Face
from jaxcnn.style.optimization.checkpoint import Checkpoint
from jaxcnn.style.optimization.history import create_history_row
from jaxcnn.style.optimization.objectives import ObjectiveFactory
from jaxcnn.style.optimization.step import (
    OptimizationState,
    Stepper,
    init_optimization,
    switch_to_lbfgs,
)
from jaxcnn.style.optimization.step_loop import StepLoop

_MAX_PADDED_STEPS = 20


class _StageLayout(NamedTuple):
    bucket: Bucket
    capacity: Size  # The size of the stage whose compiled programs this stage uses.


class PyramidOptimization:
    """The stages of one content image, with the bucket and the optimizer of each."""

    def __init__(self, content_image: np.ndarray, factory: ObjectiveFactory) -> None:
        self._content_image = content_image
        self._factory = factory
        self._config = factory.config
        self._backend = factory.backend
        initial_image = factory.inputs.initial_image
        self.stages = pyramid.plan_stages(
            get_size(content_image),
            self._config,
            initial_length=0 if initial_image is None else max(get_size(initial_image)),
            is_learned=factory.is_learned,
        )
        self._layouts = [self._select_layout(index) for index in range(len(self.stages))]

    def _select_layout(self, stage_index: int) -> _StageLayout:
        size, step_count = self.stages[stage_index]
        # A few steps at the smallest size take less time than a compilation of their own, even
        # when they are padded to the next size.
        shares_programs = (
            max(size) == pyramid.FIRST_STAGE_LENGTH
            and len(self.stages) > 1
            and not self._factory.expects_many_calls
            and step_count <= _MAX_PADDED_STEPS
            and self._factory.is_learned(self.stages[1].size)
        )
        capacity = self.stages[1].size if shares_programs else size
        return _StageLayout(self._factory.select_bucket(size, capacity), capacity)

    @functools.cached_property
    def faces(self) -> list[Face]:
        return self._factory.detect_faces(self._content_image)

    def _prepare_stage(self, stage_index: int) -> tuple[Compositor, Stepper]:
        """Compute a stage's targets, and compile its steps unless it is tiled."""
        bucket, capacity = self._layouts[stage_index]
        compositor = Compositor(self._content_image, bucket.size, self._factory.inputs)
        with ThreadPoolExecutor(1) as pool:
            faces = pool.submit(lambda: self.faces)
            style_targets = self._factory.styles.compute_targets(
                self._content_image, bucket.size, capacity
            )
            detail_weights = compositor.compute_detail_weights(faces.result())
        objective = self._factory.create_objective(
            compositor, bucket, style_targets, detail_weights
        )
        stepper = self._factory.create_stepper(objective, bucket)
        if loop := self._create_loop(stepper, bucket):
            loop.compile()
        elif objective.extractor.tiling is None:
            optimizer = self._factory.select_optimizer(bucket.size)
            stepper.compile_step(bucket.padded_size or bucket.size, optimizer)
        return compositor, stepper

    def _start_stage(
        self, stage_index: int, compositor: Compositor, previous: Checkpoint | None
    ) -> Checkpoint:
        bucket = self._layouts[stage_index].bucket
        if previous is None:
            initial_image = compositor.create_initial_image()
        else:
            initial_image = compositor.upsample_result(previous.bucket.crop(previous.state.image))
        optimizer = self._factory.select_optimizer(bucket.size)
        state = init_optimization(bucket.pad(initial_image), optimizer=optimizer)
        histories = [*(previous.histories if previous else []), []]
        return Checkpoint(histories, state, bucket, self.stages[stage_index].steps)

    def restore_checkpoint(self, stored: Checkpoint) -> Checkpoint:
        """Move a checkpoint from a file, which has no padding, to the device."""
        stage_index = len(stored.histories) - 1
        bucket = self._layouts[stage_index].bucket
        state = stored.state
        if state.optimizer == "learned" and not self._factory.is_learned(bucket.size):
            state = switch_to_lbfgs(state)  # The memory budget has decreased.
        if stored.step_count is not None:  # Another memory budget may have planned another count.
            self.stages[stage_index] = pyramid.Stage(bucket.size, stored.step_count)
        return stored._replace(state=jax.device_put(state.map_images(bucket.pad)), bucket=bucket)

    def run(self, checkpoint: Checkpoint | None) -> Iterator[Checkpoint]:
        """Run the stages, from `checkpoint` if there is one, yielding after each host sync."""
        first_stage_index = len(checkpoint.histories) - 1 if checkpoint else 0
        next_stage: Future[tuple[Compositor, Stepper]] | None = None
        with ThreadPoolExecutor(1) as pool:
            for stage_index in range(first_stage_index, len(self.stages)):
                is_new = checkpoint is None or len(checkpoint.histories) == stage_index
                if checkpoint is not None and is_new:
                    _delete_optimizer_buffers(checkpoint.state)
                compositor, stepper = (
                    next_stage.result() if next_stage else self._prepare_stage(stage_index)
                )
                if checkpoint is None or is_new:
                    checkpoint = self._start_stage(stage_index, compositor, checkpoint)
                del compositor
                next_stage = self._prefetch_stage(pool, stage_index + 1)
                step_count = self.stages[stage_index].steps
                checkpoint = yield from self._run_stage(checkpoint, stepper, step_count)
                del stepper

    def _prefetch_stage(
        self, pool: Executor, stage_index: int
    ) -> Future[tuple[Compositor, Stepper]] | None:
        """Trace and compile an untiled stage in `pool`, while the previous stage runs."""
        if stage_index == len(self.stages):
            return None
        if self._layouts[stage_index].bucket.padded_size is None:
            return None  # The targets of a tiled stage would raise the peak memory.
        # JAX's matmul precision is local to a thread, and may be the caller's own setting.
        precision = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]

        def prepare_stage() -> tuple[Compositor, Stepper]:
            with set_matmul_precision(precision):
                return self._prepare_stage(stage_index)

        return pool.submit(prepare_stage)

    def _is_switch_due(self, optimizer: str, step: int, last_step: int) -> bool:
        """Return whether L-BFGS replaces the learned optimizer before `step`."""
        return optimizer == "learned" and self._config.learned_steps <= step < last_step

    def _create_loop(self, stepper: Stepper, bucket: Bucket) -> StepLoop | None:
        """Return None if each step is a dispatch, as a step over tiles always is."""
        if self._backend.steps_per_dispatch == 1 or stepper.objective.extractor.tiling is not None:
            return None
        optimizer = self._factory.select_optimizer(bucket.size)
        return StepLoop(stepper, optimizer, bucket.padded_size or bucket.size)

    def _count_loop_steps(self, first_step: int, last_step: int, optimizer: str) -> int:
        """Count the steps up to the next progress event, snapshot or change of optimizer."""
        step = first_step
        while not (
            step == last_step
            or step % self._backend.steps_per_dispatch == 0
            or is_snapshot_due(step, self._config)
            or self._is_switch_due(optimizer, step + 1, last_step)
        ):
            step += 1
        return step - first_step + 1

    def _run_stage(
        self, checkpoint: Checkpoint, stepper: Stepper, step_count: int
    ) -> Generator[Checkpoint, None, Checkpoint]:
        """Run the remaining steps of the current stage, and return its last checkpoint."""
        *previous_histories, history = checkpoint.histories
        state = checkpoint.state
        loop = self._create_loop(stepper, checkpoint.bucket)
        while (step := len(history)) <= step_count:
            if self._is_switch_due(state.optimizer, step, step_count):
                state = switch_to_lbfgs(state)
            if loop is None:
                state = stepper.run_step(state, is_last=step == step_count)
                term_rows = [list(map(float, ops.copy_to_host(state.terms)))]
            else:
                loop_step_count = self._count_loop_steps(step, step_count, state.optimizer)
                state, term_rows = loop.run_steps(state, loop_step_count)
            history = history + [create_history_row(*row) for row in enumerate(term_rows, step)]
            histories = [*previous_histories, history]
            checkpoint = Checkpoint(histories, state, checkpoint.bucket, step_count)
            yield checkpoint
        return checkpoint


def _delete_optimizer_buffers(state: OptimizationState) -> None:
    """Free a finished stage's state, which the caller references until the next step ends.

    Progress events still need its image.
    """
    for array in jax.tree.leaves(state):
        if array is not state.image:
            array.delete()


def is_snapshot_due(step: int, config: StyleConfig) -> bool:
    return config.save_every > 0 and step % config.save_every == 0
