"""Batch stylization of images and clips, without loss of inputs, results or unfinished runs."""

import json
import threading
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Unpack

from jaxcnn.config.settings import StyleSettings
from jaxcnn.errors import Argument, JaxcnnError
from jaxcnn.images.read import ImageSource
from jaxcnn.images.sources import ImageSources, convert_to_list, expand_directories, filter_paths
from jaxcnn.images.write import OUTPUT_SUFFIXES
from jaxcnn.models.vgg import Variables
from jaxcnn.storage.files import check_writable, find_unused_path, write_bytes
from jaxcnn.storage.output_policy import OutputPolicy, has_json_fields
from jaxcnn.style.api import create_stylizer, get_style_name
from jaxcnn.style.config import StyleConfig
from jaxcnn.style.feed_forward import ModelSources
from jaxcnn.style.lut import is_saved_lut
from jaxcnn.style.optimization.cache import StyleCache
from jaxcnn.types import PathLike
from jaxcnn.video import encode
from jaxcnn.video.decode import detect_clip_suffix
from jaxcnn.video.metadata import read_settings
from jaxcnn.workflows.jobs import Job, JobRunner, Outcome, ProgressCallback
from jaxcnn.workflows.output_paths import OutputPaths, is_directory_path

_RESULT_SUFFIXES = (*OUTPUT_SUFFIXES, *encode.CLIP_SUFFIXES)


