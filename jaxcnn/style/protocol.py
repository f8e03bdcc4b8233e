"""The interface that every stylization method implements."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from jaxcnn.images.read import ImageSource
from jaxcnn.style.config import StyleConfig
from jaxcnn.style.inputs import ContentImage
from jaxcnn.style.results import StyleProgress, StyleResult
from jaxcnn.style.temporal import FrameState
from jaxcnn.types import PathLike


class StylizerProtocol(Protocol):
    """Styles and settings that apply to any number of content images."""

    config: StyleConfig
    input_files: list[Path]  # An output must never replace these.

    def load(self) -> None:
        """Load the weights now. Otherwise, the first call that needs them loads them."""

    def read_content(self, source: ImageSource) -> ContentImage:
        """Read and validate a content image, without loading the weights."""

    def get_metadata(self, content: ContentImage) -> dict[str, Any]:
        """Return the settings and the fingerprint that the result for `content` stores."""

    def list_fingerprints(self, content: ContentImage) -> list[str]:
        """Return the fingerprints under which any release stores this run, the newest first."""

    def stylize_frame(
        self,
        content: ContentImage,
        pixels: np.ndarray,
        previous: FrameState | None,
        on_step: Callable[[], None],
    ) -> tuple[np.ndarray, FrameState]:
        """Return the result for one frame of `content`, and the state for the next frame."""

    def __call__(
        self,
        content: ImageSource | ContentImage,
        *,
        progress: Callable[[StyleProgress], None] = ...,
        cancel: threading.Event | None = None,
        state_file: PathLike | None = None,
        resume: bool = False,
    ) -> StyleResult:
        """Stylize `content`. Setting `cancel` acts as Ctrl-C at the next progress event."""


def raise_if_cancelled(cancel: threading.Event | None) -> None:
    if cancel is not None and cancel.is_set():
        raise KeyboardInterrupt
