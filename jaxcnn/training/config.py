"""The settings common to all training commands."""

from typing import Any, ClassVar

from pydantic import NonNegativeFloat

from jaxcnn.config.base import BackendName, Config, Precision, Seed


class RunConfig(Config):
    # This is "epoch" or "step". Its plural is the name of the setting for the run's length.
    unit: ClassVar[str]
    # Settings that a resumed run takes from its config.toml, unless they are given explicitly.
    inherited_on_resume: ClassVar[tuple[str, ...]] = ()
    # The settings to lower when a run does not fit in memory, for error messages.
    memory_settings: ClassVar[str]

    seed: Seed = 0
    checkpoint_seconds: NonNegativeFloat = 60
    """maximum time between checkpoints, in seconds"""
    memory: NonNegativeFloat = 2
    """memory for decoded training images, in gigabytes; larger data is decoded per batch"""
    tensorboard: bool = False
    """also write the metrics and previews for TensorBoard, in the run directory"""
    precision: Precision = "auto"
    backend: BackendName = "auto"


def is_run_config(stored: dict[str, Any]) -> bool:
    """Return whether a run wrote `stored`. A config that a user wrote rarely has all these keys."""
    return stored.keys() >= {"checkpoint_seconds", "memory", "precision", "seed"}


def check_crop_size(crop_size: int, size: int) -> None:
    if crop_size > size:
        raise ValueError(f"crop_size is {crop_size}, but must be at most size ({size})")
