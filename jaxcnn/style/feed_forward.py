"""Stylization of an image or a clip with trained generator models."""

import functools
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Unpack

import numpy as np

from jaxcnn import ops
from jaxcnn.config.settings import ModelStyleSettings
from jaxcnn.errors import JaxcnnError, logger, translate_oom_errors
from jaxcnn.generators.trained import TrainedGenerator, load_generator, resolve_model_path
from jaxcnn.images.read import ImageSource
from jaxcnn.images.sources import ImageSources, convert_to_list, filter_paths
from jaxcnn.style import color, pyramid, temporal
from jaxcnn.style.clips import stylize_animation
from jaxcnn.style.compositing import Compositor
from jaxcnn.style.config import MODEL_SETTING_NAMES, StyleConfig
from jaxcnn.style.inputs import ContentImage, SharedInputs, select_style_backend
from jaxcnn.style.protocol import raise_if_cancelled
from jaxcnn.style.results import StyleProgress, StyleResult
from jaxcnn.style.temporal import FrameState
from jaxcnn.types import PathLike
from jaxcnn.video.extra import import_video_module

ModelSource = PathLike | TrainedGenerator
ModelSources = ModelSource | Sequence[ModelSource]


def _load_config(
    config: PathLike | StyleConfig | None, settings: ModelStyleSettings
) -> StyleConfig:
    """Load the config, rejecting unsupported settings. `size` defaults to "full"."""
    loaded_config = StyleConfig.load(config, **settings)
    default_config = StyleConfig()
    for name, value in loaded_config:
        if name not in MODEL_SETTING_NAMES and value != getattr(default_config, name):
            raise JaxcnnError(
                f"{name} is a setting of pixel optimization and does not apply to a trained model"
            )
    if loaded_config.strength > 1:
        raise JaxcnnError(
            f"strength is {loaded_config.strength:g}, but must be at most 1 for a trained model"
        )
    given_config = config if isinstance(config, StyleConfig) else loaded_config
    has_explicit_size = "size" in settings or "size" in given_config.model_fields_set
    return loaded_config if has_explicit_size else StyleConfig.load(loaded_config, size="full")


