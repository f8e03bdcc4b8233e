"""The timing of animated GIF and WebP files, and their writing."""

import contextlib
import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from jaxcnn.errors import JaxcnnError
from jaxcnn.images import write
from jaxcnn.images.read import MAX_PIXELS, open_image
from jaxcnn.types import PathLike

_SUFFIX_BY_FORMAT = {"GIF": ".gif", "WEBP": ".webp"}
SUFFIXES = tuple(_SUFFIX_BY_FORMAT.values())
# Browsers show a frame of at most 10 ms for 100 ms.
_MAX_IGNORED_DURATION_MS = 10
_DEFAULT_DURATION_MS = 100


def detect_animation_suffix(path: Path) -> str | None:
    """Return the suffix for the format of the animation at `path`, or None for any other file."""
    with contextlib.suppress(JaxcnnError), open_image(path) as image:
        if image.format in _SUFFIX_BY_FORMAT and getattr(image, "is_animated", False):
            return _SUFFIX_BY_FORMAT[image.format]
    return None


def check_frame_count(frame_count: int, size: tuple[int, int]) -> None:
    """Raise a JaxcnnError if the frames are too large together, since Pillow writes all at once."""
    if frame_count * size[0] * size[1] > MAX_PIXELS:
        raise JaxcnnError(
            f"its {frame_count} frames are over the limit of {MAX_PIXELS // 10**6} megapixels "
            "for an animation"
        )


def read_duration_ms(frame: Image.Image) -> int:
    frame.load()  # Pillow sets the duration only after it decodes the frame.
    duration_ms = frame.info.get("duration", 0)
    return duration_ms if duration_ms > _MAX_IGNORED_DURATION_MS else _DEFAULT_DURATION_MS


def get_play_count(image: Image.Image) -> int:
    """Return how many times the animation plays, or 0 if it loops indefinitely."""
    # A GIF counts the repeats after the first play, and omits the count if it plays only once.
    loop_count = image.info.get("loop")
    if loop_count is None:
        return 1
    if loop_count and image.format == "GIF":
        return loop_count + 1
    return loop_count


@dataclass(frozen=True)
class Animation:
    """The uint8 frames of an animation, with their timing."""

    frames: list[np.ndarray]
    durations_ms: list[int]
    play_count: int  # 0 means that the animation loops indefinitely.

    def _resample_for_gif(self) -> "Animation":
        """Round the timestamps to a GIF's 10 ms, and drop the frames that would be too short."""
        frames = []
        ends_ms = [0]
        for frame, end_ms in zip(self.frames, itertools.accumulate(self.durations_ms), strict=True):
            if round(end_ms, -1) - ends_ms[-1] > _MAX_IGNORED_DURATION_MS:
                frames.append(frame)
                ends_ms.append(round(end_ms, -1))
        return Animation(frames, np.diff(ends_ms).tolist(), self.play_count) if frames else self

    def save(self, path: PathLike, settings: dict[str, Any]) -> None:
        path = Path(path)
        timed = self._resample_for_gif() if path.suffix.lower() == ".gif" else self
        options: dict[str, Any] = {"loop": self.play_count, "background": (0, 0, 0, 0)}
        mode = "RGBA" if any(frame.shape[2] == 4 for frame in self.frames) else "RGB"
        if path.suffix.lower() == ".gif":
            options = {} if self.play_count == 1 else {"loop": max(self.play_count - 1, 0)}
            # Disposal method 2 clears each frame, which would otherwise be visible through the
            # transparent pixels of the next frame.
            options["disposal"] = 2 if mode == "RGBA" else 1
        images = [Image.fromarray(frame).convert(mode) for frame in timed.frames]
        options |= {"save_all": True, "append_images": images[1:], "duration": timed.durations_ms}
        write.write_image(images[0], path, settings, **options)
