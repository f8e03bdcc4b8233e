"""The frozen networks of pixel optimization, loaded and converted on first use."""

import functools
from collections.abc import Mapping

import jax
from jaxtyping import PyTree

from jaxcnn import ops
from jaxcnn.errors import JaxcnnError
from jaxcnn.models.vgg import (
    Variables,
    compute_weights_fingerprint,
    prepare_kernels,
    select_required_variables,
)
from jaxcnn.style.buckets import transpose_kernels
from jaxcnn.style.config import StyleConfig
from jaxcnn.style.learned.trained import PACKAGED_MODEL_PATH, TrainedOptimizer, load_optimizer
from jaxcnn.style.optimization.cache import StyleCache
from jaxcnn.types import PathLike
from jaxcnn.weights.vgg import load_vgg


class FrozenNetworks:
    """VGG and the learned optimizer, with original and with transposed kernels."""

    def __init__(
        self, config: StyleConfig, weights: PathLike | Variables | None, backend: ops.Backend
    ) -> None:
        self._config = config
        self._weights = weights
        self._backend = backend
        self._cache: dict[tuple[str, bool], PyTree] = {}
        # A user's file is read at once, so that an invalid one is reported before a download.
        model_path = config.optimizer_model
        self.custom_optimizer = load_optimizer(model_path) if model_path else None

    @functools.cached_property
    def _vgg(self) -> Variables:
        network = self._config.network
        variables = load_vgg(network, self._weights)
        return select_required_variables(variables, network, self._config.layers)

    @functools.cached_property
    def vgg_fingerprint(self) -> str:
        return compute_weights_fingerprint(self._vgg)

    @functools.cached_property
    def optimizer(self) -> TrainedOptimizer | None:
        """The learned optimizer, or None if it does not apply to the settings or to this VGG."""
        if not self._config.allows_learned_steps:
            return None
        optimizer = self.custom_optimizer or load_optimizer(PACKAGED_MODEL_PATH)
        if optimizer.vgg_fingerprint == self.vgg_fingerprint:
            return optimizer
        if self.custom_optimizer:
            raise JaxcnnError(
                f"optimizer_model {self._config.optimizer_model} was trained on other VGG weights"
            )
        return None

    def _orient_params(self, name: str, params: PyTree, is_transposed: bool) -> PyTree:
        key = (name, is_transposed)
        if key not in self._cache:
            self._cache[key] = (transpose_kernels if is_transposed else jax.device_put)(params)
        return self._cache[key]

    def get_plain_vgg(self, is_transposed: bool = False) -> Variables:
        return {"params": self._orient_params("vgg", self._vgg["params"], is_transposed)}

    def get_prepared_vgg(self, is_transposed: bool = False) -> Variables:
        key = ("prepared", is_transposed)
        if key not in self._cache:
            with self._backend.set_matmul_precision():
                self._cache[key] = prepare_kernels(self.get_plain_vgg(is_transposed), self._backend)
        return self._cache[key]

    def get_optimizer_params(self, is_transposed: bool) -> PyTree:
        assert self.optimizer is not None
        return self._orient_params("optimizer", self.optimizer.params, is_transposed)


def get_networks(
    config: StyleConfig,
    weights: PathLike | Variables | None,
    backend: ops.Backend,
    cache: StyleCache,
) -> FrozenNetworks:
    """Return the networks from `cache`, to which they are added if they are new."""
    key = (
        id(weights) if isinstance(weights, Mapping) else weights,  # The networks keep it alive.
        backend,
        *(config.network, config.layers, config.allows_learned_steps, config.optimizer_model),
    )
    if key not in cache.networks:
        cache.networks[key] = FrozenNetworks(config, weights, backend)
    return cache.networks[key]
