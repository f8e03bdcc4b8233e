"""The common entry point of both stylization methods: pixel optimization and trained models."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Unpack

import jax.numpy as jnp
from jaxtyping import Array

from jaxcnn.config.settings import StyleSettings
from jaxcnn.errors import JaxcnnError
from jaxcnn.images.read import ImageSource
from jaxcnn.images.sources import ImageSources, convert_to_list, filter_paths
from jaxcnn.models.vgg import Variables, prepare_kernels
from jaxcnn.perceptual import loss
from jaxcnn.perceptual.objective import compute_style_moments, create_objective
from jaxcnn.style.compositing import create_structure_targets
from jaxcnn.style.config import StyleConfig
from jaxcnn.style.feed_forward import ModelSources, ModelStylizer
from jaxcnn.style.inputs import select_style_backend
from jaxcnn.style.optimization.cache import StyleCache
from jaxcnn.style.optimization.stylizer import Stylizer
from jaxcnn.style.protocol import StylizerProtocol
from jaxcnn.style.results import StyleProgress, StyleResult
from jaxcnn.types import PathLike


def create_stylizer(
    style: ImageSources | None,
    model: ModelSources | None,
    config: PathLike | StyleConfig | None,
    *,
    protect: ImageSource | None = None,
    weights: PathLike | Variables | None = None,
    cache: StyleCache | None = None,
    **settings: Any,
) -> StylizerProtocol:
    if model is None:
        return Stylizer(
            [] if style is None else style,
            config,
            protect=protect,
            weights=weights,
            cache=cache,
            **settings,
        )
    if protect is not None:
        raise JaxcnnError("protect applies to pixel optimization, and not to a trained model")
    if style is not None or weights is not None:
        raise JaxcnnError(
            "model cannot be combined with style or weights: a trained model has a fixed style"
        )
    return ModelStylizer(model, config, **settings)


def get_style_name(*sources: object) -> str:
    """Return the style name for an output filename, from the first path among `sources`.

    All training runs use the same model filenames, so a run's model is named after its directory.
    """
    paths = filter_paths(*(item for source in sources for item in convert_to_list(source)))
    if not paths:
        return "stylized"
    # `Path.resolve` would replace the name of a symbolic link with that of its target.
    path = Path(os.path.abspath(paths[0]))  # noqa: PTH100
    if path.suffix == ".safetensors" and path.with_name("config.toml").exists():
        return f"{path.parent.name}-{path.stem}".removesuffix("-model")
    return path.name if path.is_dir() else path.stem


def stylize(
    content: ImageSource,
    style: ImageSources | None = None,
    config: PathLike | StyleConfig | None = None,
    *,
    model: ModelSources | None = None,
    mask: ImageSources | None = None,
    keep: ImageSource | None = None,
    protect: ImageSource | None = None,
    weights: PathLike | Variables | None = None,
    cache: StyleCache | None = None,
    progress: Callable[[StyleProgress], None] = lambda _: None,
    cancel: threading.Event | None = None,
    **settings: Unpack[StyleSettings],
) -> StyleResult:
    """Stylize one image, by pixel optimization or with a trained model.

    Args:
        content: The content image: a path, a PIL image or an array. The path of an animated GIF or
            WebP file produces an animation. A video needs `stylize_files`.
        style: A style image or a painting's name, such as "starry-night", or several to blend. Pass
            either `style` or `model`.
        config: A recipe name, a TOML path or a `StyleConfig`. None selects the defaults.
        model: A trained generator, a path that `load_generator` accepts, or several to blend.
        mask: An image that is white where the style applies, or one such mask for each style.
        keep: An image that is white where the content image remains unchanged.
        protect: An image that is white where the content stays recognizable, as a detected face
            does. It cannot be combined with `model`.
        weights: A file of VGG weights, or the result of `load_vgg`. By default, they are downloaded
            once. It cannot be combined with `model`.
        cache: A `StyleCache` that other calls share, or None.
        progress: A callback that receives each `StyleProgress` event.
        cancel: An event that, once set, has the effect of Ctrl-C at the next progress event.
        **settings: Fields of `StyleConfig`, which override `config`. With `model`, only those of
            `ModelStylizer` apply.

    Returns:
        The stylized image with its losses and settings. No file is written until you `save` it.

    Raises:
        JaxcnnError: If a setting, an image, the weights or the model is invalid, the memory is
            insufficient, or the loss does not decrease.
        Interrupted: If pixel optimization is interrupted after its first step. Its `result` is the
            partial `StyleResult`. Any other interruption is a plain `KeyboardInterrupt`.

    Example:
        >>> config = jaxcnn.StyleConfig.load(content_layers="relu1_1", style_layers="relu1_1")
        >>> result = jaxcnn.stylize("content.png", "style.png", config, size=32, steps=2)
        >>> result.image.shape
        (24, 32, 3)
        >>> result.save("result.png")
        >>> jaxcnn.stylize("content.png", model="generator.pth", strength=0.5).image.shape
        (48, 64, 3)
    """
    stylizer = create_stylizer(
        style,
        model,
        config,
        mask=mask,
        keep=keep,
        protect=protect,
        weights=weights,
        cache=cache,
        **settings,
    )
    return stylizer(content, progress=progress, cancel=cancel)


def make_objective(
    variables: Variables,
    content: ImageSource | Array,
    style: ImageSource | Array,
    config: StyleConfig | None = None,
) -> loss.Objective:
    """Compute the targets of `perceptual_loss` from two images, without resizing them.

    The function is pure, so it works under `jit` and `vmap`. It does not detect faces.

    Args:
        variables: The result of `load_vgg` for `config.network`.
        content: The content image: a JAX or NumPy array, a path or a PIL image.
        style: The style image, of any size.
        config: The layers, the weights of the terms and `strength`. None selects the defaults. The
            loss is computed in float32 unless `config.precision` is "bfloat16".

    Returns:
        The objective, for images of the size of `content`.

    Raises:
        JaxcnnError: If an image cannot be read, or has an invalid dtype, value range or layout.
    """
    config = config or StyleConfig()
    backend = select_style_backend(config)
    if config.precision != "bfloat16":
        backend = backend.with_float32()
    with backend.set_matmul_precision():
        variables = prepare_kernels(variables, backend)
        content_image = loss.convert_to_device_image(content)
        style_image = loss.convert_to_device_image(style)
        style_targets = compute_style_moments(variables, style_image, config, backend)
        return create_objective(
            variables,
            content_image,
            style_targets,
            config,
            backend,
            strength=config.strength,
            structure=create_structure_targets(
                content_image, jnp.zeros_like(content_image[..., :1]), config
            ),
        )
