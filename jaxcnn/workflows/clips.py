"""Streaming of a stylized clip to a file, with a checkpoint and a playable partial result."""

import threading
from collections.abc import Callable
from pathlib import Path

from jaxcnn.errors import JaxcnnError
from jaxcnn.storage.files import find_unused_path
from jaxcnn.style.clips import stylize_frames
from jaxcnn.style.inputs import ContentImage
from jaxcnn.style.protocol import StylizerProtocol
from jaxcnn.style.results import StyleProgress
from jaxcnn.style.temporal import FrameState
from jaxcnn.video.encode import ClipEncoder
from jaxcnn.workflows.clip_checkpoint import open_checkpoint


def stream_clip(
    stylizer: StylizerProtocol,
    content: ContentImage,
    requested_path: Path,
    checkpoint_path: Path,
    *,
    resolve_path: Callable[[], Path],
    resume: bool,
    progress: Callable[[StyleProgress], None],
    cancel: threading.Event | None,
    on_interrupt: Callable[[Path], None],
) -> tuple[Path, FrameState]:
    """Stylize the clip of `content`, write it to `resolve_path()`, and delete the checkpoint.

    If that is interrupted or fails, the frames so far are written to an unused path instead.

    Returns:
        The path of the result, and the state after the last frame.
    """
    assert content.clip is not None
    metadata = stylizer.get_metadata(content)
    encoder = ClipEncoder(content.clip, content.result_size, requested_path.suffix)
    with open_checkpoint(checkpoint_path) as checkpoint:

        def write_file(path: Path, *, finished: bool) -> Path:
            settings = metadata | {"finished": finished}
            encoder.write_file(path, checkpoint.read_packets(), checkpoint.frame_count, settings)
            return path

        if not resume:
            checkpoint.restart()
        try:
            for image, state in stylize_frames(
                stylizer, content, progress, cancel, checkpoint.frame_count, checkpoint.state
            ):
                checkpoint.append_frame(encoder.encode_frame(image, checkpoint.frame_count), state)
        except (KeyboardInterrupt, JaxcnnError) as error:
            checkpoint.commit()
            if not checkpoint.frame_count:
                raise
            path = write_file(find_unused_path(requested_path), finished=False)
            if isinstance(error, JaxcnnError):
                raise JaxcnnError(error.message, f"; saved the earlier frames as {path}") from error
            on_interrupt(path)
            raise
        checkpoint.commit()
        path = write_file(resolve_path(), finished=True)
    checkpoint_path.unlink()
    assert checkpoint.state is not None
    return path, checkpoint.state
