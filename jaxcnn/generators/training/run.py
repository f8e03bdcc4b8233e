"""The training run of generators, which periodically writes models, previews and loss curves."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import optax
from jaxtyping import PyTree

from jaxcnn import ops
from jaxcnn.data.dataset import Split
from jaxcnn.data.unlabeled import sample_crops
from jaxcnn.generators.trained import TrainedGenerator
from jaxcnn.generators.training.config import GeneratorTrainingConfig
from jaxcnn.images.sheet import draw_sheet
from jaxcnn.images.write import save_image
from jaxcnn.models.generator import Generator, Params
from jaxcnn.training.devices import LocalImages
from jaxcnn.training.runner import Job, RunResult
from jaxcnn.training.task import Metrics, Task

_PREVIEW_IMAGE_COUNT = 4


@dataclass(frozen=True)
class GeneratorResult(RunResult):
    """The result of `train_style` or `train_cyclegan`. A notebook displays its training curves.

    Attributes:
        history: One row for each interval of `preview_every` steps, with the keys "step",
            "seconds", and "train_" followed by the name of each loss term.
        folder: The run directory. With several hosts, it is None in all processes but the first.
        generators: The generators, keyed by the stem of their filename: "model" for `train_style`,
            and "a-to-b" and "b-to-a" for `train_cyclegan`.
    """

    generators: dict[str, TrainedGenerator]


class GeneratorExport(NamedTuple):
    """What a run needs in order to save and preview one generator."""

    model: Generator
    get_params: Callable[[PyTree], Params]  # Extracts the parameters from the training state.
    preview_split: Split


def check_memory(
    config: GeneratorTrainingConfig, model: Generator, *, network_count: int, pool_size: int = 0
) -> None:
    """Raise a JaxcnnError if training `network_count` copies of `model` exceeds the memory."""
    pixel_count = config.crop_size**2
    parameter_count = sum(math.prod(layer["kernel"]) for layer in model.param_shapes.values())
    # The weights, Adam's two moments and the pool, each also copied for a checkpoint.
    state_value_count = 2 * network_count * (3 * parameter_count + 3 * pool_size * pixel_count)
    # For each input pixel: two layers at full resolution, two at half and the rest at a quarter.
    activation_count = pixel_count * model.width * (2 + 1 + (1 + 2 * model.blocks) / 4)
    # Each network also processes the output of the other one, if there are two.
    pass_count = network_count**2 * min(config.batch_size, 2**63)
    ops.check_memory(
        4 * state_value_count, 4 * activation_count * pass_count, config.memory_settings
    )


def create_batch_sampler(
    config: GeneratorTrainingConfig, split: Split, stream_index: int = 0
) -> Callable[[int], PyTree]:
    """Return a function from a step to its batch. Each `stream_index` samples independently."""
    if len(split.labels) >= config.batch_size:  # Otherwise, a batch repeats other hosts' rows.
        split = Split(LocalImages(split.images), split.labels)
    return functools.partial(
        sample_crops,
        split,
        batch_size=config.batch_size,
        crop_size=config.crop_size,
        flip=config.flip != "none",
        seed=config.seed + stream_index * 2**32,
    )


def create_schedule(config: GeneratorTrainingConfig, step_count: int) -> optax.Schedule:
    decay_start = step_count // 2
    return optax.linear_schedule(
        init_value=config.learning_rate,
        end_value=0 if config.decay else config.learning_rate,
        transition_steps=step_count - decay_start,
        transition_begin=decay_start,
    )


def _draw_preview(
    generators: dict[str, TrainedGenerator], exports: dict[str, GeneratorExport]
) -> np.ndarray:
    rows = []
    for name, generator in generators.items():
        batch = exports[name].preview_split.batch(0, _PREVIEW_IMAGE_COUNT, seed=0)
        input_images = [np.asarray(image) for image in batch.images]
        rows.append([("before", image) for image in input_images])
        rows.append([(name, generator(image)) for image in input_images])
    return draw_sheet(rows)


def select_training_backend(config: GeneratorTrainingConfig) -> ops.Backend:
    """Return the backend. A CPU rounds only the gradients, whose errors the optimizer averages."""
    backend = ops.select_backend(config.backend, config.precision)
    return backend if backend.convolution == "direct" else backend.with_float32_forward_pass()


def create_job(
    task: Task, step_count: int, exports: dict[str, GeneratorExport]
) -> Job[GeneratorResult]:
    def create_result(
        state: PyTree, history: list[Metrics], directory: Path | None
    ) -> GeneratorResult:
        generators = {}
        for name, export in exports.items():
            generator = TrainedGenerator(export.model, export.get_params(state))
            generators[name] = generator.with_backend(export.model.backend.with_float32())
        return GeneratorResult(history, directory, generators)

    def draw_preview(result: GeneratorResult) -> np.ndarray:
        return _draw_preview(result.generators, exports)

    def export_result(result: GeneratorResult, directory: Path) -> None:
        for name, generator in result.generators.items():
            generator.save(directory / f"{name}.safetensors")
        preview_path = directory / "previews" / f"step{result.history[-1]['step']:07}.jpg"
        save_image(draw_preview(result), preview_path)

    return Job(task, step_count, create_result, export_result, draw_preview=draw_preview)
