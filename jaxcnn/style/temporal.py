"""Propagation of a stylized frame to the next one, so that the strokes move with the scene."""

from typing import NamedTuple

import numpy as np

from jaxcnn.video.motion import Motion, blur_image, estimate_motion

# What a frame passes to the next one. The keys are stored in checkpoint files.
FrameState = dict[str, np.ndarray]

# On real clips, the mean confidence is below 0.05 at a cut, and above 0.5 in fast motion.
_CUT_CONFIDENCE = 0.3
# Confidence falls from 1 to 0 between these differences from the reference.
_REFERENCE_ERROR_RANGE = (0.04, 0.14)
_REFERENCE_BLUR_SIGMA = 1.5
# A model's frames differ about this many times as much as one optimization step changes a frame.
_MODEL_WEIGHT_FACTOR = 10


class Propagation(NamedTuple):
    """The previous result, moved to the current frame."""

    motion: Motion
    image: np.ndarray
    # The content for which each pixel of `image` was stylized. It moves with `image`, so it reveals
    # flow errors and changes of the scene that are too slow to show between two frames.
    reference_image: np.ndarray
    confidence: np.ndarray  # It is 1 where `image` is still valid, with shape (height, width, 1).


def propagate_frame(previous: FrameState | None, content_image: np.ndarray) -> Propagation | None:
    """Move the previous result to `content_image`. Return None at the start and at a cut."""
    if previous is None:
        return None
    motion = estimate_motion(previous["content"], content_image)
    reference_image = motion.warp_image(previous["reference"]).clip(0, 1)
    errors = np.abs(blur_image(content_image - reference_image, _REFERENCE_BLUR_SIGMA))
    similarity = np.interp(errors.max(2, keepdims=True), _REFERENCE_ERROR_RANGE, (1, 0))
    confidence = motion.reliability * similarity.astype(np.float32)
    if confidence.mean() < _CUT_CONFIDENCE:
        return None
    image = motion.warp_image(previous["image"]).clip(0, 1)
    return Propagation(motion, image, reference_image, confidence)


def create_frame_state(
    image: np.ndarray, content_image: np.ndarray, propagation: Propagation | None
) -> FrameState:
    reference_image = content_image
    if propagation is not None:
        change = propagation.reference_image - content_image
        reference_image = content_image + propagation.confidence * change
    return {"image": image, "content": content_image, "reference": reference_image}


def blend_frames(image: np.ndarray, propagation: Propagation, weight: float) -> np.ndarray:
    """Combine a frame that a trained model stylized on its own with the previous result.

    Averaging unrelated strokes flattens them, and so does repeated resampling. The detail is
    therefore scaled to the local contrast of `image`.
    """
    retained_fraction = propagation.confidence * (1 - 1 / (1 + _MODEL_WEIGHT_FACTOR * weight))
    blended_image = image + retained_fraction * (propagation.image - image)
    details = [x - blur_image(x, 1.5) for x in (image, blended_image)]
    expected_energy, energy = (
        blur_image(np.square(detail).mean(2, keepdims=True), 6) + 1e-5 for detail in details
    )
    return (blended_image + (np.sqrt(expected_energy / energy) - 1) * details[1]).clip(0, 1)
