"""Benchmarks of CIFAR-10 training, prediction, transfer learning and command-line startup."""

import json
from argparse import Namespace
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from benchmarks.timing import (
    REPEAT_COUNT,
    RUN_LABELS,
    JaxcnnRunner,
    Measurement,
    check_agreement,
    download_weights,
    format_speedups,
    print_row,
    run_interleaved,
    run_python,
    run_pytorch,
    select_median,
)

_TARGET_ACCURACIES = {
    "quick": 0.8,
    "fast": 0.9,
    "best": 0.94,
    "accelerator-94": 0.94,
    "accelerator-96": 0.96,
}
_ACCURACY_TOLERANCE = 0.04
_CIFAR_RECORD_BYTES = 1 + 3 * 32 * 32  # The label precedes the channels-first pixels.


class _TrainingResult(NamedTuple):
    measurement: Measurement
    test_accuracy: float
    median_epoch_seconds: float


def _run_training(
    working_directory: Path, recipe: str, run_label: str, *flags: object
) -> _TrainingResult:
    run_directory = working_directory / f"{recipe} {run_label}"
    run_jaxcnn = JaxcnnRunner(working_directory / recipe)
    measurement = run_jaxcnn("train", "--config", recipe, "--output", run_directory, *flags)
    metrics_lines = (run_directory / "metrics.jsonl").read_text().splitlines()
    epoch_metrics = [json.loads(line) for line in metrics_lines]
    final_metrics = epoch_metrics[-1]
    test_accuracy = final_metrics.get("test_accuracy_tta", final_metrics["test_accuracy"])
    median_epoch_seconds = float(np.median([metrics["seconds"] for metrics in epoch_metrics]))
    return _TrainingResult(measurement, test_accuracy, median_epoch_seconds)


def benchmark_training(args: Namespace, working_directory: Path) -> None:
    """Compare each recipe with five epochs in PyTorch. Each run of a recipe has its own seed."""
    baselines = {}
    for mode in ("plain", "tuned"):
        baseline = run_pytorch("torch_train", args.cifar, 5, args.seed, mode, tuned=mode == "tuned")
        baseline_accuracy = baseline.parse_result()["test_accuracy"]
        print_row(f"Five epochs, {mode} PyTorch", baseline, result=f"{baseline_accuracy:.2%}")
        baselines[mode] = baseline
    plain_baseline = baselines["plain"]
    plain_accuracy = plain_baseline.parse_result()["test_accuracy"]

    for recipe in ("tutorial", *args.recipes):
        target_accuracy = _TARGET_ACCURACIES.get(recipe, plain_accuracy - _ACCURACY_TOLERANCE)
        # The long recipes run only once, because compilation is a small fraction of their time.
        run_labels = RUN_LABELS[:1] if recipe in ("fast", "best") else RUN_LABELS
        for seed, run_label in enumerate(run_labels, args.seed):
            measurement, accuracy, epoch_seconds = _run_training(
                working_directory, recipe, run_label, "--data", args.cifar, "--seed", seed
            )
            if accuracy < target_accuracy:
                ratio = f"none, below {target_accuracy:.1%}"
            elif recipe in _TARGET_ACCURACIES:
                ratio = f"{measurement.seconds / plain_baseline.seconds:.2f} of plain's time"
            else:
                ratio = format_speedups(measurement, **baselines)
            result = f"{accuracy:.2%}, {epoch_seconds:.3g} s per epoch"
            print_row(f"`{recipe}`, {run_label}", measurement, ratio, result)


def write_cifar_images(
    batch_paths: Iterable[Path],
    image_count: int,
    output_directory: Path,
    group_by_class: bool = True,
) -> None:
    """Write the first `image_count` records of CIFAR-10 batch files as PNG files."""
    records = np.concatenate([np.fromfile(path, np.uint8) for path in sorted(batch_paths)])
    for index, record in enumerate(records.reshape(-1, _CIFAR_RECORD_BYTES)[:image_count]):
        label = record[0]
        pixels = np.dstack(record[1:].reshape(3, 32, 32))
        image_directory = output_directory / str(label) if group_by_class else output_directory
        image_directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(image_directory / f"{index:05}.png")


def _compare_labels(baseline: Measurement, measurement: Measurement) -> str:
    actual_labels = [int(prediction["label"]) for prediction in json.loads(measurement.stdout)]
    expected_labels = baseline.parse_result()
    matching_fraction = np.mean(np.equal(actual_labels, expected_labels))
    check_agreement(
        matching_fraction > 0.999,
        f"{matching_fraction:.2%} of the labels match, expected more than 99.9%",
    )
    return f"{matching_fraction:.1%} of labels match"


def benchmark_prediction(args: Namespace, working_directory: Path) -> None:
    _run_training(working_directory, "tutorial", "on digits", "--data", "digits", "--epochs", 1)
    model_path = working_directory / "tutorial on digits/model.safetensors"
    image_directory = working_directory / "images"
    batch_paths = args.cifar.rglob("test_batch.bin")
    write_cifar_images(batch_paths, 5000, image_directory, group_by_class=False)

    input_paths = {"1 image": image_directory / "00000.png", "5,000 images": image_directory}
    for workload, input_path in input_paths.items():
        run_baseline = partial(
            run_pytorch, "torch_classifier_commands", "predict", model_path, input_path
        )
        runner = JaxcnnRunner(working_directory / workload)
        run_jaxcnn = partial(runner, "predict", "--model", model_path, "--json", input_path)
        run_interleaved(f"`predict`, {workload}", run_baseline, run_jaxcnn, _compare_labels)


def benchmark_transfer_learning(args: Namespace, working_directory: Path) -> None:
    for network in args.trunks:
        _benchmark_trunk(network, args.classes, working_directory / network)


def _benchmark_trunk(network: str, data_directory: Path, working_directory: Path) -> None:
    accuracies: list[float] = []

    def run_jaxcnn() -> Measurement:
        run_label = str(len(accuracies))
        result = _run_training(
            working_directory, "transfer", run_label, "--data", data_directory, "--network", network
        )
        accuracies.append(result.test_accuracy)
        return result.measurement

    def compare_accuracies(baseline: Measurement, _: Measurement) -> str:
        min_accuracy = min(accuracies)
        baseline_accuracy = baseline.parse_result()
        summary = f"accuracy {min_accuracy:.1%}, PyTorch {baseline_accuracy:.1%}"
        check_agreement(min_accuracy > baseline_accuracy - _ACCURACY_TOLERANCE, summary)
        return summary

    weights_path = download_weights(network)
    run_baseline = partial(
        run_pytorch, "torch_classifier_commands", "transfer", network, weights_path, data_directory
    )
    run_interleaved(f"`transfer` on {network}", run_baseline, run_jaxcnn, compare_accuracies)


def benchmark_startup(args: Namespace, working_directory: Path) -> None:
    """Print the median times of `--help` and of a command with an invalid argument."""
    expected_exit_codes = {"stylize.py --help": 0, "train.py --epochs x": 1}
    for command, exit_code in expected_exit_codes.items():
        measurements = [
            run_python(*command.split(), expected_exit_code=exit_code) for _ in range(REPEAT_COUNT)
        ]
        print_row(f"`{command}`", select_median(measurements))
