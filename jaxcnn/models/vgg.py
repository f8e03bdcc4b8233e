"""VGG's convolutional trunk as a frozen feature extractor."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxcnn import ops
from jaxcnn.models import vgg_layers
from jaxcnn.models.layers import normalize_imagenet
from jaxcnn.ops.cpu.winograd import WinogradKernel
from jaxcnn.storage.digest import compute_digest
from jaxcnn.validation import check_choice

Variables = dict[str, Any]


class _FrozenConv(nn.Module):
    features: int
    padding: str

    @nn.compact
    def __call__(self, x: Array, valid_size: ops.ValidSize | None) -> Array:
        if self.has_variable("prepared", "kernel"):
            kernel: ops.Kernel = self.get_variable("prepared", "kernel")
            if isinstance(kernel, jax.Array) and kernel.dtype == jnp.bfloat16:
                x = x.astype(jnp.bfloat16)  # Direct convolutions keep 16-bit activations.
        else:
            kernel_shape = (3, 3, x.shape[-1], self.features)
            kernel = self.param("kernel", nn.initializers.he_normal(), kernel_shape)
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        if self.padding == "edge":
            y = ops.convolve_prepared(
                ops.pad_valid_region(x, 1, "edge", valid_size), kernel, halo=0
            )
        else:
            y = ops.convolve_prepared(x, kernel)
        return y + jax.lax.broadcast_to_rank(bias.astype(y.dtype), y.ndim)


class VGGFeatures(nn.Module):
    """The Flax module of VGG's convolutional trunk. `load_vgg` returns its variables.

    Attributes:
        layers: The names of the layers to return. "convB_K" is the output of block B's K-th
            convolution, and "reluB_K" is that output after ReLU. Deeper layers are not run.
        network: "vgg16" or "vgg19", as passed to `load_vgg`.
        pooling: "max" or "average".
        normalize: Whether to normalize the input by ImageNet's mean and standard deviation.
        padding: The padding of the input image: "zeros" or "edge". Deeper layers always pad with
            zeros.

    Example:
        >>> model = jaxcnn.VGGFeatures(("relu1_1",))
        >>> features = model.apply(jaxcnn.load_vgg(), jaxcnn.load_image("content.png"))
        >>> features["relu1_1"].shape
        (48, 64, 64)
    """

    layers: tuple[str, ...]
    network: str = "vgg16"
    pooling: str = "max"
    normalize: bool = True
    padding: str = "zeros"

    @nn.compact
    def __call__(
        self, x: Float[Array, "*batch h w 3"], valid_size: Array | None = None
    ) -> dict[str, Array]:
        """Compute the activations of `layers`. Call this through `apply`.

        Args:
            x: An image or a batch, as uint8 or as floats in [0, 1].
            valid_size: The (height, width) of the image, if `x` is padded at the bottom and right.
                The activations are then those of the unpadded image, padded with zeros.

        Returns:
            The channels-last activations, keyed by layer name.

        Raises:
            JaxcnnError: If `x` has an invalid dtype or value range, if `network` lacks one of
                `layers`, or if another field has an unknown name.
        """
        check_choice("network", self.network, vgg_layers.KERNEL_SIZES)
        check_choice("pooling", self.pooling, ("max", "average"))
        check_choice("padding", self.padding, ("zeros", "edge"))
        for layer in self.layers:
            check_choice("layer", layer, vgg_layers.list_layer_names(self.network))
        x = ops.convert_to_unit_range(x, margin=ops.UNCLIPPED_MARGIN)
        if self.normalize:
            x = normalize_imagenet(x)
        x = ops.mask_padding(x, valid_size)
        activations: dict[str, Array] = {}
        pre_activations = x
        for conv in vgg_layers.list_required_convolutions(self.network, self.layers):
            if conv.follows_pool:
                # ReLU and max pooling commute, and pooling first quarters the cost of ReLU.
                is_max = self.pooling == "max"
                x = nn.relu(ops.max_pool(pre_activations)) if is_max else ops.avg_pool(x)
                valid_size = None if valid_size is None else ops.downsample_size(valid_size, 2)
                x = ops.mask_padding(x, valid_size)
            padding = "zeros" if activations else self.padding
            pre_activations = _FrozenConv(conv.channels, padding, name=conv.name)(x, valid_size)
            x = nn.relu(pre_activations)
            if self.has_variable("perturbations", conv.relu_name):
                x += self.get_variable("perturbations", conv.relu_name).astype(x.dtype)
            x = ops.mask_padding(x, valid_size)
            if conv.name in self.layers:
                activations[conv.name] = ops.mask_padding(pre_activations, valid_size)
            activations[conv.relu_name] = x
        return {layer: activations[layer] for layer in self.layers}


def select_required_variables(
    variables: Variables, network: str, layers: tuple[str, ...]
) -> Variables:
    """Return `variables` without the convolutions after the deepest of `layers`."""
    required_names = [conv.name for conv in vgg_layers.list_required_convolutions(network, layers)]
    return {
        collection: {name: layer_variables[name] for name in required_names}
        for collection, layer_variables in variables.items()
    }


def compute_weights_fingerprint(variables: Variables) -> str:
    """Return a digest of the biases, which suffice to distinguish two sets of weights."""
    params = variables["params"]
    biases = [np.asarray(params[name]["bias"]) for name in sorted(params)]
    return compute_digest(*biases)


_prepare_kernel = jax.jit(ops.prepare_kernel, static_argnums=1)


def prepare_kernels(variables: Variables, backend: ops.Backend) -> Variables:
    """Add the kernels for `backend` as the collection "prepared", for a network that runs often.

    Without that collection, `VGGFeatures` uses XLA's convolution in float32.
    """
    params = variables["params"]
    # Only these fields affect a kernel, and any other would cause needless compilations.
    backend = ops.Backend(backend.convolution, backend.dtype, backend.gradient_dtype)
    prepared_kernels = {
        name: {"kernel": _prepare_kernel(layer_params["kernel"], backend)}
        for name, layer_params in params.items()
        # Without a kernel gradient, XLA convolves 3 channels as fast, and compiles that sooner.
        if not (name == "conv1_1" and backend.convolution == "winograd")
    }
    return {"params": params, "prepared": prepared_kernels}


def has_winograd_kernels(variables: Variables) -> bool:
    kernels = (layer["kernel"] for layer in variables.get("prepared", {}).values())
    return any(isinstance(kernel, WinogradKernel) for kernel in kernels)
