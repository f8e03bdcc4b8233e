"""Decoding of video files to upright sRGB frames, with FFmpeg's libraries."""

import contextlib
from collections.abc import Generator, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from jaxcnn.errors import JaxcnnError, logger
from jaxcnn.images import animation
from jaxcnn.images.signatures import detect_video_format
from jaxcnn.video.clip import (
    TICKS_PER_SECOND,
    TIME_BASE,
    AnimationClip,
    Clip,
    TimeRange,
    select_time_range,
)
from jaxcnn.video.extra import import_video_module

# These are the codes of ITU-T H.273.
_BT709 = 1
_UNSPECIFIED = 2
_HDR_TRANSFERS = (16, 18)  # PQ and HLG
_WIDE_PRIMARIES = (9, 11, 12)  # BT.2020, DCI-P3 and Display P3


@contextlib.contextmanager
def open_container(path: Path) -> Iterator[Any]:
    """Open a video. An error of FFmpeg while it is open becomes a JaxcnnError that names it.

    The demuxer is given, because FFmpeg would also detect playlists that name other files or URLs.
    """
    av = import_video_module("av")
    try:
        with (
            path.open("rb") as file,
            av.open(file, format=detect_video_format(path)) as container,
        ):
            yield container
    except (av.FFmpegError, OSError) as error:
        raise JaxcnnError(
            f"cannot read {path}: it is truncated or damaged ({error.strerror or error})"
        ) from error


def convert_to_ticks(timestamp: int, time_base: Fraction) -> int:
    return round(timestamp * time_base * TICKS_PER_SECOND)


def _select_video_stream(container: Any, path: Path) -> Any:
    stream = container.streams.best("video")
    if stream is None or stream.codec_context is None:
        raise JaxcnnError(f"cannot read {path}: it has no video stream that FFmpeg can decode")
    return stream


def _read_timestamps(container: Any, path: Path) -> list[int]:
    """Return the start of each frame and the end of the last one, without decoding."""
    stream = _select_video_stream(container, path)
    durations = {}
    file_end = 0
    for packet in container.demux():
        if packet.is_corrupt:
            raise JaxcnnError(f"cannot read {path}: it is truncated or damaged")
        if packet.pts is None or packet.is_discard:
            continue
        start = convert_to_ticks(packet.pts, packet.time_base)
        duration = convert_to_ticks(packet.duration or 0, packet.time_base)
        file_end = max(file_end, start + duration)
        if packet.stream is stream:
            durations[start] = duration
    if not durations:
        raise JaxcnnError(f"cannot read {path}: it has no frames")
    declared_seconds = (container.duration or 0) / 1e6
    if file_end / TICKS_PER_SECOND < declared_seconds - 0.5:
        message = "%s may be truncated: its data ends at %.1f s of %.1f s"
        logger.warning(message, path, file_end / TICKS_PER_SECOND, declared_seconds)
    starts = sorted(durations)
    last_duration = durations[starts[-1]] or round(TICKS_PER_SECOND / (stream.guessed_rate or 25))
    return [*starts, starts[-1] + last_duration]


class _FrameConverter:
    """Converts the frames of one stream to square sRGB pixels, as a player shows them."""

    def __init__(self, stream: Any, first_frame: Any) -> None:
        width = round(first_frame.width * (stream.sample_aspect_ratio or 1))
        options = f"w={width}:h={first_frame.height}:flags=bicubic+accurate_rnd+full_chroma_int"
        if first_frame.color_trc in _HDR_TRANSFERS:
            options += ":out_transfer=bt709:out_primaries=bt709:intent=perceptual"
        elif first_frame.color_primaries in _WIDE_PRIMARIES:
            options += ":out_primaries=bt709"
        self._graph = import_video_module("av").filter.Graph()
        self._graph.link_nodes(
            self._graph.add_buffer(
                width=first_frame.width,
                height=first_frame.height,
                format=first_frame.format,
                time_base=TIME_BASE,
            ),
            self._graph.add("scale", options),
            self._graph.add("format", "rgb24"),
            self._graph.add("buffersink"),
        ).configure()
        side_data = first_frame.side_data.get("DISPLAYMATRIX")
        matrix = np.eye(3) if side_data is None else np.frombuffer(bytes(side_data), np.int32)
        self._display_matrix = matrix.reshape(3, 3)[:2, :2]

    def convert_frame(self, frame: Any) -> np.ndarray:
        if frame.colorspace == _UNSPECIFIED and min(frame.width, frame.height) >= 720:
            frame.colorspace = _BT709  # Players assume this for HD, and FFmpeg assumes BT.601.
        self._graph.push(frame)
        pixels = self._graph.pull().to_ndarray()
        # The matrix maps the row vector (x, y) of a stored pixel to its displayed position.
        matrix = self._display_matrix
        if abs(matrix[0, 1]) > abs(matrix[0, 0]):
            pixels = pixels.swapaxes(0, 1)
            matrix = matrix[::-1]
        column_step, row_step = np.where(matrix.diagonal() < 0, -1, 1)
        return np.ascontiguousarray(pixels[::row_step, ::column_step])


class VideoClip(Clip):
    def read_frames(self, first_index: int = 0) -> Generator[np.ndarray, None, None]:
        """Yield one image for each timestamp. A frame that does not decode gets the next one's."""
        index = first_index
        with open_container(self.path) as container:
            stream = _select_video_stream(container, self.path)
            if self.skipped_count + index:
                container.seek(
                    int(self.timestamps[index] * TIME_BASE / stream.time_base), stream=stream
                )
            converter = None
            for frame in container.decode(stream):
                timestamp = convert_to_ticks(frame.pts or 0, stream.time_base)
                while self.timestamps[index] <= timestamp:
                    converter = converter or _FrameConverter(stream, frame)
                    yield converter.convert_frame(frame)
                    index += 1
                    if index == self.frame_count:
                        return
        raise JaxcnnError(
            f"cannot read {self.path}: it is damaged from frame {self.skipped_count + index + 1} on"
        )


def detect_clip_suffix(path: Path) -> str | None:
    """Return the suffix of the default output for the clip at `path`, or None for another file."""
    if video_format := detect_video_format(path):
        return ".webm" if video_format == "matroska" and path.suffix.lower() == ".webm" else ".mp4"
    return animation.detect_animation_suffix(path)


def open_clip(path: Path, time_range: TimeRange) -> Clip | None:
    """Validate the clip at `path` and read its timestamps. Return None for any other file."""
    suffix = detect_clip_suffix(path)
    if suffix is None:
        return None
    if suffix in animation.SUFFIXES:
        return AnimationClip.open(path, suffix, time_range)
    with open_container(path) as container:
        timestamps = _read_timestamps(container, path)
    return VideoClip(path, suffix, *select_time_range(path, timestamps, time_range))
