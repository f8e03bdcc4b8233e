"""The fingerprint that matches a `.resume` file or a finished image to its inputs and settings."""

from typing import Any

import numpy as np

from jaxcnn.storage.digest import compute_digest

# Do not change this set: stored fingerprints hash these names.
VERSION_1_SETTINGS = frozenset(
    """blend coarse_to_fine content_layers content_weight init init_noise learning_rate network
    normalize optimizer padding pooling precision preserve_color scaling schedule seed size
    smoothness square steps strength style_layers style_scale style_weight trim""".split()  # noqa: SIM905
)
# These settings do not affect the loss, so they may change when a run is resumed.
IGNORED_SETTINGS = frozenset({"backend", "memory", "save_every"})
# Each setting added since version 1, with the JSON value that reproduces version 1's behavior.
# It is hashed only when it has another value, so stored fingerprints stay valid.
LATER_SETTINGS: dict[str, Any] = {
    "edge_weight": 0,
    "end": "last",
    "face_weight": 0,
    "frame_steps": 2,
    "gram_damping": 0,
    "learned_steps": 4,
    "optimization_size": "full",
    "optimizer_model": "",
    "start": 0,
    "temporal_weight": 2.5,
    "transform": "pixels",
}


def compute_fingerprint(
    settings: dict[str, Any],
    content_image: np.ndarray,
    styles: list[object],
    masks: list[np.ndarray],
    keep_mask: np.ndarray | None,
    initial_image: np.ndarray | None,
) -> str:
    """Hash all inputs that determine a result. `styles` holds images and weight fingerprints."""
    hashed_settings = {
        name: value
        for name, value in sorted(settings.items())
        if name in VERSION_1_SETTINGS
        or (name not in IGNORED_SETTINGS and value != LATER_SETTINGS[name])
    }
    return compute_digest(
        hashed_settings, content_image, *styles, "masks", *masks, keep_mask, initial_image
    )
