import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import torch

import jaxcnn
from jaxcnn import JaxcnnError, StyleConfig
from jaxcnn.images import gallery
from jaxcnn.style import pyramid
from jaxcnn.style.optimization import step as optimization_step
from jaxcnn.style.optimization import styles
from tests.support import (
    assert_close,
    convert_from_torch,
    convert_to_torch,
    create_scene,
    create_stage_interrupter,
    record_compilations,
)
from torch_reference import tutorial_loss

CONTENT_IMAGE = create_scene(24, 32, 0)
STYLE_IMAGE = create_scene(24, 32, 1)
TWO_STAGE_SETTINGS = {"size": 140, "schedule": [3], "steps": 3}


def get_total_losses(result):
    return [row["total"] for row in result.history]


def test_tutorial_steps_match_pytorch_adam(torch_vgg, vgg):
    content_image = create_scene(32, 32, 0)
    style_image = create_scene(32, 32, 1)
    result = jaxcnn.stylize(
        content_image, style_image, "tutorial", weights=vgg, size=32, steps=2, precision="float32"
    )
    image = convert_to_torch(content_image)
    features, _ = tutorial_loss.extract_features(torch_vgg, image)
    _, grams = tutorial_loss.extract_features(torch_vgg, convert_to_torch(style_image))
    optimizer = torch.optim.Adam([image.requires_grad_()], lr=0.05)
    for row in result.history[:2]:
        optimizer.zero_grad()
        expected_loss = sum(tutorial_loss.compute_loss_terms(torch_vgg, image, features, grams))
        assert row["total"] == pytest.approx(expected_loss.item(), rel=1e-4)
        expected_loss.backward()
        optimizer.step()
        image.data.clamp_(0, 1)
    assert_close(result.image, convert_from_torch(image)[0], 1e-3)


def test_lbfgs_loss_is_monotonic_and_ends_below_adam(fast_settings):
    def compute_losses(optimizer):
        settings = fast_settings | {"steps": 20, "optimizer": optimizer}
        return get_total_losses(jaxcnn.stylize(CONTENT_IMAGE, STYLE_IMAGE, **settings))

    lbfgs_losses = compute_losses("lbfgs")
    adam_losses = compute_losses("adam")
    assert np.all(np.diff(lbfgs_losses) <= 1e-7)
    assert lbfgs_losses[-1] < adam_losses[-1] < adam_losses[0] / 2


@pytest.mark.parametrize(
    ("content_size", "size", "expected"),
    [
        ((251, 333), "full", (251, 333)),
        ((60, 850), 512, (36, 512)),
        ((4000, 3000), 777, (777, 583)),
        ((100, 100), 2048, (2048, 2048)),
    ],
)
def test_last_stage_has_requested_size(content_size, size, expected):
    assert pyramid.plan_stages(content_size, StyleConfig(size=size))[-1].size == expected


@pytest.mark.parametrize("content_image", [np.full((17, 131, 3), 0.5), np.zeros((17, 131, 3))])
def test_stylize_accepts_constant_wide_image_of_odd_size(fast_settings, content_image):
    settings = fast_settings | {"size": "full", "coarse_to_fine": False, "steps": 25}
    result = jaxcnn.stylize(content_image, STYLE_IMAGE, **settings)
    assert result.image.shape == content_image.shape
    assert result.history[-1]["style"] < result.history[0]["style"] / 2


def test_stages_of_large_size_start_with_preview_stages():
    rng = np.random.default_rng(0)
    for height, width, size in rng.integers(600, 6000, (30, 3)).tolist():
        preview_stages = pyramid.plan_stages((height, width), StyleConfig(size=512))
        stages = pyramid.plan_stages((height, width), StyleConfig(size=size))
        assert stages[: len(preview_stages)] == preview_stages


@pytest.mark.parametrize("optimizer", ["lbfgs", "adam"])
def test_step_with_nan_loss_is_rejected(fast_settings, optimizer, monkeypatch):
    evaluate_candidate = optimization_step.Stepper._evaluate_candidate
    step_indices = iter(range(99))

    def inject_nan_at_step_3(*arguments):
        factor = np.nan if next(step_indices) == 3 else 1
        return jax.tree.map(lambda value: value * factor, evaluate_candidate(*arguments))

    monkeypatch.setattr(optimization_step.Stepper, "_evaluate_candidate", inject_nan_at_step_3)
    result = jaxcnn.stylize(CONTENT_IMAGE, STYLE_IMAGE, **fast_settings, optimizer=optimizer)
    losses = get_total_losses(result)
    assert losses[-1] < losses[3] == losses[2]
    assert np.isfinite(result.image).all()


@pytest.mark.parametrize(
    "settings",
    [
        {"style_weight": 1e39},
        {"learning_rate": 1e-30},
        {"learning_rate": 1e30},
        {"optimizer": "adam", "learning_rate": 1e6},
        {"optimizer": "adam", "learning_rate": 1e6, "steps": 30},
    ],
)
def test_stylize_raises_when_loss_does_not_decrease(fast_settings, settings):
    with pytest.raises(JaxcnnError, match="loss"):
        jaxcnn.stylize(CONTENT_IMAGE, STYLE_IMAGE, **fast_settings | settings)


