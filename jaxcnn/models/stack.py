"""The sequential convolutional trunk of the tutorial's network, LeNet-5 and VGG."""

import flax.linen as nn
import jax
from jaxtyping import Array, Float

from jaxcnn import ops
from jaxcnn.models.layers import (
    Conv,
    Dropout,
    FeatureMap,
    Mask,
    activation,
    check_feature_map_size,
    normalize_imagenet,
)


class ConvStack(nn.Module):
    """Blocks of convolutions, each followed by pooling. Returns one feature vector per image."""

    kernel_sizes: tuple[tuple[int, ...], ...]  # The kernel size of each convolution in each block.
    widths: tuple[int, ...]
    padding: ops.Padding = "same"
    fill: ops.Fill = 0.0
    activation: str = "relu"
    pooling: str = "max"
    pool_last: bool = True
    dropout: float = 0.0
    pyramid: tuple[int, ...] = ()  # The levels of a pyramid pooling that replaces the last one.
    global_average_pool: bool = False  # Otherwise, the last feature map is flattened.
    # Whether to use input normalization and He initialization, without which VGG does not train.
    use_vgg_init: bool = False
    frozen_block_count: int = 0
    backend: ops.Backend = ops.REFERENCE_BACKEND

    @nn.compact
    def __call__(
        self, x: Float[Array, "*batch h w 3"], *, train: bool = False, mask: Mask = None
    ) -> Float[Array, "*batch features"]:
        if self.use_vgg_init:
            x = normalize_imagenet(x)
        apply_activation = activation(self.activation)
        for block, (kernel_sizes, width) in enumerate(
            zip(self.kernel_sizes, self.widths, strict=True), 1
        ):
            has_pooling = block < len(self.kernel_sizes) or (self.pool_last and not self.pyramid)
            for index, kernel_size in enumerate(kernel_sizes, 1):
                conv = Conv(
                    width,
                    kernel_size,
                    padding=self.padding,
                    fill=self.fill,
                    kernel_init=nn.initializers.he_normal() if self.use_vgg_init else None,
                    backend=self.backend,
                    name=f"conv{block}_{index}",
                )
                precedes_pooling = has_pooling and index == len(kernel_sizes)
                x = conv(x, max_pool=precedes_pooling and self.pooling == "max")
                x = apply_activation(x)
            if has_pooling and self.pooling != "max":
                check_feature_map_size(x, 2, f"pool{block}")
                x = self._apply_pooling(x, train)
            x = FeatureMap()(x)
            self.sow("intermediates", "feature_maps", x)
            x = Dropout(self.dropout)(x, train=train)
            if block == self.frozen_block_count:
                x = jax.lax.stop_gradient(x)
        x = x.astype(float)
        if self.pyramid:
            return ops.pyramid_pool(x, self.pyramid)
        return x.mean((-3, -2)) if self.global_average_pool else x.reshape(*x.shape[:-3], -1)

    def _apply_pooling(self, x: Array, train: bool) -> Array:
        if self.pooling == "average":
            return ops.avg_pool(x)
        return ops.stochastic_pool(x, self.make_rng("dropout") if train else None)