def stylize_files(
    content: PathLike | Sequence[PathLike],
    style: ImageSources | None = None,
    config: PathLike | StyleConfig | None = None,
    *,
    model: ModelSources | None = None,
    mask: ImageSources | None = None,
    keep: ImageSource | None = None,
    protect: ImageSource | None = None,
    weights: PathLike | Variables | None = None,
    cache: StyleCache | None = None,
    output: PathLike | None = None,
    report: PathLike | None = None,
    lut: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: ProgressCallback = lambda content_path, event: None,
    on_outcome: Callable[[Outcome], None] = lambda _: None,
    cancel: threading.Event | None = None,
    **settings: Unpack[StyleSettings],
) -> list[Outcome]:
    """Stylize images and clips, and save the results, as `jaxcnn stylize` does.

    Several paths or a directory form a batch, in which an image that fails is skipped with a
    "failed" outcome. An input file is never replaced.

    Args:
        content: The path of a content image, of a clip or of a directory of images, or several
            such paths.
        style: A style image, or several to blend. Pass either `style` or `model`.
        config: A recipe name, a TOML path or a `StyleConfig`. None selects the defaults.
        model: A trained generator, a path that `load_generator` accepts, or several to blend.
        mask: An image that is white where the style applies, or one such mask for each style.
        keep: An image that is white where the content image remains unchanged.
        protect: An image that is white where the content stays recognizable, as a detected face
            does. It cannot be combined with `model`.
        weights: A file of VGG weights, or the result of `load_vgg`. By default, they are downloaded
            once. It cannot be combined with `model`.
        cache: A `StyleCache` that other calls share, or None.
        output: A directory, or a file for a single image. The default is a new CONTENT-STYLE.png in
            the working directory, or in stylized/ for a batch. A clip keeps its kind of format.
        report: The path of a JSON file to write the outcomes to.
        lut: The path of a .cube file for the color map of the recipe `photo`, outside a batch.
        resume: Whether to continue from checkpoints, and to skip results that are finished.
        overwrite: Whether an output may replace a file that jaxcnn did not write.
        progress: A callback that receives the content path and each `StyleProgress` event.
        on_outcome: A callback that receives each outcome as soon as it is known.
        cancel: An event that, once set, has the effect of Ctrl-C at the next progress event.
        **settings: Fields of `StyleConfig`, which override `config`. With `model`, only those of
            `ModelStylizer` apply.

    Returns:
        One outcome for each content image. Those that fail validation come first.

    Raises:
        JaxcnnError: If a setting, a style, a mask, the weights, the model or an output path is
            invalid, or if the image fails outside a batch.
        Interrupted: If pixel optimization is interrupted after its first step. The partial result
            and a checkpoint are saved first. For a clip, it is a plain `KeyboardInterrupt`.

    Example:
        >>> (outcome,) = jaxcnn.stylize_files("content.png", model="generator.pth")
        >>> outcome.status, outcome.output.name
        ('saved', 'content-generator.png')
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
    sources = filter_paths(*convert_to_list(content))
    if not sources:
        raise JaxcnnError("content must include the path of at least one image or directory")
    is_batch = len(sources) > 1 or sources[0].is_dir()
    style_name = get_style_name(style, model)
    jobs = _plan_jobs(sources, output, style_name, is_batch=is_batch)
    content_paths = [job.content_path for job in jobs]
    policy = OutputPolicy([*stylizer.input_files, *content_paths], overwrite)
    for job in jobs:
        job.output_paths.check_replaceable(policy, has_snapshots=stylizer.config.save_every > 0)
    if report is not None:
        _check_report_path(Path(report), policy)
    lut_path = None if lut is None else Path(lut)
    if lut_path is not None:
        has_one_map = not is_batch and len(convert_to_list(mask)) <= 1
        _check_lut_path(lut_path, policy, stylizer.config, has_one_map=has_one_map)

    outcomes: list[Outcome] = []

    def record_outcome(outcome: Outcome) -> None:
        nonlocal report
        outcomes.append(outcome)
        if report is not None and (is_batch or outcome.status != "found"):
            report = policy.resolve(Path(report), _is_report)
            _save_report(report, outcomes, is_batch=is_batch)
        on_outcome(outcome)

    def try_job(action: Callable[[Job], None], job: Job) -> bool:
        """Return whether `action` succeeded. In a batch, record a failure instead of raising."""
        try:
            action(job)
        except JaxcnnError as error:
            if not is_batch:
                raise
            record_outcome(Outcome(job.content_path, "failed", error=error.message))
            return False
        return True

    runner = JobRunner(
        stylizer, policy, resume, is_batch, progress, record_outcome, cancel, lut_path
    )
    valid_jobs = [job for job in jobs if try_job(runner.check_job, job)]
    if valid_jobs:
        # Load the weights now, so that invalid weights abort the batch and do not fail each job.
        stylizer.load()
    for job in valid_jobs:
        try_job(runner.run_job, job)
    return outcomes


def _plan_jobs(
    sources: list[Path],
    output: PathLike | None,
    style_name: str,
    *,
    is_batch: bool,
) -> list[Job]:
    if not is_batch and output is not None and not is_directory_path(output):
        return [Job(sources[0], OutputPaths(Path(output), is_user_specified=True))]
    output_directory = Path(output or ("stylized" if is_batch else "."))
    has_image_suffix = output_directory.suffix.lower() in _RESULT_SUFFIXES
    if has_image_suffix and not is_directory_path(output or output_directory):
        raise JaxcnnError(
            f"output must be a directory for multiple content images, not {output_directory}"
        )
    check_writable(find_unused_path(output_directory / "result.png"))
    jobs = []
    for content_path in _list_content_paths(sources, output_directory):
        suffix = detect_clip_suffix(content_path)
        stem = f"{content_path.stem}-{style_name}"
        output_paths = OutputPaths.create_in_directory(output_directory, stem, suffix or ".png")
        jobs.append(Job(content_path, output_paths))
    return jobs


def _list_content_paths(sources: list[Path], output_directory: Path) -> list[Path]:
    """Expand the directories among `sources`, and return the paths without duplicates."""

    def is_earlier_result(path: Path) -> bool:
        return path.parent.resolve() == output_directory.resolve() and bool(read_settings(path))

    return list(dict.fromkeys(expand_directories(sources, is_excluded=is_earlier_result)))


def _is_report(path: Path) -> bool:
    return has_json_fields(path, (column.name for column in fields(Outcome)))


def _check_report_path(path: Path, policy: OutputPolicy) -> None:
    policy.check(path, _is_report)
    if path.suffix.lower() in (*_RESULT_SUFFIXES, ".cube"):
        raise JaxcnnError(f"the report is JSON, but its path {path} has the suffix of a result")


def _check_lut_path(
    path: Path, policy: OutputPolicy, config: StyleConfig, *, has_one_map: bool
) -> None:
    if config.transform != "lut":
        raise JaxcnnError(Argument("lut"), " requires ", Argument("config", "photo"))
    if not has_one_map:
        raise JaxcnnError(Argument("lut"), " requires one content file and at most one mask")
    if path.suffix.lower() != ".cube":
        raise JaxcnnError(f"cannot write {path}: a LUT's name must end in .cube")
    policy.check(path, is_saved_lut)


def _save_report(path: Path, outcomes: list[Outcome], *, is_batch: bool) -> None:
    entries = [vars(outcome) for outcome in outcomes]
    text = json.dumps(entries if is_batch else entries[0], indent=1, default=str)
    write_bytes(path, text.encode())
