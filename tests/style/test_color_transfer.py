"""The recipe `photo`, and its lookup tables."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

import jaxcnn
from jaxcnn.images.pixels import convert_to_uint8
from jaxcnn.style.lut import ColorLut, create_identity_table
from tests.support import create_scene, create_stage_interrupter, record_compilations
from tests.video.clips import create_pan, read_video, write_video

pytestmark = pytest.mark.usefixtures("image_files")
CONTENT_IMAGE = create_scene(128, 128, 1)
GRADED_IMAGE = CONTENT_IMAGE ** np.float32([0.7, 1.1, 1.6])


@pytest.fixture(scope="module")
def stylizer(vgg):
    return jaxcnn.Stylizer(GRADED_IMAGE, "photo", weights=vgg, steps=20, trim=0)


@pytest.fixture(scope="module")
def result(stylizer):
    return stylizer(CONTENT_IMAGE)


def apply_ffmpeg_lut(pixels, path):
    frame = av.VideoFrame.from_ndarray(pixels)
    graph = av.filter.Graph()
    source = graph.add_buffer(
        width=frame.width, height=frame.height, format="rgb24", time_base=Fraction(1)
    )
    graph.link_nodes(source, graph.add("lut3d", path), graph.add("buffersink")).configure()
    graph.push(frame)
    return graph.pull().to_ndarray(format="rgb24")


def test_lookup_equals_scipy_interpolation():
    rng = np.random.default_rng(0)
    table = rng.random((33, 33, 33, 3), np.float32)
    colors = rng.uniform(-0.05, 1.05, (300, 250, 3)).clip(0, 1).astype(np.float32)
    expected = RegularGridInterpolator([np.linspace(0, 1, 33)] * 3, table)(colors)
    np.testing.assert_allclose(ColorLut(table).apply(colors), expected, atol=2e-5)


def test_dither_fills_stretched_steps_and_leaves_identity_exact():
    ramp = np.arange(256, dtype=np.uint8)[None, :, None].repeat(40, 0).repeat(3, 2)
    identity = create_identity_table(33)
    unchanged, stretched = (
        convert_to_uint8(ColorLut(table).apply(ramp / np.float32(255), dither=True))
        for table in (identity, (2 * identity).clip(0, 1))
    )
    np.testing.assert_array_equal(unchanged, ramp)
    assert len(np.unique(stretched)) == 256


def test_known_grade_is_recovered_by_monotonic_map(result):
    error = np.abs(result.image - GRADED_IMAGE).mean()
    assert error < np.abs(CONTENT_IMAGE - GRADED_IMAGE).mean() / 4
    np.testing.assert_array_equal(result.image, result.lut.apply(CONTENT_IMAGE))
    gray_response = result.lut.table[(np.arange(33),) * 3].mean(1)
    assert 0 < np.diff(gray_response).min() < np.diff(gray_response).max() < 2.5 / 32


def test_strength_interpolates_and_new_shape_compiles_nothing(stylizer, result, vgg):
    with record_compilations() as compilations:
        stylizer(create_scene(37, 91))
    assert not compilations
    weak_image = jaxcnn.stylize(
        CONTENT_IMAGE, GRADED_IMAGE, stylizer.config, weights=vgg, strength=0.25
    ).image
    np.testing.assert_allclose(weak_image, 0.75 * CONTENT_IMAGE + 0.25 * result.image, atol=1e-5)


def test_interruption_returns_map_so_far(stylizer):
    with pytest.raises(jaxcnn.Interrupted) as interrupt:
        stylizer(CONTENT_IMAGE, progress=create_stage_interrupter(0, 3))
    assert len(interrupt.value.result.history) == 4


def test_each_mask_gets_its_own_map(vgg):
    masks = np.zeros((2, 128, 128))
    masks[0, :, :48] = masks[1, :, 48:96] = 1
    styles = [CONTENT_IMAGE * np.float32(gains) for gains in ([1, 0.5, 0.5], [0.5, 0.5, 1])]
    result = jaxcnn.stylize(CONTENT_IMAGE, styles, "photo", mask=list(masks), weights=vgg, steps=8)
    red, _, blue = np.moveaxis(result.image - CONTENT_IMAGE, 2, 0)
    assert (red - blue)[:, :48].mean() > 0.05 > -0.05 > (red - blue)[:, 48:96].mean()
    np.testing.assert_array_equal(result.image[:, 96:], CONTENT_IMAGE[:, 96:])
    assert result.lut is None


@pytest.mark.parametrize("preserve_color", ["none", "luminance"])
def test_ffmpeg_reproduces_result_from_cube_file(run_cli, weights_file, preserve_color):
    command = ["stylize", "--config=photo", "--content=photo.png", "--style=style.png", "--steps=8"]
    command += ["--weights", weights_file, "--preserve-color", preserve_color]
    assert run_cli(*command, "--lut=a.cube")[0] == 0
    content, expected = (
        convert_to_uint8(jaxcnn.load_image(path)) for path in ("photo.png", "photo-style.png")
    )
    assert np.abs(content - expected.astype(int)).mean() > 4
    assert np.abs(apply_ffmpeg_lut(content, "a.cube") - expected.astype(int)).max() <= 2
    assert run_cli(*command, "--lut=a.cube")[0] == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--lut a.cube", "--lut requires --config photo"),
        ("--config photo --lut a.png", "must end in .cube"),
        ("--config photo --lut a.cube --content style.png", "requires one content file"),
        ("--config photo --lut other.cube", "is not a jaxcnn result"),
    ],
)
def test_invalid_lut_is_refused_before_loading_weights(run_cli, flags, message):
    Path("other.cube").write_text("LUT_3D_SIZE 2\n")
    command = "stylize --content photo.png --style style.png --weights missing.pth"
    assert message in run_cli(*command.split(), *flags.split())[2]


def test_clip_has_one_map_for_all_frames(vgg):
    write_video("a.mp4", create_pan(5))
    jaxcnn.stylize_files("a.mp4", "style.png", "photo", weights=vgg, steps=6, lut="a.cube")
    sources, results = (read_video(path)[0] for path in ("a.mp4", "a-style.mp4"))
    expected = [apply_ffmpeg_lut(frame.astype(np.uint8), "a.cube") for frame in sources]
    offsets = (results - expected).mean((1, 2))
    assert np.abs(offsets).max() < 2.5 < np.abs((sources - expected).mean((0, 1, 2))).max()
