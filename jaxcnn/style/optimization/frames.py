"""Pixel optimization of a frame of a clip, starting from the previous frame's result."""

from collections.abc import Callable

import jax
import numpy as np

from jaxcnn.style import temporal
from jaxcnn.style.compositing import Compositor
from jaxcnn.style.optimization import disocclusions
from jaxcnn.style.optimization.objectives import ObjectiveFactory
from jaxcnn.style.optimization.stages import PyramidOptimization
from jaxcnn.style.optimization.step import OptimizationState, init_optimization
from jaxcnn.video.extra import import_video_module
from jaxcnn.video.motion import blur_image

# A disoccluded pixel stays free to change for several frames, since one has too few steps.
_NOVELTY_DECAY = 0.8
# A face keeps its protection through the frames in which the detector misses it.
_DETAIL_DECAY = 0.97
# The texture of a new pixel is divided by 1 plus this multiple of its detail weight.
_DETAIL_SMOOTHING = 8


@jax.jit
def _scale_candidate(state: OptimizationState, gains: np.ndarray) -> jax.Array:
    return state.image + gains * (state.candidate_image - state.image)


class FrameOptimization:
    """The steps of one frame."""

    def __init__(
        self, pixels: np.ndarray, factory: ObjectiveFactory, on_step: Callable[[], None]
    ) -> None:
        self._pixels = pixels
        self._factory = factory
        self._on_step = on_step
        self._pyramid = PyramidOptimization(pixels, factory)
        self._compositor = Compositor(pixels, self._pyramid.stages[-1].size, factory.inputs)

    def run(self, previous: temporal.FrameState | None) -> temporal.FrameState:
        """Return the state whose "image" is the result, at the size of the last stage."""
        temporal_weight = self._factory.config.temporal_weight
        if not temporal_weight:
            return {"image": self._run_pyramid()}
        import_video_module("cv2")  # This reports a missing extra before the first frame.
        content_image = self._compositor.target_image
        detail_weights = self._compositor.compute_detail_weights(self._pyramid.faces)
        propagation = temporal.propagate_frame(previous, content_image)
        if previous is None or propagation is None:
            image = self._run_pyramid()
            novelty = np.zeros_like(detail_weights)
            textures = self._create_textures()
            offset = np.zeros(2)
        else:
            motion = propagation.motion
            warped_weights = motion.warp_image(previous["details"])
            detail_weights = np.maximum(detail_weights, _DETAIL_DECAY * warped_weights)
            warped_novelty = motion.warp_image(previous["novelty"]).clip(0, 1)
            novelty = np.maximum(1 - propagation.confidence, _NOVELTY_DECAY * warped_novelty)
            # The texture follows the camera, so that the strips that a pan reveals fit together.
            offset = previous["offset"] + motion.compute_median_flow()
            textures = previous["textures"]
            texture = self._blend_textures(textures, offset)
            texture /= 1 + _DETAIL_SMOOTHING * detail_weights
            image = disocclusions.fill_disocclusions(propagation, content_image, texture)
            # A quadratic penalty on change divides a step by 1 plus the penalty's weight.
            penalty_weights = temporal_weight * (1 - 1.5 * blur_image(novelty, 2)).clip(0, 1)
            image = self._run_steps(image, 1 / (1 + penalty_weights), detail_weights)
        return temporal.create_frame_state(image, content_image, propagation) | {
            "details": detail_weights,
            "novelty": novelty,
            "textures": textures,
            "offset": offset,
        }

    def _run_pyramid(self) -> np.ndarray:
        for checkpoint in self._pyramid.run(None):  # noqa: B007
            self._on_step()
        return np.array(checkpoint.bucket.crop(checkpoint.state.image), order="C")

    def _create_textures(self) -> np.ndarray:
        """Return the texture of each style, concatenated along the channels."""
        styles = self._factory.styles
        size = self._compositor.size
        images = [
            styles.prepare_image(index, self._pixels, size)[..., :3]
            for index in range(len(styles.images))
        ]
        seed = self._factory.config.seed
        return np.dstack([disocclusions.create_texture(image, size, seed) for image in images])

    def _blend_textures(self, textures: np.ndarray, offset: np.ndarray) -> np.ndarray:
        size = self._compositor.size
        inputs = self._factory.inputs
        textures = disocclusions.sample_texture(textures, size, offset).reshape(*size, -1, 3)
        weights = inputs.compute_blend_weights(textures.shape[2])
        if len(inputs.masks) > 1:
            weights = self._compositor.compute_region_fractions()
        # The textures are independent, so their variances add up.
        amplitudes = np.sqrt(weights * min(inputs.config.strength, 1))
        return (amplitudes[..., None] * textures).sum(2)

    def _run_steps(
        self, image: np.ndarray, gains: np.ndarray, detail_weights: np.ndarray
    ) -> np.ndarray:
        """Run `frame_steps` steps, with each pixel's update multiplied by its entry in `gains`.

        The last update is not evaluated, which would cost a third more. It is dropped if the one
        before it was rejected.
        """
        factory = self._factory
        size = self._compositor.size
        bucket = factory.select_bucket(size).shrink_padding()
        style_targets = factory.styles.compute_targets(self._pixels, size, size)
        objective = factory.create_objective(
            self._compositor, bucket, style_targets, detail_weights, is_repeated=True
        )
        stepper = factory.create_stepper(objective, bucket)
        state = init_optimization(bucket.pad(image), optimizer=factory.select_optimizer(size))
        padded_gains = bucket.pad(gains)
        for _ in range(factory.config.frame_steps):
            state = stepper.run_step(state)
            state = state._replace(candidate_image=_scale_candidate(state, padded_gains))
            self._on_step()
        result = state.candidate_image if state.step_scale == 1 else state.image
        return np.array(bucket.crop(result), order="C")
