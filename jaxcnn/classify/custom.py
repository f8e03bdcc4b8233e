"""A user's own Flax module as a classifier."""

import inspect
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxcnn import ops
from jaxcnn.errors import JaxcnnError, describe_value
from jaxcnn.models.layers import Mask

# Flax's own layers call the flag for inference mode by these names.
_INFERENCE_FLAG_NAMES = ("deterministic", "use_running_average")


@dataclass(frozen=True, eq=False)
class CustomNetwork:
    """Gives a module whose call is `(x)` or `(x, train)` the `init` and `apply` of a `Network`.

    The variables are the module's own, so that a user can also apply the module directly.
    """

    module: nn.Module

    def __post_init__(self) -> None:
        if not isinstance(self.module, nn.Module):
            raise JaxcnnError(
                f"network is {describe_value(self.module)}, but should be a name or an instance "
                "of flax.linen.Module"
            )

    def _get_mode_arguments(self, train: bool) -> dict[str, Any]:
        _, *parameters = inspect.signature(self.module.__call__).parameters.values()
        for parameter in parameters:
            if parameter.name in _INFERENCE_FLAG_NAMES:
                return {parameter.name: not train}
            if "train" in parameter.name:
                return {parameter.name: train}
        return {}

    def init(self, key: PRNGKeyArray, x: Array) -> PyTree:
        # Flax uses the stream "params" for any other that a module requests.
        variables = self.module.init(key, x, **self._get_mode_arguments(train=False))
        return {"params": {}} | nn.unbox(dict(variables))

    def apply(
        self,
        variables: PyTree,
        x: Array,
        *,
        train: bool = False,
        mask: Mask = None,
        rngs: dict[str, PRNGKeyArray] | None = None,
        mutable: Any = False,
    ) -> Any:
        images = ops.convert_to_unit_range(x)
        logits, updated_variables = self.module.apply(
            variables,
            images.reshape(-1, *images.shape[-3:]),
            rngs={"params": rngs["dropout"] if rngs else jax.random.key(0)},
            mutable=[name for name in variables if name != "params"],
            **self._get_mode_arguments(train),
        )
        logits = logits.reshape(*images.shape[:-3], -1).astype(jnp.float32)
        return (logits, updated_variables) if mutable else logits

    def compute_variable_shapes(self, image_size: int, class_count: int) -> PyTree:
        """Return the variables' shapes and dtypes, after checking the shape of the logits."""
        images = jax.ShapeDtypeStruct((2, image_size, image_size, 3), jnp.float32)

        def initialize(images: Array) -> tuple[Any, PyTree]:
            variables = self.init(jax.random.key(0), images)
            arguments = self._get_mode_arguments(train=False)
            rngs = {"params": jax.random.key(0)}
            return self.module.apply(variables, images, rngs=rngs, **arguments), variables

        logits, variables = jax.eval_shape(initialize, images)
        if getattr(logits, "shape", None) != (2, class_count):
            raise JaxcnnError(
                f"{type(self.module).__name__} returns {describe_value(logits)} for 2 images, "
                f"expected logits of shape (2, {class_count}) for the {class_count} classes"
            )
        return variables
