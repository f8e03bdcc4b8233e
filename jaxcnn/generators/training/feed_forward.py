"""Training a feed-forward network for one style on the perceptual loss (Johnson et al., 2016)."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcnn import ops
from jaxcnn.config.settings import TrainStyleSettings
from jaxcnn.data.dataset import Split
from jaxcnn.data.unlabeled import UnlabeledImages
from jaxcnn.errors import Argument, JaxcnnError
from jaxcnn.generators.training import run
from jaxcnn.generators.training.feed_forward_config import TrainStyleConfig
from jaxcnn.images.pixels import get_size, resize_image, scale_size, split_alpha
from jaxcnn.images.read import ImageSource
from jaxcnn.images.sources import filter_paths
from jaxcnn.models.generator import Generator, Params
from jaxcnn.models.vgg import (
    Variables,
    compute_weights_fingerprint,
    prepare_kernels,
    select_required_variables,
)
from jaxcnn.perceptual import loss
from jaxcnn.perceptual.inputs import read_style_image
from jaxcnn.perceptual.objective import compute_style_moments, create_objective, replace_content
from jaxcnn.perceptual.structure import StructureTargets
from jaxcnn.storage.digest import compute_digest
from jaxcnn.training import run_directory
from jaxcnn.training.runner import Job, run_job
from jaxcnn.training.task import MetricSums, Task, TrainProgress
from jaxcnn.types import PathLike
from jaxcnn.weights.vgg import load_vgg


class FeedForwardState(NamedTuple):
    """The training state. The field names are checkpoint keys."""

    params: Params
    opt_state: optax.OptState


def compute_batch_terms(
    model: Generator,
    params: Params,
    content_images: Float[Array, "n h w 3"],
    objective: loss.Objective,
    config: TrainStyleConfig,
    noise_origins: Array | None = None,
) -> loss.LossTerms:
    """Return the batch mean of each loss term. Each output's content target is its own input."""

    def compute_terms(output_image: Array, content_image: Array) -> loss.LossTerms:
        image_objective = replace_content(objective, content_image, config)
        if config.edge_weight:
            no_details = jnp.zeros_like(content_image[..., :1])
            structure = StructureTargets(content_image, jnp.float32(config.edge_weight), no_details)
            image_objective = image_objective._replace(structure=structure)
        return loss.perceptual_loss(output_image, image_objective)

    output_images = jnp.asarray(model.apply({"params": params}, content_images, noise_origins))
    return jax.tree.map(jnp.mean, jax.vmap(compute_terms)(output_images, content_images))


def _train_step(
    model: Generator,
    optimizer: optax.GradientTransformation,
    config: TrainStyleConfig,
    objective: loss.Objective,
    state: FeedForwardState,
    batch: Array,
    key: PRNGKeyArray,
) -> tuple[FeedForwardState, MetricSums]:
    def compute_loss(params: Params) -> tuple[Array, loss.LossTerms]:
        content_images = batch[: config.batch_size] / 255
        origins = jax.random.randint(key, (config.batch_size, 2), 0, 2**20)
        terms = compute_batch_terms(model, params, content_images, objective, config, origins)
        return terms.total, terms

    gradients, terms = jax.grad(compute_loss, has_aux=True)(state.params)
    updates, opt_state = optimizer.update(gradients, state.opt_state, state.params)
    params: Any = optax.apply_updates(state.params, updates)
    return FeedForwardState(params, opt_state), terms._asdict() | {"count": jnp.ones(())}


def _read_style_image(style: ImageSource, config: TrainStyleConfig) -> np.ndarray:
    style_image = read_style_image(style, config)
    size = get_size(style_image)
    requested_scale = 1 if config.style_size == "full" else config.style_size / max(size)
    min_scale = config.min_image_size / min(size)
    return resize_image(style_image, scale_size(size, max(requested_scale, min_scale)))


def _create_objective(
    vgg: Variables, style_image: np.ndarray, config: TrainStyleConfig, backend: ops.Backend
) -> loss.Objective:
    rgb, alpha = split_alpha(style_image)
    vgg = prepare_kernels(select_required_variables(vgg, config.network, config.layers), backend)
    style_targets = compute_style_moments(vgg, rgb, config, backend, alpha)
    placeholder_content = jnp.zeros((config.crop_size, config.crop_size, 3))
    return create_objective(vgg, placeholder_content, style_targets, config, backend)


