"""Image-to-image generator networks, and the PatchGAN discriminator.

Each network is a sequence of `Layer` specifications, so that `generators.tiled_inference` can run
the same layers tile by tile.
"""

from dataclasses import field
from functools import partial
from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxcnn import ops
from jaxcnn.models import noise
from jaxcnn.models.layers import create_pytorch_initializer

Params = dict[str, Any]
GeneratorKind = Literal[
    "feed-forward", "feed-forward-noise", "cyclegan", "cyclegan-skip", "cyclegan-reflect"
]

_NOISE_AMPLITUDE = 0.25


class Layer(NamedTuple):
    """The specification of padding, a convolution, instance norm and a leaky ReLU."""

    features: int
    conv: ops.ResamplingConv
    fill: ops.Fill
    use_norm: bool = True
    negative_slope: float = 0  # 0 gives a plain ReLU, and 1 gives no activation.
    residual: bool = False  # Whether the input of the previous layer is added to the output.
    affine: bool = False  # Whether the instance norm has a learned scale and bias.

    def convolve(self, x: Float[Array, "*batch h w c"], kernel: ops.Kernel) -> Array:
        height, width = x.shape[-3:-1]
        pad_widths = (self.conv.get_pad_widths(height), self.conv.get_pad_widths(width))
        y = self.conv(ops.pad(x, pad_widths, self.fill), kernel)
        output_height = self.conv.get_output_length(height)
        output_width = self.conv.get_output_length(width)
        return y[..., :output_height, :output_width, :]

    @jax.numpy_rank_promotion("allow")
    def normalize_and_activate(
        self, y: Array, params: Params, mean: Array, variance: Array, shortcut: Array | None
    ) -> Array:
        """Apply the norm, the activation and the residual connection to the convolution output.

        `mean` and `variance` are the moments of `y` over the whole image.
        """
        if self.use_norm:
            y = (y - mean) * jax.lax.rsqrt(variance + 1e-5)
        if "scale" in params:
            y = y * params["scale"]
        if "bias" in params:
            y = y + params["bias"]
        if self.negative_slope != 1:
            y = jnp.where(y > 0, y, self.negative_slope * y)
        return y if shortcut is None else y + shortcut


def _get_param_shapes(layer: Layer, input_channels: int) -> dict[str, tuple[int, ...]]:
    kernel_size = layer.conv.kernel_size
    shapes: dict[str, tuple[int, ...]] = {
        "kernel": (kernel_size, kernel_size, input_channels, layer.features)
    }
    if layer.use_norm and layer.affine:
        shapes["scale"] = (layer.features,)
    # Instance norm cancels the bias of a convolution, so only an affine norm has a bias.
    if layer.affine or not layer.use_norm:
        shapes["bias"] = (layer.features,)
    return shapes


def _init_layer_params(
    key: PRNGKeyArray, layer: Layer, input_channels: int, is_gan: bool
) -> Params:
    uniform_init = create_pytorch_initializer(layer.conv.kernel_size**2 * input_channels)
    kernel_init = nn.initializers.normal(0.02) if is_gan else uniform_init
    bias_init = nn.initializers.zeros if is_gan or layer.use_norm else uniform_init
    kernel_key, bias_key = jax.random.split(key)
    initializers: dict[str, Any] = {
        "kernel": partial(kernel_init, kernel_key),
        "bias": partial(bias_init, bias_key),
        "scale": jnp.ones,
    }
    shapes = _get_param_shapes(layer, input_channels)
    return {name: initializers[name](shape) for name, shape in shapes.items()}


def _apply_layers(module: nn.Module, layers: dict[str, Layer], x: Array, *, is_gan: bool) -> Array:
    previous_input = x
    for name, layer in layers.items():
        params = module.param(name, _init_layer_params, layer, x.shape[-1], is_gan)
        x = x.astype(layer.conv.backend.activation_dtype)
        with layer.conv.backend.set_matmul_precision():
            y = layer.convolve(x, layer.conv.prepare_kernel(params["kernel"])).astype(float)
        mean = y.mean((-3, -2), keepdims=True)
        variance = y.var((-3, -2), keepdims=True)
        output = layer.normalize_and_activate(
            y, params, mean, variance, shortcut=previous_input if layer.residual else None
        )
        previous_input = x
        x = output
    return x


