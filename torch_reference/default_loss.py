"""The loss of jaxcnn's `default` style recipe in plain PyTorch, for an image without faces."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch.nn.functional import pad

from torch_reference.imagenet import IMAGENET_MEAN, IMAGENET_STD

_STYLE_WEIGHTS_BY_LAYER_INDEX = {1: 8, 6: 6, 11: 4, 18: 2, 25: 1}  # relu1_1 to relu5_1
_CONTENT_LAYER_INDEX = 20  # relu4_2
_STRUCTURE_WEIGHTS_BY_LEVEL = ((0, 0, 0.25), (5, 0, 1), (5, 0, 1), (5, 0.1, 1), (5, 0.3, 0.5))


class LossTerms(NamedTuple):
    """The terms of the loss, each already multiplied by its weight."""

    content: torch.Tensor
    style: torch.Tensor
    smoothness: torch.Tensor


class _Moments(NamedTuple):
    mean: torch.Tensor
    covariance: torch.Tensor


class _StyleTarget(NamedTuple):
    mean: torch.Tensor
    covariance: torch.Tensor
    whitening_matrix: torch.Tensor
    energy: torch.Tensor


def _disable_autocast(device: torch.device) -> AbstractContextManager[Any]:
    """Compute in float32, because bfloat16 rounding would dominate a difference of covariances."""
    return torch.autocast(device.type, enabled=False)


def _compute_smoothness_loss(image: torch.Tensor) -> torch.Tensor:
    """Return the squared total variation plus a penalty on isolated bright or dark spots.

    A spot is a position where the Hessian of the blurred gray image has a positive determinant.
    """
    total_variation = sum(image.diff(dim=dim).square().sum() for dim in (2, 3)) / image.numel()
    gray = pad(image.mean(1), (2,) * 4, "reflect")[0]
    gray = (gray[:-2] + 2 * gray[1:-1] + gray[2:]) / 4
    gray = (gray[:, :-2] + 2 * gray[:, 1:-1] + gray[:, 2:]) / 4
    hessian_xy = (gray[2:, 2:] - gray[2:, :-2] - gray[:-2, 2:] + gray[:-2, :-2]) / 4
    hessian_yy = gray.diff(n=2, dim=0)[:, 1:-1]
    hessian_xx = gray.diff(n=2, dim=1)[1:-1]
    spot_response = (hessian_yy * hessian_xx - hessian_xy**2).relu()
    return total_variation + (20 * spot_response + 6000 * spot_response**2).mean()


def compute_structure_loss(
    image: torch.Tensor, content_image: torch.Tensor, detail_weights: torch.Tensor
) -> torch.Tensor:
    """Return the cost of lost edge contrast, changed chroma and changed weighted details."""
    taps = image.new_tensor([1, 3, 3, 1]) / 8
    planes = torch.cat([image, content_image, detail_weights], 1)
    kernel = taps.outer(taps).expand(7, 1, 4, 4)
    loss = 0
    for edge_weight, chroma_weight, detail_weight in _STRUCTURE_WEIGHTS_BY_LEVEL:
        differences = torch.stack([planes[0].diff(dim=1)[..., :-1], planes[0].diff(dim=2)[:, :-1]])
        actual = differences[:, :3].flatten(0, 1)
        expected = differences[:, 3:6].flatten(0, 1)
        direction = expected / (expected.square().sum(0) + 1e-4).sqrt()
        required_contrast = (expected * direction).sum(0).clamp(max=0.2)
        lost_contrast = (required_contrast - (actual * direction).sum(0)).relu()
        change = differences[:, :3] - differences[:, 3:6]
        chroma_change = change - change.mean(1, keepdim=True)
        loss += edge_weight * lost_contrast.square().mean()
        loss += chroma_weight * chroma_change.square().sum((0, 1)).mean()
        loss += detail_weight * (planes[0, 6, 1:, 1:] * change.square().sum((0, 1))).mean()
        if min(planes.shape[2:]) < 6:
            break
        with _disable_autocast(image.device):
            planes = torch.conv2d(planes, kernel, stride=2, groups=7)
    return loss


def _create_style_target(moments: _Moments) -> _StyleTarget:
    mean, covariance = moments
    eigenvalues, eigenvectors = torch.linalg.eigh(covariance)
    energy = covariance.trace() + mean.square().sum()
    with _disable_autocast(mean.device):
        scales = (eigenvalues.clamp(0) + energy / len(mean)).rsqrt()
        whitening_matrix = (eigenvectors * scales) @ eigenvectors.T
    return _StyleTarget(mean, covariance, whitening_matrix, energy)


def create_loss_function(
    vgg: torch.nn.Sequential, content_image: torch.Tensor, style_image: torch.Tensor
) -> Callable[[torch.Tensor], LossTerms]:
    """Return a function that computes the loss terms of an image of shape (1, 3, height, width)."""
    input_mean = content_image.new_tensor(IMAGENET_MEAN)[:, None, None]
    input_std = content_image.new_tensor(IMAGENET_STD)[:, None, None]
    style_weights = list(_STYLE_WEIGHTS_BY_LAYER_INDEX.values())

    def extract_features(image: torch.Tensor) -> tuple[torch.Tensor, list[_Moments]]:
        x = pad((image - input_mean) / input_std, (1,) * 4, "replicate")
        x = torch.conv2d(x, vgg[0].weight, vgg[0].bias)
        layer_moments = []
        for index in range(1, max(_STYLE_WEIGHTS_BY_LAYER_INDEX) + 1):
            layer = vgg[index]
            x = x.relu_() if isinstance(layer, torch.nn.ReLU) else layer(x)
            if index == _CONTENT_LAYER_INDEX:
                content_features = x.float()
            if index in _STYLE_WEIGHTS_BY_LAYER_INDEX:
                flat_features = x[0].flatten(1).float()
                with _disable_autocast(image.device):
                    mean = flat_features.mean(1)
                    gram_matrix = flat_features @ flat_features.T
                covariance = gram_matrix / flat_features.shape[1] - mean.outer(mean)
                layer_moments.append(_Moments(mean, covariance))
        return content_features, layer_moments

    content_target = extract_features(content_image)[0]
    style_targets = [_create_style_target(moments) for moments in extract_features(style_image)[1]]

    def compute_loss_terms(image: torch.Tensor) -> LossTerms:
        content_features, layer_moments = extract_features(image)
        content_error = (content_features - content_target).square().sum()
        content_loss = 0.012 * content_error / content_target.square().sum()
        content_loss += compute_structure_loss(image, content_image, torch.zeros_like(image[:, :1]))
        style_loss = 0
        for weight, moments, target in zip(
            style_weights, layer_moments, style_targets, strict=True
        ):
            with _disable_autocast(image.device):
                whitened_delta = target.whitening_matrix @ (moments.covariance - target.covariance)
            mean_error = (moments.mean - target.mean).square().sum()
            covariance_error = (whitened_delta * whitened_delta.T).sum() / 4
            style_error = mean_error + covariance_error
            style_loss += weight / sum(style_weights) * style_error / target.energy
        return LossTerms(content_loss, style_loss, 0.7 * _compute_smoothness_loss(image))

    return compute_loss_terms
