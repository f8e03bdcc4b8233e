import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

import jaxcnn
from jaxcnn.images.pixels import convert_to_uint8
from jaxcnn.style.color import compute_luminance
from tests.support import create_scene, run_torch_generator, save_random_generator

pytestmark = pytest.mark.usefixtures("image_files")


@pytest.fixture
def run_reference():
    """Write the generator g.pth, and return a function that applies it with PyTorch."""
    network = save_random_generator("feed-forward", "g.pth")
    return lambda image: run_torch_generator(network, image).clip(0, 1)


def test_batch_preserves_sizes_and_alpha_and_skips_invalid_file(run_cli, run_reference):
    alpha = np.linspace(0.2, 1, 33 * 35).reshape(33, 35, 1)
    jaxcnn.save_image(create_scene(21, 601), "in/wide.png")
    jaxcnn.save_image(np.dstack([create_scene(33, 35), alpha]), "in/rgba.png")
    Path("in/bad.jpg").touch()
    exit_code, _, stderr = run_cli("stylize", "--model", "g.pth", "--content", "in")
    assert exit_code == 1
    assert stderr.splitlines()[-1] == "skipped 1 of 3: bad.jpg"
    result = jaxcnn.load_image("stylized/wide-g.png")
    np.testing.assert_allclose(result, run_reference(jaxcnn.load_image("in/wide.png")), atol=0.003)
    rgba_result = jaxcnn.load_image("stylized/rgba-g.png", alpha=True)
    np.testing.assert_allclose(rgba_result[..., 3:], alpha, atol=0.003)
    assert jaxcnn.read_settings("stylized/rgba-g.png")["config"]["size"] == "full"
    _, stdout, _ = run_cli("stylize", "--model", "g.pth", "--content", "in", "--resume")
    assert stdout.count("already finished") == 2


def test_output_is_named_after_run_directory_and_model_is_not_overwritten(run_cli, run_reference):
    jaxcnn.load_generator("g.pth").save("starry/model.safetensors")
    Path("starry/config.toml").touch()
    flags = ["stylize", "--content", "photo.png", "--model"]
    assert "photo-starry.png" in run_cli(*flags, "starry/")[1]
    assert "photo-starry-2.png" in run_cli(*flags, "starry/model.safetensors")[1]
    assert "it is an input" in run_cli(*flags, "starry", "--report", "starry/model.safetensors")[2]
    Path("starry/model.safetensors").rename("starry/a-to-b.safetensors")
    assert "photo-starry-a-to-b.png" in run_cli(*flags, "starry/a-to-b.safetensors")[1]


def test_model_applies_strength_masks_blend_color_and_size(run_reference):
    content_image = create_scene(40, 48)
    left_mask = np.arange(48)[None].repeat(40, 0) < 24
    feed_forward_image = run_reference(content_image)
    cyclegan_image = run_torch_generator(save_random_generator("cyclegan", "c.pth"), content_image)

    def stylize_image(model="g.pth", **settings):
        return jaxcnn.stylize(content_image, model=model, **settings).image

    def assert_images_close(actual, expected):
        np.testing.assert_allclose(actual, expected, atol=2e-4)

    expected = 0.75 * content_image + 0.25 * feed_forward_image
    assert_images_close(stylize_image(strength=0.25), expected)
    expected = np.where(left_mask[..., None], content_image, feed_forward_image)
    assert_images_close(stylize_image(keep=left_mask), expected)

    models = [jaxcnn.load_generator("g.pth"), "c.pth"]
    expected = (feed_forward_image + 3 * cyclegan_image) / 4
    assert_images_close(stylize_image(models, blend=[1, 3]), expected)
    expected = np.where(left_mask[..., None], feed_forward_image, cyclegan_image)
    assert_images_close(stylize_image(models, mask=[left_mask, ~left_mask]), expected)

    luminance_change = compute_luminance(feed_forward_image) - compute_luminance(content_image)
    expected = (content_image + luminance_change).clip(0, 1)
    assert_images_close(stylize_image(preserve_color="luminance"), expected)
    recolored = stylize_image(preserve_color="recolor")
    np.testing.assert_allclose(recolored.mean((0, 1)), content_image.mean((0, 1)), atol=0.01)
    assert stylize_image(size=24).shape == (20, 24, 3)


