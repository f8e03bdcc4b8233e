"""Settings of `jaxcnn stylize` and `reconstruct`."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from jaxcnn.config.base import BackendName, Config, PathString, Precision, Seed
from jaxcnn.perceptual.config import LossConfig, Network, Pooling

NAMED_INITS = ("content", "noise", "blend", "grey", "gray")
_NETWORK_SETTINGS = ("network", "pooling", "normalize", "padding")
# The fields of `StyleConfig` that apply to a trained model.
MODEL_SETTING_NAMES = (
    "size",
    "strength",
    "blend",
    "preserve_color",
    "memory",
    "precision",
    "backend",
    "start",
    "end",
    "temporal_weight",
)


class StyleConfig(LossConfig):
    """The settings of `stylize`. The defaults are those of the recipe `default`.

    A layer setting accepts a name, a list of names or of "name=weight" strings, or a dict from
    names to weights.

    Example:
        >>> jaxcnn.StyleConfig.load(style_layers=["relu1_1=2", "relu2_1"]).style_layers
        {'relu1_1': 2.0, 'relu2_1': 1.0}
    """

    command: ClassVar[str] = "stylize"

    size: PositiveInt | Literal["full"] = 512
    """longer dimension of the result in pixels, or full (default with --model) for no resizing"""
    strength: float = Field(default=1.0, ge=0.01, le=100)
    """style strength: 0.3 is subtle, 1 is the full style, 3 is abstract"""
    style_scale: float = Field(default=1.0, ge=0.1, le=4)
    """scale of the style's brush strokes: 0.5 halves their size, 2 doubles it"""
    blend: tuple[NonNegativeFloat, ...] = ()
    """weight of each --style image (default: equal)"""
    preserve_color: Literal["none", "luminance", "recolor"] = "none"
    """preserve the content colors, by stylizing only the luminance or by recoloring the style"""
    steps: NonNegativeInt | Literal["auto"] = "auto"
    """number of steps at the final size; auto follows the schedule"""
    save_every: NonNegativeInt = 0
    """save a snapshot every N steps at the final size"""
    seed: Seed = 0

    content_weight: NonNegativeFloat = 0.012
    """weight of the content features"""
    edge_weight: NonNegativeFloat = 5.0
    """weight that keeps the content image's edges distinct, with relative scaling"""
    face_weight: NonNegativeFloat = 1.0
    """weight that keeps detected faces recognizable, with relative scaling; 0 disables detection"""

    start: NonNegativeFloat = 0
    """time in seconds at which to start a clip"""
    end: PositiveFloat | Literal["last"] = "last"
    """time in seconds at which to end a clip"""
    temporal_weight: NonNegativeFloat = 2.5
    """weight that keeps strokes in place between frames; with 0, each frame is a separate image"""
    frame_steps: PositiveInt = 2
    """number of steps for each frame that continues from the previous one"""

    transform: Literal["pixels", "lut"] = "pixels"
    """what is optimized: each pixel, or a smooth color map as in the recipe photo"""
    square: bool = False
    """resize the content and style images to a square, as the tutorial does"""

    optimizer: Literal["learned", "lbfgs", "adam"] = "learned"
    """optimizer that updates the pixels; where the learned one does not apply, L-BFGS runs"""
    learned_steps: PositiveInt = 12
    """maximum number of learned steps at each size; L-BFGS takes any further ones"""
    optimizer_model: PathString = ""
    """a model file or run directory of train-optimizer, to use instead of the packaged one"""
    learning_rate: PositiveFloat = 0.02
    """step size of Adam, or size of the first step of L-BFGS"""
    gram_damping: float = Field(default=0, ge=0, le=100)
    """lower the weight of large Gram eigenvalues in the gradient; relative scaling ignores it"""
    init: PathString = "content"
    """initial image: content, noise, blend (of those two), gray, or the path of an image"""
    init_noise: float = Field(default=0.6, ge=0, le=1)
    """fraction of noise in the initial image when init is blend"""
    coarse_to_fine: bool = True
    """optimize at 128 pixels, then 256, 512 and so on up to the final size"""
    schedule: tuple[NonNegativeInt, ...] = ()
    """step counts at 128, 256, 512 pixels and so on; the last repeats (default: by optimizer)"""
    optimization_size: Annotated[int, Field(ge=128)] | Literal["full"] = "full"
    """largest size at which to optimize; a larger result is enlarged from that size"""
    memory: Annotated[float, Field(ge=0.01)] | Literal["auto"] = "auto"
    """gigabytes of activations beyond which an image is processed in tiles; auto is 1 on a CPU"""
    precision: Precision = "auto"
    backend: BackendName = "auto"

    @property
    def has_structure_term(self) -> bool:
        """Whether the content term includes edges and faces, whose weights assume this scaling."""
        return self.scaling == "relative" and self.content_weight > 0

    @property
    def has_one_shape(self) -> bool:
        """Whether every content image is optimized at one and the same shape."""
        return self.square and not self.coarse_to_fine and self.size != "full"

    @property
    def allows_learned_steps(self) -> bool:
        """Whether the optimizer is "learned", and the loss is of the kind that it trained on."""
        defaults = LossConfig()
        return (
            self.optimizer == "learned"
            and self.transform == "pixels"
            and self.has_structure_term
            and self.style_weight > 0
            and self.init not in ("noise", "blend", "grey", "gray")
            and all(getattr(self, name) == getattr(defaults, name) for name in _NETWORK_SETTINGS)
            and self.content_layers.keys() == defaults.content_layers.keys()
            and self.style_layers.keys() == defaults.style_layers.keys()
        )

    @model_validator(mode="after")
    def _check_time_range(self) -> Self:
        if self.end != "last" and self.end <= self.start:
            raise ValueError(f"end is {self.end:g}, but must be after start ({self.start:g})")
        return self

    @model_validator(mode="after")
    def _check_blend_and_model(self) -> Self:
        if self.blend and not any(self.blend):
            raise ValueError("blend requires at least one weight above 0")
        if self.optimizer_model and not self.allows_learned_steps:
            raise ValueError(
                "optimizer_model requires the optimizer learned, the default network, layers and "
                "scaling, content and style weights above 0, and an image as init"
            )
        return self


class ReconstructConfig(Config):
    """The settings of `reconstruct`."""

    command: ClassVar[str] = "reconstruct"

    size: PositiveInt = 192
    """longer dimension of each panel in pixels"""
    steps: PositiveInt = 100
    """number of optimization steps for each panel"""
    seed: Seed = 0
    network: Network = "vgg16"
    pooling: Pooling = "max"
    precision: Precision = "auto"
    backend: BackendName = "auto"
