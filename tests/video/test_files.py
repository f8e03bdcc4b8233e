"""Decoding and encoding of clips, without any stylization in between."""

import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

import jaxcnn
from jaxcnn import JaxcnnError
from jaxcnn.video.clip import TimeRange
from jaxcnn.video.decode import open_clip
from jaxcnn.video.encode import ClipEncoder, check_output_path
from tests.support import create_scene
from tests.video.clips import create_pan, measure_tone, read_video, write_video

VARIABLE_TIMES_MS = [0, 40, 60, 150, 190, 300, 340, 500, 540, 580]
SMOOTH_FRAME = (255 * create_scene(48, 64)).astype(np.uint8)


def copy_clip(source, output, *time_range):
    clip = open_clip(Path(source), TimeRange(*time_range))
    encoder = ClipEncoder(clip, clip.read_frame(0).shape[:2], Path(output).suffix)
    packets = [encoder.encode_frame(frame, index) for index, frame in enumerate(clip.read_frames())]
    encoder.write_file(Path(output), packets, len(packets), {"name": "é\n"})


def read_first_frame(path):
    return open_clip(Path(path), TimeRange()).read_frame(0).astype(float)


@pytest.mark.parametrize(
    ("source", "audio_codec", "output"),
    [
        ("a.mp4", "aac", "b.mp4"),
        ("a.mov", "pcm_s16le", "b.mov"),
        ("a.mp4", "aac", "b.webm"),
        ("a.webm", "libopus", "b.webm"),
        ("a.webm", "libopus", "http:b.MP4"),
    ],
)
def test_copy_keeps_timestamps_colors_and_audio_but_not_location(source, audio_codec, output):
    write_video(source, [SMOOTH_FRAME] * 10, VARIABLE_TIMES_MS, audio_codec=audio_codec)
    assert b"48.8577" in Path(source).read_bytes() or b"loci" in Path(source).read_bytes()
    copy_clip(source, output)
    output = Path(output).absolute()
    frames, times_ms = read_video(output)
    assert np.diff(times_ms) == pytest.approx(np.diff(VARIABLE_TIMES_MS), abs=1)
    assert np.abs(frames - SMOOTH_FRAME).mean() < 4
    assert np.abs((frames - SMOOTH_FRAME).mean((0, 1, 2))).max() < 1.5
    tone_start, tone_end = measure_tone(output) - times_ms[0] / 1000
    assert tone_start == pytest.approx(0.2, abs=0.01)
    assert tone_end == pytest.approx(0.62, abs=0.05)
    assert b"48.8577" not in output.read_bytes()
    assert b"loci" not in output.read_bytes()
    assert jaxcnn.read_settings(output) == {"name": "é\n"}
    assert jaxcnn.read_settings(source) == {}


def test_mp4_of_odd_size_has_the_format_that_browsers_play():
    write_video("a.webm", create_pan(2, (33, 47)))
    copy_clip("a.webm", "b.mp4")
    copy_clip("a.webm", "b.webm")
    with av.open("b.mp4") as container:
        context = container.streams.video[0].codec_context
        assert (context.name, context.pix_fmt, context.colorspace) == ("h264", "yuv420p", 1)
    contents = Path("b.mp4").read_bytes()
    assert contents.index(b"moov") < contents.index(b"mdat")
    assert read_video("b.mp4")[0].shape == (2, 32, 46, 3)
    assert read_video("b.webm")[0].shape == (2, 33, 47, 3)


