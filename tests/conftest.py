import gc
import os
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

import jaxcnn
from jaxcnn.cli import main
from jaxcnn.ops import backend, trace_cache
from jaxcnn.ops.compilation import CPU_COMPILER_OPTIONS
from tests.support import SHALLOW_SETTINGS, create_random_vgg, create_scene, write_class_directories
from torch_reference.resnet import create_resnet18_backbone

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Several processes use the same GPU.
# Without real data, compilation dominates the test time, so XLA's optimizations are disabled.
if "JAXCNN_DATA" not in os.environ:
    # Each worker has one core, on which additional threads would only busy-wait.
    os.environ |= {"NPROC": "1", "OMP_NUM_THREADS": "1"}
    torch.set_num_threads(1)
    # GPU reductions are bitwise reproducible only with deterministic ops.
    _XLA_FLAGS = "--xla_backend_optimization_level=0 --xla_gpu_deterministic_ops=true"
    for _name, _value in CPU_COMPILER_OPTIONS.items():
        _XLA_FLAGS += f" --{_name}={str(_value).lower()}"
    # Autotuning the convolution algorithms allocates tens of gigabytes in every worker.
    os.environ.setdefault("XLA_FLAGS", f"{_XLA_FLAGS} --xla_gpu_autotune_level=0")


gc.set_threshold(100_000)  # Tracing allocates many objects but little garbage.
# These take the longest, so that a worker that began one last would delay the end.
_FIRST_MODULES = ("test_notebook", "test_learned_training", "test_page", "test_stored", "test_docs")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.stem not in _FIRST_MODULES)


@pytest.fixture(autouse=True, scope="session")
def compilation_cache(tmp_path_factory):
    """Use one temporary cache for the tests and their subprocesses, instead of the user's cache."""
    directory = os.environ.setdefault(
        "JAX_COMPILATION_CACHE_DIR", str(tmp_path_factory.mktemp("jit"))
    )
    jax.config.update("jax_compilation_cache_dir", str(Path(directory, "jaxcnn")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    # A GPU multiplies float32 as TF32 by default. Convolutions in bfloat16 are not affected.
    jax.config.update("jax_default_matmul_precision", "highest")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def disable_trace_cache(monkeypatch):
    """Keep an in-process command from enabling a cache that would ignore later tests' patches."""
    monkeypatch.setattr(trace_cache, "set_cache_directory", lambda _: None)


@pytest.fixture(autouse=True)
def sync_every_step(monkeypatch):
    """Synchronize after every step, so that a test can interrupt any step on an accelerator too."""
    if jax.default_backend() != "cpu":
        stepwise_backend = replace(backend.ACCELERATOR_BACKEND, steps_per_dispatch=1)
        monkeypatch.setattr(backend, "ACCELERATOR_BACKEND", stepwise_backend)


@pytest.fixture(scope="session")
def real_data_directory():
    if "JAXCNN_DATA" not in os.environ:
        pytest.skip(
            "JAXCNN_DATA does not name a directory of real images (see docs/architecture.md)"
        )
    return Path(os.environ["JAXCNN_DATA"])


@pytest.fixture(scope="session")
def torch_vgg():
    return create_random_vgg((2, 2, 3, 3, 3))


@pytest.fixture(scope="session")
def weights_file(torch_vgg, tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "vgg16.safetensors"
    save_file(torch.nn.ModuleDict({"features": torch_vgg}).state_dict(), path)
    return path


@pytest.fixture(scope="session")
def vgg(weights_file):
    return jaxcnn.load_vgg(weights=weights_file)


@pytest.fixture
def fast_settings(vgg):
    """Return settings with which `stylize` takes a fraction of a second."""
    return SHALLOW_SETTINGS | {"weights": vgg}


@pytest.fixture
def image_files():
    """Write photo.png and style.png to the working directory."""
    for seed, name in enumerate(("photo.png", "style.png")):
        Image.fromarray((create_scene(48, 64, seed) * 255).astype(np.uint8)).save(name)


@pytest.fixture
def pets():
    """Return a directory of 23 images in three easily separable classes."""
    return write_class_directories(Path("pets"), {"cat": 9, "dog": 8, "狐 [b]$x$": 6})


@pytest.fixture
def run_cli(capsys):
    """Return a function that runs `jaxcnn` in-process and returns (exit code, stdout, stderr)."""

    def run_command(*arguments):
        try:
            main([str(argument) for argument in arguments])
            exit_code = 0
        except SystemExit as error:
            exit_code = error.code
        return exit_code, *capsys.readouterr()

    return run_command


@pytest.fixture(scope="session")
def resnet(tmp_path_factory):
    """Return a PyTorch ResNet-18 with random weights, and the path of its weights file."""
    torch.manual_seed(0)
    network = create_resnet18_backbone()
    for tensor in network.state_dict().values():
        if tensor.ndim == 1:
            tensor += 0.4 * torch.rand_like(tensor) - 0.2
    path = tmp_path_factory.mktemp("resnet") / "weights.safetensors"
    save_file(network.state_dict(), path)
    return network.eval(), path
