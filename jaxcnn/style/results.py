"""The result and the progress events of a stylization."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from jaxcnn.errors import logger
from jaxcnn.images.animation import SUFFIXES as ANIMATION_SUFFIXES
from jaxcnn.images.animation import Animation
from jaxcnn.images.display import encode_png
from jaxcnn.images.metadata import Resolution
from jaxcnn.images.write import save_image
from jaxcnn.style import pyramid
from jaxcnn.style.lut import ColorLut
from jaxcnn.types import PathLike

History = list[dict[str, float]]


@dataclass(frozen=True)
class StyleResult:
    """A stylized image. It converts to an array, so `save_image` and `imshow` accept it.

    Attributes:
        image: The float32 pixels in [0, 1], with an alpha channel if the content image has one.
        history: The losses at the final size, before each step and after the last one. Each row has
            the keys "step", "content", "style", "smoothness" and "total". A partial result has
            those of its current size, and a trained model has none.
        seconds: The duration of the call.
        settings: The metadata that `save` embeds: "config", "fingerprint" and "finished".
        animation: All frames if the result is animated, in which case `image` is the first.
        dpi: The resolution that gives `image` the physical width of the content image, if that has
            one.
        lut: The color map of the recipe `photo`, unless several masks each have their own.
    """

    image: np.ndarray = field(repr=False)
    history: History = field(repr=False)
    seconds: float
    settings: dict[str, Any] = field(repr=False)
    animation: Animation | None = field(default=None, repr=False)
    dpi: Resolution | None = None
    lut: ColorLut | None = None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.image, dtype, copy=copy)

    def _repr_png_(self) -> bytes:
        return encode_png(self.image)

    def save(self, path: PathLike) -> None:
        """Save the image or animation, with `settings` as its metadata.

        Args:
            path: The output path, whose suffix selects the format, as in `save_image`. Only .gif
                and .webp store more than the first frame of an animation. An existing
                file is replaced.

        Raises:
            JaxcnnError: If the format cannot store the result, or `path` cannot be written.
        """
        if self.animation and Path(path).suffix.lower() in ANIMATION_SUFFIXES:
            self.animation.save(path, self.settings)
            return
        save_image(self.image, path, settings=self.settings, dpi=self.dpi)
        if self.animation:
            logger.warning("%s has only the first frame; use .gif or .webp for all of them", path)


@dataclass(frozen=True)
class StyleProgress:
    """A progress event, sent after every step, or after every 16 steps on an accelerator.

    For a trained model, each layer counts as a step. For a clip, each frame does.

    Attributes:
        stages: The `size` (height, width) and the `steps` of each stage, from coarse to fine.
        stage: The index of the current stage.
        step: The number of completed steps in the current stage.
        terms: The latest row of losses, as in `StyleResult.history`. It is empty for a trained
            model and for a clip.
        result: A function that returns the current image at the final size, or None for a trained
            model. For a clip, it returns the last finished frame, and is None before there is one.
        is_snapshot: Whether the setting `save_every` selects this step.
        unit: What `step` counts.
    """

    stages: list[pyramid.Stage]
    stage: int
    step: int
    terms: dict[str, float]
    result: Callable[[], StyleResult] | None
    is_snapshot: bool
    unit: Literal["step", "frame"] = "step"

    @property
    def fraction(self) -> float:
        """The completed fraction of the work, with each step weighted by its pixel count."""
        if self.unit == "frame":
            return self.step / self.stages[0].steps
        stage_costs = [math.prod(stage.size) * (stage.steps + 1) for stage in self.stages]
        previous_cost = sum(stage_costs[: self.stage])
        current_cost = math.prod(self.stages[self.stage].size) * (self.step + 1)
        return (previous_cost + current_cost) / sum(stage_costs)
