"""The shell command that repeats a stylization."""

import os
import shlex
from typing import Any

from jaxcnn.images.sources import convert_to_list


def _format_word(value: object) -> str:
    word = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    # A path that starts with a hyphen would be read as a flag.
    return os.curdir + os.sep + word if word.startswith("-") else word


def _format_flag(name: str, value: Any) -> list[str]:
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    if isinstance(value, dict):
        return [f"--{flag}", *(f"{layer}={weight}" for layer, weight in value.items())]
    words = list(map(_format_word, convert_to_list(value)))
    return [f"--{flag}", *words] if words else []


def format_stylize_command(options: dict[str, Any]) -> str:
    """Return the command for keyword arguments of `stylize_files`. None omits an argument."""
    flags = [word for name, value in options.items() for word in _format_flag(name, value)]
    return shlex.join(["jaxcnn", "stylize", *flags])
