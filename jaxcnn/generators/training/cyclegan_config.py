"""Settings of `jaxcnn train-cyclegan`. The defaults are the recipe `quick`."""

from typing import ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from jaxcnn.config.base import PathString
from jaxcnn.generators.training.config import GeneratorTrainingConfig, Width


class CycleGANConfig(GeneratorTrainingConfig):
    """The settings of `train_cyclegan`. The defaults are those of the recipe `quick`."""

    command: ClassVar[str] = "train-cyclegan"
    inherited_on_resume: ClassVar[tuple[str, ...]] = ("generator",)

    data: PathString = ""
    """directory that contains trainA/ and trainB/"""
    data_a: PathString = ""
    """directory of images from domain A, as an alternative to --data"""
    data_b: PathString = ""
    """directory of images from domain B, as an alternative to --data"""
    steps: PositiveInt | Literal["auto"] = 6500
    """number of training steps; with auto, it is 200 epochs of the larger domain"""
    batch_size: PositiveInt = 1
    """number of crops per domain and step, summed over all devices"""
    learning_rate: PositiveFloat = 5e-4
    """learning rate of Adam"""
    preview_every: PositiveInt = 500
    """interval in steps at which a preview, a row of metrics and the models are written"""

    generator: Literal["cyclegan", "cyclegan-skip", "cyclegan-reflect"] = "cyclegan-reflect"
    """paper's generator; skip learns a residual, in far fewer steps; reflect adds clean borders"""
    discriminator_width: Width = 16
    """channel count of a discriminator's first layer"""
    adversarial: Literal["least-squares", "log"] = "least-squares"
    """form of the adversarial loss"""
    cycle_weight: NonNegativeFloat = 5
    """weight of the cycle consistency loss, the error after translating in both directions"""
    identity_weight: NonNegativeFloat = 0
    """weight of the identity loss, the change to an image already in the target domain"""
    pool: int = Field(default=50, ge=0, le=1000)
    """number of earlier generated images per domain kept to train the discriminators"""

    @model_validator(mode="after")
    def _check_crop_size_and_data(self) -> Self:
        if self.crop_size < 32:
            raise ValueError(
                f"crop_size is {self.crop_size}, but the discriminator requires at least 32"
            )
        if self.data and (self.data_a or self.data_b):
            raise ValueError("specify either data, or data_a and data_b")
        return self