class ModelStylizer:
    """Stylizes any number of images with trained models, which it loads once.

    Args:
        model: A trained generator, a path that `load_generator` accepts, or several to blend.
        config: A recipe name, a TOML path or a `StyleConfig`. None selects the defaults.
        mask: An image that is white where the style applies, or one such mask for each model.
        keep: An image that is white where the content image remains unchanged.
        **settings: The fields `size`, `strength`, `blend`, `preserve_color`, `memory`, `precision`,
            `backend`, `start`, `end` and `temporal_weight` of `StyleConfig`, which override
            `config`. `size` defaults to "full", and `strength` is at most 1.

    Attributes:
        config: The validated settings.
        inputs: The decoded masks.
        input_files: The paths of the models, masks and config, which an output must not replace.
        backend: The algorithms and the memory budget. The models compute in float32.
        supports_animation: True, because an animated content file produces an animation.

    Raises:
        JaxcnnError: If a setting or a mask is invalid, or a setting of pixel optimization differs
            from its default.

    Example:
        >>> stylizer = jaxcnn.ModelStylizer("generator.pth", preserve_color="luminance")
        >>> stylizer("content.png").image.shape
        (48, 64, 3)
    """

    supports_animation = True

    def __init__(
        self,
        model: ModelSources,
        config: PathLike | StyleConfig | None = None,
        *,
        mask: ImageSources | None = None,
        keep: ImageSource | None = None,
        **settings: Unpack[ModelStyleSettings],
    ) -> None:
        sources: list[ModelSource] = convert_to_list(model)
        self.config = _load_config(config, settings)
        self.inputs = SharedInputs.read(self.config, len(sources), mask, keep)
        model_paths = [resolve_model_path(path) for path in filter_paths(*sources)]
        self.input_files = self.inputs.files + filter_paths(*model_paths, config)
        self.backend = select_style_backend(self.config).with_float32()
        self._sources = sources

    @functools.cached_property
    def _generators(self) -> list[TrainedGenerator]:
        generators = [
            source if isinstance(source, TrainedGenerator) else load_generator(source)
            for source in self._sources
        ]
        # The memory budget is passed to each call, so that it causes no recompilation.
        backend = ops.select_backend(self.config.backend, self.config.precision).with_float32()
        return [generator.with_backend(backend) for generator in generators]

    def load(self) -> None:
        """Load the models now, and not on first use.

        Raises:
            JaxcnnError: If a model cannot be loaded.
        """
        _ = self._generators

    def read_content(self, source: ImageSource) -> ContentImage:
        """Read and validate a content image or a clip, without the models.

        Args:
            source: A path, a PIL image or an array.

        Returns:
            The decoded image, which a call of this stylizer accepts.

        Raises:
            JaxcnnError: If the image cannot be read, or does not fit the size limits or the masks.
        """
        return self.inputs.read_content(source)

    def get_metadata(self, content: ContentImage) -> dict[str, Any]:
        """Return the metadata that a result stores. This loads the models.

        Args:
            content: The result of `read_content`.

        Returns:
            The settings as "config", and a digest of them and of all inputs as "fingerprint".
        """
        fingerprints = [generator.fingerprint for generator in self._generators]
        return self.inputs.get_metadata(content, MODEL_SETTING_NAMES, fingerprints)

    def list_fingerprints(self, content: ContentImage) -> list[str]:
        """Return the fingerprints of the results that a batch with `resume` skips.

        Args:
            content: The result of `read_content`.

        Returns:
            The one fingerprint of `get_metadata`.
        """
        return [self.get_metadata(content)["fingerprint"]]

    def __call__(
        self,
        content: ImageSource | ContentImage,
        *,
        progress: Callable[[StyleProgress], None] = lambda _: None,
        cancel: threading.Event | None = None,
        state_file: PathLike | None = None,
        resume: bool = False,
    ) -> StyleResult:
        """Stylize one image or animation.

        Args:
            content: A path, a PIL image, an array or the result of `read_content`. The path of an
                animated GIF or WebP file produces an animation.
            progress: A callback that receives a `StyleProgress` event for each layer.
            cancel: An event that, once set, stops the call at the next progress event.
            state_file: Ignored, because a single pass has no state to store.
            resume: Ignored, like `state_file`.

        Returns:
            The stylized image, with an empty `history`.

        Raises:
            JaxcnnError: If the image or a model is invalid, or the memory is insufficient.
            KeyboardInterrupt: If `cancel` is set.
        """
        start_time = time.perf_counter()
        if not isinstance(content, ContentImage):
            content = self.read_content(content)
        if content.clip is not None:
            return stylize_animation(self, content, progress, cancel)
        metadata = self.get_metadata(content)
        size = content.result_size
        step_count = sum(len(generator.model.layers) for generator in self._generators)
        step_indices = iter(range(step_count + 1))

        def report_progress() -> None:
            event = StyleProgress(
                stages=[pyramid.Stage(size, step_count)],
                stage=0,
                step=next(step_indices),
                terms={},
                result=None,
                is_snapshot=False,
            )
            progress(event)
            raise_if_cancelled(cancel)

        report_progress()
        with translate_oom_errors("size or memory"):
            compositor = Compositor(content.pixels, size, self.inputs)
            image = compositor.composite_result(self._apply_models(compositor, report_progress))
        seconds = time.perf_counter() - start_time
        return StyleResult(
            image, [], seconds, metadata | {"finished": True}, dpi=content.result_dpi
        )

    def stylize_frame(
        self,
        content: ContentImage,
        pixels: np.ndarray,
        previous: FrameState | None,
        on_step: Callable[[], None] = lambda: None,
    ) -> tuple[np.ndarray, FrameState]:
        """Stylize one frame of a clip, so that it continues from the frame before it.

        Args:
            content: The result of `read_content`, for the clip or for its first frame.
            pixels: The frame, as a uint8 or float32 array of shape (height, width, 3 or 4).
            previous: The state that the call for the previous frame returned, or None.
            on_step: A callback that is called after each step. It may raise to stop the call.

        Returns:
            The float32 result, and the state for the next frame, which is a dict of arrays.

        Raises:
            JaxcnnError: If a model cannot be loaded.
        """
        compositor = Compositor(pixels, content.result_size, self.inputs)
        image = self._apply_models(compositor, on_step)
        if not self._tracks_motion:
            return compositor.composite_result(image), {}
        propagation = temporal.propagate_frame(previous or None, compositor.content_image)
        if propagation is not None:
            image = temporal.blend_frames(image, propagation, self.config.temporal_weight)
        state = temporal.create_frame_state(image, compositor.content_image, propagation)
        return compositor.composite_result(image), state

    @functools.cached_property
    def _tracks_motion(self) -> bool:
        try:
            return bool(self.config.temporal_weight and import_video_module("cv2"))
        except JaxcnnError as error:
            logger.warning("frames are stylized separately, and may flicker; %s", error)
            return False

    def _apply_models(self, compositor: Compositor, on_layer: Callable[[], None]) -> np.ndarray:
        config = self.config
        content_image = compositor.content_image
        blend_weights = self.inputs.compute_blend_weights(len(self._generators))
        if len(self.inputs.masks) > 1:
            blend_weights = compositor.compute_region_fractions()
        blended_image = np.float32(1 - config.strength) * content_image
        for index, generator in enumerate(self._generators):
            with self.backend.set_matmul_precision():
                image = generator(
                    content_image, memory=self.backend.memory_budget, on_layer=lambda _: on_layer()
                )
            if config.preserve_color == "recolor":
                image = color.match_colors(image, content_image)
            # The arithmetic is in place, because one image can take 150 MB.
            image *= config.strength * blend_weights[..., index, None]
            blended_image += image
            del image
        return blended_image.clip(0, 1, out=blended_image)
