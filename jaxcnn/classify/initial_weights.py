"""The weights that training starts from: a published trunk's, or an earlier jaxcnn model's."""

from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import PyTree

from jaxcnn.classify.classifier import Classifier, load_model
from jaxcnn.classify.config import TrainConfig
from jaxcnn.classify.networks import build_network
from jaxcnn.errors import JaxcnnError, logger
from jaxcnn.models.vgg import Variables
from jaxcnn.weights.pytorch import is_state_dict
from jaxcnn.weights.trunks import load_trunk
from jaxcnn.weights.vgg import load_vgg


def load_earlier_model(config: TrainConfig, module: nn.Module | None) -> Classifier | None:
    """Return the jaxcnn model that `config.weights` names, or None if it names no such model."""
    path = Path(config.weights)
    if not config.weights or (config.pretrained and not path.exists()):
        return None
    if path.is_dir() or not is_state_dict(path):
        return load_model(path, network=module)
    if not config.pretrained:
        raise JaxcnnError(f"weights {path} need a pretrained trunk, as in the recipe transfer")
    return None


def inherit_architecture(config: TrainConfig, earlier: Classifier) -> TrainConfig:
    """Return `config` with the layers of `earlier`. An explicit size or resize mode is kept."""
    inherited = earlier.architecture.model_dump() | {"resize_mode": earlier.resize_mode}
    for name in config.model_fields_set.intersection(inherited):
        value = getattr(config, name)
        if name in ("size", "resize_mode") and value != "auto":
            inherited[name] = value
        elif name != "pretrained" and value not in ("auto", (), inherited[name]):
            raise JaxcnnError(f"{name} is {value!r}, but {config.weights} has {inherited[name]!r}")
    return TrainConfig.load(config, **inherited)


def load_pretrained_trunk(config: TrainConfig) -> Variables:
    """Return the published variables of the trunk, or {} if `config.pretrained` is false."""
    if not config.pretrained:
        return {}
    if config.network.startswith("vgg"):
        return load_vgg(config.network, config.weights)
    trunk = build_network(config.network, pretrained=True).trunk
    return load_trunk(config.network, trunk, config.weights)


def nest_variables(**variables_by_module: Variables) -> Variables:
    """Nest the variables of submodules as {collection: {submodule name: variables}}."""
    nested: dict[str, dict[str, PyTree]] = {}
    for module_name, variables in variables_by_module.items():
        for collection, values in variables.items():
            nested.setdefault(collection, {})[module_name] = values
    return nested


def select_submodule(variables: Variables, name: str) -> Variables:
    """Undo `nest_variables` for one submodule."""
    return {key: values[name] for key, values in variables.items() if name in values}


def adapt_variables(earlier: Classifier, classes: tuple[str, ...]) -> Variables:
    """Return the variables of `earlier` for `classes`. A new class starts at their mean."""
    if classes == earlier.classes:
        return earlier.variables
    if earlier.architecture.network == "custom":
        raise JaxcnnError("weights of your own module require the same classes as before")
    new_classes = [name for name in classes if name not in earlier.classes]
    logger.info("keeping the output weights of %d classes", len(classes) - len(new_classes))

    def select_classes(array: np.ndarray) -> np.ndarray:
        columns = dict(zip(earlier.classes, np.moveaxis(array, -1, 0), strict=True))
        return np.stack([columns.get(name, array.mean(-1)) for name in classes], -1)

    params = earlier.variables["params"]
    head = params["head"] | {"logits": jax.tree.map(select_classes, params["head"]["logits"])}
    return earlier.variables | {"params": params | {"head": head}}


def overlay_variables(random_variables: Any, variables: Any) -> Any:
    """Return `random_variables` with each of its arrays that `variables` has replaced."""
    if isinstance(variables, dict):
        return random_variables | {
            name: overlay_variables(random_variables[name], value)
            for name, value in variables.items()
        }
    if variables.shape != random_variables.shape:
        raise JaxcnnError(
            f"a layer of the weights has shape {variables.shape}, but this size requires "
            f"{random_variables.shape}; use the size of the earlier run"
        )
    return variables
