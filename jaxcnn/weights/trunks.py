"""The published weights of ResNet and DINOv2 trunks, as Flax variables."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util

from jaxcnn.models.vgg import Variables
from jaxcnn.types import PathLike
from jaxcnn.weights import pretrained

_PYTORCH_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "mean": "running_mean",
    "var": "running_var",
}


def _get_pytorch_key(variable_path: tuple[str, ...]) -> str:
    _collection, *module_names, variable_name = variable_path
    return ".".join([*module_names, _PYTORCH_NAMES.get(variable_name, variable_name)])


def load_trunk(network: str, trunk: nn.Module, weights: PathLike | None = None) -> Variables:
    """Return the variables of `trunk`, whose modules have the names of PyTorch's."""
    image_spec = jax.ShapeDtypeStruct((1, 32, 32, 3), jnp.float32)
    template = jax.eval_shape(trunk.init, jax.random.key(0), image_spec)
    variable_specs = traverse_util.flatten_dict(template)
    shapes = {_get_pytorch_key(path): spec.shape for path, spec in variable_specs.items()}
    tensors = pretrained.read_weights(network, weights, shapes)
    flat_variables = {path: tensors[_get_pytorch_key(path)] for path in variable_specs}
    return jax.device_put(traverse_util.unflatten_dict(flat_variables))
