import argparse
import os
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.torch
import torch
from safetensors.numpy import load_file, save_file

import jaxcnn
from jaxcnn import JaxcnnError
from jaxcnn.models.resnet import ResNet
from jaxcnn.weights import model_file
from jaxcnn.weights.trunks import load_trunk
from tests.support import create_random_vgg, save_random_generator

# The first biases of conv1_1 in the Caffe releases.
CAFFE_BIASES = {
    "vgg16": [0.7343, 0.0934, 0.0678, 0.8863, 0.2599, 0.6643, -0.0158, 0.3249, 0.6860, 0.0625],
    "vgg19": [0.7302, 0.0649, 0.0343, 0.8260, 0.2578, 0.5487, -0.0124, 0.3479, 0.5511, 0.0630],
}


def add_prefix(prefix, state):
    return {prefix + key: tensor for key, tensor in state.items()}


def assert_trees_equal(actual, expected):
    assert jax.tree.all(jax.tree.map(np.array_equal, actual, expected))


@pytest.mark.parametrize("kind", ["vgg16", "resnet18", "feed-forward", "cyclegan"])
def test_wrappers_and_prefixes_are_removed_for_every_kind(kind, weights_file, resnet):
    if kind == "vgg16":
        state = safetensors.torch.load_file(weights_file)
    elif kind == "resnet18":
        state = resnet[0].state_dict()
    else:
        state = save_random_generator(kind, "generator.pth").state_dict()

    def load_params(path):
        if kind == "vgg16":
            return jaxcnn.load_vgg(weights=path)
        return (
            load_trunk("resnet18", ResNet(), path)
            if kind == "resnet18"
            else jaxcnn.load_generator(path).params
        )

    torch.save(state, "plain.pth")
    expected = load_params("plain.pth")
    training_entries = {
        "epoch": 3,
        "args": argparse.Namespace(lr=0.1),
        "optimizer": {"state": {0: {"exp_avg": torch.ones(2)}}, "param_groups": [{"lr": 0.1}]},
    }
    ema_state = {key: torch.zeros(1) for key in state}
    for checkpoint in [
        {"state_dict": add_prefix("module._orig_mod.", state), "state_dict_ema": ema_state}
        | training_entries,
        {"model_state_dict": add_prefix("_orig_mod.module.module.", state)},
        {"checkpoint": {"net": add_prefix("model.", state)}},
        {key.replace(".", ".module.", 1): tensor for key, tensor in state.items()},
    ]:
        torch.save(checkpoint, "wrapped.pth")
        assert_trees_equal(load_params("wrapped.pth"), expected)
    for prefix in ["", "_orig_mod.module.", "state_dict.module."]:
        safetensors.torch.save_file(add_prefix(prefix, state), "wrapped.safetensors")
        assert_trees_equal(load_params("wrapped.safetensors"), expected)
    assert argparse.Namespace not in torch.serialization.get_safe_globals()


@pytest.mark.parametrize("save", [torch.save, safetensors.torch.save_file], ids=["pth", "st"])
def test_unprefixed_features_state_dict_is_accepted(save, torch_vgg, weights_file):
    save(torch_vgg.state_dict(), "bare")
    assert_trees_equal(jaxcnn.load_vgg(weights="bare"), jaxcnn.load_vgg(weights=weights_file))


def test_checkpoint_with_two_networks_is_rejected():
    state = save_random_generator("cyclegan", "generator.pth").state_dict()
    torch.save({"G_A": state, "G_B": state}, "both.pth")
    with pytest.raises(JaxcnnError, match=r"contains 2 networks \('G_A', 'G_B'\)"):
        jaxcnn.load_generator("both.pth")


