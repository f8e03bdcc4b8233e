"""ResNet-50, DINOv2 and Grad-CAM, compared with PyTorch."""

import jax
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from transformers import Dinov2Config, Dinov2Model

import jaxcnn
from jaxcnn.classify.classifier import Classifier
from jaxcnn.classify.config import Architecture
from jaxcnn.classify.initial_weights import nest_variables
from jaxcnn.data.dataset import Origin
from jaxcnn.images.pixels import convert_to_uint8
from jaxcnn.models.dinov2 import Dinov2
from jaxcnn.models.layers import normalize_imagenet
from jaxcnn.models.resnet import ResNet
from jaxcnn.weights.trunks import load_trunk
from tests.support import assert_close, convert_to_torch, create_scene
from torch_reference.resnet import create_resnet50_backbone


def randomize_state(network):
    for tensor in network.state_dict().values():
        if tensor.ndim != 4 and tensor.is_floating_point():
            tensor += 0.2 * torch.rand_like(tensor) - 0.1
    return network.eval()


def test_resnet50_matches_pytorch():
    torch.manual_seed(0)
    network = randomize_state(create_resnet50_backbone(width=4))
    save_file(network.state_dict(), "a.safetensors")
    trunk = ResNet("resnet50", (4, 8, 16, 32), backend=jaxcnn.select_backend("cpu", "float32"))
    image = create_scene(70, 45)[None]
    actual = jax.jit(trunk.apply)(load_trunk("resnet50", trunk, "a.safetensors"), image)
    assert_close(actual, network(convert_to_torch(normalize_imagenet(image))).mean((2, 3)).detach())


def test_dinov2_matches_transformers():
    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=128, num_attention_heads=2, image_size=518)
    network = randomize_state(Dinov2Model(config))
    network.save_pretrained(".")
    trunk = Dinov2(128)
    image = create_scene(45, 70)[None]
    actual = jax.jit(trunk.apply)(load_trunk("dinov2-small", trunk, "model.safetensors"), image)
    tokens = network(convert_to_torch(normalize_imagenet(image))).last_hidden_state.detach()
    assert_close(actual, torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1), 1e-4)


def test_grad_cam_matches_pytorch(resnet, run_cli):
    backbone, path = resnet
    kernel = np.random.default_rng(0).normal(size=(512, 2)).astype(np.float32)
    kernel[:, 1] = np.abs(kernel[:, 1]) - 0.7
    head = {"params": {"logits": {"kernel": kernel, "bias": np.zeros(2, np.float32)}}}
    variables = nest_variables(trunk=load_trunk("resnet18", ResNet(), path), head=head)
    architecture = Architecture(network="resnet18", pretrained=True, size=96).resolve_defaults()
    classifier = Classifier(architecture, variables, ("a", "b"), Origin("", 0, 0), "stretch")
    pixels = convert_to_uint8(create_scene(96, 96, 1))

    features = backbone(convert_to_torch(normalize_imagenet(pixels / np.float32(255))))
    logits = features.mean((2, 3)) @ torch.tensor(kernel)
    (gradient,) = torch.autograd.grad(logits[0, 1], features)
    expected = (gradient.mean((2, 3), keepdim=True) * features).sum(1)[0].relu().detach()
    explanation = jaxcnn.explain(classifier, pixels, "b")
    assert_close(explanation.heatmap, expected / expected.max(), 1e-3)
    assert explanation.probability == pytest.approx(logits.softmax(1)[0, 1].item(), rel=1e-3)
    assert jaxcnn.explain(classifier, pixels).class_name == "ab"[logits.argmax()]

    classifier.save("model.safetensors")
    jaxcnn.save_image(pixels[:50], "a.png")
    assert run_cli("explain", "--model=model.safetensors", "a.png")[0] == 0
    assert jaxcnn.load_image("explanation.png").shape[1] > 640
    assert (
        "no class 'c'" in run_cli("explain", "--model=model.safetensors", "--class=c", "a.png")[2]
    )