def _create_optimizer(config: TrainStyleConfig) -> optax.GradientTransformation:
    schedule = run.create_schedule(config, config.steps)
    if config.optimizer == "adam":
        return optax.adam(schedule)

    def select_dimensions(leaf: Array) -> Any:
        return optax.contrib.MuonDimensionNumbers((0, 1, 2), 3) if leaf.ndim == 4 else None

    return optax.contrib.muon(
        schedule,
        beta=0.9,
        muon_weight_dimension_numbers=functools.partial(jax.tree.map, select_dimensions),
        consistent_rms=0.3,
    )


def _create_job(
    config: TrainStyleConfig,
    model: Generator,
    vgg: Variables,
    style_image: np.ndarray,
    content_split: Split,
    fingerprint: str,
) -> Job[run.GeneratorResult]:
    optimizer = _create_optimizer(config)

    @jax.jit
    def init_state(key: PRNGKeyArray) -> FeedForwardState:
        params = model.init(key, jnp.zeros((8, 8, 3)))["params"]
        return FeedForwardState(params, optimizer.init(params))

    train_step = functools.partial(_train_step, model, optimizer, config)
    task = Task(
        init=init_state,
        step=Partial(train_step, _create_objective(vgg, style_image, config, model.backend)),
        get_train_batch=run.create_batch_sampler(config, content_split),
        data_fingerprint=fingerprint,
        steps_per_log=config.preview_every,
    )
    exports = {"model": run.GeneratorExport(model, lambda state: state.params, content_split)}
    return run.create_job(task, config.steps, exports)


def train_style(
    style: ImageSource | None = None,
    config: PathLike | TrainStyleConfig | None = None,
    *,
    output: PathLike | None = None,
    resume: bool = False,
    progress: Callable[[TrainProgress], None] = lambda _: None,
    **settings: Unpack[TrainStyleSettings],
) -> run.GeneratorResult:
    """Train a feed-forward generator for one style image, and write it to a run directory.

    Args:
        style: The style image: a path, a PIL image or an array. None selects the path in `config`.
        config: A recipe name, a TOML path or a `TrainStyleConfig`. None selects the defaults.
        output: The run directory, as in `train`.
        resume: Whether to continue an earlier run, as in `train`.
        progress: A callback that receives each `TrainProgress` event.
        **settings: Fields of `TrainStyleConfig`, which override `config`. `data` must be set here
            or in `config`.

    Returns:
        The generator "model", the metrics and the run directory.

    Raises:
        JaxcnnError: If a setting, an image, the VGG weights or the run directory is invalid, the
            memory is insufficient, or the loss is no longer finite.
        Interrupted: On Ctrl-C during training. Its `result` is the partial `GeneratorResult`.
    """
    style_setting = {"style": style} if filter_paths(style) else {}
    config = TrainStyleConfig.load(config, **settings, **style_setting)
    if not config.data or (style is None and not config.style):
        raise JaxcnnError("specify both ", Argument("style"), " and ", Argument("data"))
    backend = run.select_training_backend(config)
    run.check_memory(
        config, Generator(config.generator, config.width, config.blocks), network_count=1
    )
    style_image = _read_style_image(config.style if style is None else style, config)
    content_files = UnlabeledImages.from_directory(config.data)
    selected_directory = run_directory.select_directory(output, config, resume=resume)
    config, _ = run_directory.read_stored_run(selected_directory, config)
    model = Generator(config.generator, config.width, config.blocks, backend=backend)
    vgg = load_vgg(config.network, config.weights)
    content_split = content_files.load(config.size, config.memory)
    fingerprint = compute_digest(
        content_files.fingerprint, style_image, compute_weights_fingerprint(vgg)
    )
    create_job = functools.partial(
        _create_job, config, model, vgg, style_image, content_split, fingerprint
    )
    with run_directory.lock_directory(selected_directory, config, resume=resume) as directory:
        return run_job(create_job, config, backend, directory, progress)