class Generator(nn.Module):
    """The Flax module of an image-to-image generator.

    Attributes:
        kind: "feed-forward" is the network of Johnson et al. (2016) as in pytorch/examples, and
            "cyclegan" is that of Zhu et al. (2017). The others modify these for short runs.
            "feed-forward-noise" also reads noise, from which it draws strokes in flat areas.
            "cyclegan-skip" learns a residual to its input, and upsamples without the checkerboard
            artifacts of a transposed convolution. "cyclegan-reflect" is the same but never pads
            with zeros, which leave lines along the top and the left.
        width: The channel count of the first layer.
        blocks: The number of residual blocks.
        affine: Whether a CycleGAN's instance norms have the scale and bias that "feed-forward"
            always has.
        backend: The algorithms and dtypes. The default suits the device, and computes in float32.

    Example:
        >>> jaxcnn.Generator("cyclegan", width=8).param_shapes["first"]
        {'kernel': (7, 7, 3, 8)}
    """

    kind: GeneratorKind = "feed-forward"
    width: int = 32
    blocks: int = 5
    affine: bool = False
    backend: ops.Backend = field(default_factory=ops.select_float32_backend)

    @property
    def _is_gan(self) -> bool:
        return self.kind.startswith("cyclegan")

    @property
    def layers(self) -> dict[str, Layer]:
        """The specification of each layer, keyed by name, in the order of execution."""
        width = self.width
        outer_conv = ops.ResamplingConv(self.backend, 7 if self._is_gan else 9)
        downsampling_conv = ops.ResamplingConv(self.backend, 3, "strided")
        pads_with_zeros = self.kind in ("cyclegan", "cyclegan-skip")
        downsampling_fill: ops.Fill = 0.0 if pads_with_zeros else "reflect"
        upsampling_fill: ops.Fill
        if self.kind == "cyclegan":
            upsampling_conv = ops.ResamplingConv(self.backend, 3, "transposed")
            upsampling_fill = 0.0
        else:
            upsampling_conv = ops.ResamplingConv(self.backend, 3, "nearest")
            # Reflection padding after nearest-neighbor upsampling equals edge padding before it.
            upsampling_fill = "edge"
        block_layer = Layer(4 * width, ops.ResamplingConv(self.backend), "reflect")
        layers = {
            "first": Layer(width, outer_conv, "reflect"),
            "down1": Layer(2 * width, downsampling_conv, downsampling_fill),
            "down2": Layer(4 * width, downsampling_conv, downsampling_fill),
        }
        for block in range(1, self.blocks + 1):
            layers[f"block{block}_1"] = block_layer
            layers[f"block{block}_2"] = block_layer._replace(negative_slope=1, residual=True)
        layers |= {
            "up1": Layer(2 * width, upsampling_conv, upsampling_fill),
            "up2": Layer(width, upsampling_conv, upsampling_fill),
            "last": Layer(3, outer_conv, "reflect", use_norm=False, negative_slope=1),
        }
        affine = self.affine or not self._is_gan
        return {name: layer._replace(affine=affine) for name, layer in layers.items()}

    @property
    def param_shapes(self) -> Params:
        """The shapes of the parameters that `init` returns, computed without tracing."""
        shapes = {}
        input_channels = 6 if self.kind == "feed-forward-noise" else 3
        for name, layer in self.layers.items():
            shapes[name] = _get_param_shapes(layer, input_channels)
            input_channels = layer.features
        return shapes

    @nn.nowrap
    def preprocess_input(self, x: Array, origin: ArrayLike | None = None) -> Array:
        """Convert an image to the input of the first layer.

        Args:
            x: An image or a batch in [0, 1].
            origin: As in `__call__`.

        Returns:
            The image in [0, 255] for "feed-forward", and otherwise in [-1, 1]. With
            "feed-forward-noise", three channels of noise follow.
        """
        if self.kind == "feed-forward":
            return 255 * x
        if self.kind != "feed-forward-noise":
            return 2 * x - 1
        origin = jnp.zeros(2, int) if origin is None else origin
        noise_channels = noise.generate_noise((x.shape[-3], x.shape[-2]), origin)
        noise_channels = jnp.broadcast_to(_NOISE_AMPLITUDE * noise_channels, x.shape)
        return jnp.concatenate([2 * x - 1, noise_channels], -1)

    @nn.nowrap
    def postprocess_output(self, y: Array, preprocessed_input: Array) -> Array:
        """Convert the output of the last layer to an image.

        Args:
            y: The output of the last layer.
            preprocessed_input: The result of `preprocess_input`, for the residual kinds.

        Returns:
            The image, on a scale of 0 to 1.
        """
        if self.kind == "feed-forward-noise":
            return 0.5 + y / 4
        if self.kind in ("cyclegan-skip", "cyclegan-reflect"):
            # The factor is below 1 because arctanh is infinite for a white pixel.
            y += jnp.arctanh(0.96 * preprocessed_input)
        return y / 255 if self.kind == "feed-forward" else (jnp.tanh(y) + 1) / 2

    @nn.compact
    def __call__(
        self, x: Float[Array, "*batch h w 3"], origin: ArrayLike | None = None
    ) -> Float[Array, "*batch h w 3"]:
        """Generate an image. Call this through `init` or `apply`.

        Args:
            x: An image or a batch, as uint8 or as floats in [0, 1].
            origin: The (row, column) in the noise at which each image starts, by default (0, 0).
                Only "feed-forward-noise" uses it.

        Returns:
            An array of the same shape in [0, 1]. A feed-forward output may exceed that range.

        Raises:
            JaxcnnError: If `x` has an invalid dtype or value range.
        """
        x = self.preprocess_input(ops.convert_to_unit_range(x), origin)
        y = _apply_layers(self, self.layers, x, is_gan=self._is_gan)
        return self.postprocess_output(y[..., : x.shape[-3], : x.shape[-2], :], x)


