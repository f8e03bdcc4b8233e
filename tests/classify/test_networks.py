import math
from functools import partial

import jax
import numpy as np
import optax
import pytest
import torch
from torch import nn

import jaxcnn
from jaxcnn.classify.classifier import compute_variable_shapes
from jaxcnn.classify.config import Architecture
from jaxcnn.classify.optimizers import create_optimizer
from jaxcnn.models.layers import Dropout
from jaxcnn.models.resnet import ResNet
from jaxcnn.models.speedrun import compute_whitening_kernel
from jaxcnn.weights.trunks import load_trunk
from tests.support import assert_close, convert_to_torch, create_scene

KEY = jax.random.key(0)
IMAGES = np.stack([create_scene(32, 32, seed) for seed in range(4)])
NORMALIZED = ((IMAGES - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype(np.float32)


@pytest.mark.parametrize(
    ("network", "size", "classes", "expected_count"),
    [
        ("lenet5", 32, 10, 62_006),  # with three input channels
        ("vgg11", 224, 1000, 132_863_336),
        ("vgg13", 224, 1000, 133_047_848),
        ("vgg16c", 224, 1000, 133_638_952),
        ("vgg16", 224, 1000, 138_357_544),
        ("vgg19", 224, 1000, 143_667_240),
        ("resnet18", 224, 1000, 11_689_512),
    ],
)
def test_parameter_count_matches_published_value(network, size, classes, expected_count):
    shapes = compute_variable_shapes(Architecture(network=network, size=size), classes)["params"]
    leaves = jax.tree.leaves(shapes, is_leaf=lambda node: isinstance(node, tuple))
    assert sum(map(math.prod, leaves)) == expected_count


def test_lenet5_matches_pytorch():
    model = jaxcnn.build_network("lenet5")
    variables = jax.jit(model.init)(KEY, IMAGES)
    x = convert_to_torch(IMAGES)
    for name, conv in sorted(variables["params"]["trunk"].items()):
        kernel, bias = (torch.tensor(np.array(conv[key])) for key in ("kernel", "bias"))
        x = nn.functional.conv2d(x, kernel.permute(3, 2, 0, 1), bias).tanh()
        x = x if name == "conv3_1" else nn.functional.avg_pool2d(x, 2)
    hidden = variables["params"]["head"]["hidden1"]
    output_layer = variables["params"]["head"]["logits"]
    expected = (
        np.tanh(x.flatten(1).numpy() @ hidden["kernel"] + hidden["bias"]) @ output_layer["kernel"]
    )
    assert_close(jax.jit(model.apply)(variables, IMAGES), expected + output_layer["bias"])


def test_pretrained_trunks_match_pytorch(resnet, torch_vgg, weights_file):
    for name, torch_model, variables in [
        ("resnet18", resnet[0], load_trunk("resnet18", ResNet(), resnet[1])),
        ("vgg16", torch_vgg, jaxcnn.load_vgg(weights=weights_file)),
    ]:
        trunk = jaxcnn.build_network(name, pretrained=True, backend=jaxcnn.Backend()).trunk
        expected = torch_model(convert_to_torch(NORMALIZED)).mean((2, 3)).detach()
        assert_close(jax.jit(trunk.apply)(variables, IMAGES), expected)


def test_custom_blocks_train_and_pyramid_pooling_accepts_any_size(pets):
    block_settings = {"padding": "full", "fill": "edge", "pooling": "stochastic", "pyramid": (1, 2)}
    run = jaxcnn.train(data=pets, widths=(4, 4), activation="sigmoid", epochs=1, **block_settings)
    classifier = jaxcnn.load_model(run.folder)
    assert classifier.model.trunk.pooling == "stochastic"
    assert classifier.variables["params"]["head"]["hidden1"]["kernel"].shape == (4 * 5, 512)
    assert classifier(create_scene(19, 50)).shape == (3,)


def test_whitening_decorrelates_patches():
    noisy = NORMALIZED + np.random.default_rng(0).normal(0, 0.5, IMAGES.shape).astype(np.float32)
    outputs = jaxcnn.conv2d(noisy, compute_whitening_kernel(noisy), padding="valid").reshape(-1, 24)
    assert_close(outputs[:, :12].T @ outputs[:, :12] / len(outputs), np.eye(12), 0.01)
    assert_close(outputs[:, 12:], -outputs[:, :12])


def test_batch_statistics_ignore_padding():
    model = jaxcnn.build_network("speedrun", widths=(4, 4, 4), backend=jaxcnn.Backend())
    sgd = optax.sgd(1.0)
    state = jax.jit(partial(jaxcnn.init_state, model, sgd))(IMAGES, KEY)
    train_step = jax.jit(partial(jaxcnn.train_step, model, sgd))
    labels = np.arange(4)
    unpadded = train_step(state, jaxcnn.Batch(IMAGES[:3], labels[:3], np.ones(3)), KEY)
    padded = train_step(state, jaxcnn.Batch(IMAGES, labels, np.float32([1, 1, 1, 0])), KEY)
    jax.tree.map(partial(assert_close, tolerance=1e-4), padded, unpadded)


def test_muon_update_orthogonalizes_gradient_and_renormalizes_kernel():
    rng = np.random.default_rng(0)
    kernel, gradient = rng.normal(size=(2, 3, 3, 8, 6)).astype(np.float32)
    optimizer = create_optimizer(jaxcnn.TrainConfig(network="speedrun").resolve_defaults(), 1, 64)
    update, _ = optimizer.update([gradient], optimizer.init([kernel]), [kernel])
    left, values, right = np.linalg.svd(gradient.reshape(-1, 6), full_matrices=False)
    values /= np.linalg.norm(values)
    for _ in range(3):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    step = -0.12 * (left * values @ right).reshape(kernel.shape)
    assert_close(kernel + update[0], kernel * 6**0.5 / np.linalg.norm(kernel) + step)


@pytest.mark.parametrize(
    ("freeze", "expected_updated"), [("all", set()), ("block3", {"layer4.0", "layer4.1"})]
)
def test_transfer_learning_updates_only_unfrozen_layers(resnet, pets, freeze, expected_updated):
    settings = {"data": pets, "weights": resnet[1], "size": 32, "epochs": 2}
    run = jaxcnn.train("transfer", freeze=freeze, **settings)
    classifier = jaxcnn.load_model(run.folder)
    for collection, pretrained in load_trunk("resnet18", ResNet(), resnet[1]).items():
        is_unchanged = jax.tree.map(
            np.array_equal, pretrained, classifier.variables[collection]["trunk"]
        )
        assert {
            name for name in is_unchanged if not jax.tree.all(is_unchanged[name])
        } == expected_updated
    result = jaxcnn.evaluate(classifier, pets)
    loss = -np.log(result.probabilities[np.arange(5), result.split.labels]).mean()
    assert loss == pytest.approx(run.history[-1]["test_loss"], rel=1e-3)


@pytest.mark.parametrize("rate", [0.25, 0.5])
def test_dropout_zeroes_channels_independently_at_rate_and_preserves_mean(rate):
    outputs = np.array(
        Dropout(rate).apply({}, np.ones((20_000, 7)), train=True, rngs={"dropout": KEY})
    )
    np.testing.assert_allclose((outputs == 0).mean(0), rate, atol=0.015)
    np.testing.assert_allclose(outputs.mean(0), 1, atol=0.03)
    np.testing.assert_allclose(np.corrcoef(outputs.T), np.eye(7), atol=0.03)


@pytest.mark.parametrize(
    ("widths", "residual", "stem_stride", "convolution"),
    [
        ([4, 6, 8], False, 1, "direct"),
        ([4, 6, 8], True, 1, "direct"),
        ([4, 8], False, 2, "winograd"),
    ],
)
def test_speedrun_matches_pytorch_in_training_mode(widths, residual, stem_stride, convolution):
    settings = {"widths": widths, "residual": residual, "stem_stride": stem_stride}
    model = jaxcnn.build_network("speedrun", backend=jaxcnn.Backend(convolution), **settings)
    images = np.random.default_rng(0).random((4, 32, 32, 3), np.float32)
    variables = jax.tree.map(np.array, jax.jit(model.init)(jax.random.key(0), images))
    params = variables["params"]["trunk"]
    for layer in params.values():
        for values in layer.values() if isinstance(layer, dict) else ():
            values += np.random.default_rng(1).normal(0, 0.2, values.shape)
    actual, _ = jax.jit(partial(model.apply, train=True, mutable=["batch_stats"]))(
        variables, images
    )

    functional = torch.nn.functional
    gelu = partial(functional.gelu, approximate="tanh")

    def convolve(x, kernel, padding=1, stride=1):
        return functional.conv2d(x, torch.tensor(kernel).permute(3, 2, 0, 1), None, stride, padding)

    def apply_layer(x, name, pool_size=1):
        x = functional.max_pool2d(convolve(x, params[f"conv{name}"]["kernel"]), pool_size)
        bias = torch.tensor(params[f"norm{name}"]["bias"])
        return functional.batch_norm(x, None, None, bias=bias, training=True)

    x = torch.tensor((images - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).float()
    x = functional.pad(x.permute(0, 3, 1, 2), (stem_stride - 1,) * 4, "replicate")
    x = convolve(x, variables["whitening"]["trunk"]["kernel"], 0, stem_stride)
    components = x[:, : 12 * stem_stride].transpose(0, 1).flatten(1)
    assert_close(components @ components.T / components.shape[1], np.eye(len(components)), 0.01)
    x = gelu(x)
    for block in range(1, len(widths) + 1):
        x = gelu(apply_layer(x, f"{block}_1", pool_size=2))
        y = apply_layer(x, f"{block}_2")
        x = gelu(x + apply_layer(gelu(y), f"{block}_3") if residual else y)
    expected = x.amax((2, 3)).numpy() @ variables["params"]["head"]["logits"]["kernel"] / 8
    assert_close(actual, expected, 1e-4)
