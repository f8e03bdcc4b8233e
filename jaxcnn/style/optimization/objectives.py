"""The loss and the optimizer of a content image at one size, from the inputs that all share."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from jaxcnn import ops
from jaxcnn.images.pixels import Size
from jaxcnn.perceptual.loss import Objective
from jaxcnn.perceptual.objective import create_objective
from jaxcnn.perceptual.whitening import compute_damping_matrices
from jaxcnn.storage.digest import compute_digest
from jaxcnn.style import faces, pyramid
from jaxcnn.style.buckets import Bucket, select_bucket, uses_buckets
from jaxcnn.style.compositing import Compositor, create_structure_targets
from jaxcnn.style.config import StyleConfig
from jaxcnn.style.inputs import SharedInputs
from jaxcnn.style.optimization.cache import StyleCache, get_cached_value
from jaxcnn.style.optimization.networks import FrozenNetworks
from jaxcnn.style.optimization.step import Stepper
from jaxcnn.style.optimization.styles import StyleSet, StyleTargets


@dataclass(frozen=True)
class ObjectiveFactory:
    inputs: SharedInputs
    styles: StyleSet
    networks: FrozenNetworks
    backend: ops.Backend
    shared_cache: StyleCache | None = None

    @property
    def config(self) -> StyleConfig:
        return self.inputs.config

    @property
    def expects_many_calls(self) -> bool:
        """Whether more compiled programs are worth their time."""
        return self.shared_cache is not None or self.config.has_one_shape

    def is_learned(self, size: Size) -> bool:
        """Return whether the learned optimizer applies to an image of `size`."""
        if self.config.optimizer != "learned" or self.networks.optimizer is None:
            return False
        return select_bucket(size, self.config, self.backend).padded_size is not None

    def select_optimizer(self, size: Size) -> str:
        is_replaced = self.config.optimizer == "learned" and not self.is_learned(size)
        return "lbfgs" if is_replaced else self.config.optimizer

    def select_bucket(self, size: Size, capacity: Size | None = None) -> Bucket:
        if self.is_learned(size) or uses_buckets(self.config, self.backend):
            return select_bucket(size, self.config, self.backend, capacity=capacity)
        return Bucket(size)

    def detect_faces(self, content_image: np.ndarray) -> list[faces.Face]:
        if not (self.config.has_structure_term and self.config.face_weight > 0):
            return []
        if self.shared_cache is None:
            return faces.detect_faces(content_image)
        key = ("faces", compute_digest(content_image))
        return get_cached_value(self.shared_cache, key, lambda: faces.detect_faces(content_image))

    def create_objective(
        self,
        compositor: Compositor,
        bucket: Bucket,
        style_targets: StyleTargets,
        detail_weights: np.ndarray,
        *,
        strength: float | None = None,
        is_repeated: bool = False,
    ) -> Objective:
        """Return the loss of the image of `compositor`, laid out in `bucket`.

        `strength` replaces that of the config. `is_repeated` is as in `create_objective`.
        """
        config = self.config
        content_image = jnp.asarray(bucket.pad(compositor.target_image))
        regions = compositor.loss_regions
        structure = None
        if self.is_learned(bucket.size) or config.edge_weight or detail_weights.any():
            structure = create_structure_targets(content_image, bucket.pad(detail_weights), config)
        objective = create_objective(
            self.networks.get_prepared_vgg(bucket.is_transposed),
            content_image,
            style_targets.moments,
            config,
            self.backend,
            strength=strength or config.strength,
            regions=None if regions is None else bucket.pad(regions),
            structure=structure,
            valid_size=bucket.valid_size,
            whitening_matrices=style_targets.whitening_matrices,
            is_repeated=is_repeated or self.expects_many_calls,
        )
        if not config.gram_damping or config.scaling == "relative":
            return objective
        matrices = compute_damping_matrices(objective.style_targets, config.gram_damping)
        return objective._replace(damping_matrices=matrices)

    def create_stepper(self, objective: Objective, bucket: Bucket) -> Stepper:
        optimizer = self.select_optimizer(bucket.size)
        learned_params = None
        if optimizer == "learned":
            learned_params = self.networks.get_optimizer_params(bucket.is_transposed)
        # Only these stages have too few steps to remove the speckles that their first ones cause.
        limits_update = (
            optimizer != self.config.optimizer and max(bucket.size) > pyramid.PREVIEW_LENGTH
        )
        return Stepper(
            objective,
            self.backend,
            self.config.learning_rate,
            learned_params,
            limits_update,
            self.expects_many_calls,
        )
