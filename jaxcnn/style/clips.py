"""Stylization of the frames of a clip in order, by any stylizer."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator

import numpy as np

from jaxcnn.errors import JaxcnnError, translate_oom_errors
from jaxcnn.images import animation
from jaxcnn.images.pixels import convert_to_float, convert_to_uint8, fill_transparent_pixels
from jaxcnn.style import pyramid
from jaxcnn.style.inputs import ContentImage
from jaxcnn.style.protocol import StylizerProtocol, raise_if_cancelled
from jaxcnn.style.results import StyleProgress, StyleResult
from jaxcnn.style.temporal import FrameState


def stylize_frames(
    stylizer: StylizerProtocol,
    content: ContentImage,
    progress: Callable[[StyleProgress], None],
    cancel: threading.Event | None,
    first_index: int = 0,
    state: FrameState | None = None,
) -> Iterator[tuple[np.ndarray, FrameState]]:
    """Yield each result and its state. `state` is that of the frame before `first_index`."""
    clip = content.clip
    assert clip is not None
    stages = [pyramid.Stage(content.result_size, clip.frame_count)]
    index = first_index
    get_result: Callable[[], StyleResult] | None = None

    def report_progress() -> None:
        progress(StyleProgress(stages, 0, index, {}, get_result, is_snapshot=False, unit="frame"))
        if index < clip.frame_count:
            raise_if_cancelled(cancel)

    if first_index == clip.frame_count:
        return
    with contextlib.closing(clip.read_frames(first_index)) as frames:
        for pixels in frames:
            if pixels[..., 3:].any():
                pixels = fill_transparent_pixels(pixels)
            with translate_oom_errors("size or memory"):
                image, state = stylizer.stylize_frame(content, pixels, state, report_progress)
            yield image, state
            index += 1
            get_result = functools.partial(StyleResult, image, [], 0, {})
            report_progress()


def stylize_animation(
    stylizer: StylizerProtocol,
    content: ContentImage,
    progress: Callable[[StyleProgress], None],
    cancel: threading.Event | None,
) -> StyleResult:
    """Return all frames of a GIF or WebP file, in memory."""
    start_time = time.perf_counter()
    clip = content.clip
    assert clip is not None
    if not clip.is_animation:
        raise JaxcnnError(f"{clip.path} is a video; pass it to stylize_files, which streams it")
    try:
        animation.check_frame_count(clip.frame_count, content.result_size)
    except JaxcnnError as error:
        raise JaxcnnError(f"cannot stylize {clip.path} in memory: {error}") from None
    settings = stylizer.get_metadata(content) | {"finished": True}
    frames = [
        convert_to_uint8(image) for image, _ in stylize_frames(stylizer, content, progress, cancel)
    ]
    return StyleResult(
        image=convert_to_float(frames[0]),
        history=[],
        seconds=time.perf_counter() - start_time,
        settings=settings,
        animation=animation.Animation(frames, clip.compute_durations_ms(), clip.play_count),
    )