def test_stylize_translates_out_of_memory_error(fast_settings, monkeypatch):
    def allocate_oversized_array(*_):
        return jax.numpy.zeros((2**24, 2**24), "uint8")

    monkeypatch.setattr(optimization_step.Stepper, "_evaluate_candidate", allocate_oversized_array)
    with pytest.raises(JaxcnnError, match="out of memory"):
        jaxcnn.stylize(CONTENT_IMAGE, STYLE_IMAGE, **fast_settings)


def test_second_image_reuses_compiled_programs_and_moments(fast_settings, monkeypatch, caplog):
    stylizer = jaxcnn.Stylizer(STYLE_IMAGE, **fast_settings)
    stylizer(CONTENT_IMAGE)
    with jax.log_compiles():
        jaxcnn.stylize(STYLE_IMAGE, CONTENT_IMAGE, **fast_settings, content_weight=0.3)
    assert "Compiling" not in caplog.text
    monkeypatch.delattr(styles, "compute_style_moments")
    assert stylizer(create_scene(32, 20)).image.shape == (32, 20, 3)


@pytest.mark.parametrize("optimizer", ["lbfgs", "adam"])
def test_resumed_run_equals_uninterrupted_run(fast_settings, optimizer):
    settings = fast_settings | TWO_STAGE_SETTINGS
    stylizer = jaxcnn.Stylizer(STYLE_IMAGE, **settings, optimizer=optimizer)
    content_image = create_scene(12, 140)
    expected = stylizer(content_image)
    # Each position is a (stage, step) pair.
    for stop_position, resume_position in [((0, 1), (0, 2)), ((0, 3), (1, 0)), ((1, 1), (1, 2))]:
        interrupt = create_stage_interrupter(*stop_position)
        with pytest.raises(KeyboardInterrupt):
            stylizer(content_image, state_file="state", resume=True, progress=interrupt)
        # A restart without `resume` must not replace the checkpoint with an earlier one.
        with pytest.raises(KeyboardInterrupt):
            stylizer(content_image, state_file="state", progress=create_stage_interrupter(0, 0))
        events = []
        result = stylizer(content_image, state_file="state", resume=True, progress=events.append)
        assert (events[0].stage, events[0].step) == resume_position
        assert result.history == expected.history
        np.testing.assert_array_equal(result.image, expected.image)
        Path("state").unlink()


def test_resume_rejects_mismatched_or_truncated_checkpoint(fast_settings):
    stylizer = jaxcnn.Stylizer(STYLE_IMAGE, **fast_settings)
    with pytest.raises(KeyboardInterrupt):
        stylizer(CONTENT_IMAGE, state_file="state", progress=create_stage_interrupter(0, 2))
    with pytest.raises(JaxcnnError, match="different images or settings"):
        stylizer(STYLE_IMAGE, state_file="state", resume=True)
    Path("state").write_bytes(Path("state").read_bytes()[:5000])
    with pytest.raises(JaxcnnError, match="damaged"):
        stylizer(CONTENT_IMAGE, state_file="state", resume=True)


def test_new_images_and_loss_weights_at_same_size_do_not_recompile(fast_settings):
    jaxcnn.stylize(create_scene(48, 64), create_scene(48, 64, 1), **fast_settings)
    settings = fast_settings | {
        "content_weight": 0.3,
        "style_weight": 2,
        "smoothness": 0.1,
        "strength": 2,
        "style_layers": ["relu1_1=3", "relu2_1"],
        "learning_rate": 0.01,
        "steps": 4,
    }
    with record_compilations() as compilations:
        jaxcnn.stylize(create_scene(96, 128, 2), create_scene(48, 64, 3), **settings)
        assert compilations == []
        jax.jit(lambda x: x + 2)(1)
    assert len(compilations) == 1


def test_shared_cache_changes_no_result(fast_settings):
    cache = jaxcnn.StyleCache()
    content_image, *styles = (create_scene(24, 32, seed) for seed in range(3))
    for style, settings in [
        (styles[0], {}),
        (styles[1], {}),
        (styles[0], {"preserve_color": "luminance"}),
        (styles[0], {"preserve_color": "recolor"}),
        (styles, {"blend": [1, 3]}),
        (styles, {"blend": [3, 1]}),
        (styles[0], {"trim": 0.2}),
        (styles[0], {"strength": 0.5}),
    ]:
        actual, expected = (
            jaxcnn.stylize(
                content_image, style, cache=shared, **fast_settings | settings | {"steps": 1}
            )
            for shared in (cache, None)
        )
        assert actual.history[0] == pytest.approx(expected.history[0], rel=1e-3, abs=1e-7)
    assert len(cache.networks) <= 2  # A strength below 1 may select another precision.


def test_style_may_name_a_gallery_entry_unless_a_file_has_that_name(fast_settings):
    def get_fingerprint(style):
        stylizer = jaxcnn.Stylizer(style, **fast_settings)
        return stylizer.get_metadata(stylizer.read_content(create_scene(24, 32)))["fingerprint"]

    assert len(set(map(get_fingerprint, gallery.ENTRIES))) == 6
    shutil.copy(gallery.get_image_path("scream"), "shipwreck")
    assert get_fingerprint("shipwreck") == get_fingerprint("scream")
    with pytest.raises(jaxcnn.JaxcnnError, match="neither a file nor one of starry-night"):
        get_fingerprint("starry")
