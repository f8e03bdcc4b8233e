"""Benchmarks of optimization-based style transfer. PyTorch evaluates each output image's loss."""

import json
from argparse import Namespace
from pathlib import Path

from PIL import Image, ImageOps

from benchmarks.release import Release
from benchmarks.timing import (
    RUN_LABELS,
    JaxcnnRunner,
    Measurement,
    check_agreement,
    download_weights,
    format_speedups,
    print_row,
    run_python,
    run_pytorch,
)


class _StyleTransferRunner:
    """Runs jaxcnn and PyTorch on one pair of images. Every run overwrites the same output image."""

    def __init__(self, args: Namespace, working_directory: Path) -> None:
        self._content_path = args.content
        self._style_path = args.style
        self._working_directory = working_directory
        self._weights_path = download_weights("vgg16")
        self.output_path = working_directory / "result.png"

    def run_jaxcnn(self, recipe: str, size: int, *flags: object) -> Measurement:
        input_flags = ("--content", self._content_path, "--style", self._style_path)
        path_flags = (*input_flags, "--output", self.output_path, "--overwrite")
        runner = JaxcnnRunner(self._working_directory / f"{recipe}-{size}")
        return runner("stylize", *path_flags, "--config", recipe, "--size", size, *flags)

    def run_plain_pytorch(self, size: int, step_count: int) -> Measurement:
        input_paths = (self._weights_path, self._content_path, self._style_path)
        return run_pytorch("torch_stylize", *input_paths, self.output_path, size, step_count)

    def evaluate_output_loss(self, recipe: str, size: int) -> float:
        """Return the float32 loss of the most recent output image, as computed by PyTorch."""
        return self._run_lbfgs_script(recipe, size).parse_result()["loss"]

    def run_to_target_loss(
        self, recipe: str, size: int, target_loss: float, timeout_seconds: float
    ) -> Measurement:
        """Run tuned L-BFGS until its own loss reaches `target_loss`, and print its row."""
        measurement = self._run_lbfgs_script(recipe, size, target_loss, timeout_seconds)
        loss = self.evaluate_output_loss(recipe, size)
        evaluation_count = measurement.parse_result()["evaluations"]
        result = f"loss {loss:.4g}, {evaluation_count} evaluations"
        print_row(f"`{recipe}`'s loss at {size}, tuned L-BFGS", measurement, result=result)
        return measurement

    def _run_lbfgs_script(self, recipe: str, size: int, *stopping_criteria: float) -> Measurement:
        input_paths = (self._weights_path, self._content_path, self._style_path)
        arguments = (recipe, *input_paths, size, self.output_path, *stopping_criteria)
        return run_pytorch("torch_lbfgs", *arguments, tuned=bool(stopping_criteria))


def _create_baseline_release(args: Namespace, directory: Path) -> Release:
    return Release(args.baseline, directory, directory.with_suffix(".png"))


def _crop_pair(args: Namespace, working_directory: Path) -> tuple[Path, Path]:
    """Return copies of the content and style images with other aspect ratios."""
    paths = (working_directory / "cropped-content.png", working_directory / "cropped-style.png")
    for source, path in zip((args.content, args.style), paths, strict=True):
        image = Image.open(source).convert("RGB")
        image.crop((0, 0, image.width, round(0.97 * image.height))).save(path)
    return paths


def _read_loss_history(report_path: Path) -> list[float]:
    return [entry["total"] for entry in json.loads(report_path.read_text())["history"]]


def _check_initial_loss(report_path: Path, baseline: Measurement) -> float:
    """Return jaxcnn's initial loss, after checking that it is within 2% of the baseline's."""
    actual = _read_loss_history(report_path)[0]
    expected = baseline.parse_result()[0]
    check_agreement(
        abs(actual / expected - 1) < 0.02,
        f"initial loss is {actual}, expected within 2% of {expected}",
    )
    return actual


def benchmark_tutorial_recipes(args: Namespace, working_directory: Path) -> None:
    """Compare `tutorial` and `tutorial-fast` with plain PyTorch and with tuned L-BFGS.

    Rounding errors make Adam's trajectories diverge, so the final images are not compared.
    Instead, the initial losses must match, and PyTorch's final loss sets a bound for jaxcnn's.
    """
    runner = _StyleTransferRunner(args, working_directory)
    report_path = working_directory / "report.json"
    plain_baseline = runner.run_plain_pytorch(512, step_count=50)
    target_loss = runner.evaluate_output_loss("tutorial", 512)
    print_row("`tutorial`, plain PyTorch", plain_baseline, result=f"loss {target_loss:.4g}")
    for run_label in RUN_LABELS:
        measurement = runner.run_jaxcnn("tutorial", 512, "--report", report_path)
        loss = runner.evaluate_output_loss("tutorial", 512)
        _check_initial_loss(report_path, plain_baseline)
        check_agreement(
            loss < 1.15 * target_loss,
            f"final loss is {loss}, expected less than 1.15 times {target_loss}",
        )
        speedups = format_speedups(measurement, plain=plain_baseline)
        print_row(f"`tutorial`, {run_label}", measurement, speedups, f"loss {loss:.4g}")

    tuned_baseline = runner.run_to_target_loss("tutorial", 512, target_loss, plain_baseline.seconds)
    for run_label in RUN_LABELS:
        measurement = runner.run_jaxcnn("tutorial-fast", 512)
        loss = runner.evaluate_output_loss("tutorial", 512)
        check_agreement(
            loss <= target_loss, f"final loss is {loss}, expected at most {target_loss}"
        )
        speedups = format_speedups(measurement, plain=plain_baseline, tuned=tuned_baseline)
        print_row(f"`tutorial-fast`, {run_label}", measurement, speedups, f"loss {loss:.4g}")
    # `tutorial-fast` has a fixed step count and overshoots `target_loss`, so L-BFGS is also timed
    # to the loss that it reached.
    runner.run_to_target_loss("tutorial", 512, loss, plain_baseline.seconds)