class PatchGAN(nn.Module):
    """The Flax module of CycleGAN's discriminator, which scores each 70x70 patch of an image.

    Attributes:
        width: The channel count of the first layer.
        backend: The algorithms and dtypes. The default suits the device, and computes in float32.
    """

    width: int = 64
    backend: ops.Backend = field(default_factory=ops.select_float32_backend)

    @nn.compact
    def __call__(self, x: Float[Array, "*batch h w 3"]) -> Float[Array, "*batch rows columns 1"]:
        """Score the patches of an image. Call this through `init` or `apply`.

        Args:
            x: An image or a batch, as uint8 or as floats in [0, 1].

        Returns:
            A grid of unbounded scores: high for a real patch, and low for a generated one.

        Raises:
            JaxcnnError: If `x` has an invalid dtype or value range.
        """
        strided_conv = ops.ResamplingConv(self.backend, 4, "strided")
        unstrided_conv = ops.ResamplingConv(self.backend, 4)
        layers = {
            "conv1": Layer(self.width, strided_conv, 0.0, use_norm=False, negative_slope=0.2),
            "conv2": Layer(2 * self.width, strided_conv, 0.0, negative_slope=0.2),
            "conv3": Layer(4 * self.width, strided_conv, 0.0, negative_slope=0.2),
            "conv4": Layer(8 * self.width, unstrided_conv, 0.0, negative_slope=0.2),
            "conv5": Layer(1, unstrided_conv, 0.0, use_norm=False, negative_slope=1),
        }
        return _apply_layers(self, layers, 2 * ops.convert_to_unit_range(x) - 1, is_gan=True)
