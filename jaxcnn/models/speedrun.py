"""The network of the CIFAR-10 speed runs (Jordan 2024, arXiv:2404.00498)."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcnn import ops
from jaxcnn.models.layers import (
    Conv,
    FeatureMap,
    Mask,
    apply_batch_norm,
    create_pytorch_initializer,
    normalize_imagenet,
)
from jaxcnn.ops.cpu import im2col


def _convolve_stem(x: Array, kernel: Array, backend: ops.Backend) -> Array:
    """Apply a 2x2 `kernel` at every position, or a 4x4 one at every second position."""
    stride = len(kernel) // 2
    x = ops.pad(x, stride - 1, "edge") if stride > 1 else x
    if backend.convolution == "direct":
        return ops.conv2d(x, kernel, stride=stride, padding="valid")
    kernel_matrix = kernel.reshape(-1, kernel.shape[-1])
    y = im2col.convolve(x.reshape(-1, *x.shape[-3:]), kernel_matrix, stride)
    return y.reshape(*x.shape[:-3], *y.shape[1:])


def compute_whitening_kernel(
    x: Float[Array, "*batch h w 3"], stride: int = 1
) -> Float[Array, "k k 3 filters"]:
    """Return a kernel that decorrelates the square patches of `x` whose width is twice `stride`.

    It keeps the 12 * `stride` components of the highest variance. Each filter is paired with its
    negation, so that both signs pass through GELU.
    """
    patch_shape = (2 * stride, 2 * stride, 3)
    identity = jnp.eye(math.prod(patch_shape)).reshape(*patch_shape, -1)
    patches = _convolve_stem(x, identity, ops.REFERENCE_BACKEND).reshape(-1, identity.shape[-1])
    eigenvalues, eigenvectors = jnp.linalg.eigh(patches.T @ patches / len(patches))
    filters = (eigenvectors / jnp.sqrt(eigenvalues + 5e-4)[None])[:, -12 * stride :]
    return jnp.hstack([filters, -filters]).reshape(*patch_shape, -1)


def _init_identity_kernel(key: PRNGKeyArray, shape: Sequence[int], *_: Any, **__: Any) -> Array:
    """Return a kernel whose first output channels copy the input. Any others are random."""
    input_channels = shape[2]
    identity_channels = min(shape[2:])
    identity = jnp.zeros((3, 3, input_channels, identity_channels))
    identity = identity.at[1, 1].set(jnp.eye(input_channels, identity_channels))
    random_kernel = create_pytorch_initializer(math.prod(shape[:3]))(key, shape)
    return random_kernel.at[..., :identity_channels].set(identity)


class SpeedrunTrunk(nn.Module):
    """A trunk whose `init` fits the whitening kernel to its input, which must be real data."""

    widths: tuple[int, ...] = (64, 256, 256)
    backend: ops.Backend = ops.REFERENCE_BACKEND
    frozen_block_count: int = 0
    residual: bool = False  # Whether a block has a third convolution and a shortcut.
    stem_stride: int = 1  # The stride of the whitening layer.

    @nn.compact
    def __call__(
        self, x: Float[Array, "*batch h w 3"], *, train: bool = False, mask: Mask = None
    ) -> Float[Array, "*batch features"]:
        create_conv = partial(
            Conv, use_bias=False, kernel_init=_init_identity_kernel, backend=self.backend
        )
        x = normalize_imagenet(x)
        kernel = self.variable(
            "whitening", "kernel", compute_whitening_kernel, x, self.stem_stride
        ).value
        # Some model files contain a trained value of this bias. It is frozen because its gradient
        # takes a fifth of the step time and has little benefit.
        bias = jax.lax.stop_gradient(self.param("bias", nn.initializers.zeros, kernel.shape[-1:]))
        x = _convolve_stem(x, kernel, self.backend)
        x = nn.gelu(x + jax.lax.broadcast_to_rank(bias, x.ndim))
        for block, width in enumerate(self.widths, 1):
            is_trained = train and block > self.frozen_block_count
            apply_norm = partial(
                apply_batch_norm, train=is_trained, mask=mask, momentum=0.6, use_scale=False
            )
            x = create_conv(width, name=f"conv{block}_1")(x, max_pool=True)
            x = shortcut = nn.gelu(apply_norm(x, f"norm{block}_1"))
            x = apply_norm(create_conv(width, name=f"conv{block}_2")(x), f"norm{block}_2")
            if self.residual:
                x = create_conv(width, name=f"conv{block}_3")(nn.gelu(x))
                x = apply_norm(x, f"norm{block}_3") + shortcut
            x = nn.gelu(x)
            x = FeatureMap()(x)
            self.sow("intermediates", "feature_maps", x)
            if block == self.frozen_block_count:
                x = jax.lax.stop_gradient(x)
        return x.astype(float).max((-3, -2))


class SpeedrunHead(nn.Module):
    """A linear head with unit-variance weights and scaled logits, as its learning rate assumes."""

    class_count: int

    @nn.compact
    def __call__(self, x: Array, *, train: bool = False, mask: Mask = None) -> Array:
        kernel_init = nn.initializers.normal(1.0)
        dense = nn.Dense(self.class_count, use_bias=False, kernel_init=kernel_init, name="logits")
        return dense(x) / x.shape[-1]
