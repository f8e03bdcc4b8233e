"""The image pyramid of coarse-to-fine optimization: the size and step count of each stage.

The length of an image is its longer dimension, in pixels.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from jaxcnn.images.pixels import Size, scale_size
from jaxcnn.style.config import StyleConfig

FIRST_STAGE_LENGTH = 128
PREVIEW_LENGTH = 512
# The default step counts at 128, 256, 512 pixels and so on.
_LEARNED_SCHEDULE = (8, 6, 7, 6, 4, 3)
_GRADIENT_SCHEDULE = (30, 50, 26, 8, 4, 3)
# The learned schedule's steps at the small sizes suffice only if a larger stage follows.
_SMALL_RESULT_SCHEDULE = (16, 12)


class Stage(NamedTuple):
    size: Size
    steps: int


def _scale_to_length(size: Size, length: int, config: StyleConfig) -> Size:
    return (length, length) if config.square else scale_size(size, length / max(size))


def _get_scheduled_steps(
    length: int, config: StyleConfig, is_learned: bool, *, is_first: bool, is_last: bool
) -> int:
    level = max(0, round(math.log2(length / FIRST_STAGE_LENGTH)))
    if is_learned and not config.schedule:
        if is_first and length > FIRST_STAGE_LENGTH:
            return _SMALL_RESULT_SCHEDULE[0]  # No coarser stage has done most of the work.
        if is_last and level < len(_SMALL_RESULT_SCHEDULE):
            return _SMALL_RESULT_SCHEDULE[level]
    schedule = config.schedule or (_LEARNED_SCHEDULE if is_learned else _GRADIENT_SCHEDULE)
    return schedule[min(level, len(schedule) - 1)]


def compute_final_size(content_size: Size, config: StyleConfig) -> Size:
    length = max(content_size) if config.size == "full" else config.size
    return _scale_to_length(content_size, length, config)


def plan_stages(
    content_size: Size,
    config: StyleConfig,
    *,
    initial_length: int = 0,
    is_learned: Callable[[Size], bool] = lambda size: False,
) -> list[Stage]:
    """Return the stages from the coarsest to the final size, or to `optimization_size`.

    The coarse sizes depend only on `content_size`, so a large result starts with the same stages
    as its preview. Stages no longer than `initial_length`, the length of a user-supplied initial
    image, are omitted, because they would only blur that image. `is_learned` tells whether the
    learned optimizer applies at a size.
    """
    final_size = compute_final_size(content_size, config)
    if config.optimization_size != "full" and max(final_size) > config.optimization_size:
        # A thin image is reduced only as far as the deepest layer allows.
        min_length = math.ceil(max(final_size) * 2 * config.min_image_size / min(final_size))
        length = min(max(config.optimization_size, min_length), max(final_size))
        final_size = _scale_to_length(content_size, length, config)
    final_length = max(final_size)
    sizes = []
    length = FIRST_STAGE_LENGTH
    while config.coarse_to_fine and length < final_length:
        size = _scale_to_length(content_size, length, config)
        is_large_enough = length > initial_length and min(size) >= 2 * config.min_image_size
        is_near_final_size = length > PREVIEW_LENGTH and length * 1.25 > final_length
        if is_large_enough and not is_near_final_size:
            sizes.append(size)
        length *= 2
    stages = [
        Stage(
            size,
            _get_scheduled_steps(
                max(size),
                config,
                is_learned(size),
                is_first=index == 0,
                is_last=index == len(sizes),
            ),
        )
        for index, size in enumerate([*sizes, final_size])
    ]
    return stages if config.steps == "auto" else [*stages[:-1], Stage(final_size, config.steps)]


def compute_style_size(style_size: Size, stage_size: Size, config: StyleConfig) -> Size:
    """Scale `style_size` to the area of a 4:3 image with the length of `stage_size`.

    The result depends only on the length of the stage, so content images of any aspect ratio can
    reuse the same style statistics.
    """
    length = max(stage_size) * config.style_scale
    if config.square:
        square_length = max(round(length), config.min_image_size)
        return square_length, square_length
    factor = length * math.sqrt(0.75 / (style_size[0] * style_size[1]))
    min_factor = 2 * config.min_image_size / min(style_size)
    return scale_size(style_size, max(factor, min_factor))
