"""Settings of `jaxcnn train-style`."""

from typing import Any, ClassVar, Literal, Self

from pydantic import (
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from jaxcnn.config.base import PathString
from jaxcnn.generators.training.config import GeneratorTrainingConfig, Width
from jaxcnn.perceptual.config import LayerWeights, LossConfig
from jaxcnn.training.config import is_run_config

# The behavior of runs up to release 0.5.0, whose config.toml lacks these keys.
_EARLIER_BEHAVIOR: dict[str, Any] = {
    "generator": "feed-forward",
    "optimizer": "adam",
    "edge_weight": 0,
}
_CHANGED_DEFAULT_NAMES = (
    *("width", "steps", "batch_size", "learning_rate"),
    *("content_layers", "style_layers", "content_weight"),
)


class TrainStyleConfig(LossConfig, GeneratorTrainingConfig):
    """The settings of `train_style`. The defaults are those of the recipe `quick`."""

    command: ClassVar[str] = "train-style"
    inherited_on_resume: ClassVar[tuple[str, ...]] = (*_EARLIER_BEHAVIOR, *_CHANGED_DEFAULT_NAMES)

    style: PathString = ""
    """path of the style image"""
    data: PathString = ""
    """directory of content images, which is searched recursively"""
    steps: PositiveInt = 5000
    """number of training steps"""
    width: Width = 24
    """channel count of the generator's first layer; the deepest have four times as many"""
    batch_size: PositiveInt = 1
    """number of crops per step, summed over all devices"""
    learning_rate: PositiveFloat = 4e-3
    """learning rate of the optimizer"""
    generator: Literal["feed-forward", "feed-forward-noise"] = "feed-forward-noise"
    """Johnson's generator, or one that also reads noise and so draws strokes in flat areas"""
    optimizer: Literal["adam", "muon"] = "muon"
    """optimizer of the kernels"""
    style_size: PositiveInt | Literal["full"] = 384
    """style image's longer dimension, which sets the stroke scale; full does not resize it"""
    weights: PathString = ""
    """a .safetensors or torchvision .pth file of VGG weights, to use instead of downloading"""
    content_layers: LayerWeights = {"relu4_1": 1}
    """layers of the content loss"""
    style_layers: LayerWeights = {"relu1_1": 1, "relu2_1": 1, "relu3_1": 1, "relu4_1": 1}
    """layers of the style loss"""
    content_weight: NonNegativeFloat = 0.006
    """weight of the content loss"""
    edge_weight: NonNegativeFloat = 3.0
    """weight that keeps the content image's edges distinct"""

    @classmethod
    def migrate(cls, stored: dict[str, Any]) -> dict[str, Any]:
        stored = super().migrate(stored)
        return (_EARLIER_BEHAVIOR | stored) if is_run_config(stored) else stored

    @model_validator(mode="after")
    def _check_crop_size_for_layers(self) -> Self:
        if self.crop_size < self.min_image_size:
            raise ValueError(
                f"crop_size is {self.crop_size}, but content_layers and style_layers require at "
                f"least {self.min_image_size}"
            )
        return self
