"""Benchmarks of clips, of the recipe `photo`, and of `preview`."""

from argparse import Namespace
from pathlib import Path

from PIL import Image, ImageOps

from benchmarks.timing import (
    RUN_LABELS,
    JaxcnnRunner,
    print_row,
    run_python,
)

_FRAME_COUNT = 100


def benchmark_video(args: Namespace, working_directory: Path) -> None:
    """Stylize a synthetic pan over the content image, beside a still of its first frame."""
    run_jaxcnn = JaxcnnRunner(working_directory / "cache")
    clip_path = working_directory / "pan.mp4"
    size = args.sizes[0]
    run_python("-m", "benchmarks.jaxcnn_pan", "write", clip_path, args.content, size, _FRAME_COUNT)
    command = ("stylize", "--content", clip_path, "--style", args.style, "--size", size)
    output_path = working_directory / "result.mp4"
    # The first run fills the compilation cache.
    for _ in RUN_LABELS:
        short = run_jaxcnn(*command, "--output", output_path, "--end", 0.08)
    print_row(f"2 frames at {size}", short)
    still = run_jaxcnn(*command, "--output", working_directory / "still.png")
    print_row(f"A still at {size}", still)
    clip = run_jaxcnn(*command, "--output", output_path)
    frame_seconds = (clip.seconds - short.seconds) / (_FRAME_COUNT - 2)
    measures = run_python("-m", "benchmarks.jaxcnn_pan", "measure", output_path, args.style)
    print_row(
        f"{_FRAME_COUNT} frames at {size}",
        clip,
        f"{frame_seconds:.2f} s a frame, {frame_seconds / still.seconds:.2f} of a still",
        measures.stdout.strip(),
    )


def benchmark_photo_recipe(args: Namespace, working_directory: Path) -> None:
    """Time a 4000x3000 JPEG. The content image is enlarged to that size."""
    content_path = working_directory / "content.jpg"
    ImageOps.fit(Image.open(args.content).convert("RGB"), (4000, 3000)).save(content_path)
    run_jaxcnn = JaxcnnRunner(working_directory / "cache")
    command = ("stylize", "--config", "photo", "--content", content_path, "--style", args.style)
    for run_label in RUN_LABELS:
        measurement = run_jaxcnn(*command, "--output", working_directory / "result.jpg")
        print_row(f"`photo` at 4000x3000, {run_label}", measurement)


def benchmark_preview(args: Namespace, working_directory: Path) -> None:
    run_jaxcnn = JaxcnnRunner(working_directory / "cache")
    command = ("preview", "--content", args.content, "--output", working_directory / "sheet.png")
    for run_label in RUN_LABELS:
        measurement = run_jaxcnn(*command, "--style", args.style, "--strength", 0.4, 1, 2)
        print_row(f"`preview` of 3 cells, {run_label}", measurement)
