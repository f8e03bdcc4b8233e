"""A lower bound on the memory that training a classifier takes, computed from shapes alone."""

import functools

import jax
import jax.numpy as jnp

from jaxcnn import ops
from jaxcnn.classify.config import TrainConfig
from jaxcnn.classify.networks import build_network
from jaxcnn.models.layers import Conv

# This covers the float32 weights, at least one optimizer moment, and a checkpoint's copy of both.
_BYTES_PER_PARAMETER = 16


def estimate_memory(config: TrainConfig) -> tuple[int, int]:
    """Return the bytes of the training state, and the bytes for each example of a batch.

    Raises:
        JaxcnnError: If `config.size` is too small for the network.
    """
    architecture = config.architecture
    if architecture.network == "custom":
        return 0, 0
    model = build_network(classes=2, backend=ops.REFERENCE_BACKEND, **architecture.model_dump())
    image = jax.ShapeDtypeStruct((1, architecture.size, architecture.size, 3), jnp.float32)
    init = functools.partial(
        model.init, mutable=True, capture_intermediates=lambda module, _: isinstance(module, Conv)
    )
    shapes = jax.eval_shape(init, jax.random.key(0), image)
    parameter_count = sum(leaf.size for leaf in jax.tree.leaves(shapes["params"]))
    if config.freeze != "none":  # Frozen blocks store no activations.
        return 4 * parameter_count, image.size
    activation_count = sum(leaf.size for leaf in jax.tree.leaves(shapes["intermediates"]))
    return _BYTES_PER_PARAMETER * parameter_count, 4 * activation_count
