"""Reading and validation of the input images, before any expensive computation."""

import math
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxcnn import ops
from jaxcnn.errors import JaxcnnError
from jaxcnn.images.metadata import Resolution, scale_resolution
from jaxcnn.images.pixels import Size, get_size
from jaxcnn.images.read import MAX_PIXELS, ImageSource, read_pixels, read_pixels_and_resolution
from jaxcnn.images.sources import ImageSources, convert_to_list, describe_source, filter_paths
from jaxcnn.perceptual.inputs import prepare_input_image
from jaxcnn.storage.digest import compute_sha256
from jaxcnn.style import masks, pyramid
from jaxcnn.style.config import NAMED_INITS, StyleConfig
from jaxcnn.style.fingerprint import compute_fingerprint
from jaxcnn.video.clip import Clip, TimeRange
from jaxcnn.video.decode import open_clip

# Both methods need at least the memory of eight float32 RGB images of the final size.
_MIN_BYTES_PER_PIXEL = 8 * 12


def select_style_backend(config: StyleConfig) -> ops.Backend:
    """Return the backend for `config`, with its memory budget."""
    backend = ops.select_backend(config.backend, config.precision)
    return backend if config.memory == "auto" else replace(backend, memory_budget=config.memory)


@dataclass(frozen=True, eq=False)
class ContentImage:
    """A decoded and validated content image."""

    config: StyleConfig  # The object that the image was validated against.
    pixels: np.ndarray
    result_size: Size
    result_dpi: Resolution | None  # It gives the result the physical width of the source.
    clip: Clip | None = None  # If it is set, `pixels` is its first frame.


@dataclass(frozen=True)
class SharedInputs:
    """The inputs that are the same for every content image, with either stylization method."""

    config: StyleConfig
    masks: list[np.ndarray]
    keep_mask: np.ndarray | None
    protect_mask: np.ndarray | None
    initial_image: np.ndarray | None
    named_masks: list[tuple[str, np.ndarray]]  # Every mask, with its name for error messages.
    files: list[Path]
    _metadata_cache: weakref.WeakKeyDictionary[ContentImage, dict[str, Any]] = field(
        default_factory=weakref.WeakKeyDictionary
    )

    @classmethod
    def read(
        cls,
        config: StyleConfig,
        style_count: int,
        mask: ImageSources | None,
        keep: ImageSource | None,
        protect: ImageSource | None = None,
    ) -> "SharedInputs":
        style_mask_sources = convert_to_list(mask)
        mask_count = len(style_mask_sources)
        if not style_count:
            raise JaxcnnError("specify at least one style image or model")
        if config.blend and len(config.blend) != style_count:
            raise JaxcnnError(f"blend has {len(config.blend)} weights for {style_count} styles")
        if mask_count not in (0, 1, style_count):
            raise JaxcnnError(
                f"got {mask_count} masks for {style_count} styles; "
                "specify one mask, or one per style"
            )
        if config.blend and mask_count > 1:
            raise JaxcnnError("blend does not apply when each style has its own mask")
        if protect is not None and not config.has_structure_term:
            raise JaxcnnError("protect requires relative scaling and a content_weight above 0")
        init_path = None if config.init in NAMED_INITS else config.init
        if init_path is not None and not Path(init_path).exists():
            raise JaxcnnError(
                f"init {init_path} is neither a file nor content, noise, blend or gray"
            )

        mask_sources = style_mask_sources + convert_to_list(keep) + convert_to_list(protect)
        mask_names = [describe_source(source, "mask") for source in mask_sources]
        loaded_masks = list(map(masks.read_mask, mask_sources, mask_names))
        initial_image = None
        if init_path is not None:
            name = describe_source(init_path, "initial image")
            initial_image = prepare_input_image(read_pixels(init_path), name, config)[..., :3]
        return cls(
            config=config,
            masks=loaded_masks[:mask_count],
            keep_mask=None if keep is None else loaded_masks[mask_count],
            protect_mask=None if protect is None else loaded_masks[-1],
            initial_image=initial_image,
            named_masks=list(zip(mask_names, loaded_masks, strict=True)),
            files=filter_paths(*mask_sources, init_path, config.optimizer_model or None),
        )

    def replace_config(self, config: StyleConfig) -> "SharedInputs":
        return replace(self, config=config, _metadata_cache=weakref.WeakKeyDictionary())

    def compute_blend_weights(self, style_count: int) -> np.ndarray:
        """Return the weight of each style, normalized to sum to 1."""
        weights = np.array(self.config.blend or [1] * style_count)
        return (weights / weights.sum()).astype(np.float32)

    def get_metadata(
        self, content: ContentImage, setting_names: Iterable[str], *styles: object
    ) -> dict[str, Any]:
        """Return a result's metadata: its settings without directory names, and its fingerprint."""
        if content.config is not self.config:
            raise JaxcnnError("content was read by another stylizer; pass the image itself")
        if content in self._metadata_cache:
            return self._metadata_cache[content]
        all_settings = self.config.model_dump(mode="json")
        for name in ("init", "optimizer_model"):
            all_settings[name] = Path(all_settings[name]).name
        if self.protect_mask is not None:
            styles = (*styles, "protect", self.protect_mask)
        if content.clip is not None:
            styles = (*styles, "clip", compute_sha256(content.clip.path))
        settings = {name: all_settings[name] for name in sorted(setting_names)}
        fingerprint = compute_fingerprint(
            settings, content.pixels, [*styles], self.masks, self.keep_mask, self.initial_image
        )
        self._metadata_cache[content] = {"config": settings, "fingerprint": fingerprint}
        return self._metadata_cache[content]

    def read_content(self, source: ImageSource, role: str = "content image") -> ContentImage:
        """Read `source`, and validate it against the size limits and the masks."""
        content_name = describe_source(source, role)
        config = self.config
        time_range = TimeRange(config.start, math.inf if config.end == "last" else config.end)
        clip = next((open_clip(path, time_range) for path in filter_paths(source)), None)
        pixels, resolution = read_pixels_and_resolution(clip.read_frame(0) if clip else source)
        is_blank_frame = clip is not None and not pixels[..., 3:].any()
        content_image = prepare_input_image(
            pixels[..., :3] if is_blank_frame else pixels, content_name, config
        )
        final_size = pyramid.compute_final_size(get_size(content_image), self.config)
        height, width = final_size
        if min(final_size) < self.config.min_image_size:
            raise JaxcnnError(
                f"{content_name} would be {width}x{height}, but the selected layers require "
                f"at least {self.config.min_image_size} pixels per dimension; "
                f"increase size (now {self.config.size})"
            )
        if height * width > MAX_PIXELS:
            raise JaxcnnError(
                f"{content_name} would be {width}x{height}, which exceeds the limit of "
                f"{MAX_PIXELS // 10**6} megapixels; decrease size (now {self.config.size})"
            )
        ops.check_memory(_MIN_BYTES_PER_PIXEL * height * width, 0, "size")
        for mask_name, mask in self.named_masks:
            masks.check_aspect_ratio(mask, get_size(content_image), mask_name, content_name)
        regions = masks.compute_regions(self.masks, self.keep_mask, final_size)
        if regions is not None and not regions.any():
            raise JaxcnnError(f"the masks select no pixels of {content_name} to stylize")
        dpi = scale_resolution(resolution, width / content_image.shape[1])
        return ContentImage(self.config, content_image, final_size, dpi, clip)
