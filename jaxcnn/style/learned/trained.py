"""A trained update network, its model file, and the losses to which it applies."""

from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from jaxcnn.errors import JaxcnnError
from jaxcnn.models.vgg_layers import WIDTHS, get_stride
from jaxcnn.perceptual.loss import Evaluation, LossTerms
from jaxcnn.perceptual.structure import StructureTargets
from jaxcnn.style.learned import network
from jaxcnn.types import PathLike
from jaxcnn.weights import model_file

PACKAGED_MODEL_PATH = Path(__file__).with_name("optimizer.safetensors")


def init_params(key: PRNGKeyArray) -> PyTree:
    size = network.SIZE_MULTIPLE
    image = jnp.zeros((size, size, 3))
    layers = sorted([network.FULL_RESOLUTION_LAYER, *network.LEVEL_WIDTHS])
    features = {
        layer: jnp.zeros((size // get_stride(layer), size // get_stride(layer), width))
        for layer, width in zip(layers, WIDTHS, strict=True)
    }
    evaluation = Evaluation(LossTerms(*jnp.ones(3)), image, features, features)
    structure = StructureTargets(image, jnp.ones(()), image[..., :1])
    hidden = network.init_hidden_state(image)
    variables = network.UpdateNetwork().init(
        key, image, evaluation, structure, jnp.array([size, size]), hidden
    )
    return variables["params"]


@dataclass(frozen=True)
class TrainedOptimizer:
    """The weights of the learned optimizer.

    Attributes:
        params: The Flax parameters.
        vgg_fingerprint: A digest of the VGG weights whose features the network reads.
    """

    params: PyTree
    vgg_fingerprint: str

    def save(self, path: PathLike) -> None:
        """Write a model file for the setting `optimizer_model`, with float16 weights.

        Args:
            path: The output path. An existing file is replaced.

        Raises:
            JaxcnnError: If `path` cannot be written.
        """
        params = jax.tree.map(lambda array: np.asarray(array, np.float16), self.params)
        description = {"kind": "optimizer", "vgg_fingerprint": self.vgg_fingerprint}
        model_file.write_model(path, {"params": params}, description)


def load_optimizer(path: PathLike) -> TrainedOptimizer:
    """Read a model file, or the one in a run directory."""
    path = Path(path, "model.safetensors") if Path(path).is_dir() else Path(path)
    variables, description = model_file.read_model(path, "optimizer")
    variables = jax.tree.map(lambda array: array.astype(np.float32), variables)
    if path != PACKAGED_MODEL_PATH:  # The tests check that one, which saves a trace in every run.
        shapes = jax.tree.map(np.shape, jax.eval_shape(init_params, jax.random.key(0)))
        model_file.check_variables(path, variables, {"params": shapes})
    if not isinstance(description.get("vgg_fingerprint"), str):
        raise JaxcnnError(f"{path} is damaged: its description lacks vgg_fingerprint")
    return TrainedOptimizer(variables["params"], description["vgg_fingerprint"])
