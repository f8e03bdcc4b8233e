"""One content file of a batch: its validation, stylization, checkpoint and outcome."""

import functools
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from jaxcnn.errors import Argument, Interrupted, JaxcnnError, logger
from jaxcnn.images.write import OUTPUT_SUFFIXES, check_output_path
from jaxcnn.storage.files import find_unused_path
from jaxcnn.storage.output_policy import OutputPolicy
from jaxcnn.style.inputs import ContentImage
from jaxcnn.style.lut import ColorLut, is_saved_lut
from jaxcnn.style.protocol import StylizerProtocol
from jaxcnn.style.results import History, StyleProgress, StyleResult
from jaxcnn.video import encode
from jaxcnn.workflows.clips import stream_clip
from jaxcnn.workflows.output_paths import OutputPaths


@dataclass(frozen=True)
class Outcome:
    """The outcome of `stylize_files` for one content image. The fields are the report's keys.

    Attributes:
        photo: The path of the content image.
        status: "saved", "found" if an earlier run had already finished the result, "interrupted" if
            a partial result was saved, or "failed".
        output: The path of the result, or None if the image failed.
        error: The error message if the image failed.
        seconds: The duration of the stylization, if the status is "saved" or "interrupted".
        history: `StyleResult.history`, if the status is "saved" or "interrupted".
    """

    photo: Path
    status: Literal["saved", "found", "interrupted", "failed"]
    output: Path | None = None
    error: str | None = None
    seconds: float | None = None
    history: History | None = None


ProgressCallback = Callable[[Path, StyleProgress], None]

# Validated images are kept for their jobs up to this total. Any further ones are read again.
_MAX_RETAINED_BYTES = 2**28


class Job(NamedTuple):
    content_path: Path
    output_paths: OutputPaths


@dataclass
class JobRunner:
    stylizer: StylizerProtocol
    policy: OutputPolicy
    resume: bool
    is_batch: bool
    progress: ProgressCallback
    record_outcome: Callable[[Outcome], None]
    cancel: threading.Event | None
    lut_path: Path | None
    _retained_contents: dict[Path, ContentImage] = field(default_factory=dict)
    _retained_bytes: int = 0

    def _read_content(self, job: Job) -> ContentImage:
        """Read the content. An output in a format for still images gets a clip's first frame."""
        content = self.stylizer.read_content(job.content_path)
        suffix = job.output_paths.path.suffix.lower()
        if content.clip is None or suffix in encode.CLIP_SUFFIXES or suffix not in OUTPUT_SUFFIXES:
            return content
        logger.warning(
            "%s gets only the first frame of %s; for all of them, use %s",
            job.output_paths.path,
            job.content_path,
            ", ".join(encode.CLIP_SUFFIXES),
        )
        return replace(content, clip=None)

    def check_job(self, job: Job) -> None:
        content_path, output_paths = job
        content = self._read_content(job)
        output_path = output_paths.resolve_path(self.policy)
        if content.clip is None:
            check_output_path(output_path, content.result_size)
        else:
            encode.check_output_path(output_path, content.result_size, content.clip.frame_count)
        self._retained_bytes += content.pixels.nbytes
        if not self._retained_contents or self._retained_bytes <= _MAX_RETAINED_BYTES:
            self._retained_contents[content_path] = content

    def run_job(self, job: Job) -> None:
        content_path, output_paths = job
        stylizer = self.stylizer
        content = self._retained_contents.pop(content_path, None) or self._read_content(job)
        fingerprint = stylizer.get_metadata(content)["fingerprint"]
        checkpoint_path = output_paths.get_checkpoint_path(fingerprint)
        resumable_fingerprints = stylizer.list_fingerprints(content) if self.resume else []
        resumable_paths = map(output_paths.get_checkpoint_path, resumable_fingerprints)
        checkpoint_path = next(filter(Path.exists, resumable_paths), checkpoint_path)
        if self.resume and not checkpoint_path.exists():
            for finished_path in map(output_paths.find_finished_result, resumable_fingerprints):
                if finished_path and self.lut_path is None:
                    self.record_outcome(Outcome(content_path, "found", finished_path))
                    return
            # In a batch, another checkpoint can belong to a content image with the same stem.
            if not self.is_batch and (other_checkpoints := output_paths.list_checkpoints()):
                raise JaxcnnError(
                    f"{other_checkpoints[0]} was saved with different images or settings; "
                    "repeat the command of that run to resume it, or omit ",
                    Argument("resume"),
                )

        if content.clip is None:
            self._stylize_image(job, content, checkpoint_path)
        else:
            self._stylize_clip(job, content, checkpoint_path)

    def _save_lut(self, lut: ColorLut | None) -> None:
        if self.lut_path is not None and lut is not None:
            lut.save(self.policy.resolve(self.lut_path, is_saved_lut))

    def _stylize_clip(self, job: Job, content: ContentImage, checkpoint_path: Path) -> None:
        content_path, output_paths = job
        start_time = time.perf_counter()

        def record_outcome(status: Literal["saved", "interrupted"], path: Path) -> None:
            seconds = time.perf_counter() - start_time
            self.record_outcome(Outcome(content_path, status, path, seconds=seconds, history=[]))

        output_path, state = stream_clip(
            self.stylizer,
            content,
            output_paths.path,
            checkpoint_path,
            resolve_path=functools.partial(output_paths.resolve_path, self.policy),
            resume=self.resume,
            progress=functools.partial(self.progress, content_path),
            cancel=self.cancel,
            on_interrupt=functools.partial(record_outcome, "interrupted"),
        )
        self._save_lut(ColorLut(state["luts"][0]) if "luts" in state else None)
        record_outcome("saved", output_path)

    def _stylize_image(self, job: Job, content: ContentImage, checkpoint_path: Path) -> None:
        content_path, output_paths = job

        def handle_progress(event: StyleProgress) -> None:
            if event.result and event.is_snapshot:
                event.result().save(output_paths.resolve_path(self.policy, event.step))
            self.progress(content_path, event)

        try:
            result = self.stylizer(
                content,
                progress=handle_progress,
                cancel=self.cancel,
                state_file=checkpoint_path,
                resume=self.resume,
            )
        except Interrupted as interrupt:
            self._save_interrupted_result(job, interrupt.result)
            raise
        try:
            output_path = output_paths.resolve_path(self.policy)
            result.save(output_path)
        except KeyboardInterrupt:
            self._save_interrupted_result(job, result)
            raise
        self._save_lut(result.lut)
        checkpoint_path.unlink(missing_ok=True)
        self.record_outcome(
            Outcome(
                content_path, "saved", output_path, seconds=result.seconds, history=result.history
            )
        )

    def _save_interrupted_result(self, job: Job, result: StyleResult) -> None:
        """Save `result` to an unused path: the user may have pressed Ctrl-C to protect a file."""
        path = find_unused_path(job.output_paths.path)
        result.save(path)
        self.record_outcome(
            Outcome(
                job.content_path,
                "interrupted",
                path,
                seconds=result.seconds,
                history=result.history,
            )
        )
