"""Stylization of clips: temporal coherence, cuts, interruption and resuming."""

import sqlite3
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxcnn
from jaxcnn import JaxcnnError
from jaxcnn.style import temporal
from jaxcnn.video.motion import estimate_motion
from jaxcnn.workflows.clip_checkpoint import open_checkpoint
from tests.support import SHALLOW_FLAGS, record_compilations, save_random_generator
from tests.video.clips import create_pan, measure_tone, read_video, write_video

pytestmark = pytest.mark.usefixtures("image_files")
STEP = 2


@pytest.fixture(params=["optimization", "model"])
def arguments(request, fast_settings):
    if request.param == "optimization":
        return fast_settings | {"style": "style.png", "size": 64, "steps": 8}
    save_random_generator("feed-forward", "generator.pth")
    return {"model": "generator.pth"}


def write_animation(path, frames):
    images = list(map(Image.fromarray, frames))
    images[0].save(path, save_all=True, append_images=images[1:], duration=40, lossless=True)


def measure_flicker(frames):
    frames = np.array(frames, float)
    return np.abs(frames[1:, :, : -8 - STEP] - frames[:-1, :, STEP:-8]).mean()


def test_motion_finds_pan_and_disocclusions():
    previous, current = (frame / np.float32(255) for frame in create_pan(2, (96, 128), 3))
    patch = create_pan(1, (32, 32), seed=1)[0] / np.float32(255)
    previous[32:64, 40:72] = patch
    current[32:64, 46:78] = patch
    motion = estimate_motion(previous, current)
    assert motion.compute_median_flow() == pytest.approx([3, 0], abs=0.1)
    assert np.abs(motion.warp_image(previous) - current)[:24, :120].mean() < 0.01
    state = temporal.create_frame_state(previous, previous, None)
    confidence = temporal.propagate_frame(state, current).confidence
    assert confidence[:24, :116].mean() > 0.95
    assert confidence[:, -3:].max() == 0
    assert confidence[36:60, 38:45].mean() < 0.4


def test_slow_change_of_scene_lowers_confidence():
    image = create_pan(1)[0] / np.float32(400)
    state = temporal.create_frame_state(image, image, None)
    confidences = []
    for _ in range(6):
        image = image + np.float32(0.015)
        propagation = temporal.propagate_frame(state, image)
        confidences.append(propagation.confidence.mean())
        state = temporal.create_frame_state(image, image, propagation)
    assert confidences[0] > 0.99 > 0.9 > confidences[-1]


def test_strokes_follow_pan_with_undiminished_contrast(arguments):
    write_animation("a.webp", create_pan(5, step=STEP))
    coherent, separate = (
        jaxcnn.stylize("a.webp", **arguments, temporal_weight=weight).animation.frames
        for weight in (2.5, 0)
    )
    assert measure_flicker(coherent) < min(5, measure_flicker(separate) / 2)
    contrasts = [np.diff(np.float32(frames[-1]), axis=0).std() for frames in (coherent, separate)]
    assert contrasts[0] > 0.8 * contrasts[1]


def test_cut_restarts_as_still_image_and_later_frames_compile_nothing(arguments):
    frames = [*create_pan(2), *create_pan(2, seed=1)]
    write_animation("a.webp", frames)
    still = jaxcnn.stylize(frames[2], **arguments).image
    jaxcnn.stylize("a.webp", **arguments, end=0.08)
    with record_compilations() as compilations:
        result = jaxcnn.stylize("a.webp", **arguments)
    assert not compilations
    assert np.abs(result.animation.frames[2] / 255 - still).max() < 0.003


