"""The learned optimizer in `stylize`. Its packaged weights read a random VGG here."""

from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxcnn
from jaxcnn import JaxcnnError, StyleConfig
from jaxcnn.models.vgg import compute_weights_fingerprint, select_required_variables
from jaxcnn.style import pyramid
from jaxcnn.style.learned import trained
from jaxcnn.style.optimization import step as optimization_step
from jaxcnn.style.optimization.stages import PyramidOptimization
from tests.support import assert_close, create_scene, create_stage_interrupter

# It is transposed, padded on both axes, and has an odd size and an alpha channel.
CONTENT_IMAGE = np.dstack([create_scene(31, 21), create_scene(31, 21, 1)[..., :1]])
STYLE_IMAGE = create_scene(40, 40, 2)


@pytest.fixture(scope="module")
def settings(vgg, tmp_path_factory):
    variables = select_required_variables(vgg, "vgg16", StyleConfig().layers)
    optimizer = trained.load_optimizer(trained.PACKAGED_MODEL_PATH)
    path = tmp_path_factory.mktemp("optimizer") / "model.safetensors"
    replace(optimizer, vgg_fingerprint=compute_weights_fingerprint(variables)).save(path)
    return {
        "weights": vgg,
        "optimizer_model": path,
        "size": "full",
        "steps": 4,
        "precision": "float32",
    }


def get_total_losses(result):
    return [row["total"] for row in result.history]


def test_packaged_model_is_valid_and_at_most_5_megabytes():
    contents = trained.PACKAGED_MODEL_PATH.read_bytes()
    Path("copy.safetensors").write_bytes(contents)
    assert trained.load_optimizer("copy.safetensors").params.keys() > {"relu2_1", "output"}
    assert len(contents) <= 5e6


def test_transposed_and_padded_steps_equal_those_of_reference_backend(settings):
    actual, expected = (
        jaxcnn.stylize(CONTENT_IMAGE, STYLE_IMAGE, backend=backend, **settings | {"steps": 2})
        for backend in ("cpu", "reference")
    )
    assert get_total_losses(actual) == pytest.approx(get_total_losses(expected), rel=1e-3)
    assert get_total_losses(actual)[-1] < get_total_losses(actual)[0]
    assert_close(actual.image, expected.image, 2e-3)


@pytest.mark.parametrize("stop_step", [1, 2, 3])
def test_run_resumes_exactly_before_and_after_switch_to_lbfgs(settings, stop_step):
    stylizer = jaxcnn.Stylizer(STYLE_IMAGE, **settings, learned_steps=3)
    expected = stylizer(CONTENT_IMAGE)
    with pytest.raises(jaxcnn.Interrupted):
        stylizer(CONTENT_IMAGE, state_file="state", progress=create_stage_interrupter(0, stop_step))
    steps = []
    actual = stylizer(
        CONTENT_IMAGE, state_file="state", resume=True, progress=lambda e: steps.append(e.step)
    )
    assert steps[0] == stop_step + 1
    assert actual.history == expected.history
    np.testing.assert_array_equal(actual.image, expected.image)


def test_stage_keeps_its_step_count_when_resumed_with_less_memory(settings):
    settings = settings | {"steps": "auto", "learned_steps": 2}
    stylizer = jaxcnn.Stylizer(STYLE_IMAGE, **settings)
    expected = stylizer(CONTENT_IMAGE)
    with pytest.raises(jaxcnn.Interrupted):
        stylizer(CONTENT_IMAGE, state_file="state", progress=create_stage_interrupter(0, 1))
    stylizer = jaxcnn.Stylizer(STYLE_IMAGE, **settings)
    stylizer.backend = replace(stylizer.backend, memory_budget=0.002)
    actual = stylizer(CONTENT_IMAGE, state_file="state", resume=True)
    assert len(actual.history) == len(expected.history)
    assert get_total_losses(actual)[:3] == pytest.approx(get_total_losses(expected)[:3], rel=1e-3)


def test_gradient_replaces_an_update_that_is_rejected_twice(settings):
    optimizer = trained.load_optimizer(settings["optimizer_model"])
    replace(optimizer, params=jax.tree.map(lambda x: 6e4 + 0 * x, optimizer.params)).save("bad")
    settings = settings | {"optimizer_model": "bad", "steps": 6, "learned_steps": 6}
    losses = get_total_losses(jaxcnn.stylize(CONTENT_IMAGE, STYLE_IMAGE, **settings))
    assert losses[-1] < losses[2] == losses[0]


