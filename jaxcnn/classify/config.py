"""Settings of `jaxcnn train`. The defaults are the tutorial's recipe."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from jaxcnn.config.base import Config, PathString
from jaxcnn.models import vgg_layers
from jaxcnn.training.config import RunConfig

Auto = Literal["auto"]
NetworkName = Literal[
    "tutorial",
    "lenet5",
    "vgg11",
    "vgg13",
    "vgg16c",
    "vgg16",
    "vgg19",
    "speedrun",
    "resnet18",
    "resnet50",
    "dinov2-small",
    "custom",
]
Size = Annotated[int, Field(ge=4, le=2048)]

_BLOCK_DEFAULTS = {"padding": "same", "fill": 0.0, "activation": "relu", "pooling": "max"}
_LENET_BLOCK_DEFAULTS = _BLOCK_DEFAULTS | {
    "padding": "valid",
    "activation": "tanh",
    "pooling": "average",
}
# The values of "auto" for each network. A network accepts only the settings in its entry.
_NETWORK_DEFAULTS: dict[str, dict[str, Any]] = {
    "tutorial": _BLOCK_DEFAULTS | {"widths": (32, 64), "learning_rate": 1e-3},
    "lenet5": _LENET_BLOCK_DEFAULTS | {"widths": (6, 16, 120), "learning_rate": 1e-3},
    "speedrun": {"widths": (64, 256, 256), "learning_rate": 0.12},
    "resnet18": {"widths": (64, 128, 256, 512), "learning_rate": 1e-3},
    "resnet50": {"widths": (64, 128, 256, 512), "learning_rate": 1e-3},
    "dinov2-small": {"widths": (384,), "learning_rate": 1e-3},
    "custom": {"widths": (), "learning_rate": 1e-3},
} | {
    vgg: _BLOCK_DEFAULTS | {"widths": vgg_layers.WIDTHS, "learning_rate": 1e-4}
    for vgg in vgg_layers.KERNEL_SIZES
}
# The settings that format version 1 lacks, with the values that reproduce its runs.
_VERSION_1_BEHAVIOR = {"resize_mode": "crop", "deduplicate": False}
# Likewise for the settings that releases up to 0.5.0 lack.
_EARLIER_BEHAVIOR = _VERSION_1_BEHAVIOR | {"balance": "none"}
DEFAULT_PRETRAINED_NETWORK = "resnet50"
_MAX_ADAM_LEARNING_RATE = 1e-3
_PRETRAINED_NETWORKS = ("dinov2-small", "resnet18", "resnet50", "vgg16", "vgg19")
# These keys identify a run's config.toml, which has every setting, unlike a user's config.
_RUN_CONFIG_KEYS = {"pyramid", "fill", "noise", "checkpoint_seconds", "precision", "weights"}


class Architecture(Config):
    """The settings that determine a network's layers. A model file stores them."""

    command: ClassVar[str] = "train"

    network: NetworkName = "tutorial"
    """architecture; vgg11 to vgg19 are VGG configurations A to E, and custom is for Python. With
    pretrained, the default is resnet50, or resnet18 if weights is a PyTorch file"""
    size: Size | Auto = "auto"
    """width and height that each image is resized to; auto is 32, or 224 if pretrained"""
    pretrained: bool = False
    """train a new head on a pretrained trunk: dinov2-small, resnet18, resnet50, vgg16 or vgg19"""
    widths: tuple[Annotated[int, Field(ge=1, le=2**20)], ...] = Field(default=(), max_length=8)
    """channel count of each block, overriding the network's defaults"""
    residual: bool = False
    """give each block of speedrun a third convolution, and a shortcut around the last two"""
    stem_stride: int = Field(default=1, ge=1, le=2)
    """stride of speedrun's whitening layer; 2 makes each block four times as cheap"""
    padding: Literal["auto", "valid", "same", "full"] | Annotated[int, Field(ge=0, le=64)] = "auto"
    """padding of each convolution: valid, same, full or a number of pixels"""
    fill: Literal["auto", "edge"] | float = "auto"
    """padding value: a constant, or edge to repeat the border pixels"""
    activation: Literal["auto", "relu", "tanh", "sigmoid"] = "auto"
    """activation function after each convolution and hidden layer"""
    pooling: Literal["auto", "max", "average", "stochastic"] = "auto"
    """pooling operation after each block"""
    pyramid: tuple[Annotated[int, Field(ge=1, le=8)], ...] = Field(default=(), max_length=8)
    """levels of a spatial pyramid, such as 1 2 4, that replaces the last pooling layer"""

    def resolve_defaults(self) -> Self:
        """Return a copy in which the network's defaults replace "auto" and empty values."""
        if self.pretrained and "network" not in self.model_fields_set:
            return self.load(self, network=DEFAULT_PRETRAINED_NETWORK).resolve_defaults()
        defaults = _NETWORK_DEFAULTS[self.network] | {"size": 224 if self.pretrained else 32}
        if (optimizer := getattr(self, "optimizer", "auto")) != "auto":
            rate = min(defaults["learning_rate"], _MAX_ADAM_LEARNING_RATE)
            defaults["learning_rate"] = 10 * rate if optimizer == "sgd" else rate
        unset_names = [name for name, value in self if value in ("auto", ())]
        updates = {name: defaults[name] for name in unset_names if name in defaults}
        return self.model_copy(update=updates)

    @model_validator(mode="after")
    def _check_architecture(self) -> Self:
        if self.pretrained and "network" not in self.model_fields_set:
            return self  # `resolve_defaults` selects the network, and then validates again.
        network = self.network
        defaults = _NETWORK_DEFAULTS[network]
        overridden_names = [
            name
            for name in ("widths", *_BLOCK_DEFAULTS, "pyramid")
            if getattr(self, name) not in ("auto", (), defaults.get(name))
        ]
        if self.pretrained and network not in _PRETRAINED_NETWORKS:
            choices = ", ".join(_PRETRAINED_NETWORKS)
            raise ValueError(f"{network} has no pretrained weights; use one of {choices}")
        for name, is_set in (("residual", self.residual), ("stem_stride", self.stem_stride > 1)):
            if is_set and network != "speedrun":
                raise ValueError(f"{name} applies to speedrun, but network is {network}")
        if network == "dinov2-small" and self.widths and self.widths[0] % 64:
            raise ValueError(f"widths is {self.widths[0]}, but {network} needs a multiple of 64")
        for name in overridden_names:
            if self.pretrained or (name != "widths" and "padding" not in defaults):
                description = "a pretrained network" if self.pretrained else network
                raise ValueError(f"{name} cannot be changed in {description}")
        block_count = len(defaults["widths"])
        if network not in ("tutorial", "speedrun") and len(self.widths) not in (0, block_count):
            raise ValueError(
                f"{network} needs {block_count} widths, one for each block, "
                f"but widths has {len(self.widths)}"
            )
        return self


