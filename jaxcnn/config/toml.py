"""Reading TOML files in the encodings that editors use, with hints for common syntax errors."""

import re
import tomllib
from pathlib import Path
from typing import Any

from jaxcnn.errors import JaxcnnError
from jaxcnn.storage.files import decode_text

_MAX_BYTES = 2**20
_BACKSLASH_HINT = (
    "a backslash between double quotes starts an escape; write a path as 'C:\\my\\images'"
)


def _read_text(path: Path) -> str:
    with path.open("rb") as file:
        contents = file.read(_MAX_BYTES + 1)
    if len(contents) > _MAX_BYTES:
        raise ValueError("it is over 1 MiB, so it is not a config")
    return decode_text(contents)


def _parse_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        line_match = re.search(r"at line (\d+)", str(error))
        line_index = int(line_match[1]) - 1 if line_match else -1
        line = text.split("\n")[line_index]
        if re.search(r'"[^"]*\\', line):
            raise ValueError(f"{error}; {_BACKSLASH_HINT}") from None
        if re.search("[\u2018\u2019\u201c\u201d]", line):
            raise ValueError(f"{error}; its quotes are curly, and must be straight") from None
        raise


def _normalize_settings(table: dict[str, Any]) -> dict[str, Any]:
    """Replace hyphens in keys with underscores. Reject duplicates and control characters."""
    settings = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name in settings:
            raise ValueError(f"it sets {name} twice")
        # "images\new" is valid TOML, but its value contains a newline.
        if isinstance(value, str) and re.search(r"[\0-\x1f]", value):
            raise ValueError(f"{name} is {value!r}, with a control character; {_BACKSLASH_HINT}")
        settings[name] = value
    return settings


def read_toml(path: Path) -> dict[str, Any]:
    """Return the settings in the file at `path`, with underscores for the hyphens in keys."""
    try:
        return _normalize_settings(_parse_toml(_read_text(path)))
    except (OSError, RecursionError, ValueError) as error:
        raise JaxcnnError(f"cannot read config {path}: {error}") from None
