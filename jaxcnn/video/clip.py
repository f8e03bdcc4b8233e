"""A clip: a video or an animation whose frames are read one at a time."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ImageSequence

from jaxcnn.errors import JaxcnnError
from jaxcnn.images import animation
from jaxcnn.images.read import open_image, read_pixels

# The unit of all timestamps, which represents the common frame rates exactly.
TICKS_PER_SECOND = 90_000
TIME_BASE = Fraction(1, TICKS_PER_SECOND)
TICKS_PER_MILLISECOND = TICKS_PER_SECOND // 1000


class TimeRange(NamedTuple):
    start: float = 0  # In seconds.
    end: float = math.inf


@dataclass(frozen=True)
class Clip(ABC):
    """The frames of a file that start within a time range."""

    path: Path
    suffix: str  # That of the default output format.
    skipped_count: int  # The number of frames before the range.
    # The start of each frame and then the end of the last one, on the file's timeline.
    timestamps: list[int] = field(repr=False)
    play_count: int = 0  # As in `Animation`.

    @property
    def frame_count(self) -> int:
        return len(self.timestamps) - 1

    @property
    def is_animation(self) -> bool:
        return self.suffix in animation.SUFFIXES

    @abstractmethod
    def read_frames(self, first_index: int = 0) -> Generator[np.ndarray, None, None]:
        """Yield the upright uint8 pixels of each frame from `first_index` on."""

    def read_frame(self, index: int) -> np.ndarray:
        frames = self.read_frames(index)
        try:
            return next(frames)
        finally:
            frames.close()

    def compute_durations_ms(self) -> list[int]:
        """Round the timestamps, and not the durations, so that the errors do not add up."""
        return (
            np.diff(np.round(np.divide(self.timestamps, TICKS_PER_MILLISECOND)))
            .astype(int)
            .tolist()
        )


def select_time_range(
    path: Path, timestamps: Sequence[int], time_range: TimeRange
) -> tuple[int, list[int]]:
    """Return `skipped_count` and `timestamps` of a `Clip`, from the timestamps of a whole file."""
    seconds = (np.array(timestamps) - timestamps[0]) / TICKS_PER_SECOND
    # A time that a player shows for a frame is rounded to milliseconds.
    first_index, end_index = np.searchsorted(seconds[:-1], np.subtract(time_range, 0.0005))
    if first_index == end_index:
        raise JaxcnnError(
            f"{path} lasts {seconds[-1]:g} s and has no frame between start "
            f"({time_range.start:g}) and end ({time_range.end:g})"
        )
    return int(first_index), list(timestamps[first_index : end_index + 1])


class AnimationClip(Clip):
    """An animated GIF or WebP file, which Pillow decodes."""

    @classmethod
    def open(cls, path: Path, suffix: str, time_range: TimeRange) -> "AnimationClip":
        with open_image(path) as image:
            animation.check_frame_count(getattr(image, "n_frames", 1), image.size)
            play_count = animation.get_play_count(image)
            durations_ms = list(map(animation.read_duration_ms, ImageSequence.Iterator(image)))
        timestamps = [TICKS_PER_MILLISECOND * ms for ms in [0, *itertools.accumulate(durations_ms)]]
        return cls(path, suffix, *select_time_range(path, timestamps, time_range), play_count)

    def read_frames(self, first_index: int = 0) -> Generator[np.ndarray, None, None]:
        with open_image(self.path) as image:
            for index in range(first_index, self.frame_count):
                image.seek(self.skipped_count + index)
                yield read_pixels(image)
