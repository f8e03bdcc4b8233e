"""Prediction and transfer learning in plain PyTorch. Each command prints its result as JSON.

predict MODEL IMAGE_OR_DIRECTORY
    Prints the label of each image. MODEL is a jaxcnn model file of the tutorial's classifier.
transfer NETWORK WEIGHTS DATA_DIRECTORY
    Trains a linear head on resnet18, resnet50 or dinov2-small, and prints its test accuracy.
"""

import functools
import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy

from benchmarks.torch_execution import DEVICE
from torch_reference.classifier import create_tutorial_cnn
from torch_reference.dinov2 import extract_dinov2_features
from torch_reference.imagenet import IMAGENET_MEAN, IMAGENET_STD
from torch_reference.resnet import create_resnet18_backbone, create_resnet50_backbone

_STORED_LAYER_NAMES = (
    "trunk/conv1_1",
    "trunk/conv1_2",
    "trunk/conv2_1",
    "trunk/conv2_2",
    "head/hidden1",
    "head/logits",
)


def _load_image_batch(paths: list[Path], image_size: int) -> torch.Tensor:
    images = [Image.open(path).convert("RGB").resize((image_size, image_size)) for path in paths]
    return torch.from_numpy(np.stack(images)).to(DEVICE).permute(0, 3, 1, 2).contiguous() / 255


def _split_into_batches(paths: list[Path], batch_size: int) -> list[list[Path]]:
    return [paths[offset : offset + batch_size] for offset in range(0, len(paths), batch_size)]


@torch.no_grad()
def predict_labels(model_path: str, input_path: str) -> list[int]:
    model = create_tutorial_cnn().eval()
    stored_tensors = load_file(model_path)
    weighted_layers = [layer for layer in model if hasattr(layer, "weight")]
    for name, layer in zip(_STORED_LAYER_NAMES, weighted_layers, strict=True):
        kernel = stored_tensors[f"params/{name}/kernel"]
        if name == "head/hidden1":  # jaxcnn flattens the feature map in channels-last order.
            kernel = kernel.reshape(8, 8, 64, -1)
        kernel = kernel.permute(3, 2, 0, 1) if kernel.ndim == 4 else kernel.T
        layer.weight.copy_(kernel.reshape_as(layer.weight))
        layer.bias.copy_(stored_tensors[f"params/{name}/bias"])
    model.to(DEVICE)
    source = Path(input_path)
    image_paths = sorted(source.iterdir()) if source.is_dir() else [source]
    label_batches = [
        model(_load_image_batch(batch_paths, 32)).argmax(1)
        for batch_paths in _split_into_batches(image_paths, 64)
    ]
    return torch.cat(label_batches).tolist()


def _load_backbone(network: str, weights_path: str) -> Callable[[torch.Tensor], torch.Tensor]:
    tensors = load_file(weights_path, str(DEVICE))
    if network == "dinov2-small":
        return functools.partial(extract_dinov2_features, tensors)
    create_backbone = (
        create_resnet50_backbone if network == "resnet50" else create_resnet18_backbone
    )
    backbone = create_backbone().eval().requires_grad_(False).to(DEVICE)
    backbone.load_state_dict({key: tensors[key] for key in backbone.state_dict()})
    return lambda images: backbone(images).mean((2, 3))


def train_linear_head(network: str, weights_path: str, data_directory: str) -> float:
    """Train a linear head on the frozen backbone, and return its accuracy on the `val` split."""
    backbone = _load_backbone(network, weights_path)
    mean = torch.tensor(IMAGENET_MEAN, device=DEVICE)[:, None, None]
    std = torch.tensor(IMAGENET_STD, device=DEVICE)[:, None, None]
    class_names = sorted(path.name for path in Path(data_directory, "train").iterdir())

    def extract_features(split: str) -> tuple[torch.Tensor, torch.Tensor]:
        paths = sorted(Path(data_directory, split).glob("*/*"))
        image_batches = (
            (_load_image_batch(batch_paths, 224) - mean) / std
            for batch_paths in _split_into_batches(paths, 16)
        )
        class_indices = [class_names.index(path.parent.name) for path in paths]
        labels = torch.tensor(class_indices, device=DEVICE)
        features = torch.cat([backbone(images) for images in image_batches])
        return features, labels

    train_features, train_labels = extract_features("train")
    test_features, test_labels = extract_features("val")
    torch.manual_seed(0)
    head = torch.nn.Linear(train_features.shape[1], len(class_names), device=DEVICE)
    optimizer = torch.optim.Adam(head.parameters(), lr=3e-3)
    for _ in range(20):
        for batch_indices in torch.randperm(len(train_labels)).split(16):
            optimizer.zero_grad()
            logits = head(train_features[batch_indices])
            cross_entropy(logits, train_labels[batch_indices]).backward()
            optimizer.step()
    return (head(test_features).argmax(1) == test_labels).float().mean().item()


COMMANDS = {"predict": predict_labels, "transfer": train_linear_head}

if __name__ == "__main__":
    command, *arguments = sys.argv[1:]
    print(json.dumps(COMMANDS[command](*arguments)))