def test_error_for_wrong_architecture_names_keys_and_shapes(weights_file, resnet):
    with pytest.raises(JaxcnnError, match=r"not torchvision's vgg16: expected .*features\.0\."):
        jaxcnn.load_vgg(weights=resnet[1])
    gray_kernel = np.ones((64, 1, 3, 3), np.float32)
    save_file(load_file(weights_file) | {"features.0.weight": gray_kernel}, "gray.safetensors")
    with pytest.raises(JaxcnnError, match=r"\(64, 1, 3, 3\), expected \(64, 3, 3, 3\)"):
        jaxcnn.load_vgg(weights="gray.safetensors")


@pytest.mark.parametrize(("network", "depth"), [("vgg16", 3), ("vgg19", 4)])
def test_caffe_weights_are_rejected_unless_converted(network, depth):
    state = create_random_vgg((2, 2, depth, depth, depth)).state_dict()

    def load_first_biases():
        safetensors.torch.save_file(add_prefix("features.", state), "vgg.safetensors")
        return jaxcnn.load_vgg(network, "vgg.safetensors")["params"]["conv1_1"]["bias"]

    for value in (0, 0.1, 0.4, 1):  # These are constant initializations.
        state["0.bias"][:] = value
        np.testing.assert_array_equal(load_first_biases(), state["0.bias"])
    for fine_tuning_noise in (0, 0.03):
        state["0.bias"][:10] = torch.tensor(CAFFE_BIASES[network])
        state["0.bias"] += fine_tuning_noise * torch.randn(64)
        with pytest.raises(JaxcnnError, match=rf"Caffe's {network}, which expects .*0\.\.255"):
            load_first_biases()
    state["0.weight"] = state["0.weight"].flip(1) * 255 * 0.226
    np.testing.assert_array_equal(load_first_biases(), state["0.bias"])


def test_vgg16_file_is_rejected_as_vgg19(weights_file):
    with pytest.raises(JaxcnnError, match="not torchvision's vgg19"):
        jaxcnn.load_vgg("vgg19", weights_file)


@pytest.mark.parametrize("name", ["truncated.safetensors", "truncated.pth"])
@pytest.mark.parametrize("length", [0, 5, 100_000])
def test_truncated_weights_are_rejected(weights_file, name, length):
    Path(name).write_bytes(weights_file.read_bytes()[:length])
    with pytest.raises(JaxcnnError, match="damaged"):
        jaxcnn.load_vgg(weights=name)


@pytest.mark.parametrize("value", [np.nan, 0])
def test_nan_or_all_zero_kernel_is_rejected(weights_file, value):
    tensors = load_file(weights_file)
    tensors["features.5.weight"][:] = value
    save_file(tensors, "bad.safetensors")
    with pytest.raises(JaxcnnError, match=r"damaged: features\.5\.weight"):
        jaxcnn.load_vgg(weights="bad.safetensors")


def test_pth_file_cannot_execute_code():
    class MkdirPayload:
        def __reduce__(self):
            return os.mkdir, ("executed",)

    torch.save({"features.0.weight": MkdirPayload()}, "payload.pth")
    with pytest.raises(JaxcnnError, match="more than a state dict"):
        jaxcnn.load_vgg(weights="payload.pth")
    assert not Path("executed").exists()


def test_pth_error_names_torch_extra_when_pytorch_is_missing(monkeypatch):
    Path("vgg16.pth").touch()
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(JaxcnnError, match="torch extra"):
        jaxcnn.load_vgg(weights="vgg16.pth")


def test_load_model_rejects_invalid_files(weights_file):
    model_file.write_model("newer.safetensors", {"a": np.zeros(1)}, {"format_version": 99})
    model_file.write_model("bare.safetensors", {"a": np.zeros(1)}, {})
    for path, message in [
        (weights_file, "not a jaxcnn model"),
        ("newer.safetensors", "newer jaxcnn"),
        ("bare.safetensors", "damaged description"),
        ("missing.safetensors", "cannot read"),
    ]:
        with pytest.raises(JaxcnnError, match=message):
            jaxcnn.load_model(path)