def test_learned_steps_limits_the_steps_before_lbfgs(settings):
    mixed, learned = (
        get_total_losses(
            jaxcnn.stylize(CONTENT_IMAGE, STYLE_IMAGE, **settings, learned_steps=count)
        )
        for count in (1, 4)
    )
    assert mixed[:2] == learned[:2]
    assert mixed[2:] != learned[2:]


@pytest.mark.parametrize("factor", [np.nan, 1e3])
def test_step_that_raises_the_loss_is_rejected(settings, monkeypatch, factor):
    evaluate_candidate = optimization_step.Stepper._evaluate_candidate
    factors = iter([1, 1, factor, 1, 1])

    def scale_evaluation(*arguments):
        scale = np.float32(next(factors))
        return jax.tree.map(lambda value: value * scale, evaluate_candidate(*arguments))

    monkeypatch.setattr(optimization_step.Stepper, "_evaluate_candidate", scale_evaluation)
    result = jaxcnn.stylize(CONTENT_IMAGE, STYLE_IMAGE, **settings, learned_steps=4)
    losses = get_total_losses(result)
    assert losses[-1] < losses[2] == losses[1]
    assert np.isfinite(result.image).all()


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, True),
        ({"strength": 3, "style_weight": 2, "preserve_color": "luminance"}, True),
        ({"network": "vgg19"}, False),
        ({"style_layers": "relu1_1"}, False),
        ({"content_layers": "relu3_1"}, False),
        ({"pooling": "average"}, False),
        ({"scaling": "gatys"}, False),
        ({"content_weight": 0}, False),
        ({"init": "noise"}, False),
    ],
)
def test_learned_steps_apply_only_to_the_default_kind_of_loss(overrides, expected):
    assert StyleConfig.load(**overrides).allows_learned_steps is expected


def test_tiled_sizes_and_other_vgg_weights_use_lbfgs(settings):
    def plan_stages(**overrides):
        stylizer = jaxcnn.Stylizer(STYLE_IMAGE, **settings | {"steps": "auto"} | overrides)
        return PyramidOptimization(np.zeros((768, 1024, 3)), stylizer._factory).stages

    lbfgs_stages = pyramid.plan_stages((768, 1024), StyleConfig(size="full"))
    assert plan_stages(optimizer_model="") == lbfgs_stages
    stages = plan_stages(memory=1)
    assert stages[-1] == lbfgs_stages[-1]
    assert stages[1].steps < lbfgs_stages[1].steps


@pytest.mark.parametrize(
    ("size", "expected"), [(64, [16]), (128, [16]), (256, [8, 12]), (512, [8, 6, 7])]
)
def test_small_result_takes_more_steps_than_a_coarse_stage(size, expected):
    stages = pyramid.plan_stages((600, 800), StyleConfig(size=size), is_learned=lambda _: True)
    assert [stage.steps for stage in stages] == expected


def test_invalid_optimizer_model_is_rejected(settings, weights_file):
    with pytest.raises(JaxcnnError, match="is not a jaxcnn model file"):
        jaxcnn.Stylizer(STYLE_IMAGE, optimizer_model=weights_file)
    with pytest.raises(JaxcnnError, match="optimizer_model requires"):
        jaxcnn.Stylizer(STYLE_IMAGE, "classic", **settings)
    packaged_settings = settings | {"optimizer_model": trained.PACKAGED_MODEL_PATH}
    with pytest.raises(JaxcnnError, match="trained on other VGG weights"):
        jaxcnn.stylize(CONTENT_IMAGE, STYLE_IMAGE, **packaged_settings)


def test_learned_steps_continue_a_transposed_and_transparent_frame(settings):
    stylizer = jaxcnn.Stylizer(STYLE_IMAGE, **settings)
    content = stylizer.read_content(CONTENT_IMAGE)
    first_image, state = stylizer.stylize_frame(content, content.pixels, None)
    image, _ = stylizer.stylize_frame(content, content.pixels, state)
    np.testing.assert_array_equal(first_image, stylizer(CONTENT_IMAGE).image)
    np.testing.assert_array_equal(image[..., 3], first_image[..., 3])
    assert np.abs(image - first_image).mean() < np.abs(first_image - CONTENT_IMAGE).mean() / 2


def test_accelerator_loop_changes_optimizer_like_the_reference_backend(settings):
    actual, expected = (
        jaxcnn.stylize(CONTENT_IMAGE, STYLE_IMAGE, backend=backend, learned_steps=2, **settings)
        for backend in ("accelerator", "reference")
    )
    assert get_total_losses(actual) == pytest.approx(get_total_losses(expected), rel=1e-3)
    assert_close(actual.image, expected.image, 5e-3)
