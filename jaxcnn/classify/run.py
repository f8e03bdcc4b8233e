"""Training of a classifier, and export of its results to a run directory."""

import dataclasses
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import flax.linen as nn
import numpy as np
from jaxtyping import PyTree

from jaxcnn import ops
from jaxcnn.classify.classifier import Classifier, load_model
from jaxcnn.classify.config import Augmentation, NetworkName, TrainConfig
from jaxcnn.classify.custom import CustomNetwork
from jaxcnn.classify.early_stopping import find_best_epoch
from jaxcnn.classify.initial_weights import (
    adapt_variables,
    inherit_architecture,
    load_earlier_model,
    load_pretrained_trunk,
    nest_variables,
)
from jaxcnn.classify.memory import estimate_memory
from jaxcnn.classify.sheets import draw_predictions
from jaxcnn.classify.task import create_task
from jaxcnn.config.settings import TrainSettings
from jaxcnn.data.arrays import ArrayData, get_square_size
from jaxcnn.data.dataset import Dataset
from jaxcnn.data.listing import DatasetSource
from jaxcnn.data.sources import IN_MEMORY_DATA, find_source
from jaxcnn.data.splitting import describe_dataset, list_dataset, split_source
from jaxcnn.errors import Argument, JaxcnnError, Message, logger, translate_oom_errors
from jaxcnn.images.pixels import Preprocessing
from jaxcnn.models.vgg import Variables
from jaxcnn.training import run_directory
from jaxcnn.training.devices import is_leader
from jaxcnn.training.runner import Job, RunResult, run_job
from jaxcnn.training.task import Metrics, TrainProgress
from jaxcnn.types import PathLike

# When only the head is trained, an epoch can take less time than plotting the curves.
_EXPORT_INTERVAL_SECONDS = 10
_NOTABLE_IMBALANCE = 2


@dataclass(frozen=True)
class TrainResult(RunResult):
    """The result of `train`. A notebook displays it as its training curves.

    Attributes:
        history: One row for each completed epoch, with the keys "epoch", "train_loss",
            "train_accuracy", "test_loss", "test_accuracy" and "seconds". With `tta`, the last row
            also has "test_accuracy_tta". With `balance`, each has "test_balanced_accuracy" and
            "test_balanced_loss". With `early_stopping`, each test metric has one of "validation".
        folder: The run directory. With several hosts, it is None in all processes but the first.
        classifier: The classifier after the last step, or after `best_epoch`.
        best_epoch: With `early_stopping`, the epoch with the lowest validation loss, and else None.
    """

    classifier: Classifier
    best_epoch: int | None = None


def load_training_data(
    config: TrainConfig, source: DatasetSource | None = None, earlier: Classifier | None = None
) -> Dataset:
    """Decode and split `source`, which by default is the data set that `config` names.

    The test split excludes the images that the model `earlier` was trained on.
    """
    settings = config.model_dump(include={"validation", "seed", "memory", "deduplicate"})
    source = source or find_source(config.data, label_column=config.label_column)
    signatures = earlier.origin.signatures if earlier else None
    if earlier and signatures is None:
        logger.warning(
            "%s has no record of its training images, which may be tested on", config.weights
        )
    name = "the data" if config.data == IN_MEMORY_DATA else config.data
    return split_source(
        source,
        name,
        Preprocessing(int(config.architecture.size), config.resize_mode),
        earlier_signatures=signatures,
        **settings,
    )


def run_training(
    config: TrainConfig,
    data: Dataset,
    initial_variables: Variables,
    output_directory: Path | None,
    progress: Callable[[TrainProgress], None],
    custom_network: CustomNetwork | None = None,
) -> TrainResult:
    backend = ops.select_backend(config.backend, config.precision)

    def create_job() -> Job[TrainResult]:
        task, create_classifier = create_task(
            config, backend, data, initial_variables, custom_network
        )

        def create_result(
            state: PyTree, history: list[Metrics], directory: Path | None
        ) -> TrainResult:
            best_epoch = find_best_epoch(history) if config.early_stopping and history else None
            return TrainResult(history, directory, create_classifier(state), best_epoch)

        return Job(
            task,
            config.epochs * task.steps_per_log,
            create_result,
            _export_result,
            _EXPORT_INTERVAL_SECONDS,
            draw_preview=lambda result: draw_predictions(result.classifier, data.test),
        )

    return run_job(create_job, config, backend, output_directory, progress)


def _export_result(result: TrainResult, directory: Path) -> None:
    result.classifier.save(directory / "model.safetensors")


def _train_head(config: TrainConfig, data: Dataset, variables: Variables) -> Variables:
    """Return `variables` after `config.head_epochs` epochs with a frozen trunk."""
    head_config = TrainConfig.load(
        config,
        **Augmentation().model_dump(),
        freeze="all",
        epochs=config.head_epochs,
        learning_rate=TrainConfig.load("transfer").learning_rate,
        optimizer="adam",
        schedule="linear",
        tta=False,
    )
    result = run_training(head_config, data, variables, None, lambda _: None)
    accuracy = result.history[(result.best_epoch or 0) - 1]["test_accuracy"]
    logger.info("the head alone has a test accuracy of %.2f%%", 100 * accuracy)
    return result.classifier.variables


def _resolve_config(
    config: TrainConfig, earlier: Classifier | None, output: PathLike | None, resume: bool
) -> TrainConfig:
    if earlier is not None:
        config = inherit_architecture(config, earlier)
    elif config.pretrained and "network" not in config.model_fields_set:
        # Up to release 0.5.0, `transfer` was ResNet-18, which its runs and weights files keep.
        resnet_config = TrainConfig.load(config, network="resnet18")
        if config.weights or (
            resume and run_directory.has_matching_run(output, resnet_config.resolve_defaults())
        ):
            config = resnet_config
    return config.resolve_defaults()