@pytest.mark.parametrize("source", ["a.mp4", "a.webm"])
def test_time_range_selects_frames_and_shifts_audio(source):
    frames = create_pan(10)
    write_video(source, frames, VARIABLE_TIMES_MS, audio_codec="libopus")
    clip = open_clip(Path(source), TimeRange(0.15, 0.5))
    assert np.abs(np.array([*clip.read_frames()], float) - frames[3:7]).mean() < 2
    assert np.abs(np.array([*clip.read_frames(2)], float) - frames[5:7]).mean() < 2
    copy_clip(source, "b.mp4", 0.15, 0.5)
    assert read_video("b.mp4")[1] == [0, 40, 150, 190]
    assert measure_tone("b.mp4") == pytest.approx([0.05, 0.35], abs=0.03)
    with pytest.raises(JaxcnnError, match=r"lasts 0.6\d* s and has no frame between start \(3\)"):
        open_clip(Path(source), TimeRange(3))


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_display_matrix_is_applied(degrees, is_mirrored):
    def rotate(stream):
        stream.set_display_rotation(degrees, hflip=is_mirrored)

    write_video("a.mov", [SMOOTH_FRAME], configure=rotate)
    expected = np.rot90(SMOOTH_FRAME, degrees // 90)[:, :: -1 if is_mirrored else 1]
    assert np.abs(read_first_frame("a.mov") - expected).mean() < 2


def test_anamorphic_video_gets_square_pixels():
    def stretch(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    write_video("a.mp4", [SMOOTH_FRAME], configure=stretch)
    assert read_first_frame("a.mp4").shape == (48, 96, 3)


@pytest.mark.parametrize(
    ("height", "matrix", "tag", "color_range"), [(48, 1, 1, 1), (48, 5, 5, 2), (720, 1, 2, 1)]
)
def test_color_matrix_and_range_follow_tags_or_else_size(height, matrix, tag, color_range):
    def set_tags(stream):
        stream.codec_context.colorspace = tag
        stream.codec_context.color_range = color_range

    frame = np.full((height, height, 3), (220, 30, 60), np.uint8)
    write_video("a.mp4", [frame], configure=set_tags, colorspace=matrix)
    assert np.abs(read_first_frame("a.mp4") - frame).max() <= 2


def test_hdr_is_tone_mapped_to_srgb():
    def set_tags(stream):
        context = stream.codec_context
        context.colorspace = context.color_primaries = 9
        context.color_trc = 16

    # In PQ, these are 1, 26 (mid gray), 203 (white paper) and 1000 cd/m², and a pale red.
    patches = np.uint8([[38] * 3, [97] * 3, [148] * 3, [192] * 3, [140, 120, 120]])
    write_video(
        "a.mp4", [patches[None].repeat(16, 0).repeat(16, 1)], None, configure=set_tags, colorspace=9
    )
    shadow, gray, paper, highlight, red = read_first_frame("a.mp4")[8, 8::16]
    assert shadow[0] < 30 < gray[0] < 130 < paper[0] < highlight[0] - 20
    assert red[0] - red[1] > 40


def test_fast_video_keeps_its_duration_as_gif_and_back():
    write_video("a.mp4", create_pan(12), [round(index * 1000 / 120) for index in range(12)])
    copy_clip("a.mp4", "b.gif")
    with Image.open("b.gif") as image:
        durations = [frame.info["duration"] for frame in ImageSequence.Iterator(image)]
    assert min(durations) >= 20
    assert sum(durations) == pytest.approx(read_video("a.mp4")[1][-1], abs=50)
    copy_clip("b.gif", "c.mp4")
    assert np.diff(read_video("c.mp4")[1]).tolist() == durations[:-1]


def test_damaged_video_is_read_or_refused_in_one_line():
    write_video("a.mp4", create_pan(4), audio_codec="aac")
    copy_clip("a.mp4", "b.mp4")
    contents = Path("b.mp4").read_bytes()
    rng = np.random.default_rng(0)
    for _ in range(60):
        damaged = np.frombuffer(contents, np.uint8).copy()
        damaged[rng.integers(12, len(damaged), 4)] = rng.integers(256, size=4)
        Path("c.mp4").write_bytes(damaged)
        try:
            copy_clip("c.mp4", "d.mp4")
        except JaxcnnError as error:
            assert "\n" not in str(error)
    Path("c.mp4").write_bytes(contents[: len(contents) // 2])
    with pytest.raises(JaxcnnError, match="truncated or damaged"):
        copy_clip("c.mp4", "d.mp4")


def test_playlist_is_not_opened_as_video():
    write_video("a.mp4", create_pan(1))
    Path("list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    assert open_clip(Path("list.mp4"), TimeRange()) is None


def test_errors_name_the_cause(monkeypatch):
    write_video("a.mp4", create_pan(1))
    with pytest.raises(JaxcnnError, match="it is a video, and an image is required"):
        jaxcnn.load_image("a.mp4")
    with pytest.raises(JaxcnnError, match="3000 frames are over the limit of 250 megapixels"):
        check_output_path(Path("b.gif"), (300, 300), 3000)
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(JaxcnnError, match="needs the video extra"):
        open_clip(Path("a.mp4"), TimeRange())
