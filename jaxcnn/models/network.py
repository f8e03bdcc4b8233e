"""A classifier network: a trunk that extracts features, and a head that maps them to logits."""

import flax.linen as nn
from jaxtyping import Array, Float

from jaxcnn.models.layers import Dropout, Mask, activation, create_pytorch_initializer
from jaxcnn.ops import REFERENCE_BACKEND, Backend, convert_to_unit_range


def _apply_dense(x: Array, features: int, name: str) -> Array:
    initializer = create_pytorch_initializer(x.shape[-1])
    return nn.Dense(features, kernel_init=initializer, bias_init=initializer, name=name)(x)


class DenseHead(nn.Module):
    class_count: int
    hidden_widths: tuple[int, ...] = ()
    activation: str = "relu"
    dropout_rate: float = 0.0
    input_scale: float = 1.0  # It gives the features the scale that the learning rates assume.

    @nn.compact
    def __call__(self, x: Array, *, train: bool = False, mask: Mask = None) -> Array:
        if self.input_scale != 1:
            x *= self.input_scale
        for index, width in enumerate(self.hidden_widths, 1):
            x = _apply_dense(x, width, f"hidden{index}")
            x = activation(self.activation)(x)
            x = Dropout(self.dropout_rate)(x, train=train)
        return _apply_dense(x, self.class_count, "logits")


class Network(nn.Module):
    """Maps images to logits.

    With `train=True`, `apply` needs `rngs={"dropout": key}` and `mutable=["batch_stats"]`.
    """

    trunk: nn.Module
    head: nn.Module
    backend: Backend = REFERENCE_BACKEND

    def __call__(
        self, x: Float[Array, "*batch h w 3"], *, train: bool = False, mask: Mask = None
    ) -> Float[Array, "*batch classes"]:
        with self.backend.set_matmul_precision():
            features = self.trunk(convert_to_unit_range(x), train=train, mask=mask)
            return self.head(features, train=train)
