"""jaxcnn's model file: safetensors, with a JSON description under the metadata key "jaxcnn"."""

import contextlib
import json
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy
from flax import traverse_util

from jaxcnn.errors import JaxcnnError
from jaxcnn.storage.files import write_bytes
from jaxcnn.types import PathLike

FORMAT_VERSION = 2
# The name and a usage hint of each kind of model, for error messages.
_KIND_DESCRIPTIONS = {
    "classifier": ("classifier", "use it with predict or load_model"),
    "generator": ("generator", "use it as the model of stylize, or with load_generator"),
    "optimizer": ("learned optimizer", "use it as the optimizer_model of stylize"),
}


def write_model(path: PathLike, variables: dict[str, Any], description: dict[str, Any]) -> None:
    flat_variables = traverse_util.flatten_dict(variables, sep="/")
    tensors = {name: np.asarray(array, order="C") for name, array in flat_variables.items()}
    metadata = {"jaxcnn": json.dumps({"format_version": FORMAT_VERSION, **description})}
    write_bytes(path, safetensors.numpy.save(tensors, metadata))


def read_kind(path: PathLike) -> object:
    """Return the kind of model that `path` claims to hold, or None if it is not a model file."""
    errors = (AttributeError, KeyError, OSError, ValueError, safetensors.SafetensorError)
    with contextlib.suppress(*errors), safetensors.safe_open(path, "numpy") as file:
        return json.loads((file.metadata() or {})["jaxcnn"]).get("kind", "classifier")
    return None


def read_model(path: PathLike, kind: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the Flax variables and the description. The file must contain a model of `kind`."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            description = json.loads((file.metadata() or {})["jaxcnn"])
            if description["format_version"] > FORMAT_VERSION:
                raise JaxcnnError(f"{path} comes from a newer jaxcnn; upgrade to open it")
            stored_kind = description.get("kind", kind)
            if stored_kind != kind:
                stored_name, hint = _KIND_DESCRIPTIONS[stored_kind]
                expected_name, _ = _KIND_DESCRIPTIONS[kind]
                raise JaxcnnError(f"{path} contains a {stored_name}, not a {expected_name}; {hint}")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (KeyError, TypeError, ValueError):
        raise JaxcnnError(f"{path} is not a jaxcnn model file") from None
    except (OSError, safetensors.SafetensorError) as error:
        raise JaxcnnError(f"cannot read model {path}: {error}") from error
    return traverse_util.unflatten_dict(tensors, sep="/"), description


def check_variables(
    path: PathLike, variables: dict[str, Any], expected_shapes: dict[str, Any]
) -> None:
    """Raise a JaxcnnError unless `variables` are finite float32 arrays of `expected_shapes`."""
    if mismatch := find_shape_mismatch(variables, expected_shapes):
        raise JaxcnnError(f"{path} is damaged: {mismatch}")
    for name, tensor in traverse_util.flatten_dict(variables, sep="/").items():
        if tensor.dtype != np.float32:
            raise JaxcnnError(
                f"{path} is damaged: tensor {name!r} has dtype {tensor.dtype}, expected float32"
            )
        if not np.isfinite(tensor).all():
            raise JaxcnnError(f"{path} is damaged: tensor {name!r} is not finite")


def find_shape_mismatch(variables: dict[str, Any], expected_shapes: dict[str, Any]) -> str | None:
    actual_shapes = jax.tree.map(np.shape, variables)
    if actual_shapes == expected_shapes:
        return None
    actual = traverse_util.flatten_dict(actual_shapes, sep="/")
    expected = traverse_util.flatten_dict(expected_shapes, sep="/")
    for name, expected_shape in expected.items():
        if name not in actual:
            return f"tensor {name!r} is missing"
        if actual[name] != expected_shape:
            return f"tensor {name!r} has shape {actual[name]}, expected {expected_shape}"
    for name in actual:
        if name not in expected:
            return f"tensor {name!r} is not part of its architecture"
    return "its tensors do not match its architecture"
