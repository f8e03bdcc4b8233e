"""Similarity of a result to its content image by DINOv2's features, which no loss optimizes."""

import functools

import numpy as np
import torch
from transformers import Dinov2Model

from torch_reference.imagenet import IMAGENET_MEAN, IMAGENET_STD

_INPUT_SIZE = (224, 224)


@functools.cache
def _load_model() -> Dinov2Model:
    return Dinov2Model.from_pretrained("facebook/dinov2-small").eval()


@torch.no_grad()
def _compute_token_similarities(first: np.ndarray, second: np.ndarray) -> torch.Tensor:
    """Return the cosine similarity of the class tokens, followed by that of each patch."""
    images = (np.stack([first, second]) - IMAGENET_MEAN) / IMAGENET_STD
    inputs = torch.from_numpy(images).float().permute(0, 3, 1, 2)
    inputs = torch.nn.functional.interpolate(inputs, _INPUT_SIZE, mode="bicubic", antialias=True)
    return torch.cosine_similarity(*_load_model()(inputs).last_hidden_state, dim=-1)


def compute_patch_similarity(content_image: np.ndarray, image: np.ndarray) -> float:
    return _compute_token_similarities(content_image, image)[1:].mean().item()


def compute_face_similarity(
    content_image: np.ndarray,
    image: np.ndarray,
    center: tuple[float, float],
    size: tuple[float, float],
) -> float:
    """Compare the crops of one face, whose `center` and `size` are fractions of the image."""
    crop = tuple(
        slice(max(0, round((middle - extent / 2) * length)), round((middle + extent / 2) * length))
        for middle, extent, length in zip(center, size, image.shape[:2], strict=True)
    )
    return _compute_token_similarities(content_image[crop], image[crop])[0].item()
