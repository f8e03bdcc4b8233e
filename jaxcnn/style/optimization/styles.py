"""The style images of pixel optimization, and the loss targets that they give at each stage."""

import functools
from collections.abc import Callable, Hashable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcnn import ops
from jaxcnn.images.pixels import Size, get_size, split_alpha
from jaxcnn.ops.compilation import TopLevelProgram
from jaxcnn.perceptual.objective import compute_style_moments
from jaxcnn.perceptual.statistics import LayerArrays, LayerMoments
from jaxcnn.perceptual.whitening import compute_whitening_matrices
from jaxcnn.storage.digest import compute_digest
from jaxcnn.style import color, pyramid
from jaxcnn.style.buckets import Bucket, select_bucket, uses_buckets
from jaxcnn.style.compositing import resize_for_stage
from jaxcnn.style.inputs import SharedInputs
from jaxcnn.style.optimization.cache import StyleCache, T, get_cached_value
from jaxcnn.style.optimization.networks import FrozenNetworks

# Besides the networks and the size, these settings determine a style's moments.
_MOMENTS_SETTING_NAMES = {
    "normalize",
    "padding",
    "pooling",
    "preserve_color",
    "square",
    "style_layers",
}


class StyleTargets(NamedTuple):
    moments: LayerMoments
    whitening_matrices: LayerArrays | None  # None if they depend on the content image.


@functools.partial(TopLevelProgram, workload="trivial")
def _combine_moments(moments: list[LayerMoments], weights: np.ndarray) -> LayerMoments:
    """Return one region for each row of `weights`. This does not wait for the device."""
    return jax.tree.map(
        lambda *arrays: jnp.tensordot(weights, jnp.concatenate(arrays), 1, precision="highest"),
        *moments,
    )


class StyleSet:
    """Style images whose moments are cached by size."""

    def __init__(
        self,
        images: list[np.ndarray],
        inputs: SharedInputs,
        networks: FrozenNetworks,
        backend: ops.Backend,
        cache: StyleCache,
    ) -> None:
        self.images = images
        self._inputs = inputs
        self._networks = networks
        self._backend = backend
        self._cache = cache
        settings = inputs.config.model_dump(include=_MOMENTS_SETTING_NAMES)
        self._digests = [compute_digest(image, settings) for image in images]

    def _get_cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        if self._inputs.config.preserve_color == "recolor":  # It depends on the content image.
            return compute()
        return get_cached_value(self._cache, (self._networks, key), compute)

    def compute_targets(
        self, content_image: np.ndarray, stage_size: Size, capacity: Size
    ) -> StyleTargets:
        """Return one target per style if each has its own mask, or else the blend of all styles.

        The styles are padded as for a stage of size `capacity`, which is at least `stage_size`.
        """
        config = self._inputs.config
        style_count = len(self.images)
        keys = []
        style_moments = []
        for index, digest in enumerate(self._digests):
            bucket = self._select_bucket(index, stage_size, capacity)
            keys.append((digest, bucket))
            compute = functools.partial(
                self._compute_moments, index, content_image, stage_size, bucket
            )
            style_moments.append(self._get_cached(keys[-1], compute))
        weights = np.eye(style_count, dtype=np.float32)
        if len(self._inputs.masks) <= 1:
            weights = self._inputs.compute_blend_weights(style_count)[None]
        moments = _combine_moments(style_moments, weights)
        if config.scaling != "relative" or config.strength < 1:
            return StyleTargets(moments, None)
        key = (*keys, weights.tobytes())
        return StyleTargets(
            moments, self._get_cached(key, lambda: compute_whitening_matrices(moments))
        )

    def prepare_image(
        self, style_index: int, content_image: np.ndarray, stage_size: Size
    ) -> np.ndarray:
        """Return a style image at its size for a stage, with the colors of `preserve_color`."""
        config = self._inputs.config
        image = self.images[style_index]
        size = pyramid.compute_style_size(get_size(image), stage_size, config)
        image = resize_for_stage(image, size, config)
        if config.preserve_color == "luminance":
            return color.convert_to_gray(image)
        if config.preserve_color == "recolor":
            return color.match_colors(image, content_image)
        return image

    def _select_bucket(self, style_index: int, stage_size: Size, capacity: Size) -> Bucket:
        config = self._inputs.config
        size, style_capacity = (
            pyramid.compute_style_size(get_size(self.images[style_index]), size, config)
            for size in (stage_size, capacity)
        )
        if not uses_buckets(config, self._backend):
            return Bucket(size)
        return select_bucket(
            size, config, self._backend, capacity=style_capacity, is_single_pass=True
        )

    def _compute_moments(
        self, style_index: int, content_image: np.ndarray, stage_size: Size, bucket: Bucket
    ) -> LayerMoments:
        style_image = self.prepare_image(style_index, content_image, stage_size)
        rgb, alpha = split_alpha(bucket.pad(style_image))
        if bucket.padded_size is None:  # A tiled image needs the faster, prepared kernels.
            variables = self._networks.get_prepared_vgg()
        else:
            variables = self._networks.get_plain_vgg(bucket.is_transposed)
        config = self._inputs.config
        return compute_style_moments(
            variables,
            rgb,
            config,
            self._backend,
            alpha,
            bucket.valid_size,
            is_repeated=config.has_one_shape,
        )
