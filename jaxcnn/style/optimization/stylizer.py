"""Stylization of an image by coarse-to-fine pixel optimization."""

import copy
import dataclasses
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, Unpack

import jax
import numpy as np

from jaxcnn import ops
from jaxcnn.config.settings import StyleSettings
from jaxcnn.images.pixels import get_size
from jaxcnn.images.read import ImageSource, load_image
from jaxcnn.images.sources import ImageSources, convert_to_list, filter_paths
from jaxcnn.models.vgg import Variables
from jaxcnn.perceptual.inputs import read_style_image
from jaxcnn.perceptual.objective import create_objective, evaluate_loss_once
from jaxcnn.style import pyramid
from jaxcnn.style.clips import stylize_animation
from jaxcnn.style.compositing import Compositor
from jaxcnn.style.config import StyleConfig
from jaxcnn.style.inputs import ContentImage, SharedInputs, select_style_backend
from jaxcnn.style.migration import list_earlier_configs
from jaxcnn.style.optimization.cache import StyleCache
from jaxcnn.style.optimization.checkpoint import read_fingerprint
from jaxcnn.style.optimization.color_transfer import apply_luts, optimize_clip_luts, transfer_colors
from jaxcnn.style.optimization.frames import FrameOptimization
from jaxcnn.style.optimization.networks import get_networks
from jaxcnn.style.optimization.objectives import ObjectiveFactory
from jaxcnn.style.optimization.run import optimize_image
from jaxcnn.style.optimization.styles import StyleSet
from jaxcnn.style.protocol import raise_if_cancelled
from jaxcnn.style.results import StyleProgress, StyleResult
from jaxcnn.style.temporal import FrameState
from jaxcnn.types import PathLike


