"""The recurrent network that computes a pixel update from one evaluation of the loss.

It is a decoder over VGG's style layers, from the coarsest to the finest. At each, it reads the
features and their cotangents, which the backward pass computes anyway. It never sees the style
image, so it applies to any style. Each input is divided by its root mean square, so the update
depends neither on the size of the image nor on the scale of the loss.
"""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxcnn import ops
from jaxcnn.models.vgg_layers import get_stride
from jaxcnn.ops.cpu import im2col
from jaxcnn.perceptual.loss import Evaluation
from jaxcnn.perceptual.statistics import Image, LayerArrays
from jaxcnn.perceptual.structure import StructureTargets

# The channel count of the decoder at each layer. A level at full resolution would double its time.
LEVEL_WIDTHS = {"relu5_1": 192, "relu4_1": 128, "relu3_1": 80, "relu2_1": 48}
FULL_RESOLUTION_LAYER = "relu1_1"
# The height and width of the padded image must be multiples of this.
SIZE_MULTIPLE = max(map(get_stride, LEVEL_WIDTHS))

_CONDITION_WIDTH = 64
_EPSILON = 1e-30


def init_hidden_state(image: Image) -> LayerArrays:
    return {
        layer: jnp.zeros((*(length // get_stride(layer) for length in image.shape[:2]), width))
        for layer, width in LEVEL_WIDTHS.items()
    }


def _create_initializer(gain: float) -> nn.initializers.Initializer:
    return nn.initializers.variance_scaling(gain**2, "fan_in", "normal")


def _count_values(x: Array, valid_size: ops.ValidSize) -> Array:
    return valid_size.prod(dtype=jnp.float32) * x.shape[-1]


def _compute_rms(x: Array, valid_size: ops.ValidSize) -> Array:
    """Return the root mean square of the valid region of `x`, whose padding is zero."""
    sum_of_squares = jnp.square(x.astype(jnp.float32)).sum()
    return jnp.sqrt(sum_of_squares / _count_values(x, valid_size) + _EPSILON)


def _remove_checkerboard(x: Array, valid_size: ops.ValidSize) -> Array:
    """Filter with [1, 2, 1] / 4, which cancels the period of 2 that sub-pixel upsampling leaves."""
    x = ops.pad_valid_region(x, 1, "reflect", valid_size)
    x = (x[:-2] + 2 * x[1:-1] + x[2:]) / 4
    return (x[:, :-2] + 2 * x[:, 1:-1] + x[:, 2:]) / 4


class _Level(nn.Module):
    """A residual block of the decoder, which the global condition modulates."""

    width: int
    backend: ops.Backend

    def _project_channels(self, name: str, x: Array, gain: float) -> Array:
        kernel = self.param(name, _create_initializer(gain), (x.shape[-1], self.width))
        return x.astype(self.backend.dtype) @ kernel.astype(self.backend.dtype)

    def _apply_conv(self, name: str, x: Array, gain: float) -> Array:
        kernel = self.param(name, _create_initializer(gain), (3, 3, self.width, self.width))
        return ops.convolve_prepared(x, ops.prepare_kernel(kernel, self.backend))

    @nn.compact
    def __call__(
        self,
        features: Array,
        cotangents: Array,
        hidden: Array,
        coarser: Array | None,
        pixel_embedding: Array | None,
        inverse_rms: Float[Array, "2"],
        condition: Array,
        valid_size: ops.ValidSize,
    ) -> Array:
        dtype = self.backend.dtype
        modulation = nn.Dense(
            3 * self.width, kernel_init=_create_initializer(0.1), name="modulation"
        )
        gain, gate, bias = jnp.split(modulation(condition).astype(dtype), 3)
        feature_scale, cotangent_scale = inverse_rms.astype(dtype)
        x = self._project_channels("features", features, 0.3) * feature_scale
        x += self._project_channels("cotangents", cotangents, 0.6) * (cotangent_scale * (1 + gain))
        x += self._project_channels("hidden", hidden, 0.2)
        if coarser is not None:
            x += self._project_channels("coarser", coarser, 0.6).repeat(2, 0).repeat(2, 1)
        if pixel_embedding is not None:
            x += pixel_embedding
        x = ops.mask_padding(x, valid_size)
        residual = ops.mask_padding(nn.silu(self._apply_conv("conv1", x, 1) + bias), valid_size)
        return ops.mask_padding(
            x + self._apply_conv("conv2", residual, 0.5) * (1 + gate), valid_size
        )


class UpdateNetwork(nn.Module):
    """Maps an evaluation of the loss and a hidden state to a pixel update and the next state.

    The first two axes of every four-dimensional parameter are spatial. Swapping them gives the
    network for transposed images.
    """

    backend: ops.Backend = ops.REFERENCE_BACKEND

    def _embed_input(self, name: str, x: Array, kernel_size: int, gain: float) -> Array:
        """Convolve `x` with stride 2, to the resolution and the width of the finest level."""
        shape = (kernel_size, kernel_size, x.shape[-1], min(LEVEL_WIDTHS.values()))
        kernel = self.param(name, _create_initializer(gain), shape).astype(self.backend.dtype)
        x = x.astype(kernel.dtype)
        padding = kernel_size // 2 - 1
        if self.backend.convolution == "direct":
            return ops.conv2d(x, kernel, stride=2, padding=padding)
        return im2col.convolve(ops.pad(x, padding)[None], kernel.reshape(-1, shape[-1]), 2)[0]

    @nn.compact
    def __call__(
        self,
        image: Image,
        evaluation: Evaluation,
        structure: StructureTargets,
        valid_size: ops.ValidSize,
        hidden: LayerArrays,
    ) -> tuple[Image, LayerArrays]:
        terms, gradient, features, cotangents = evaluation
        loss = terms.total + _EPSILON
        gradient_rms = _compute_rms(gradient, valid_size)
        polyak_step_rms = loss / (gradient_rms * _count_values(gradient, valid_size))
        scalars = [50 * polyak_step_rms, 3 * terms.content / loss, 3 * terms.style / loss]
        inverse_rms = {}
        for layer in sorted(features):
            layer_size = ops.downsample_size(valid_size, get_stride(layer))
            rms = jnp.stack([_compute_rms(x[layer], layer_size) for x in (features, cotangents)])
            inverse_rms[layer] = 1 / rms
            # This approximates the relative change of the loss per relative change of the layer.
            scalars.append(rms.prod() * _count_values(features[layer], layer_size) / (10 * loss))
        log_scalars = jnp.log(jnp.stack(scalars).clip(1e-2, 1e2))
        condition = nn.silu(nn.Dense(_CONDITION_WIDTH, name="condition")(log_scalars))

        direction = (gradient / gradient_rms).clip(-8, 8)
        channels = [
            4 * image - 2,
            direction,
            4 * structure.content_image - 2,
            jnp.log1p(4 * structure.detail_weights),
            jnp.ones_like(image[..., :2]),  # These mark the border, and align the channel count.
        ]
        pixels = ops.mask_padding(jnp.concatenate(channels, -1), valid_size)
        pixel_embedding = self._embed_input("pixels", pixels, 4, 1)
        cotangent_scale = inverse_rms[FULL_RESOLUTION_LAYER][1].astype(pixel_embedding.dtype)
        pixel_embedding += (
            self._embed_input("cotangents", cotangents[FULL_RESOLUTION_LAYER], 2, 0.5)
            * cotangent_scale
        )

        x = None
        next_hidden = {}
        for layer, width in LEVEL_WIDTHS.items():
            stride = get_stride(layer)
            x = _Level(width, self.backend, name=layer)(
                features[layer],
                cotangents[layer],
                hidden[layer],
                x,
                pixel_embedding if stride == 2 else None,
                inverse_rms[layer],
                condition,
                # Unlike VGG's pooling, this covers an odd last row.
                ops.downsample_size(valid_size + stride - 1, stride),
            )
            next_hidden[layer] = jnp.tanh(x).astype(jnp.float32)
        assert x is not None

        kernel = self.param("output", _create_initializer(0.04), (2, 2, x.shape[-1], 6))
        output = jnp.einsum("hwc,ijco->hiwjo", x.astype(jnp.float32), kernel)
        output = _remove_checkerboard(output.reshape(*image.shape[:2], -1), valid_size)
        update = output[..., :3] - 0.2 * nn.softplus(output[..., 3:]) * direction
        step_size = jnp.minimum(jnp.sqrt(0.1 * polyak_step_rms), 0.15)
        return ops.mask_padding(step_size * update, valid_size), next_hidden