class Augmentation(Config):
    """The augmentation settings. Each is disabled by default, and each amount is a maximum."""

    command: ClassVar[str] = "train"

    flip: Literal["none", "horizontal", "both", "alternate"] = "none"
    """flip at random horizontally or along both axes, or horizontally in alternate epochs"""
    rotate: float = Field(default=0, ge=0, le=180)
    """maximum rotation in either direction, in degrees"""
    crop: float = Field(default=0, ge=0, le=0.9)
    """maximum fraction of the width and height that a random crop removes before resizing"""
    zoom: float = Field(default=0, ge=0, le=0.9)
    """maximum change of scale; 0.1 gives factors from 0.9 to 1.1"""
    shift: int = Field(default=0, ge=0, le=256)
    """maximum translation in any direction, in whole pixels"""
    hue: float = Field(default=0, ge=0, le=0.5)
    """maximum hue rotation in either direction, in turns; 0.5 allows any hue"""
    brightness: float = Field(default=0, ge=0, le=1)
    """maximum change of brightness; 0.1 gives factors from 0.9 to 1.1"""
    contrast: float = Field(default=0, ge=0, le=1)
    """maximum change of contrast; 0.1 gives factors from 0.9 to 1.1"""
    cutout: int = Field(default=0, ge=0, le=2048)
    """width in pixels of a gray square that covers a random part of each image"""
    noise: float = Field(default=0, ge=0, le=1)
    """standard deviation of Gaussian noise, for pixel values from 0 to 1"""

    @property
    def augmentation(self) -> dict[str, Any]:
        """The enabled augmentations, as keyword arguments for `augment`."""
        fields = Augmentation.model_fields
        return {name: value for name, value in self if name in fields and value not in (0, "none")}


