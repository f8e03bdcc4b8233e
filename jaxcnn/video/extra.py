"""The optional dependencies of the extra `video`."""

import importlib
from typing import Any, Literal

from jaxcnn.errors import JaxcnnError


def import_video_module(name: Literal["av", "cv2"]) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise JaxcnnError(
            "a video or an animation needs the video extra: pip install av opencv-python-headless"
        ) from None
