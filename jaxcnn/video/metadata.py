"""The settings that are embedded in a result, whether it is an image or a video."""

import contextlib
import json
from pathlib import Path
from typing import Any

from jaxcnn.errors import JaxcnnError
from jaxcnn.images.signatures import detect_video_format
from jaxcnn.images.write import read_image_settings
from jaxcnn.types import PathLike
from jaxcnn.video.decode import open_container

SETTINGS_PREFIX = "jaxcnn "  # The settings follow this as JSON, in a video's comment.


def read_settings(path: PathLike) -> dict[str, Any]:
    """Read the settings that are embedded in an image or a video.

    Args:
        path: The path of the file.

    Returns:
        The settings that jaxcnn saved with the result, or {} for any other file, including a
        missing or damaged one.

    Example:
        >>> jaxcnn.save_image(np.zeros((8, 8, 3)), "black.png", settings={"seed": 1})
        >>> jaxcnn.read_settings("black.png")
        {'seed': 1}
    """
    path = Path(path)
    if not detect_video_format(path):
        return read_image_settings(path)
    with contextlib.suppress(JaxcnnError, TypeError, ValueError), open_container(path) as container:
        comment = container.metadata.get("comment") or container.metadata.get("COMMENT", "")
        if comment.startswith(SETTINGS_PREFIX):
            return dict(json.loads(comment.removeprefix(SETTINGS_PREFIX)))
    return {}
