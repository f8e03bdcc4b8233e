"""Encoding of frames one at a time, and their assembly into a playable file.

Each frame becomes one packet at once, so that a checkpoint can hold all the frames so far.
"""

import contextlib
import heapq
import io
import json
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from jaxcnn.errors import JaxcnnError
from jaxcnn.images import animation, write
from jaxcnn.images.pixels import Size, convert_to_rgb_image, convert_to_uint8
from jaxcnn.storage.files import atomic_write, check_writable
from jaxcnn.video.clip import TICKS_PER_SECOND, TIME_BASE, Clip
from jaxcnn.video.decode import convert_to_ticks, open_container
from jaxcnn.video.extra import import_video_module
from jaxcnn.video.metadata import SETTINGS_PREFIX


class _VideoFormat(NamedTuple):
    muxer: str
    muxer_options: dict[str, str]
    codec: str
    codec_options: dict[str, str]
    audio_encoder: str
    copied_audio_codecs: tuple[str, ...]  # Audio in another codec is encoded again.


_H264_OPTIONS = {"crf": "17", "preset": "fast", "tune": "zerolatency"}
_VP9_OPTIONS = {"crf": "20", "b": "0", "lag-in-frames": "0", "cpu-used": "4", "row-mt": "1"}
_MP4 = _VideoFormat(
    "mp4", {"movflags": "+faststart"}, "libx264", _H264_OPTIONS, "aac", ("aac", "mp3")
)
_VIDEO_FORMATS = {
    ".mp4": _MP4,
    ".mov": _MP4._replace(muxer="mov"),
    ".webm": _VideoFormat("webm", {}, "libvpx-vp9", _VP9_OPTIONS, "libopus", ("opus", "vorbis")),
}
CLIP_SUFFIXES = (*_VIDEO_FORMATS, *animation.SUFFIXES)
_MAX_VIDEO_LENGTH = 8192
_KEYFRAME_INTERVAL = 60
_BT709 = 1
_LIMITED_RANGE = 1


class Packet(NamedTuple):
    data: bytes
    is_keyframe: bool


def check_output_path(path: Path, size: Size, frame_count: int) -> None:
    """Raise a JaxcnnError if `frame_count` frames of `size` cannot be saved at `path`."""
    suffix = path.suffix.lower()
    if suffix not in CLIP_SUFFIXES:
        raise JaxcnnError(
            f"cannot write {path}: a clip's name must end in {', '.join(CLIP_SUFFIXES)}"
        )
    if suffix in animation.SUFFIXES:
        write.check_output_path(path, size)
        try:
            animation.check_frame_count(frame_count, size)
        except JaxcnnError as error:
            raise JaxcnnError(f"cannot write {path}: {error}; write an .mp4 file") from None
        return
    import_video_module("av")
    if max(size) > _MAX_VIDEO_LENGTH:
        raise JaxcnnError(
            f"cannot write {path}: a video is limited to {_MAX_VIDEO_LENGTH} pixels in width and "
            f"height, but its frames are {size[1]}x{size[0]}"
        )
    check_writable(path)


def _compute_frame_rate(clip: Clip) -> Fraction:
    return Fraction(TICKS_PER_SECOND, int(np.median(np.diff(clip.timestamps))))


