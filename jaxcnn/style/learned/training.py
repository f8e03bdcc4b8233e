"""Training of the learned optimizer, as a task of the training loop."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxcnn import ops
from jaxcnn.config.settings import TrainOptimizerSettings
from jaxcnn.data.dataset import Split
from jaxcnn.data.unlabeled import UnlabeledImages, sample_crops
from jaxcnn.errors import Argument, JaxcnnError
from jaxcnn.models.vgg import (
    Variables,
    compute_weights_fingerprint,
    prepare_kernels,
    select_required_variables,
)
from jaxcnn.perceptual.loss import Objective
from jaxcnn.storage.digest import compute_digest
from jaxcnn.style.config import StyleConfig
from jaxcnn.style.learned import trained
from jaxcnn.style.learned.config import TrainOptimizerConfig
from jaxcnn.style.learned.examples import sample_example
from jaxcnn.style.learned.network import UpdateNetwork
from jaxcnn.style.learned.unroll import UnrollState, start_stage, unroll_updates
from jaxcnn.training import run_directory
from jaxcnn.training.runner import Job, RunResult, run_job
from jaxcnn.training.task import Metrics, MetricSums, Task, TrainProgress
from jaxcnn.types import PathLike
from jaxcnn.weights.vgg import load_vgg

_WARMUP_SEGMENT_COUNT = 50
# The backward pass keeps about this much for each pixel of each update.
_BYTES_PER_PIXEL_UPDATE = 1000


@dataclass(frozen=True)
class OptimizerResult(RunResult):
    """The result of `train_optimizer`. A notebook displays its training curves.

    Attributes:
        history: One row for each interval of `log_every` steps, with the keys "step", "seconds",
            "train_loss" (the mean loss after an example's last update) and "train_ratio" (the mean
            ratio of that loss to the one before the last stage's first update).
        folder: The run directory. With several hosts, it is None in all processes but the first.
        optimizer: The trained weights.
    """

    optimizer: trained.TrainedOptimizer


class OptimizerTrainingState(NamedTuple):
    """The training state. The field names are checkpoint keys."""

    params: PyTree
    opt_state: optax.OptState


def _create_meta_optimizer(config: TrainOptimizerConfig) -> optax.GradientTransformation:
    """Return Muon for the large kernels and Adam for the other parameters."""

    segment_count = config.steps * sum(map(config.count_segments, config.unroll))

    def compute_learning_rate(segment_index: Any) -> Array:
        warmup = (segment_index + 1) / _WARMUP_SEGMENT_COUNT
        decay = 1.5 * (1 - segment_index / segment_count)
        return config.learning_rate * jnp.minimum(jnp.minimum(warmup, decay), 1)

    def select_dimensions(path: tuple[Any, ...], leaf: Array) -> Any:
        if path[-1].key in ("kernel", "bias", "output"):
            return None
        return optax.contrib.MuonDimensionNumbers(tuple(range(leaf.ndim - 1)), leaf.ndim - 1)

    muon = optax.contrib.muon(
        compute_learning_rate,
        beta=0.92,
        weight_decay=0.02,
        adam_b2=0.98,
        muon_weight_dimension_numbers=functools.partial(jax.tree.map_with_path, select_dimensions),
        consistent_rms=0.4,
    )
    return optax.chain(optax.clip_by_global_norm(1.0), muon)


def _train_on_stage(
    network: UpdateNetwork,
    meta_optimizer: optax.GradientTransformation,
    vgg: Variables,
    update_count: int,
    segment_count: int,
    state: OptimizerTrainingState,
    unrolls: UnrollState,
    objectives: Objective,
) -> tuple[OptimizerTrainingState, UnrollState]:
    """Optimize a batch of examples, and update the parameters after each of its segments."""
    unroll_segment = functools.partial(unroll_updates, network, vgg, update_count // segment_count)

    def compute_loss(params: PyTree, unrolls: UnrollState) -> tuple[Array, UnrollState]:
        losses, unrolls = jax.vmap(unroll_segment, (None, 0, 0))(params, unrolls, objectives)
        return losses.mean(), unrolls

    def train_on_segment(_: Array, carry: tuple[OptimizerTrainingState, UnrollState]) -> PyTree:
        (params, opt_state), unrolls = carry
        gradients, unrolls = jax.grad(compute_loss, has_aux=True)(params, unrolls)
        updates, opt_state = meta_optimizer.update(gradients, opt_state, params)
        return OptimizerTrainingState(optax.apply_updates(params, updates), opt_state), unrolls

    return jax.lax.fori_loop(0, segment_count, train_on_segment, (state, unrolls))


def _train_step(
    network: UpdateNetwork,
    meta_optimizer: optax.GradientTransformation,
    config: TrainOptimizerConfig,
    vgg: Variables,
    state: OptimizerTrainingState,
    batch: tuple[Array, Array],
    key: PRNGKeyArray,
) -> tuple[OptimizerTrainingState, MetricSums]:
    keys = jax.random.split(key, config.batch_size)
    images = [array[: config.batch_size] / 255 for array in batch]
    sample = functools.partial(sample_example, crop_size=config.crop_size)
    examples = jax.vmap(sample)(keys, *images)
    coarse_images = None
    for stage_index, update_count in enumerate(config.unroll):
        size = config.crop_size >> (len(config.unroll) - 1 - stage_index)
        start = functools.partial(start_stage, vgg, network.backend, size)
        unrolls, objectives = jax.vmap(start)(examples, coarse_images)
        initial_losses = unrolls.evaluation.terms.total
        segment_count = config.count_segments(update_count)
        state, unrolls = _train_on_stage(
            network, meta_optimizer, vgg, update_count, segment_count, state, unrolls, objectives
        )
        coarse_images = unrolls.image
    losses = unrolls.evaluation.terms.total
    sums = {
        "loss": losses.sum(),
        "ratio": (losses / (initial_losses + 1e-6)).sum(),
        "count": jnp.float32(config.batch_size),
    }
    return state, sums


def _create_job(
    config: TrainOptimizerConfig,
    backend: ops.Backend,
    vgg: Variables,
    initial_params: PyTree | None,
    splits: list[Split],
    data_fingerprint: str,
) -> Job[OptimizerResult]:
    meta_optimizer = _create_meta_optimizer(config)
    vgg_fingerprint = compute_weights_fingerprint(vgg)

    @jax.jit
    def init_state(params: PyTree | None, key: PRNGKeyArray) -> OptimizerTrainingState:
        params = trained.init_params(key) if params is None else params
        return OptimizerTrainingState(params, meta_optimizer.init(params))

    def get_train_batch(step: int) -> tuple[np.ndarray, ...]:
        return tuple(
            sample_crops(
                split,
                step,
                batch_size=config.batch_size,
                crop_size=config.size,
                flip=True,
                seed=config.seed + index * 2**32,
            )
            for index, split in enumerate(splits)
        )

    def create_result(
        state: PyTree, history: list[Metrics], directory: Path | None
    ) -> OptimizerResult:
        optimizer = trained.TrainedOptimizer(state.params, vgg_fingerprint)
        return OptimizerResult(history, directory, optimizer)

    def export_result(result: OptimizerResult, directory: Path) -> None:
        result.optimizer.save(directory / "model.safetensors")

    train_step = functools.partial(_train_step, UpdateNetwork(backend), meta_optimizer, config)
    task = Task(
        init=functools.partial(init_state, initial_params),
        step=Partial(train_step, prepare_kernels(vgg, backend)),
        get_train_batch=get_train_batch,
        data_fingerprint=compute_digest(data_fingerprint, vgg_fingerprint),
        steps_per_log=config.log_every,
    )
    return Job(task, config.steps, create_result, export_result)


def train_optimizer(
    config: PathLike | TrainOptimizerConfig | None = None,
    *,
    output: PathLike | None = None,
    resume: bool = False,
    progress: Callable[[TrainProgress], None] = lambda _: None,
    **settings: Unpack[TrainOptimizerSettings],
) -> OptimizerResult:
    """Train the learned optimizer of `stylize`, and write it to a run directory.

    Args:
        config: A recipe name, a TOML path or a `TrainOptimizerConfig`. None selects the defaults.
        output: The run directory, as in `train`.
        resume: Whether to continue an earlier run, as in `train`.
        progress: A callback that receives each `TrainProgress` event.
        **settings: Fields of `TrainOptimizerConfig`, which override `config`. `content` and `style`
            must be set here or in `config`.

    Returns:
        The trained weights, the metrics and the run directory.

    Raises:
        JaxcnnError: If a setting, an image, a file of weights or the run directory is invalid, the
            memory is insufficient, or the loss is no longer finite.
        Interrupted: On Ctrl-C during training. Its `result` is the partial `OptimizerResult`.
    """
    config = TrainOptimizerConfig.load(config, **settings)
    if not (config.content and config.style):
        raise JaxcnnError("specify both ", Argument("content"), " and ", Argument("style"))
    segment_length = config.unroll[-1] // config.count_segments(config.unroll[-1])
    pixel_update_count = config.batch_size * config.crop_size**2 * segment_length
    ops.check_memory(0, _BYTES_PER_PIXEL_UPDATE * pixel_update_count, config.memory_settings)
    backend = ops.select_backend(config.backend, config.precision)
    if backend.convolution == "winograd":
        backend = backend.with_float32()  # A CPU has no fast bfloat16 elementwise operations.
    initial_params = None
    if config.init != "random":
        init_path = trained.PACKAGED_MODEL_PATH if config.init == "packaged" else config.init
        initial_params = trained.load_optimizer(init_path).params
    image_sets = [UnlabeledImages.from_directory(path) for path in (config.content, config.style)]
    selected_directory = run_directory.select_directory(output, config, resume=resume)
    vgg = select_required_variables(
        load_vgg("vgg16", config.weights), "vgg16", StyleConfig().layers
    )
    splits = [images.load(config.size, config.memory / 2) for images in image_sets]
    fingerprint = compute_digest(*(images.fingerprint for images in image_sets))
    create_job = functools.partial(
        _create_job, config, backend, vgg, initial_params, splits, fingerprint
    )
    with run_directory.lock_directory(selected_directory, config, resume=resume) as directory:
        return run_job(create_job, config, backend, directory, progress)
