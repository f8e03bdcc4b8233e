"""The trunks of ResNet-18 and ResNet-50 (He et al., 2016), with torchvision's layer names."""

from functools import partial

import flax.linen as nn
import jax
from jaxtyping import Array, Float

from jaxcnn import ops
from jaxcnn.models.layers import Conv, FeatureMap, Mask, apply_batch_norm, normalize_imagenet

_create_conv = partial(Conv, use_bias=False, kernel_init=nn.initializers.he_normal())


class _ResidualBlock(nn.Module):
    width: int
    stride: int
    backend: ops.Backend

    @nn.compact
    def __call__(self, x: Array, train: bool, mask: Mask) -> Array:
        apply_norm = partial(apply_batch_norm, train=train, mask=mask, momentum=0.9)
        y = _create_conv(self.width, stride=self.stride, backend=self.backend, name="conv1")(x)
        y = nn.relu(apply_norm(y, "bn1"))
        y = _create_conv(self.width, backend=self.backend, name="conv2")(y)
        if y.shape != x.shape:
            x = _create_conv(self.width, 1, self.stride, backend=self.backend, name="downsample.0")(
                x
            )
            x = apply_norm(x, "downsample.1")
        return nn.relu(x + apply_norm(y, "bn2"))


class _BottleneckBlock(nn.Module):
    width: int
    stride: int
    backend: ops.Backend

    @nn.compact
    def __call__(self, x: Array, train: bool, mask: Mask) -> Array:
        apply_norm = partial(apply_batch_norm, train=train, mask=mask, momentum=0.9)
        create_conv = partial(_create_conv, kernel_size=1, backend=self.backend)
        y = nn.relu(apply_norm(create_conv(self.width, name="conv1")(x), "bn1"))
        y = create_conv(self.width, kernel_size=3, stride=self.stride, name="conv2")(y)
        y = create_conv(4 * self.width, name="conv3")(nn.relu(apply_norm(y, "bn2")))
        if y.shape != x.shape:
            x = create_conv(y.shape[-1], stride=self.stride, name="downsample.0")(x)
            x = apply_norm(x, "downsample.1")
        return nn.relu(x + apply_norm(y, "bn3"))


# The kind of block and the block count of each stage.
_STAGES = {"resnet18": (_ResidualBlock, (2, 2, 2, 2)), "resnet50": (_BottleneckBlock, (3, 4, 6, 3))}


class ResNet(nn.Module):
    """Four stages of residual blocks. The stem counts as part of the first stage.

    A frozen stage updates neither its parameters nor its batch statistics.
    """

    network: str = "resnet18"
    widths: tuple[int, ...] = (64, 128, 256, 512)
    small_stem: bool = False  # For CIFAR-sized images, which the ImageNet stem downsamples by 4.
    frozen_stage_count: int = 0
    backend: ops.Backend = ops.REFERENCE_BACKEND
    has_frozen_batch_stats: bool = False  # Whether training too uses the stored statistics.

    @nn.compact
    def __call__(
        self, x: Float[Array, "*batch h w 3"], *, train: bool = False, mask: Mask = None
    ) -> Float[Array, "*batch features"]:
        train = train and not self.has_frozen_batch_stats
        stem_conv = _create_conv(
            self.widths[0],
            kernel_size=3 if self.small_stem else 7,
            stride=1 if self.small_stem else 2,
            backend=self.backend,
            name="conv1",
        )
        x = stem_conv(normalize_imagenet(x))
        train_stem = train and not self.frozen_stage_count
        x = nn.relu(apply_batch_norm(x, "bn1", train=train_stem, mask=mask, momentum=0.9))
        if not self.small_stem:
            x = nn.max_pool(x, (3, 3), strides=(2, 2), padding=((1, 1), (1, 1)))
        create_block, depths = _STAGES[self.network]
        for stage, (width, depth) in enumerate(zip(self.widths, depths, strict=True), 1):
            for index in range(depth):
                stride = 2 if stage > 1 and index == 0 else 1
                block = create_block(width, stride, self.backend, name=f"layer{stage}.{index}")
                x = block(x, train and stage > self.frozen_stage_count, mask)
            x = FeatureMap()(x)
            self.sow("intermediates", "feature_maps", x)
            if stage == self.frozen_stage_count:
                x = jax.lax.stop_gradient(x)
        return x.astype(float).mean((-3, -2))