class ClipEncoder:
    """Encodes the frames of `clip`, at `size`, for a file with `suffix`."""

    def __init__(self, clip: Clip, size: Size, suffix: str) -> None:
        self._clip = clip
        self._size = size
        self._format = _VIDEO_FORMATS.get(suffix.lower())
        self._codec_context: Any = None
        if self._format and self._format.codec == "libx264":
            # Browsers need 4:2:0 chroma, for which H.264 needs even dimensions.
            self._size = (size[0] // 2 * 2, size[1] // 2 * 2)

    def _configure_codec(self, context: Any) -> None:
        assert self._format is not None
        context.height, context.width = self._size
        context.pix_fmt = "yuv420p"
        context.time_base = TIME_BASE
        context.framerate = _compute_frame_rate(self._clip)
        context.gop_size = _KEYFRAME_INTERVAL
        context.colorspace = context.color_primaries = context.color_trc = _BT709
        context.color_range = _LIMITED_RANGE
        context.options = dict(self._format.codec_options)

    def encode_frame(self, image: np.ndarray, index: int) -> Packet:
        """Encode the frames in order. The first call starts with a keyframe, at any `index`."""
        if self._format is None:
            buffer = io.BytesIO()
            Image.fromarray(convert_to_uint8(image)).save(buffer, "PNG", compress_level=1)
            return Packet(buffer.getvalue(), is_keyframe=True)
        av = import_video_module("av")
        if self._codec_context is None:
            self._codec_context = av.CodecContext.create(self._format.codec, "w")
            self._configure_codec(self._codec_context)
        height, width = self._size
        frame = av.VideoFrame.from_image(convert_to_rgb_image(image[:height, :width]))
        frame = frame.reformat(
            format="yuv420p", dst_colorspace=_BT709, dst_color_range=_LIMITED_RANGE
        )
        frame.time_base = TIME_BASE
        frame.pts = self._clip.timestamps[index] - self._clip.timestamps[0]
        (packet,) = self._codec_context.encode(frame)
        return Packet(bytes(packet), packet.is_keyframe)

    def write_file(
        self, path: Path, packets: Iterable[Packet], frame_count: int, settings: dict[str, Any]
    ) -> None:
        """Write the first `frame_count` frames with their audio, and no metadata of the source."""
        clip = self._clip
        if self._format is None:
            frames = [np.asarray(Image.open(io.BytesIO(packet.data))) for packet in packets]
            durations_ms = clip.compute_durations_ms()[:frame_count]
            animation.Animation(frames, durations_ms, clip.play_count).save(path, settings)
            return
        av = import_video_module("av")
        timestamps = clip.timestamps[: frame_count + 1]
        with contextlib.ExitStack() as stack:
            source = None if clip.is_animation else stack.enter_context(open_container(clip.path))
            file = stack.enter_context(atomic_write(path))
            # To move the index before the frames, for streaming, FFmpeg opens the file by name.
            container = stack.enter_context(
                av.open(
                    f"file:{file.name}", "w", self._format.muxer, options=self._format.muxer_options
                )
            )
            container.metadata["comment"] = SETTINGS_PREFIX + json.dumps(settings)
            stream = container.add_stream(self._format.codec)
            self._configure_codec(stream.codec_context)
            stream.time_base = TIME_BASE
            tracks = [_create_video_packets(stream, packets, timestamps)]
            audio = source.streams.best("audio") if source else None
            if audio is not None and audio.codec_context is not None:
                tracks.append(_convert_audio(audio, container, self._format, timestamps))
            for packet in heapq.merge(*tracks, key=lambda packet: packet.pts * packet.time_base):
                container.mux(packet)


def _create_video_packets(
    stream: Any, packets: Iterable[Packet], timestamps: list[int]
) -> Iterator[Any]:
    for index, (data, is_keyframe) in enumerate(packets):
        packet = import_video_module("av").Packet(data)
        packet.stream = stream
        packet.time_base = TIME_BASE
        packet.pts = packet.dts = timestamps[index] - timestamps[0]
        packet.duration = timestamps[index + 1] - timestamps[index]
        packet.is_keyframe = is_keyframe
        yield packet


def _select_audio_packets(source_stream: Any, start: int, end: int) -> Iterator[Any]:
    """Yield the packets that overlap the ticks from `start` to `end`, with `start` as time 0."""
    offset = round(start * TIME_BASE / source_stream.time_base)
    for packet in source_stream.container.demux(source_stream):
        if packet.pts is None or packet.pts + (packet.duration or 0) < offset:
            continue
        if convert_to_ticks(packet.pts, packet.time_base) >= end:
            return
        packet.pts = packet.dts = packet.pts - offset
        yield packet


def _convert_audio(
    source_stream: Any, container: Any, video_format: _VideoFormat, timestamps: list[int]
) -> Iterator[Any]:
    """Add an audio stream to `container` now, and return an iterator of its packets."""
    source_packets = _select_audio_packets(source_stream, timestamps[0], timestamps[-1])
    is_copied = source_stream.codec_context.codec.canonical_name in video_format.copied_audio_codecs
    if is_copied:
        stream = container.add_stream_from_template(source_stream)
    else:
        layout = "mono" if source_stream.codec_context.channels == 1 else "stereo"
        stream = container.add_stream(video_format.audio_encoder, 48_000, layout=layout)

    def generate_packets() -> Iterator[Any]:
        for packet in source_packets:
            if is_copied:
                packet.stream = stream
                yield packet
            else:
                for frame in packet.decode():
                    yield from stream.encode(frame)
        if not is_copied:
            yield from stream.encode(None)

    return generate_packets()