@pytest.mark.parametrize(
    ("input_format", "input_loop", "output_format", "expected_loop"),
    [
        ("gif", None, "gif", None),
        ("gif", 2, "webp", 3),
        ("webp", 0, "gif", 0),
        ("webp", 2, "webp", 2),
    ],
)
def test_animation_preserves_frames_timing_and_transparency(
    run_cli, run_reference, input_format, input_loop, output_format, expected_loop
):
    input_path = f"a.{input_format}"
    output_path = f"a-g.{output_format}"
    frames = [np.dstack([create_scene(32, 48, seed), np.ones((32, 48))]) for seed in range(3)]
    for index, frame in enumerate(frames):
        frame[:, 8 * index : 8 * index + 8, 3] = 0
    images = [Image.fromarray(convert_to_uint8(frame)) for frame in frames]
    options = {"duration": [50, 120, 70], "disposal": 2}
    if input_loop is not None:
        options["loop"] = input_loop
    images[0].save(input_path, save_all=True, append_images=images[1:], lossless=True, **options)
    command = ["stylize", "--model", "g.pth", "--content", input_path, "--temporal-weight=0"]
    flags = [] if input_format == output_format else ["--output", output_path]
    assert run_cli(*command, *flags)[0] == 0

    output_frames = []
    durations = []
    with Image.open(output_path) as result:
        assert result.info.get("loop") == expected_loop
        for frame in ImageSequence.Iterator(result):
            output_frames.append(frame.convert("RGBA"))
            durations.append(frame.info["duration"])
    assert durations == [50, 120, 70]
    expected_frames = [jaxcnn.stylize(frame, model="g.pth").image for frame in frames]
    for index, frame in enumerate(output_frames):
        pixels = np.asarray(frame) / 255
        np.testing.assert_array_equal(pixels[..., 3], frames[index][..., 3])
        errors = [np.abs(pixels - expected)[:, 24:].mean() for expected in expected_frames]
        assert np.argmin(errors) == index
    assert jaxcnn.read_settings(output_path)["finished"]
    assert "a clip's name must end in" in run_cli(*command, "--output", "b.txt")[2]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--steps 3", "steps is a setting of pixel optimization"),
        ("--strength 2", "must be at most 1"),
        ("--style style.png", "model cannot be combined with style"),
        ("--model style.png", "cannot read model style.png"),
        ("--output photo.png", "it is an input"),
        ("--report g.pth", "it is an input"),
    ],
)
def test_invalid_input_prints_one_line_error(run_cli, run_reference, flags, message):
    exit_code, _, stderr = run_cli(
        "stylize", "--model", "g.pth", "--content", "photo.png", *flags.split()
    )
    assert exit_code == 1
    assert stderr.count("\n") == 1
    assert message in stderr


def test_compare_reports_other_methods_when_one_fails(run_cli, run_reference, weights_file):
    Path("photo.png").rename("=1+1.png")
    content_image = jaxcnn.load_image("=1+1.png")
    jaxcnn.save_image(jaxcnn.load_image("style.png"), "external/=1+1-starry.png")
    Path("r.toml").write_text(
        "steps = 6\ncontent-layers = ['relu2_1']\nstyle-layers = ['relu1_1', 'relu2_1']\n"
    )
    exit_code, stdout, stderr = run_cli(
        *("compare", "--content", "=1+1.png", "--style", "style.png", "--size", 64),
        *("--method", "vgg16", "vgg19", "g.pth", "--results", "external", "--config", "r.toml"),
        *("--weights", weights_file, "--vgg19-weights", "missing.pth"),
    )
    assert exit_code == 1
    assert "missing.pth: no such file" in stderr
    assert "style distance" in stdout
    rows = {row["method"]: row for row in json.loads(Path("comparison/table.json").read_text())}
    assert list(rows) == ["the photo", "vgg16", "vgg19", "g", "external"]
    content_row = rows["the photo"]
    assert content_row["psnr"] is None
    assert content_row["ssim"] == 1
    assert rows["vgg19"]["ssim"] is None
    expected_psnr = jaxcnn.psnr(content_image, run_reference(content_image))
    assert rows["g"]["psnr"] == pytest.approx(expected_psnr, abs=0.01)
    assert 0 < 3 * rows["external"]["style_distance"] < content_row["style_distance"]
    assert rows["vgg16"]["style_distance"] < content_row["style_distance"]
    assert Path("comparison/table.csv").read_text("utf-8-sig").count("\n'=1+1.png,") == 5
    assert jaxcnn.load_image("comparison/sheet.png").shape[1] > 4 * 64
