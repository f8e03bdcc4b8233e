"""Settings of `jaxcnn train-optimizer`."""

import itertools
import math
from typing import ClassVar, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from jaxcnn.config.base import PathString
from jaxcnn.training.config import RunConfig, check_crop_size


class TrainOptimizerConfig(RunConfig):
    """The settings of `train_optimizer`. The defaults are those of the recipe `quick`."""

    command: ClassVar[str] = "train-optimizer"
    unit: ClassVar[str] = "step"
    memory_settings: ClassVar[str] = "batch_size, crop_size or segment_length"

    content: PathString = ""
    """directory of content images, which is searched recursively"""
    style: PathString = ""
    """directory of style images, which is searched recursively"""
    steps: PositiveInt = 500
    """number of training steps"""
    init: PathString = "packaged"
    """initial weights: packaged, random, or the path of an optimizer's model file"""
    weights: PathString = ""
    """a .safetensors or torchvision .pth file of VGG weights, to use instead of downloading"""
    size: int = Field(default=256, ge=32, le=2048)
    """size in pixels to which the central square of each training image is resized"""
    crop_size: int = Field(default=96, ge=32, le=2048, multiple_of=32)
    """size in pixels of each example at its last stage"""
    unroll: tuple[PositiveInt, ...] = Field(default=(4, 4), min_length=1, max_length=2)
    """update counts of an example: at half of crop_size if there are two, then at crop_size"""
    segment_length: PositiveInt = 4
    """maximum number of updates that one gradient of the network's weights spans"""
    batch_size: PositiveInt = 1
    """number of examples per step, summed over all devices"""
    learning_rate: PositiveFloat = 1e-4
    """peak learning rate of Muon and Adam"""
    log_every: PositiveInt = 100
    """interval in steps at which a row of metrics and the model are written"""

    def count_segments(self, update_count: int) -> int:
        """Count the equal segments into which `segment_length` divides a stage.

        Args:
            update_count: An element of `unroll`.

        Returns:
            The smallest divisor of `update_count` whose segments are within `segment_length`.
        """
        min_count = math.ceil(update_count / self.segment_length)
        return next(count for count in itertools.count(min_count) if update_count % count == 0)

    @model_validator(mode="after")
    def _check_crop_fits_image(self) -> Self:
        check_crop_size(self.crop_size, self.size)
        return self