def benchmark_default_recipe(args: Namespace, working_directory: Path) -> None:
    """Time `default` and `draft` on shapes that were never compiled, beside their baselines."""
    runner = _StyleTransferRunner(args, working_directory)
    report_path = working_directory / "report.json"
    pairs = {
        "empty cache": _crop_pair(args, working_directory),
        "new shapes": (args.content, args.style),
    }
    for size in args.sizes:
        release = Release(None, working_directory / f"cache-{size}", runner.output_path)
        measurements = {
            label: release.stylize(*pair, "--size", size, "--report", report_path)
            for label, pair in pairs.items()
        }
        loss = runner.evaluate_output_loss("default", size)
        reported_loss = _read_loss_history(report_path)[-1]
        check_agreement(
            abs(loss / reported_loss - 1) < 0.05,
            f"PyTorch computes loss {loss}, expected within 5% of jaxcnn's {reported_loss}",
        )
        baselines: dict[str, dict[str, Measurement]] = {label: {} for label in pairs}
        result = f"loss {loss:.4g}"
        if args.baseline:
            baseline = _create_baseline_release(args, working_directory / f"baseline-{size}")
            for label, pair in pairs.items():
                baselines[label]["baseline"] = baseline.stylize(*pair, "--size", size)
                print_row(f"`default` at {size}, baseline, {label}", baselines[label]["baseline"])
            result += f", {baseline.compare_style_distance(args.style, runner.output_path)}"
        draft = release.stylize(args.content, args.style, "--size", size, "--config", "draft")
        speedups = format_speedups(draft, **baselines["new shapes"])
        print_row(f"`draft` at {size}, new shapes", draft, speedups)

        timeout_seconds = args.timeout_factor * measurements["new shapes"].seconds
        tuned_baseline = runner.run_to_target_loss("default", size, loss, timeout_seconds)
        name = "tuned (timed out)" if tuned_baseline.parse_result()["loss"] > loss else "tuned"
        for label, measurement in measurements.items():
            speedups = format_speedups(measurement, **baselines[label], **{name: tuned_baseline})
            row_result = result if label == "new shapes" else ""
            print_row(f"`default` at {size}, {label}", measurement, speedups, row_result)


def benchmark_print(args: Namespace, working_directory: Path) -> None:
    """Time a 4000x3000 image from an empty cache. The content image is enlarged to that size."""
    content_path = working_directory / "content.jpg"
    ImageOps.fit(Image.open(args.content).convert("RGB"), (4000, 3000)).save(content_path)
    release = Release(None, working_directory / "cache", working_directory / "result.png")
    measurement = release.stylize(content_path, args.style, "--size", "full")
    print_row("`default` at 4000x3000", measurement)
    if args.baseline:
        baseline = _create_baseline_release(args, working_directory / "baseline")
        baseline_measurement = baseline.stylize(content_path, args.style, "--size", "full")
        speedup = format_speedups(measurement, baseline=baseline_measurement)
        print_row("`default` at 4000x3000, baseline", baseline_measurement, f"jaxcnn is {speedup}")


def benchmark_compiled_call(args: Namespace, working_directory: Path) -> None:
    """Measure `jaxcnn.stylize` from the input files to the output image, after compilation."""
    measurement = run_python(
        "-m", "benchmarks.jaxcnn_compiled_stylize", args.content, args.style, 512
    )
    measurement = measurement._replace(seconds=measurement.parse_result())
    print_row("`jaxcnn.stylize` at 512, a later call", measurement)


def benchmark_peak_memory(args: Namespace, working_directory: Path) -> None:
    """Compare peak memory over two steps, which are enough to reach the peak."""
    runner = _StyleTransferRunner(args, working_directory)
    report_path = working_directory / "report.json"
    workload = "`tutorial` at 1024, two steps"
    baseline = runner.run_plain_pytorch(1024, step_count=2)
    baseline_loss = baseline.parse_result()[0]
    print_row(f"{workload}, plain PyTorch", baseline, result=f"loss {baseline_loss:.4g}")
    for run_label in RUN_LABELS:
        measurement = runner.run_jaxcnn("tutorial", 1024, "--steps", 2, "--report", report_path)
        loss = _check_initial_loss(report_path, baseline)
        ratio = f"{measurement.peak_gigabytes / baseline.peak_gigabytes:.2f} of plain's memory"
        print_row(f"{workload}, {run_label}", measurement, ratio, f"loss {loss:.4g}")
