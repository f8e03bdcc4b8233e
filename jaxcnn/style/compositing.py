"""The initial image of a pyramid stage, and the compositing of its result with the content."""

from typing import Any, Self

import numpy as np

from jaxcnn.images.pixels import Resampling, Size, get_size, resize_image, split_alpha
from jaxcnn.perceptual.objective import compute_content_factor
from jaxcnn.perceptual.structure import StructureTargets
from jaxcnn.style import color, masks
from jaxcnn.style.config import StyleConfig
from jaxcnn.style.faces import Face, compute_face_weights
from jaxcnn.style.inputs import SharedInputs

# Without this much content detail, the coarse stages erase thin structures such as bridge cables.
MIN_DETAIL_FRACTION = 0.25


def resize_for_stage(image: np.ndarray, size: Size, config: StyleConfig) -> np.ndarray:
    """Resize `image` with Lanczos, or bilinearly like the tutorial if `config.square` is set."""
    return resize_image(image, size, Resampling.BILINEAR if config.square else Resampling.LANCZOS)


def create_structure_targets(
    content_image: Any, detail_weights: Any, config: StyleConfig
) -> StructureTargets | None:
    """Return the targets of the structure term at `config.strength`, or None if it is disabled."""
    if not config.has_structure_term:
        return None
    factor = compute_content_factor(config.strength)
    edge_weight: Any = np.float32(factor * config.edge_weight)
    return StructureTargets(content_image, edge_weight, factor * detail_weights)


class Compositor:
    """A content image and its masks, resized to `size`."""

    def __init__(self, content_image: np.ndarray, size: Size, inputs: SharedInputs) -> None:
        self._inputs = inputs
        self.size = size
        self.content_image, self._alpha = split_alpha(
            resize_for_stage(content_image, size, inputs.config)
        )
        self.region_masks = masks.compute_regions(inputs.masks, inputs.keep_mask, size)
        self._luminance_only = inputs.config.preserve_color == "luminance"

    @classmethod
    def stack(cls, content_images: list[np.ndarray], size: Size, inputs: SharedInputs) -> Self:
        """Return the compositor of `content_images`, each resized to `size`, one below another."""
        parts = [cls(image, size, inputs) for image in content_images]
        stacked = parts[0]
        stacked.content_image = np.vstack([part.content_image for part in parts])
        stacked.size = get_size(stacked.content_image)
        if stacked.region_masks is not None:
            stacked.region_masks = np.vstack([stacked.region_masks] * len(parts))
        if any(part._alpha is not None for part in parts):
            opaque = np.ones((*size, 1), np.float32)
            stacked._alpha = np.vstack([opaque if p._alpha is None else p._alpha for p in parts])
        return stacked

    @property
    def target_image(self) -> np.ndarray:
        """The image from which the loss computes its content targets."""
        if self._luminance_only:
            return color.convert_to_gray(self.content_image)
        return self.content_image

    @property
    def loss_regions(self) -> np.ndarray | None:
        """The region weights of the loss, in which transparent pixels belong to no region."""
        if self.region_masks is None:
            return self._alpha
        if self._alpha is None:
            return self.region_masks
        return self.region_masks * self._alpha

    def compute_region_fractions(self) -> np.ndarray:
        """Return the weight of each region at each pixel, normalized to sum to 1."""
        assert self.region_masks is not None
        return self.region_masks / np.maximum(self.region_masks.sum(2, keepdims=True), 1e-6)

    def compute_detail_weights(self, faces: list[Face]) -> np.ndarray:
        """Return the weights with which `faces` and the user's protected regions are preserved."""
        weights = self._inputs.config.face_weight * compute_face_weights(faces, self.size)
        if self._inputs.protect_mask is None:
            return weights
        protected = resize_image(self._inputs.protect_mask, self.size, Resampling.BILINEAR)
        return np.maximum(weights, protected)

    def create_initial_image(self) -> np.ndarray:
        config = self._inputs.config
        if self._inputs.initial_image is not None:
            return resize_image(self._inputs.initial_image, self.size)
        if config.init in ("grey", "gray"):
            return np.full_like(self.content_image, 0.5)
        if config.init == "content":
            return self.target_image
        noise = np.random.default_rng(config.seed).normal(0.5, 0.1, self.content_image.shape)
        noise_fraction = config.init_noise if config.init == "blend" else 1
        image = noise_fraction * noise + (1 - noise_fraction) * self.target_image
        image = image.clip(0, 1)
        return image.astype(np.float32)

    def upsample_result(self, coarse_image: np.ndarray) -> np.ndarray:
        """Upsample the previous stage's result, and add some content detail that its size lacks."""
        target = self.target_image
        detail = target - resize_image(resize_image(target, get_size(coarse_image)), self.size)
        detail_fraction = np.float32(max(MIN_DETAIL_FRACTION, 1 - self._inputs.config.strength))
        return (resize_image(coarse_image, self.size) + detail_fraction * detail).clip(0, 1)

    def composite_result(self, image: np.ndarray) -> np.ndarray:
        """Restore the content image's preserved chroma, unmasked pixels and alpha in `image`."""
        image = resize_image(image, self.size)
        if self._luminance_only:
            image = color.replace_chroma(self.content_image, image)
        if self.region_masks is not None:
            coverage = self.region_masks.sum(2, keepdims=True)
            image = (self.content_image + coverage * (image - self.content_image)).clip(0, 1)
        return image if self._alpha is None else np.dstack([image, self._alpha])
