"""The trunk of DINOv2 ViT-S/14 (Oquab et al., 2023), with the layer names of its published file."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxcnn import ops
from jaxcnn.models.layers import FeatureMap, Mask, check_feature_map_size, normalize_imagenet

PATCH_SIZE = 14
_HEAD_WIDTH = 64
_LAYERS_PER_BLOCK = 3
_POSITION_GRID_SIZE = 37


def _create_bicubic_matrix(source_length: int, length: int) -> np.ndarray:
    """Return the weights of PyTorch's bicubic resizing, whose kernel differs from JAX's."""
    positions = (np.arange(length) + 0.5) * source_length / length - 0.5
    taps = np.floor(positions)[:, None] + np.arange(-1, 3)
    x = np.abs(taps - positions[:, None])
    weights = np.where(x <= 1, (1.25 * x - 2.25) * x**2 + 1, -0.75 * (((x - 5) * x + 8) * x - 4))
    matrix = np.zeros((length, source_length), np.float32)
    np.add.at(
        matrix, (np.arange(length)[:, None], taps.clip(0, source_length - 1).astype(int)), weights
    )
    return matrix


class _Layer(nn.Module):
    dtype: jax.typing.DTypeLike

    def _apply_dense(self, name: str, x: Array, features: int) -> Array:
        return nn.Dense(features, dtype=self.dtype, name=name)(x).astype(jnp.float32)

    def _apply_scale(self, name: str, x: Array) -> Array:
        scale = self.param(f"{name}.lambda1", nn.initializers.ones, x.shape[-1:])
        return x * jax.lax.broadcast_to_rank(scale, x.ndim)

    @nn.compact
    def __call__(self, x: Float[Array, "*batch tokens c"]) -> Array:
        width = x.shape[-1]
        y = nn.LayerNorm(name="norm1")(x)
        query, key, value = (
            self._apply_dense(f"attention.attention.{name}", y, width)
            .reshape(*x.shape[:-1], width // _HEAD_WIDTH, _HEAD_WIDTH)
            .swapaxes(-2, -3)
            for name in ("query", "key", "value")
        )
        weights = jax.nn.softmax((query / math.sqrt(_HEAD_WIDTH)) @ key.mT)
        y = (weights @ value).swapaxes(-2, -3).reshape(x.shape)
        x += self._apply_scale(
            "layer_scale1", self._apply_dense("attention.output.dense", y, width)
        )
        y = self._apply_dense("mlp.fc1", nn.LayerNorm(name="norm2")(x), 4 * width)
        y *= (1 + jax.lax.erf(y / math.sqrt(2))) / 2  # This is GELU, and faster than with erfc.
        return x + self._apply_scale("layer_scale2", self._apply_dense("mlp.fc2", y, width))


class Dinov2(nn.Module):
    """Four blocks of three transformer layers. Returns the class token and the mean patch token."""

    width: int = 384
    frozen_block_count: int = 0
    backend: ops.Backend = ops.REFERENCE_BACKEND

    def _embed_patches(self, x: Array) -> Float[Array, "*batch rows columns c"]:
        check_feature_map_size(x, PATCH_SIZE, "patch_embeddings")
        projection = nn.Conv(
            self.width,
            (PATCH_SIZE, PATCH_SIZE),
            PATCH_SIZE,
            "VALID",
            name="embeddings.patch_embeddings.projection",
        )
        return projection(normalize_imagenet(x))

    @nn.compact
    @jax.numpy_rank_promotion("allow")
    def __call__(
        self, x: Float[Array, "*batch h w 3"], *, train: bool = False, mask: Mask = None
    ) -> Float[Array, "*batch features"]:
        patches = self._embed_patches(x)
        *batch_shape, row_count, column_count, width = patches.shape
        initializer = nn.initializers.normal(0.02)
        class_token = self.param("embeddings.cls_token", initializer, (1, 1, width))[0]
        position_shape = (1, 1 + _POSITION_GRID_SIZE**2, width)
        positions = self.param("embeddings.position_embeddings", initializer, position_shape)[0]
        patches += jnp.einsum(
            "ir,jk,rkc->ijc",
            _create_bicubic_matrix(_POSITION_GRID_SIZE, row_count),
            _create_bicubic_matrix(_POSITION_GRID_SIZE, column_count),
            positions[1:].reshape(_POSITION_GRID_SIZE, _POSITION_GRID_SIZE, width),
        )
        class_token = jnp.broadcast_to(class_token + positions[:1], (*batch_shape, 1, width))
        x = jnp.concatenate([class_token, patches.reshape(*batch_shape, -1, width)], -2)
        for block in range(1, 5):
            for index in range((block - 1) * _LAYERS_PER_BLOCK, block * _LAYERS_PER_BLOCK):
                x = _Layer(self.backend.dtype, name=f"encoder.layer.{index}")(x)
            if block == 4:
                x = nn.LayerNorm(name="layernorm")(x)
            else:
                self.sow("intermediates", "feature_maps", x[..., 1:, :].reshape(patches.shape))
            if block == self.frozen_block_count:
                x = jax.lax.stop_gradient(x)
        patches = FeatureMap()(x[..., 1:, :].reshape(patches.shape))
        self.sow("intermediates", "feature_maps", patches)
        return jnp.concatenate([x[..., 0, :], patches.mean((-3, -2))], -1)
