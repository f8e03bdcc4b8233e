"""One run of pixel optimization, with its progress events, checkpoints and partial result."""

import functools
import threading
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxcnn.errors import Interrupted, translate_oom_errors
from jaxcnn.style.buckets import Bucket
from jaxcnn.style.compositing import Compositor
from jaxcnn.style.inputs import ContentImage
from jaxcnn.style.optimization.checkpoint import Checkpoint, CheckpointFile
from jaxcnn.style.optimization.history import check_loss_decreased
from jaxcnn.style.optimization.objectives import ObjectiveFactory
from jaxcnn.style.optimization.stages import PyramidOptimization, is_snapshot_due
from jaxcnn.style.protocol import raise_if_cancelled
from jaxcnn.style.results import History, StyleProgress, StyleResult
from jaxcnn.types import PathLike


def optimize_image(
    content: ContentImage,
    factory: ObjectiveFactory,
    metadata: dict[str, Any],
    progress: Callable[[StyleProgress], None],
    cancel: threading.Event | None,
    start_time: float,
    state_file: PathLike | None,
    resume: bool,
) -> StyleResult:
    config = factory.config
    optimization = PyramidOptimization(content.pixels, factory)
    stages = optimization.stages

    def create_result(
        device_image: jax.Array, bucket: Bucket, history: History, finished: bool = False
    ) -> StyleResult:
        compositor = Compositor(content.pixels, content.result_size, factory.inputs)
        image = np.array(bucket.crop(device_image), order="C")
        if stages[-1].size != content.result_size:
            image = compositor.upsample_result(image)
        image = compositor.composite_result(image)
        seconds = time.perf_counter() - start_time
        settings = metadata | {"finished": finished}
        return StyleResult(image, history, seconds, settings, dpi=content.result_dpi)

    def create_event(checkpoint: Checkpoint) -> StyleProgress:
        history = checkpoint.histories[-1]
        stage_index = len(checkpoint.histories) - 1
        step = len(history) - 1
        is_final_stage = stage_index == len(stages) - 1
        return StyleProgress(
            stages=stages,
            stage=stage_index,
            step=step,
            terms=history[-1],
            result=functools.partial(
                create_result, checkpoint.state.image, checkpoint.bucket, history
            ),
            is_snapshot=is_final_stage and step > 0 and is_snapshot_due(step, config),
        )

    checkpoint_file = CheckpointFile(state_file, metadata["fingerprint"])
    checkpoint = checkpoint_file.load(config.optimizer) if resume else None
    if checkpoint is not None:
        checkpoint = optimization.restore_checkpoint(checkpoint)
    checkpoints = optimization.run(checkpoint)
    last_event: StyleProgress | None = None
    try:
        with factory.backend.set_matmul_precision(), translate_oom_errors("size or memory"):
            for checkpoint in checkpoints:
                last_event = create_event(checkpoint)
                checkpoint_file.save_if_due(checkpoint)
                progress(last_event)
                raise_if_cancelled(cancel)
        assert checkpoint is not None
        check_loss_decreased(checkpoint.histories, config.learning_rate)
        image = checkpoint.state.image
        bucket = checkpoint.bucket
        history = checkpoint.histories[-1]
        checkpoint = None  # Release the optimizer state, which is ten times the image's size.
        return create_result(image, bucket, history, finished=True)
    except KeyboardInterrupt:
        if checkpoint is not None:
            checkpoint_file.save(checkpoint)
        # Before the first step, there is no stylized image to return.
        if last_event and last_event.result and (last_event.stage or last_event.step):
            raise Interrupted(last_event.result) from None
        raise
