"""Synthetic clips with known motion, and a reader that is independent of jaxcnn's."""

from fractions import Fraction

import av
import numpy as np
from scipy import ndimage

from jaxcnn.images.pixels import convert_to_uint8


def create_pan(frame_count, size=(48, 64), step=2, seed=0):
    """Return uint8 frames of a textured scene that moves `step` pixels left in each frame."""
    noise = np.random.default_rng(seed).normal(size=(size[0], size[1] + step * frame_count, 3))
    scene = sum(sigma * ndimage.gaussian_filter(noise, (sigma, sigma, 0)) for sigma in (1.5, 5))
    scene = convert_to_uint8((0.5 + 0.3 * scene).clip(0, 1))
    return [scene[:, step * index : step * index + size[1]].copy() for index in range(frame_count)]


def write_video(path, frames, times_ms=None, *, audio_codec=None, configure=None, colorspace=5):
    """Write `frames` losslessly but for YUV. The audio is silent for 0.2 s and then a tone."""
    times_ms = times_ms or [40 * index for index in range(len(frames))]
    is_webm = str(path).endswith(".webm")
    with av.open(str(path), "w") as container:
        container.metadata["location"] = "+48.8577+002.2950/"
        options = {"lossless": "1"} if is_webm else {"crf": "1"}
        stream = container.add_stream("libvpx-vp9" if is_webm else "libx264", 25, options)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.pix_fmt = "yuv444p"
        stream.codec_context.time_base = Fraction(1, 1000)
        if configure:
            configure(stream)
        audio = audio_codec and container.add_stream(audio_codec, 48_000, layout="mono")
        for pixels, time_ms in zip(frames, times_ms, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels).reformat(
                format="yuv444p",
                dst_colorspace=colorspace,
                dst_color_range=stream.codec_context.color_range or 1,
            )
            frame.pts = time_ms
            frame.time_base = Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
        if audio:
            seconds = np.arange(48 * (times_ms[-1] + 40)) / 48_000
            samples = np.float32(0.5 * np.sin(2 * np.pi * 440 * seconds) * (seconds > 0.2))
            sound = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
            sound.sample_rate = 48_000
            sound.pts = 0
            container.mux([*audio.encode(sound), *audio.encode(None)])


def read_video(path):
    """Return the RGB frames and their times in milliseconds."""
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
    images = np.array([frame.to_ndarray(format="rgb24") for frame in frames], float)
    return images, [round(1000 * frame.time) for frame in frames]


def measure_tone(path):
    """Return the times in seconds at which the tone of `write_video` starts and ends."""
    with av.open(str(path)) as container:
        frames = list(container.decode(audio=0))
    samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    return frames[0].time + np.flatnonzero(np.abs(samples) > 0.25)[[0, -1]] / 48_000
