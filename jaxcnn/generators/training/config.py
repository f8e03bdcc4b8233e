"""Settings common to `train-style` and `train-cyclegan`."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from jaxcnn.training.config import RunConfig, check_crop_size

Width = Annotated[int, Field(ge=1, le=256)]
BlockCount = Annotated[int, Field(ge=0, le=32)]


class GeneratorTrainingConfig(RunConfig):
    unit: ClassVar[str] = "step"
    memory_settings: ClassVar[str] = "batch_size, crop_size or width"

    width: Width = 16
    """channel count of the generator's first layer; the deepest have four times as many"""
    blocks: BlockCount = 4
    """number of residual blocks in the generator"""
    size: int = Field(default=256, ge=8, le=2048)
    """size in pixels to which the central square of each training image is resized"""
    crop_size: int = Field(default=128, ge=8, le=2048)
    """size in pixels of the random crop that each step takes from that square"""
    flip: Literal["none", "horizontal"] = "horizontal"
    """with horizontal, each crop is flipped with probability 1/2"""
    batch_size: PositiveInt = 4
    """number of crops per step, summed over all devices"""
    learning_rate: PositiveFloat = 3e-3
    """learning rate of Adam"""
    decay: bool = True
    """decay the learning rate linearly to zero over the second half of the steps"""
    preview_every: PositiveInt = 250
    """interval in steps at which a preview, a row of metrics and the model are written"""

    @classmethod
    def migrate(cls, stored: dict[str, Any]) -> dict[str, Any]:
        """Convert settings from version 0.1.0, which wrote `crop` and a boolean `flip`."""
        stored = {"crop_size" if name == "crop" else name: value for name, value in stored.items()}
        if isinstance(stored.get("flip"), bool):
            stored["flip"] = "horizontal" if stored["flip"] else "none"
        return stored

    @model_validator(mode="after")
    def _check_crop_fits_image(self) -> Self:
        check_crop_size(self.crop_size, self.size)
        return self