@pytest.mark.parametrize(
    ("arguments", "suffix"),
    [("optimization", ".webp"), ("model", ".mp4"), ("model", ".webm")],
    indirect=["arguments"],
)
def test_interrupted_clip_is_playable_and_resumes(arguments, suffix):
    write_video("a.mp4", create_pan(8), audio_codec="aac")
    cancel = threading.Event()
    steps = []

    def stylize(name, **options):
        (outcome,) = jaxcnn.stylize_files("a.mp4", output=name + suffix, **arguments, **options)
        return outcome

    with pytest.raises(KeyboardInterrupt):
        stylize("b", cancel=cancel, progress=lambda _, event: event.step == 6 and cancel.set())
    assert jaxcnn.read_settings(f"b{suffix}")["finished"] is False
    if suffix != ".webp":
        assert len(read_video(f"b{suffix}")[0]) == 6
        assert measure_tone(f"b{suffix}")[1] == pytest.approx(0.24, abs=0.04)
    stylize("b", resume=True, progress=lambda _, event: steps.append(event.step))
    stylize("c")
    assert min(steps) == 6
    assert not list(Path().glob("*.resume*"))
    assert stylize("b", resume=True).status == "found"
    if suffix == ".webp":
        assert Path("b.webp").read_bytes() == Path("c.webp").read_bytes()
    else:
        (actual, actual_times), (expected, expected_times) = map(
            read_video, (f"b{suffix}", f"c{suffix}")
        )
        assert actual_times == expected_times
        assert np.abs(actual - expected).mean() < 3


def test_controls_apply_to_every_frame_even_from_black(fast_settings):
    frames = [np.zeros((48, 64, 3), np.uint8), *create_pan(3)]
    write_animation("a.webp", frames)
    masks = np.zeros((2, 48, 64))
    masks[0, :, :20] = masks[1, :, 20:40] = 1
    settings = fast_settings | {"size": 64, "strength": 0.6, "preserve_color": "recolor"}
    result = jaxcnn.stylize("a.webp", ["style.png", "photo.png"], mask=list(masks), **settings)
    changes = np.abs(np.array(result.animation.frames, float) - frames)
    assert changes[:, :, 40:].max() == 0
    assert changes[1:, :, :40].mean((1, 2, 3)).min() > 0.5


def test_command_names_its_output_and_reports_frames(run_cli, weights_file):
    write_video("a.mov", create_pan(3))
    command = ["stylize", "--content=a.mov", "--style=style.png", "--weights", weights_file]
    command += SHALLOW_FLAGS
    exit_code, stdout, _ = run_cli(*command, "--start=0.04")
    assert exit_code == 0
    assert "frame 0/2" in stdout
    assert read_video("a-style.mp4")[0].shape == (2, 24, 32, 3)
    assert run_cli(*command, "--output=a-style.mp4", "--end=0.04")[0] == 0
    assert "it is an input" in run_cli(*command, "--output=a.mov")[2]
    assert "must end in .mp4" in run_cli(*command, "--output=b.avi")[2]
    assert "must be after start" in run_cli(*command, "--start=2", "--end=1")[2]


def test_still_output_gets_first_frame_of_range(arguments, caplog):
    frames = create_pan(3)
    write_animation("a.webp", frames)
    jaxcnn.stylize_files("a.webp", output="b.png", start=0.08, **arguments)
    assert "only the first frame" in caplog.text
    expected = jaxcnn.stylize(frames[2], **arguments).image
    assert np.abs(jaxcnn.load_image("b.png") - expected).max() < 0.003


def test_missing_opencv_is_named(arguments, monkeypatch, caplog):
    write_animation("a.gif", create_pan(2))
    monkeypatch.setitem(sys.modules, "cv2", None)
    if "model" in arguments:
        assert jaxcnn.stylize_files("a.gif", **arguments)[0].status == "saved"
        assert "video extra" in caplog.text
    else:
        with pytest.raises(JaxcnnError, match="video extra"):
            jaxcnn.stylize_files("a.gif", **arguments)
    assert not list(Path().glob("*.resume*"))


def test_checkpoint_refuses_second_writer_damage_and_newer_format():
    def open_and_close(path):
        with open_checkpoint(Path(path)):
            pass

    with open_checkpoint(Path("a.resume")), pytest.raises(JaxcnnError, match="another run"):
        open_and_close("a.resume")
    Path("b.resume").write_bytes(b"x" * 2000)
    with pytest.raises(JaxcnnError, match="is damaged"):
        open_and_close("b.resume")
    sqlite3.connect("c.resume").execute("PRAGMA user_version = 9").connection.close()
    with pytest.raises(JaxcnnError, match="newer jaxcnn"):
        open_and_close("c.resume")
    assert sorted(path.name for path in Path().glob("*.resume")) == ["b.resume", "c.resume"]
