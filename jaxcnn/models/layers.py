"""Layers common to the networks, with PyTorch's defaults where Flax's differ."""

import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import broadcast_to_rank
from jaxtyping import Array, Float

from jaxcnn import ops
from jaxcnn.errors import JaxcnnError
from jaxcnn.validation import check_choice

# 1 for each example of a batch, and 0 for each entry that pads an incomplete batch.
Mask = Float[Array, " batch"] | None

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)


def normalize_imagenet(x: Float[Array, "*batch h w 3"]) -> Float[Array, "*batch h w 3"]:
    """Normalize by ImageNet's mean and standard deviation, which suit most natural images."""
    with jax.numpy_rank_promotion("allow"):
        return (x - _IMAGENET_MEAN) / _IMAGENET_STD


def activation(name: str) -> Callable[[Array], Array]:
    """Look up an activation function by name.

    Args:
        name: "relu", "tanh" or "sigmoid".

    Returns:
        The elementwise function.

    Raises:
        JaxcnnError: If `name` is none of these.

    Example:
        >>> jaxcnn.activation("relu")(np.array([-1.0, 2.0])).tolist()
        [0.0, 2.0]
    """
    functions = {"relu": nn.relu, "tanh": nn.tanh, "sigmoid": nn.sigmoid}
    check_choice("name", name, functions)
    return functions[name]


def check_feature_map_size(x: Float[Array, "*batch h w c"], min_size: int, layer_name: str) -> None:
    height, width = x.shape[-3:-1]
    if min(height, width) < min_size:
        raise JaxcnnError(
            f"feature map is {width}x{height}, but `{layer_name}` requires at least "
            f"{min_size}x{min_size}; increase `size`"
        )


def create_pytorch_initializer(fan_in: int) -> nn.initializers.Initializer:
    """Return PyTorch's default weight and bias initializer. Flax's has three times the variance."""
    bound = 1 / math.sqrt(fan_in)
    return lambda key, shape, dtype=float, out_sharding=None: jax.random.uniform(
        key, shape, dtype, -bound, bound
    )


class Conv(nn.Module):
    """`ops.conv2d` with parameters. Its output has the `activation_dtype` of `backend`."""

    features: int
    kernel_size: int = 3
    stride: int = 1
    padding: ops.Padding = "same"
    fill: ops.Fill = 0.0
    use_bias: bool = True
    kernel_init: nn.initializers.Initializer | None = None
    backend: ops.Backend = ops.REFERENCE_BACKEND

    @nn.compact
    def __call__(self, x: Float[Array, "*batch h w i"], *, max_pool: bool = False) -> Array:
        """Convolve `x`, apply max pooling if `max_pool` is true, and add the bias.

        Max pooling commutes with the bias and the activation, so pooling first reduces their cost.
        """
        default_init = create_pytorch_initializer(self.kernel_size**2 * x.shape[-1])
        kernel_shape = (self.kernel_size, self.kernel_size, x.shape[-1], self.features)
        kernel = self.param("kernel", self.kernel_init or default_init, kernel_shape)
        x = x.astype(self.backend.activation_dtype)
        supports_prepared_kernel = (
            self.kernel_size == 3 and self.stride == 1 and self.padding == "same" and self.fill == 0
        )
        if supports_prepared_kernel:
            y = ops.convolve_prepared(x, ops.prepare_kernel(kernel, self.backend))
        elif (
            self.kernel_size == 1
            and self.padding == "same"
            and self.backend.convolution == "winograd"
        ):
            # On a CPU, XLA's matrix product is far faster than its 1x1 convolution.
            y = x[..., :: self.stride, :: self.stride, :] @ kernel[0, 0]
        else:
            kernel = kernel.astype(x.dtype)
            y = ops.conv2d(x, kernel, stride=self.stride, padding=self.padding, fill=self.fill)
        check_feature_map_size(y, 2 if max_pool else 1, self.name or "Conv")
        if max_pool:
            y = ops.max_pool(y)
        if not self.use_bias:
            return y
        bias = self.param("bias", default_init, (self.features,))
        # The sum is float32, so that the gradient of the bias accumulates in float32.
        return (y + broadcast_to_rank(bias, y.ndim)).astype(y.dtype)


class FeatureMap(nn.Module):
    """The identity. It marks the output of a block, at which Grad-CAM intercepts the network."""

    def __call__(self, x: Float[Array, "*batch h w c"]) -> Array:
        return x


class Dropout(nn.Module):
    """Dropout that uses one random byte per value, where Flax's uses four.

    `rate` is therefore rounded to a multiple of 1/256.
    """

    rate: float

    @nn.compact
    def __call__(self, x: Array, *, train: bool) -> Array:
        threshold = round(256 * self.rate)
        if not train or threshold == 0:
            return x
        *leading_shape, channels = x.shape
        word_count = math.ceil(channels / 4)
        random_words = jax.random.bits(self.make_rng("dropout"), (*leading_shape, word_count))
        random_bytes = jax.lax.bitcast_convert_type(random_words, jnp.uint8)
        random_bytes = random_bytes.reshape(*leading_shape, -1)
        keep_mask = random_bytes[..., :channels] >= threshold
        return jnp.where(keep_mask, x / (1 - threshold / 256), 0)


def apply_batch_norm(
    x: Array, name: str, *, train: bool, mask: Mask, momentum: float, use_scale: bool = True
) -> Array:
    """Normalize in float32, and return the dtype of `x`."""
    example_mask = None if mask is None else jnp.expand_dims(mask > 0, (1, 2, 3))
    batch_norm = nn.BatchNorm(
        use_running_average=not train,
        momentum=momentum,
        use_scale=use_scale,
        dtype=x.dtype,
        name=name,
    )
    return batch_norm(x, mask=example_mask)
