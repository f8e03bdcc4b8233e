"""The recipe `photo`: optimization of color maps at a small size, and their use at any size."""

import functools
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxcnn import ops
from jaxcnn.errors import Interrupted, translate_oom_errors
from jaxcnn.images.pixels import get_size
from jaxcnn.style import color, pyramid
from jaxcnn.style.buckets import Bucket
from jaxcnn.style.compositing import Compositor
from jaxcnn.style.config import StyleConfig
from jaxcnn.style.inputs import ContentImage
from jaxcnn.style.lut import LUT_SIZE, ColorLut, create_identity_table
from jaxcnn.style.optimization.color_map import (
    ControlPoints,
    init_map_state,
    run_map_step,
    tabulate_maps,
)
from jaxcnn.style.optimization.history import create_history_row
from jaxcnn.style.optimization.objectives import ObjectiveFactory
from jaxcnn.style.optimization.stages import is_snapshot_due
from jaxcnn.style.protocol import raise_if_cancelled
from jaxcnn.style.results import History, StyleProgress, StyleResult
from jaxcnn.style.temporal import FrameState

# Every content image is stretched to this size, so that all share one compiled program.
_OPTIMIZED_SIZE = (128, 128)
_DEFAULT_STEP_COUNT = 50
_CLIP_SAMPLE_COUNT = 4


def _plan_stage(config: StyleConfig) -> pyramid.Stage:
    step_count = _DEFAULT_STEP_COUNT if config.steps == "auto" else config.steps
    return pyramid.Stage(_OPTIMIZED_SIZE, step_count)


def _optimize_luts(
    content_images: list[np.ndarray], factory: ObjectiveFactory
) -> Iterator[tuple[Callable[[], np.ndarray], History]]:
    """After each step, yield a function that returns each region's table, and the losses so far.

    The maps are optimized on all of `content_images` together, stacked as one image.
    """
    config = factory.config
    size, step_count = _plan_stage(config)
    compositor = Compositor.stack(content_images, size, factory.inputs)
    style_targets = factory.styles.compute_targets(compositor.content_image, size, size)
    # A strength below 1 interpolates the map with the identity instead.
    objective = factory.create_objective(
        compositor,
        Bucket(compositor.size),
        style_targets,
        compositor.compute_detail_weights([]),
        strength=max(config.strength, 1),
    )
    image = jnp.asarray(compositor.target_image)
    state = init_map_state(max(len(factory.inputs.masks), 1))
    history: History = []
    for step in range(step_count + 1):
        step_size = config.learning_rate * min(1, 2 * (1 - step / (step_count + 1)))
        state = run_map_step(state, image, objective, np.float32(step_size))
        terms = [float(term) for term in ops.copy_to_host(state.best_terms)]
        history = [*history, create_history_row(step, terms)]
        yield functools.partial(_create_tables, state.best_points, config), history


def _create_tables(points: ControlPoints, config: StyleConfig) -> np.ndarray:
    identity = create_identity_table(LUT_SIZE)
    tables = np.asarray(tabulate_maps(points))
    if config.preserve_color == "luminance":
        gray = color.convert_to_gray(identity.reshape(-1, 1, 3)).reshape(identity.shape)
        tables = np.stack([ColorLut(table).apply(gray) for table in tables])
        tables = color.replace_chroma(identity, tables)
    return (identity + np.float32(min(config.strength, 1)) * (tables - identity)).clip(0, 1)


def apply_luts(tables: np.ndarray, pixels: np.ndarray, compositor: Compositor) -> np.ndarray:
    """Return the result for the content image `pixels`, which `compositor` has resized."""
    dither = pixels.dtype == np.uint8 and get_size(pixels) == compositor.size
    images = (ColorLut(table).apply(compositor.content_image, dither=dither) for table in tables)
    if len(tables) == 1:
        return compositor.composite_result(next(images))
    weights = compositor.compute_region_fractions()
    blended_image = sum(weights[..., index, None] * image for index, image in enumerate(images))
    return compositor.composite_result(np.asarray(blended_image))


def optimize_clip_luts(
    content: ContentImage, factory: ObjectiveFactory, on_step: Callable[[], None]
) -> FrameState:
    """Return the tables for all frames of a clip, from a few that are spread over it."""
    images = [content.pixels]
    if content.clip is not None:
        positions = (np.arange(_CLIP_SAMPLE_COUNT) + 0.5) / _CLIP_SAMPLE_COUNT
        indices = (positions * content.clip.frame_count).astype(int).tolist()
        images = list(map(content.clip.read_frame, indices))
    for create_tables, _ in _optimize_luts(images, factory):  # noqa: B007
        on_step()
    return {"luts": create_tables()}


def transfer_colors(
    content: ContentImage,
    factory: ObjectiveFactory,
    metadata: dict[str, Any],
    progress: Callable[[StyleProgress], None],
    cancel: threading.Event | None,
    start_time: float,
) -> StyleResult:
    """Stylize an image with color maps. The arguments are as in a call of `Stylizer`."""

    def create_result(
        create_tables: Callable[[], np.ndarray], history: History, finished: bool = False
    ) -> StyleResult:
        tables = create_tables()
        compositor = Compositor(content.pixels, content.result_size, factory.inputs)
        image = apply_luts(tables, content.pixels, compositor)
        return StyleResult(
            image,
            history,
            seconds=time.perf_counter() - start_time,
            settings=metadata | {"finished": finished},
            dpi=content.result_dpi,
            lut=ColorLut(tables[0]) if len(tables) == 1 else None,
        )

    stages = [_plan_stage(factory.config)]
    step = 0
    try:
        with factory.backend.set_matmul_precision(), translate_oom_errors("size"):
            for create_tables, history in _optimize_luts([content.pixels], factory):
                get_result = functools.partial(create_result, create_tables, history)
                step = len(history) - 1
                is_snapshot = step > 0 and is_snapshot_due(step, factory.config)
                progress(StyleProgress(stages, 0, step, history[-1], get_result, is_snapshot))
                raise_if_cancelled(cancel)
            return get_result(finished=True)
    except KeyboardInterrupt:
        if step:
            raise Interrupted(get_result) from None
        raise
