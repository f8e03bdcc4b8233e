"""Writes a video of a pan with known motion, or measures the flicker and drift of its result.

python -m benchmarks.jaxcnn_pan write VIDEO IMAGE LENGTH FRAME_COUNT
python -m benchmarks.jaxcnn_pan measure VIDEO STYLE_IMAGE
"""

import itertools
import sys
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageOps

import jaxcnn
from jaxcnn.video.clip import TimeRange
from jaxcnn.video.decode import open_clip

# The pan moves by a fraction of a pixel, so every second frame is resampled.
_PIXELS_PER_FRAME = 2.5


def write_pan(path: str, image_path: str, length: int, frame_count: int) -> None:
    size = (length, length * 9 // 32 * 2)
    scene_size = (length + int(_PIXELS_PER_FRAME * frame_count), size[1])
    scene = ImageOps.fit(Image.open(image_path).convert("RGB"), scene_size, Image.LANCZOS)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 25, {"crf": "18"}, width=size[0], height=size[1])
        for index in range(frame_count):
            left = _PIXELS_PER_FRAME * index
            frame = scene.resize(size, Image.LANCZOS, (left, 0, left + size[0], size[1]))
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode(None))


def _shift_left(image: np.ndarray, distance: float) -> np.ndarray:
    """Shift by a phase ramp, which unlike interpolation does not blur."""
    mirrored = np.hstack([image, image[:, ::-1]])
    ramp = np.exp(2j * np.pi * distance * np.fft.rfftfreq(mirrored.shape[1]))
    return np.fft.irfft(np.fft.rfft(mirrored, axis=1) * ramp[:, None], axis=1)[:, : image.shape[1]]


def measure_pan(path: str, style_path: str) -> str:
    frames = list(open_clip(Path(path), TimeRange()).read_frames())
    differences = [
        np.abs(_shift_left(previous, _PIXELS_PER_FRAME) - frame)[:, :-3].mean()
        for previous, frame in itertools.pairwise(frames)
    ]
    stylizer = jaxcnn.Stylizer(style_path)
    ratio = stylizer.distance(frames[-1]) / stylizer.distance(frames[0])
    return (
        f"aligned frames differ by {np.mean(differences):.1f} of 255 (at most "
        f"{max(differences):.1f}); the last has {ratio:.2f} times the first's style distance"
    )


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write_pan(*sys.argv[2:4], *map(int, sys.argv[4:]))
    else:
        print(measure_pan(*sys.argv[2:]))