class TrainConfig(RunConfig, Augmentation, Architecture):
    """The settings of `train`. The defaults are those of the recipe `tutorial`.

    Example:
        >>> jaxcnn.TrainConfig.load("lenet5", epochs=2).network
        'lenet5'
    """

    unit: ClassVar[str] = "epoch"
    memory_settings: ClassVar[str] = "batch_size, size or widths"
    inherited_on_resume: ClassVar[tuple[str, ...]] = tuple(_EARLIER_BEHAVIOR)

    data: PathString = "cifar10"
    """data set: cifar10 (downloaded once), digits (generated locally), a directory with a
    subdirectory for each class, a CSV file of images and labels, a zip of either, CIFAR-10's
    archive or directory, or tfds:NAME"""
    label_column: str = ""
    """name of a CSV file's column of labels, if several columns could be it"""
    epochs: PositiveInt = 5
    """number of passes over the training data"""
    resize_mode: Literal["stretch", "crop"] = "stretch"
    """stretch the whole image to a square, or crop its central square"""
    deduplicate: bool = True
    """exclude copies of a training image, even resized or re-encoded ones, from the test data"""
    balance: Literal["auto", "classes", "none"] = "auto"
    """classes corrects for unequal class counts; auto does so for your own data"""

    batch_size: PositiveInt = 64
    """number of examples in a step, summed over all devices"""
    learning_rate: PositiveFloat | Auto = "auto"
    """learning rate of the optimizer; auto depends on the network"""
    optimizer: Literal["auto", "adam", "adamw", "sgd"] = "auto"
    """optimizer, as in PyTorch; sgd has momentum 0.9, and auto is adam, or Muon for speedrun"""
    weight_decay: NonNegativeFloat = 0
    """weight decay, which adamw applies to the weights and the others add to the gradient"""
    decay: bool = False
    """decay the learning rate linearly to zero at the last step, unless schedule is given"""
    schedule: Literal["auto", "constant", "linear", "cosine", "trapezoid"] = "auto"
    """learning rate over the steps; auto is linear with decay, and otherwise constant. trapezoid
    is constant for a third of the steps, and then linear"""
    early_stopping: NonNegativeInt = 0
    """stop after this many epochs without a lower loss on 15 percent of the training data, and
    keep the best epoch; 0 disables it"""
    label_smoothing: float = Field(default=0, ge=0, lt=1)
    """fraction of each label's probability that is distributed over all classes"""
    skip_learnt: bool = False
    """sample pairs of examples, and train on the one with the lower confidence in each pair"""
    validation: float = Field(default=0, ge=0, le=0.9)
    """hold out this fraction of the training data for testing, and leave the test set unused"""
    tta: bool = False
    """after the last epoch, also test on the mean logits of six flipped and shifted views"""
    tta_fraction: float = Field(default=1, gt=0, le=1)
    """fraction of each test batch, the least confident, that gets the views of tta"""

    freeze: Literal["none", "block1", "block2", "block3", "block4", "all"] = "none"
    """freeze a pretrained trunk up to this block; the rest trains at 1/30 of the learning rate"""
    weights: PathString = ""
    """a jaxcnn run directory or model file to continue from, or a .safetensors or .pth file with
    the pretrained trunk, replacing the download"""
    head_epochs: NonNegativeInt = 0
    """number of epochs that first train the head alone, on the features of the pretrained trunk"""

    @classmethod
    def migrate(cls, stored: dict[str, Any]) -> dict[str, Any]:
        is_run_config = stored.keys() >= _RUN_CONFIG_KEYS
        return (_EARLIER_BEHAVIOR | stored) if is_run_config else stored

    @property
    def architecture(self) -> Architecture:
        """The architecture settings, with the network's defaults in place of "auto"."""
        settings = self.resolve_defaults().model_dump(include=set(Architecture.model_fields))
        return Architecture(**settings)

    def is_balanced(self, is_user_data: bool) -> bool:
        """Resolve the setting `balance`.

        Args:
            is_user_data: `Dataset.is_user_data` of the training data.

        Returns:
            Whether training corrects for the class counts.
        """
        return self.balance == "classes" or (self.balance == "auto" and is_user_data)

    @model_validator(mode="after")
    def _check_transfer(self) -> Self:
        is_transfer = self.freeze != "none" or self.head_epochs
        if is_transfer and not (self.pretrained or self.weights):
            raise ValueError(
                "freeze and head_epochs need a pretrained trunk, as in transfer, or weights"
            )
        if is_transfer and self.network == "custom":
            raise ValueError("freeze and head_epochs do not apply to your own module")
        if self.early_stopping and self.tta:
            raise ValueError(
                "tta tests the last epoch, so it cannot be combined with early_stopping"
            )
        if self.network == "speedrun" and self.optimizer == "auto" and self.weight_decay:
            raise ValueError("weight_decay does not apply to speedrun's Muon; select an optimizer")
        return self