class Stylizer:
    """Stylizes any number of images by optimizing their pixels or a color map.

    It loads the VGG weights once. It computes a style's statistics once for each size, unless
    `preserve_color` is "recolor".

    Args:
        style: A style image (a path, a PIL image, an array or a painting's name, such as
            "starry-night"), or several to blend.
        config: A recipe name, a TOML path or a `StyleConfig`. None selects the defaults.
        mask: An image that is white where the style applies, or one such mask for each style.
        keep: An image that is white where the content image remains unchanged.
        protect: An image that is white where the content stays recognizable, as a face does.
        weights: A file of VGG weights, or the result of `load_vgg`. By default, they are downloaded
            once.
        cache: A `StyleCache` that other calls share, or None.
        **settings: Fields of `StyleConfig`, which override `config`.

    Attributes:
        config: The validated settings.
        inputs: The decoded masks and initial image.
        input_files: The paths of all inputs but the content, which an output must not replace.
        backend: The algorithms, dtypes and memory budget.
        supports_animation: True, because an animated content file produces an animation.

    Raises:
        JaxcnnError: If a setting, a style image or a mask is invalid.

    Example:
        >>> config = jaxcnn.StyleConfig.load(content_layers="relu1_1", style_layers="relu1_1")
        >>> stylizer = jaxcnn.Stylizer("style.png", config, size=32, steps=2)
        >>> [row["step"] for row in stylizer("content.png").history]
        [0, 1, 2]
    """

    supports_animation = True

    def __init__(
        self,
        style: ImageSources,
        config: PathLike | StyleConfig | None = None,
        *,
        mask: ImageSources | None = None,
        keep: ImageSource | None = None,
        protect: ImageSource | None = None,
        weights: PathLike | Variables | None = None,
        cache: StyleCache | None = None,
        **settings: Unpack[StyleSettings],
    ) -> None:
        style_sources = convert_to_list(style)
        self.config = StyleConfig.load(config, **settings)
        self.inputs = SharedInputs.read(self.config, len(style_sources), mask, keep, protect)
        style_images = [read_style_image(source, self.config) for source in style_sources]
        self.input_files = self.inputs.files + filter_paths(*style_sources, config, weights)
        self.backend = _select_optimizer_backend(self.config)
        self._shared_cache = cache
        cache = cache or StyleCache()
        self._networks = get_networks(self.config, weights, self.backend, cache)
        self._styles = StyleSet(style_images, self.inputs, self._networks, self.backend, cache)

    @property
    def variables(self) -> Variables:
        """The VGG variables, loaded lazily so that invalid input is reported before a download."""
        return self._networks.get_prepared_vgg()

    @property
    def _factory(self) -> ObjectiveFactory:
        return ObjectiveFactory(
            self.inputs, self._styles, self._networks, self.backend, self._shared_cache
        )

    def load(self) -> None:
        """Load the VGG weights now, and not on first use.

        Raises:
            JaxcnnError: If the weights cannot be downloaded or read.
        """
        _ = self._networks.vgg_fingerprint, self._networks.optimizer

    def read_content(self, source: ImageSource) -> ContentImage:
        """Read and validate a content image, without loading the weights.

        Args:
            source: A path, a PIL image or an array.

        Returns:
            The decoded image, which a call of this stylizer accepts.

        Raises:
            JaxcnnError: If the image cannot be read, or does not fit the size limits or the masks.
        """
        return self.inputs.read_content(source)

    def get_metadata(self, content: ContentImage) -> dict[str, Any]:
        """Return the metadata that a result stores. This loads the weights.

        Args:
            content: The result of `read_content`.

        Returns:
            The settings as "config", and a digest of them and of all inputs as "fingerprint".
        """
        custom_optimizer = self._networks.custom_optimizer
        return self.inputs.get_metadata(
            content,
            StyleConfig.model_fields,
            *self._styles.images,
            self._networks.vgg_fingerprint,
            *(jax.tree.leaves(custom_optimizer.params) if custom_optimizer else ()),
        )

    def list_fingerprints(self, content: ContentImage) -> list[str]:
        """Return the fingerprints of the runs that a call with `resume` continues.

        Args:
            content: The result of `read_content`.

        Returns:
            This release's fingerprint, then those of the same call with earlier releases' defaults.
        """
        return list(self._map_release_runs(content))

    def _map_release_runs(self, content: ContentImage) -> dict[str, tuple[Self, ContentImage]]:
        """Return this run under each release's defaults by its fingerprint, the newest first."""
        runs = {self.get_metadata(content)["fingerprint"]: (self, content)}
        for config in list_earlier_configs(self.config):
            stylizer = copy.copy(self)
            stylizer.config = config
            stylizer.inputs = self.inputs.replace_config(config)
            earlier_content = dataclasses.replace(content, config=config)
            fingerprint = stylizer.get_metadata(earlier_content)["fingerprint"]
            runs.setdefault(fingerprint, (stylizer, earlier_content))
        return runs

    def distance(self, picture: ImageSource) -> float:
        """Measure how far an image is from the style, without resizing the image.

        Args:
            picture: A path, a PIL image or an array.

        Returns:
            The style term of the loss. A lower value is closer to the style.

        Raises:
            JaxcnnError: If the image or the weights cannot be read.
        """
        image = load_image(picture)
        with self.backend.set_matmul_precision():
            style_targets = self._styles.compute_targets(image, get_size(image), get_size(image))
            objective = create_objective(
                self.variables,
                image,
                style_targets.moments,
                self.config,
                self.backend,
                strength=self.config.strength,
            )
            terms = ops.copy_to_host(evaluate_loss_once(image, objective))
            return float(terms.style)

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
            progress: A callback that receives each `StyleProgress` event.
            cancel: An event that, once set, has the effect of Ctrl-C at the next progress event.
            state_file: The path of a checkpoint, which is written periodically and on interruption.
                None disables checkpoints. An animation and a color map have none.
            resume: Whether to continue from `state_file`, if it exists.

        Returns:
            The stylized image with its losses and settings.

        Raises:
            JaxcnnError: If the image, the weights or the checkpoint is invalid, the memory is
                insufficient, or the loss does not decrease.
            Interrupted: If the call is interrupted after its first step. Its `result` is the
                partial `StyleResult`. An earlier interruption is a plain `KeyboardInterrupt`.
        """
        start_time = time.perf_counter()
        raise_if_cancelled(cancel)
        if not isinstance(content, ContentImage):
            content = self.read_content(content)
        if content.clip is not None:
            return stylize_animation(self, content, progress, cancel)
        if self.config.transform == "lut":
            metadata = self.get_metadata(content)
            return transfer_colors(content, self._factory, metadata, progress, cancel, start_time)
        stylizer = self
        if resume and state_file is not None and Path(state_file).exists():
            fingerprint = read_fingerprint(Path(state_file))
            # If no release matches, opening the checkpoint reports that.
            stylizer, content = self._map_release_runs(content).get(fingerprint, (self, content))
        metadata = stylizer.get_metadata(content)
        return optimize_image(
            content, stylizer._factory, metadata, progress, cancel, start_time, state_file, resume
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
            JaxcnnError: If the weights cannot be read, or the extra `video` is missing.
        """
        compositor = Compositor(pixels, content.result_size, self.inputs)
        with self.backend.set_matmul_precision():
            if self.config.transform == "lut":
                state = previous or optimize_clip_luts(content, self._factory, on_step)
                on_step()
                return apply_luts(state["luts"], pixels, compositor), state
            state = FrameOptimization(pixels, self._factory, on_step).run(previous)
        image = state["image"]
        if get_size(image) != content.result_size:
            image = compositor.upsample_result(image)
        return compositor.composite_result(image), state


def _select_optimizer_backend(config: StyleConfig) -> ops.Backend:
    """Return the backend for `config`, with the rounding errors that its optimizer tolerates.

    Adam averages its gradients. L-BFGS subtracts them, so it tolerates rounding errors only while
    its steps are large. An explicit `precision` applies whatever the step count and the strength.
    """
    backend = select_style_backend(config)
    if config.optimizer == "adam" or config.transform == "lut":
        return backend.with_float32_forward_pass()
    if config.size == "full":
        step_counts = [*config.schedule, 0 if config.steps == "auto" else config.steps]
    else:
        step_counts = [stage.steps for stage in pyramid.plan_stages((1, 1), config)]
    has_large_steps = max(step_counts) <= 50 and config.strength >= 1
    return backend if has_large_steps or config.precision != "auto" else backend.with_float32()
