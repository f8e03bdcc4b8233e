"""Every backend runs on any device, and agrees with the reference one."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import jaxcnn
from jaxcnn.classify import task
from jaxcnn.ops import backend as backend_module
from tests.support import (
    ROOT,
    assert_close,
    assert_same_run,
    create_interrupting_callback,
    create_scene,
    run_torch_generator,
    save_random_generator,
)

MODELS = {
    "tutorial": partial(jaxcnn.build_network, widths=[16]),
    "speedrun": partial(jaxcnn.build_network, "speedrun", widths=[16, 16, 16]),
    "feed-forward": partial(jaxcnn.Generator, "feed-forward", 4, 0),
    "cyclegan": partial(jaxcnn.Generator, "cyclegan", 4, 0),
    "discriminator": partial(jaxcnn.PatchGAN, 4),
}


@pytest.fixture
def sync_every_step():
    """Override the fixture in conftest.py, so that the backend selects the sync interval."""


def flatten_tree(tree):
    return ravel_pytree(tree)[0]


def compute_gradient(name, backend):
    images = np.stack([create_scene(35, 32, seed) for seed in (1, 2)])
    variables = jax.jit(MODELS[name](backend=jaxcnn.Backend()).init)(jax.random.key(0), images)

    def compute_loss(params):
        return MODELS[name](backend=backend).apply(variables | {"params": params}, images).var()

    return flatten_tree(jax.jit(jax.grad(compute_loss))(variables["params"]))


@pytest.mark.parametrize("name", MODELS)
def test_cpu_backend_matches_the_reference_gradient(name):
    actual = compute_gradient(name, jaxcnn.select_backend("cpu", "float32"))
    assert_close(actual, compute_gradient(name, jaxcnn.Backend()), 2e-3)


@pytest.mark.parametrize("name", ["cpu", "accelerator"])
def test_bfloat16_rounds_slightly_whatever_the_matmul_precision(name):
    assert jax.config.jax_default_matmul_precision == "highest"
    expected = compute_gradient("tutorial", jaxcnn.Backend())
    actual = compute_gradient("tutorial", jaxcnn.select_backend(name, "bfloat16"))
    assert 1e-4 < np.linalg.norm(actual - expected) / np.linalg.norm(expected) < 0.05


@pytest.mark.parametrize("name", ["reference", "accelerator"])
@pytest.mark.parametrize("kind", ["feed-forward", "cyclegan"])
def test_generator_inference_matches_pytorch(kind, name):
    torch_generator = save_random_generator(kind, "generator.pth", width=2, blocks=0)
    image = create_scene(1031, 18)  # The accelerator backend needs two tiles.
    actual = jaxcnn.stylize(image, model="generator.pth", backend=name).image
    expected = run_torch_generator(torch_generator, image).clip(0, 1)
    np.testing.assert_allclose(actual, expected, atol=3e-4)


def test_multi_step_dispatch_on_device_data_matches_the_reference_and_resumes(pets, monkeypatch):
    monkeypatch.setattr(task, "_MAX_STEPS_PER_DISPATCH", 5)
    settings = {"data": pets, "widths": [2], "size": 4, "batch_size": 1, "epochs": 2, "shift": 1}
    train = partial(jaxcnn.train, **settings, skip_learnt=True, precision="float32")
    expected = train(backend="reference")
    events = []
    run = train(backend="accelerator", progress=events.append)
    with pytest.raises(KeyboardInterrupt):
        train(backend="accelerator", output="stopped", progress=create_interrupting_callback(10))
    train(backend="accelerator", output="stopped", resume=True)
    assert sorted({event.step for event in events}) == [
        10,
        15,
        18,
        28,
        33,
        36,
    ]  # 18 steps per epoch
    assert_close(
        flatten_tree(run.classifier.variables), flatten_tree(expected.classifier.variables), 1e-3
    )
    for actual_row, expected_row in zip(run.history, expected.history, strict=True):
        assert actual_row | {"seconds": 0} == pytest.approx(expected_row | {"seconds": 0}, rel=1e-3)
    assert_same_run("stopped", run.folder)


def test_stylize_with_deferred_sync_matches_the_reference_and_reports_snapshots(
    fast_settings, monkeypatch
):
    # Shape buckets change the rounding, and have their own tests.
    unpadded_backend = replace(
        backend_module.ACCELERATOR_BACKEND, shape_buckets=False, steps_per_dispatch=4
    )
    monkeypatch.setattr(backend_module, "ACCELERATOR_BACKEND", unpadded_backend)
    settings = fast_settings | {"steps": 7, "save_every": 3, "precision": "float32"}
    stylize = partial(jaxcnn.stylize, create_scene(32, 32), create_scene(32, 32, 1), **settings)
    expected = stylize(backend="reference")
    events = []
    result = stylize(backend="accelerator", progress=events.append)
    assert [event.step for event in events] == [0, 3, 4, 6, 7]
    for actual_row, expected_row in zip(result.history, expected.history, strict=True):
        assert actual_row == pytest.approx(expected_row, rel=1e-3)
    assert_close(result.image, expected.image, 5e-3)


@pytest.mark.parametrize(
    ("settings", "expected_dtypes"),
    [
        ({}, ("bfloat16", "bfloat16")),
        ({"steps": 51}, ("float32", "float32")),
        ({"strength": 0.99}, ("float32", "float32")),
        ({"optimizer": "adam"}, ("float32", "bfloat16")),
        ({"precision": "float32"}, ("float32", "float32")),
        ({"precision": "bfloat16", "steps": 51, "strength": 0.99}, ("bfloat16", "bfloat16")),
        ({"backend": "reference"}, ("float32", "float32")),
    ],
)
def test_stylizer_selects_its_dtypes(monkeypatch, settings, expected_dtypes):
    monkeypatch.setattr(backend_module, "supports_bfloat16", lambda: True)
    backend = jaxcnn.Stylizer(create_scene(32, 32), **settings).backend
    assert (np.dtype(backend.dtype).name, np.dtype(backend.gradient_dtype).name) == expected_dtypes


@pytest.mark.parametrize("arguments", [("gpu",), ("cpu", "float16")])
def test_select_backend_refuses_unknown_names(arguments):
    with pytest.raises(jaxcnn.JaxcnnError, match=f"is '{arguments[-1]}', not one of auto"):
        jaxcnn.select_backend(*arguments)


def test_default_bfloat16_path_stylizes_and_trains_like_float32(monkeypatch, fast_settings, pets):
    monkeypatch.setattr(backend_module, "supports_bfloat16", lambda: True)
    images = create_scene(32, 32), create_scene(32, 32, 1)
    train_settings = {"data": pets, "widths": [16], "size": 8, "epochs": 2, "batch_size": 6}
    losses = {}
    for precision in ("auto", "float32"):
        result = jaxcnn.stylize(*images, **fast_settings, precision=precision)
        run = jaxcnn.train(**train_settings, precision=precision)
        losses[precision] = np.array([result.history[-1]["total"], run.history[-1]["train_loss"]])
    assert (losses["auto"] != losses["float32"]).all()
    np.testing.assert_allclose(losses["auto"], losses["float32"], rtol=0.1)


@pytest.mark.parametrize("name", MODELS)
def test_modules_apply_their_backends_matmul_precision_to_numpy_weights(name):
    model = MODELS[name](backend=jaxcnn.Backend())
    images = np.zeros((1, 32, 32, 3), np.float32)
    shapes = jax.eval_shape(model.init, jax.random.key(0), images)
    variables = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    with jax.default_matmul_precision(None):
        program = str(jax.make_jaxpr(partial(model.apply, variables))(images))
    assert "Precision.HIGHEST" in program
    assert "precision=None" not in program


def test_objective_applies_its_matmul_precision(vgg):
    config = jaxcnn.StyleConfig.load(
        content_layers="relu1_2", style_layers="relu1_1", precision="float32"
    )
    image = jax.numpy.asarray(create_scene(8, 8))
    objective = jaxcnn.make_objective(vgg, image, image, config)
    with jax.default_matmul_precision(None):
        program = str(jax.make_jaxpr(jaxcnn.perceptual_loss)(image, objective))
    assert "Precision.HIGHEST" in program
    assert "precision=None" not in program


def test_prediction_agrees_on_all_backends(run_cli, pets):
    outputs = [
        run_cli(
            "predict",
            "--model",
            ROOT / "tests/stored/v1/classifier",
            "--backend",
            name,
            pets / "cat",
        )
        for name in ("reference", "cpu", "accelerator", "gpu")
    ]
    assert outputs[0][0] == 0
    assert outputs[0] == outputs[1] == outputs[2]
    assert "backend is 'gpu'" in outputs[3][2]
