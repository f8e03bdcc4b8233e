"""Training a CycleGAN and writing its run directory."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Unpack

import jax
import jax.numpy as jnp
import optax
from jax.tree_util import Partial
from jaxtyping import Array, PRNGKeyArray

from jaxcnn import ops
from jaxcnn.config.settings import CycleGANSettings
from jaxcnn.data.dataset import Split, count_batches
from jaxcnn.data.unlabeled import UnlabeledImages
from jaxcnn.errors import Argument, JaxcnnError, Message
from jaxcnn.generators.training import run
from jaxcnn.generators.training.cyclegan_config import CycleGANConfig
from jaxcnn.generators.training.cyclegan_step import CycleGAN, CycleGANState, select_direction
from jaxcnn.models.generator import Generator, Params
from jaxcnn.storage.digest import compute_digest
from jaxcnn.training import run_directory
from jaxcnn.training.runner import Job, run_job
from jaxcnn.training.task import MetricSums, Task, TrainProgress
from jaxcnn.types import PathLike

_PAPER_EPOCHS = 200
_DOMAIN_ARGUMENTS = Message(Argument("data_a"), " and ", Argument("data_b"))


def _list_domain_images(config: CycleGANConfig) -> list[UnlabeledImages]:
    if config.data_a and config.data_b:
        return [
            UnlabeledImages.from_directory(config.data_a),
            UnlabeledImages.from_directory(config.data_b),
        ]
    if not config.data:
        raise JaxcnnError("specify ", Argument("data"), ", or both ", _DOMAIN_ARGUMENTS)
    directories = [Path(config.data, name) for name in ("trainA", "trainB")]
    for directory in directories:
        if not directory.is_dir():
            raise JaxcnnError(
                f"{directory} is not a directory; create it, or specify ", _DOMAIN_ARGUMENTS
            )
    return [UnlabeledImages.from_directory(directory) for directory in directories]


def _get_generator_params(direction_index: int, state: CycleGANState) -> Params:
    return select_direction(direction_index, state.generators)


def _create_job(
    config: CycleGANConfig,
    backend: ops.Backend,
    step_count: int,
    splits: list[Split],
    fingerprint: str,
) -> Job[run.GeneratorResult]:
    samplers = [
        run.create_batch_sampler(config, split, stream_index)
        for stream_index, split in enumerate(splits)
    ]
    gan = CycleGAN(config, optax.adam(run.create_schedule(config, step_count), b1=0.5), backend)

    def train_step(
        state: CycleGANState, batches: list[Array], key: PRNGKeyArray
    ) -> tuple[CycleGANState, MetricSums]:
        real_images = jnp.stack(batches)[:, : config.batch_size] / 255
        return gan.train_step(state, real_images, key)

    task = Task(
        init=jax.jit(lambda key: gan.init_state(key)),
        step=Partial(train_step),
        get_train_batch=lambda step: [sample_batch(step) for sample_batch in samplers],
        data_fingerprint=fingerprint,
        steps_per_log=config.preview_every,
    )
    exports = {
        name: run.GeneratorExport(
            gan.generator, functools.partial(_get_generator_params, index), splits[index]
        )
        for index, name in enumerate(("a-to-b", "b-to-a"))
    }
    return run.create_job(task, step_count, exports)


def train_cyclegan(
    config: PathLike | CycleGANConfig | None = None,
    *,
    output: PathLike | None = None,
    resume: bool = False,
    progress: Callable[[TrainProgress], None] = lambda _: None,
    **settings: Unpack[CycleGANSettings],
) -> run.GeneratorResult:
    """Train a CycleGAN on two unpaired sets of images, and write it to a run directory.

    Args:
        config: A recipe name, a TOML path or a `CycleGANConfig`. None selects the defaults.
        output: The run directory, as in `train`.
        resume: Whether to continue an earlier run, as in `train`.
        progress: A callback that receives each `TrainProgress` event.
        **settings: Fields of `CycleGANConfig`, which override `config`. Either `data`, or both
            `data_a` and `data_b`, must be set here or in `config`.

    Returns:
        The generators "a-to-b" and "b-to-a", the metrics and the run directory.

    Raises:
        JaxcnnError: If a setting, the data or the run directory is invalid, the memory is
            insufficient, or the loss is no longer finite.
        Interrupted: On Ctrl-C during training. Its `result` is the partial `GeneratorResult`.
    """
    config = CycleGANConfig.load(config, **settings)
    generator = Generator(config.generator, config.width, config.blocks)
    run.check_memory(config, generator, network_count=2, pool_size=config.pool)
    domains = _list_domain_images(config)
    max_image_count = max(len(domain.paths) for domain in domains)
    steps_per_epoch = count_batches(max_image_count, config.batch_size)
    step_count = _PAPER_EPOCHS * steps_per_epoch if config.steps == "auto" else config.steps
    config = CycleGANConfig.load(config, steps=step_count)
    selected_directory = run_directory.select_directory(output, config, resume=resume)
    config, _ = run_directory.read_stored_run(selected_directory, config)
    splits = [domain.load(config.size, config.memory / 2) for domain in domains]
    fingerprint = compute_digest([domain.fingerprint for domain in domains])
    backend = run.select_training_backend(config)
    create_job = functools.partial(_create_job, config, backend, step_count, splits, fingerprint)
    with run_directory.lock_directory(selected_directory, config, resume=resume) as directory:
        return run_job(create_job, config, backend, directory, progress)