def _adopt_data_settings(config: TrainConfig, data: Dataset | ArrayData) -> TrainConfig:
    """Return `config` with the size and the resize mode that data in memory already has."""
    settings: dict[str, Any] = {}
    if isinstance(data, Dataset):
        settings = dataclasses.asdict(data.preprocessing)
    elif config.network == "custom" and (size := get_square_size(data)):
        settings = {"size": size}
    if config.pretrained or config.weights:
        settings.pop("size", None)
    unset = {name: settings[name] for name in settings.keys() - config.model_fields_set}
    return TrainConfig.load(config, data=IN_MEMORY_DATA, **unset)


def train(
    config: PathLike | TrainConfig | None = None,
    *,
    data: PathLike | ArrayData | Dataset | None = None,
    network: NetworkName | nn.Module | None = None,
    output: PathLike | None = None,
    resume: bool = False,
    progress: Callable[[TrainProgress], None] = lambda _: None,
    **settings: Unpack[TrainSettings],
) -> TrainResult:
    """Train a classifier, and write its model, metrics and checkpoints to a run directory.

    Args:
        config: A recipe name, a TOML path or a `TrainConfig`. None selects the defaults.
        data: The setting `data`. It may also be `(images, labels)`, two such pairs for training and
            testing, or the result of `load_dataset`. The images are a uint8 or float array of
            shape (count, height, width[, channels]), or a list of images of any sizes. The labels
            are whole numbers, names or one-hot rows.
        network: The setting `network`, or your own Flax module. Its call is `(x)` or `(x, train)`,
            and maps a float32 batch of RGB images in [0, 1] to logits.
        output: The run directory, which must be new or empty unless `resume` is true. The default
            is a new directory under runs/.
        resume: Whether to continue the run in `output` or, without `output`, the newest run under
            runs/ that has these settings. If there is no such run, a new one starts.
        progress: A callback that receives each `TrainProgress` event.
        **settings: Fields of `TrainConfig`, which override `config`.

    Returns:
        The classifier, the metrics of each epoch and the run directory.

    Raises:
        JaxcnnError: If a setting, the data or the run directory is invalid, the memory is
            insufficient, or the loss is no longer finite.
        Interrupted: On Ctrl-C during training. Its `result` is the partial `TrainResult`.

    Example:
        >>> result = jaxcnn.train(data="pets", size=16, widths=[4], epochs=2)
        >>> [row["epoch"] for row in result.history]
        [1, 2]
    """
    custom_network = None if isinstance(network, str | None) else CustomNetwork(network)
    module = custom_network.module if custom_network else None
    overrides: dict[str, Any] = {**settings}
    if network is not None:
        overrides["network"] = "custom" if custom_network else network
    if isinstance(data, str | os.PathLike):
        overrides["data"] = data
    config = TrainConfig.load(config, **overrides)
    if config.network == "custom" and custom_network is None:
        raise JaxcnnError("network custom stands for your own Flax module; pass that in Python")
    if not isinstance(data, str | os.PathLike | None):
        config = _adopt_data_settings(config, data)
    earlier = load_earlier_model(config, module)
    config = _resolve_config(config, earlier, output, resume)
    state_bytes, example_bytes = estimate_memory(config)
    ops.check_memory(state_bytes, example_bytes, config.memory_settings)
    selected_directory = run_directory.select_directory(output, config, resume=resume)
    config, record = run_directory.read_stored_run(selected_directory, config)

    if isinstance(data, Dataset):
        source = list_dataset(data)
    else:
        stored_fingerprint = record["data_fingerprint"] if record else None
        source = find_source(
            config.data if data is None else data, stored_fingerprint, config.label_column
        )
    if custom_network is not None:
        custom_network.compute_variable_shapes(int(config.size), len(source.classes))
        if record and selected_directory and (selected_directory / "model.safetensors").exists():
            load_model(selected_directory, module)  # This names a layer that has changed.
    example_count = int(len(source.train.labels) * (1 - (config.validation or 0.2)))
    batch_bytes = example_bytes * min(config.batch_size, example_count)
    ops.check_memory(state_bytes, batch_bytes, config.memory_settings)
    with translate_oom_errors("memory or size"):
        dataset = load_training_data(config, source, earlier)
    run_directory.check_same_data(
        selected_directory, record, dataset.origin.fingerprint, dataset.test_fingerprint
    )
    if is_leader():
        # At the warning level, a notebook shows this without any logging configuration.
        logger.warning("%s", describe_dataset(dataset, source, config.data))
        _log_imbalance(config, dataset)

    if earlier is None:
        variables = nest_variables(trunk=load_pretrained_trunk(config))
    else:
        variables = adapt_variables(earlier, dataset.classes)
    with run_directory.lock_directory(
        selected_directory, config, resume=resume
    ) as output_directory:
        if config.head_epochs and not record:  # A checkpoint already has the trained head.
            variables = _train_head(config, dataset, variables)
        return run_training(config, dataset, variables, output_directory, progress, custom_network)


def _log_imbalance(config: TrainConfig, data: Dataset) -> None:
    counts = np.bincount(data.train.labels)
    if counts.max() >= _NOTABLE_IMBALANCE * counts.min():
        largest, smallest = (data.classes[label] for label in (counts.argmax(), counts.argmin()))
        ratio = f"{largest} has {counts.max() / counts.min():.3g} times the images of {smallest}"
        if config.is_balanced(data.is_user_data):
            logger.warning(
                Message(
                    ratio, "; correcting for that, unless you add ", Argument("balance", "none")
                )
            )
        else:
            logger.warning(
                Message(ratio, "; to correct for that, add ", Argument("balance", "classes"))
            )
