"""Test images, reference networks and assertions that several test modules use."""

import contextlib
import json
import signal
from pathlib import Path

import jax
import numpy as np
import torch
from PIL import Image
from skimage.transform import resize

from torch_reference.generators import CycleGenerator, FeedForwardGenerator
from torch_reference.vgg import create_vgg_features

ROOT = Path(__file__).parent.parent
SHALLOW_SETTINGS = {
    "content_layers": ["relu2_1"],
    "style_layers": ["relu1_1", "relu2_1"],
    "size": 32,
    "steps": 6,
}
SHALLOW_FLAGS = [
    *("--content-layers", "relu2_1", "--style-layers", "relu1_1", "relu2_1"),
    *("--size", "32", "--steps", "6"),
]


def create_scene(height, width, seed=0):
    """Return a smooth random image with slight noise, whose colors depend on `seed`."""
    rng = np.random.default_rng(seed)
    grid_size = 3 + 4 * seed
    pattern = resize(rng.random((grid_size, grid_size, 3)), (height, width, 3), order=3)
    color_offset = rng.uniform(0, 0.4, 3)
    noise = rng.random(pattern.shape)
    return (color_offset + 0.55 * pattern + 0.04 * noise).clip(0, 1).astype(np.float32)


def write_class_directories(root, counts, seed=0):
    """Write `counts[name]` images of random sizes per class, each class with one bright channel."""
    rng = np.random.default_rng(seed)
    for label, (name, count) in enumerate(counts.items()):
        (root / name).mkdir(parents=True)
        for index in range(count):
            pixels = rng.integers(100, size=(*rng.integers(20, 60, 2), 3), dtype=np.uint8)
            pixels[..., label % 3] += 150
            Image.fromarray(pixels).save(root / name / f"{index}.png")
    return root


def create_random_vgg(depths):
    """Return a PyTorch VGG initialized so that activations have the same scale in every layer."""
    torch.manual_seed(0)
    vgg = create_vgg_features(depths)
    for layer in vgg:
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return vgg


def create_random_variables(shapes):
    rng = np.random.default_rng(0)

    def create_array(shape):
        values = rng.normal(size=shape) / np.sqrt(np.prod(shape[:-1]))
        return np.float32(values if len(shape) > 1 else 0.7 + 0.1 * values)

    return jax.tree.map(create_array, shapes, is_leaf=lambda leaf: isinstance(leaf, tuple))


def convert_to_torch(images):
    images = np.array(images, ndmin=4)
    return torch.from_numpy(images).permute(0, 3, 1, 2).contiguous()


def convert_from_torch(tensor):
    return tensor.detach().permute(0, 2, 3, 1).numpy()


def assert_close(actual, expected, tolerance=2e-5):
    """Assert that the norm of the error is at most `tolerance` times the norm of `expected`."""
    actual = np.asarray(actual, np.float64)
    expected = np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    error_norm = np.linalg.norm(actual - expected)
    expected_norm = np.linalg.norm(expected)
    assert error_norm <= tolerance * expected_norm, (
        f"relative error {error_norm / expected_norm:.2g}"
    )


def save_random_generator(kind, path, width=4, blocks=1):
    """Create a PyTorch generator with random weights, save it at `path`, and return it."""
    torch.manual_seed(0)
    network_class = CycleGenerator if kind == "cyclegan" else FeedForwardGenerator
    network = network_class(width, blocks)
    for layer in network.modules():
        if getattr(layer, "affine", False):
            torch.nn.init.uniform_(layer.weight, 0.5, 1.5)
            torch.nn.init.normal_(layer.bias, 0, 0.3)
    if kind == "feed-forward":  # Center the output in [0, 255], as in a trained network.
        network.deconv3.conv2d.weight.data *= 50
        network.deconv3.conv2d.bias.data += 128
    torch.save(network.state_dict(), path)
    return network


def run_torch_generator(network, image):
    """Apply `network` to `image`, converting between [0, 1] and the network's value range."""
    height, width, _ = image.shape
    inputs = convert_to_torch(image)
    is_cyclegan = hasattr(network, "model")
    outputs = (network(2 * inputs - 1) + 1) / 2 if is_cyclegan else network(255 * inputs) / 255
    return convert_from_torch(outputs)[0, :height, :width]


@contextlib.contextmanager
def record_compilations():
    """Yield a list with an entry for each compilation, including persistent cache hits."""
    compilations = []

    def record_event(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            compilations.append(details)

    jax.monitoring.register_event_duration_secs_listener(record_event)
    try:
        yield compilations
    finally:
        jax.monitoring.unregister_event_duration_listener(record_event)


def create_interrupting_callback(step, signal_number=signal.SIGINT):
    """Return a training progress callback that raises `signal_number` after `step`."""

    def interrupt_training(event):
        if event.step == step and not event.epoch_done:
            signal.raise_signal(signal_number)

    return interrupt_training


def create_stage_interrupter(stage, step):
    """Return a style progress callback that raises KeyboardInterrupt at `step` of `stage`."""

    def interrupt_at_step(event):
        if event.stage == stage and event.step == step:
            raise KeyboardInterrupt

    return interrupt_at_step


def _read_model_files(run_directory):
    return {path.name: path.read_bytes() for path in Path(run_directory).glob("*.safetensors")}


def _read_metrics_without_timing(run_directory):
    lines = Path(run_directory, "metrics.jsonl").read_text().splitlines()
    return [json.loads(line) | {"seconds": 0} for line in lines]


def assert_same_run(actual_directory, expected_directory):
    """Assert that two runs have identical model files and metrics, except for the timings."""
    actual_models = _read_model_files(actual_directory)
    assert actual_models
    assert actual_models == _read_model_files(expected_directory)
    actual_metrics = _read_metrics_without_timing(actual_directory)
    assert actual_metrics == _read_metrics_without_timing(expected_directory)
