"""Construction of a Flax module from architecture settings."""

from typing import Any, Unpack

import flax.linen as nn

from jaxcnn import ops
from jaxcnn.classify.config import Architecture
from jaxcnn.config.settings import ArchitectureSettings
from jaxcnn.errors import JaxcnnError
from jaxcnn.models import vgg_layers
from jaxcnn.models.dinov2 import Dinov2
from jaxcnn.models.network import DenseHead, Network
from jaxcnn.models.resnet import ResNet
from jaxcnn.models.speedrun import SpeedrunHead, SpeedrunTrunk
from jaxcnn.models.stack import ConvStack
from jaxcnn.validation import check_choice


def build_network(
    network: str = "tutorial",
    classes: int = 10,
    *,
    freeze: str = "none",
    backend: ops.Backend | None = None,
    **settings: Unpack[ArchitectureSettings],
) -> Network:
    """Build the Flax module of a classifier, without variables.

    Args:
        network: The architecture, as in the setting `network` of `train`.
        classes: The number of classes.
        freeze: The last block that receives no gradient: "none", "block1" to "block4", or "all".
        backend: The result of `select_backend`. It does not affect the variables. The default suits
            the device, and computes in float32.
        **settings: The other architecture settings of `TrainConfig`, such as `widths`. `pretrained`
            selects the layers of a pretrained network, but loads no weights.

    Returns:
        A module that maps images to logits. With `train=True`, its `apply` needs `rngs={"dropout":
        key}` and `mutable=["batch_stats"]`.

    Raises:
        JaxcnnError: If a setting is unknown or invalid, or does not apply to `network`.

    Example:
        >>> model = jaxcnn.build_network("lenet5", classes=3, activation="relu")
        >>> images = np.zeros((2, 32, 32, 3), np.float32)
        >>> logits, variables = jax.eval_shape(model.init_with_output, jax.random.key(0), images)
        >>> logits.shape
        (2, 3)
    """
    architecture = Architecture.load(network=network, **settings).resolve_defaults()
    backend = backend or ops.select_float32_backend()
    if network == "custom":
        raise JaxcnnError("network custom stands for your own Flax module; pass that in Python")
    block_count = 4 if network == "dinov2-small" else len(architecture.widths)
    check_choice("freeze", freeze, ("none", "block1", "block2", "block3", "block4", "all"))
    if freeze == "none":
        frozen_block_count = 0
    elif freeze == "all":
        frozen_block_count = block_count
    else:
        frozen_block_count = min(int(freeze.removeprefix("block")), block_count)
    if network == "speedrun":
        trunk: nn.Module = SpeedrunTrunk(
            architecture.widths,
            backend,
            frozen_block_count,
            architecture.residual,
            architecture.stem_stride,
        )
        return Network(trunk, SpeedrunHead(classes), backend)
    if network == "dinov2-small":
        trunk = Dinov2(architecture.widths[0], frozen_block_count, backend)
        return Network(trunk, DenseHead(classes, input_scale=0.1), backend)
    if network in ("resnet18", "resnet50"):
        small_stem = not architecture.pretrained and int(architecture.size) <= 64
        trunk = ResNet(network, architecture.widths, small_stem, frozen_block_count, backend)
        return Network(trunk, DenseHead(classes), backend)

    trunk_settings: dict[str, Any] = architecture.model_dump(
        exclude={"network", "size", "pretrained", "residual", "stem_stride"}
    )
    if network == "tutorial":
        trunk_settings |= {"kernel_sizes": ((3, 3),) * block_count, "dropout": 0.25}
        head = DenseHead(classes, (512,), architecture.activation, 0.5)
    elif network == "lenet5":
        trunk_settings |= {"kernel_sizes": ((5,),) * block_count, "pool_last": False}
        head = DenseHead(classes, (84,), architecture.activation)
    else:
        trunk_settings |= {
            "kernel_sizes": tuple(vgg_layers.KERNEL_SIZES[network]),
            "use_vgg_init": True,
        }
        head = DenseHead(classes, (4096, 4096), architecture.activation, 0.5)
        if architecture.pretrained:
            trunk_settings |= {"global_average_pool": True}
            head = DenseHead(classes)
    trunk = ConvStack(**trunk_settings, frozen_block_count=frozen_block_count, backend=backend)
    return Network(trunk, head, backend)
