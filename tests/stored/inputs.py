"""The inputs of the stored runs. The runs hold their fingerprints, so they must never change."""

from pathlib import Path

import jax
import numpy as np
from PIL import Image
from safetensors.numpy import save_file

import jaxcnn
from jaxcnn.models.vgg import compute_weights_fingerprint, select_required_variables
from jaxcnn.style.learned.trained import TrainedOptimizer, init_params

STYLE_SETTINGS = {"size": 12, "steps": 6, "content_layers": "relu1_1", "style_layers": "relu1_1"}


def generate_pattern(shape, seed):
    """Compute bytes arithmetically, because NumPy does not guarantee stable random streams."""
    values = np.arange(np.prod(shape), dtype=np.int64) % 65521 + 97 * seed
    return (values * values * 31 % 65521 % 256).astype(np.uint8).reshape(shape)


def write_inputs():
    for label, name in enumerate(("trainA", "trainB")):
        Path("two", name).mkdir(parents=True)
        for index in range(5):
            pixels = generate_pattern((12, 12, 3), 5 * label + index)
            # The fingerprint includes each file's size, which is stable only without compression.
            Image.fromarray(pixels).save(f"two/{name}/{index}.bmp")
    tensors = {}
    input_channels = 3
    widths = [64] * 2 + [128] * 2 + [256] * 3 + [512] * 6
    for index, width in zip((0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28), widths, strict=True):
        for name, shape in (("weight", (width, input_channels, 3, 3)), ("bias", (width,))):
            tensors[f"features.{index}.{name}"] = (
                generate_pattern(shape, index) / np.float32(512) - 0.25
            )
        input_channels = width
    save_file(tensors, "vgg.safetensors")


def write_nested_classes():
    """Write wide images, each with a copy, in a layout that format version 2 calls ambiguous."""
    for label, name in enumerate(("cat", "dog")):
        for subdirectory in ("indoor", "outdoor"):
            Path("nested", name, subdirectory).mkdir(parents=True)
            for index in range(5):
                pixels = generate_pattern((8, 20, 3), 20 + 5 * label + index)
                Image.fromarray(pixels).save(f"nested/{name}/{subdirectory}/{index}.bmp")


def create_learned_settings():
    """Return settings with which the learned optimizer runs, and write its model file."""
    variables = jaxcnn.load_vgg(weights="vgg.safetensors")
    for layer in variables["params"].values():
        layer["kernel"] = layer["kernel"] * (3 / layer["kernel"].shape[2] ** 0.5)
    required_variables = select_required_variables(variables, "vgg16", ("relu5_1",))
    params = jax.tree.map(
        lambda leaf: generate_pattern(leaf.shape, leaf.size % 7) / np.float32(8192) - 1 / 64,
        jax.eval_shape(init_params, jax.random.key(0)),
    )
    optimizer = TrainedOptimizer(params, compute_weights_fingerprint(required_variables))
    optimizer.save("optimizer.safetensors")
    return {
        "weights": variables,
        "optimizer_model": "optimizer.safetensors",
        "protect": generate_pattern((19, 17, 3), 2),
        "size": "full",
        "steps": 4,
        "learned_steps": 3,
    }
