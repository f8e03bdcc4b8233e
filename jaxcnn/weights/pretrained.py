"""Pretrained weights, downloaded or from a user's file, validated against the expected shapes."""

from pathlib import Path

import numpy as np

from jaxcnn.errors import JaxcnnError
from jaxcnn.types import PathLike
from jaxcnn.weights.download import download_weights
from jaxcnn.weights.pytorch import Tensors, read_state_dict

# The number of leading keys that locate a network in a file. Few enough that a network of another
# depth is found too, so that the error names the first tensor that differs.
_SIGNATURE_LENGTH = 8


def read_weights(
    network: str, weights: PathLike | None, shapes: dict[str, tuple[int, ...]], prefix: str = ""
) -> Tensors:
    """Return the tensors that `shapes` names, with kernels in Flax's layout as in `shapes`.

    All the names in torchvision's file start with `prefix`. A user's file may omit it.
    """
    path = Path(weights) if weights else download_weights(network)
    description = f"Hugging Face's {network}" if "dino" in network else f"torchvision's {network}"
    signature = [name.removeprefix(prefix) for name in shapes][:_SIGNATURE_LENGTH]
    state_dict = read_state_dict(path, signature)
    if not state_dict:
        keys = ", ".join(prefix + key for key in signature[:3])
        raise JaxcnnError(f"{path} is not {description}: expected the keys {keys}, ...")
    tensors = {}
    for name, shape in shapes.items():
        tensor = state_dict.get(name.removeprefix(prefix))
        if tensor is None:
            raise JaxcnnError(f"{path} is not {description}: it has no tensor {name}")
        expected_shape = (shape[3], shape[2], *shape[:2]) if len(shape) == 4 else shape
        expected_shape = shape[::-1] if len(shape) == 2 else expected_shape
        if tensor.shape != expected_shape:
            raise JaxcnnError(
                f"{path} is not {description}: tensor {name} has shape {tensor.shape}, "
                f"expected {expected_shape}"
            )
        if not np.isfinite(tensor).all():
            raise JaxcnnError(f"weights {path} are damaged: {name} is not finite")
        if tensor.ndim == 4 and not tensor.any():
            raise JaxcnnError(f"weights {path} are damaged: {name} is all zeros")
        tensor = tensor.T if tensor.ndim == 2 else tensor
        tensors[name] = tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor
    return tensors
