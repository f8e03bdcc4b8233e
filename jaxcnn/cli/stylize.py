"""The `jaxcnn stylize` command, which applies a style to images and clips."""

import argparse
import sys
from pathlib import Path

from jaxcnn.cli import arguments, display, process
from jaxcnn.errors import JaxcnnError, Message
from jaxcnn.style.config import StyleConfig

_EXAMPLES = [
    "--demo",
    "--content content.jpg --style starry-night",
    "--content content.jpg --style style.jpg --output result.png",
    "--content content.jpg --style style.jpg --strength 0.5 --preserve-color luminance",
    "--content content.jpg --style a.jpg b.jpg --mask sky.png ground.png",
    "--content holiday/ --style style.jpg --output prints/ --size full",
    "--content clip.mp4 --style style.jpg --start 2 --end 5",
    "--content content.jpg --style reference.jpg --config photo --lut look.cube",
    "--content content.jpg --model runs/starry",
]


def register_command(commands: arguments.Commands) -> None:
    summary = "Apply the style of other images to content images or clips."
    parser = arguments.add_command(commands, "stylize", summary, run_command, _EXAMPLES)

    group = parser.add_argument_group("common options")
    arguments.add_paths_argument(
        group, "--content", "content images, clips, or directories of images"
    )
    arguments.add_paths_argument(
        group,
        "--style",
        "a style image or a painting's name, such as starry-night, or several to blend",
    )
    arguments.add_paths_argument(
        group, "--model", "instead of --style: a model file, run directory or .pth file"
    )
    group.add_argument(
        "--output",
        metavar="PATH",
        help="a file or directory (default: a new CONTENT-STYLE.png, in stylized/ for several)",
    )
    arguments.add_overwrite_argument(group)
    group.add_argument("--demo", action="store_true", help="use built-in content and style images")
    arguments.add_config_argument(group, StyleConfig)
    arguments.add_setting_arguments(group, StyleConfig, "size", "strength")

    group = parser.add_argument_group("control")
    arguments.add_setting_arguments(group, StyleConfig, "style_scale", "blend", "preserve_color")
    arguments.add_paths_argument(
        group, "--mask", "white where the style applies; one mask, or one per style"
    )
    group.add_argument(
        "--keep", metavar="PATH", help="a mask, white where the content image remains unchanged"
    )
    group.add_argument(
        "--protect", metavar="PATH", help="a mask, white where the content stays recognizable"
    )
    arguments.add_setting_arguments(group, StyleConfig, "face_weight", "edge_weight")

    group = parser.add_argument_group("clips")
    arguments.add_setting_arguments(
        group, StyleConfig, "start", "end", "temporal_weight", "frame_steps"
    )

    group = parser.add_argument_group("run")
    arguments.add_setting_arguments(
        group, StyleConfig, "steps", "seed", "save_every", "memory", "precision", "backend"
    )
    group.add_argument(
        "--resume", action="store_true", help="resume this command's interrupted run"
    )
    group.add_argument("--report", metavar="FILE", help="write the time and the losses as JSON")
    group.add_argument(
        "--lut", metavar="FILE", help="with --config photo, write the color map as .cube"
    )
    arguments.add_weights_argument(group)

    arguments.add_remaining_settings(parser, "method", StyleConfig)


def run_command(args: argparse.Namespace) -> None:
    # Loading the config here reports an invalid setting before JAX is imported.
    config = arguments.load_config(args, StyleConfig)
    if not (args.demo or (args.content and (args.style or args.model))):
        raise JaxcnnError(
            "pass --content PATH with either --style PATH or --model FILE, or try --demo"
        )
    is_large_image = config.size == "full" or config.size > 768
    process.configure_process(
        low_memory=not args.model and config.transform == "pixels" and is_large_image
    )
    from jaxcnn.style.results import StyleProgress
    from jaxcnn.workflows import demo
    from jaxcnn.workflows.batch import stylize_files
    from jaxcnn.workflows.jobs import Outcome

    def report_progress(content_path: Path, event: StyleProgress) -> None:
        stage = event.stages[event.stage]
        height, width = stage.size
        step_text = f"{width}x{height} {event.unit} {event.step}/{stage.steps}"
        loss_text = "  ".join(
            f"{name} {value:.5g}"
            for name, value in event.terms.items()
            if name in ("content", "style")
        )
        if args.model and height * width > 2e6:
            process.release_freed_memory()
        progress_bar.update(step_text, event.fraction, loss_text)
        if event.unit == "frame":
            progress_bar.print_periodically(f"{content_path.name}  {step_text}")
        elif loss_text and (event.step == stage.steps or event.is_snapshot):
            print(f"{content_path.name}  {step_text}  {loss_text}", flush=True)

    def print_outcome(outcome: Outcome) -> None:
        if outcome.status == "failed":
            display.print_error(Message(outcome.error or "", f"; skipping {outcome.photo.name}"))
        elif outcome.status == "found":
            print(f"{outcome.output} is already finished")
        elif outcome.status == "interrupted":
            print(f"saved the partial result as {outcome.output}; add --resume to continue")
        else:
            print(f"saved {outcome.output} after {outcome.seconds:.1f} s", flush=True)

    with display.ProgressBar() as progress_bar:
        outcomes = stylize_files(
            args.content or demo.get_content_path(),
            args.style or (None if args.model else demo.generate_style_image()),
            args.config,
            model=args.model,
            output=args.output,
            report=args.report,
            lut=args.lut,
            resume=args.resume,
            overwrite=args.overwrite,
            mask=args.mask,
            keep=args.keep,
            protect=args.protect,
            weights=args.weights,
            progress=report_progress,
            on_outcome=print_outcome,
            **arguments.get_explicit_settings(args, StyleConfig),
        )
    failed_names = [outcome.photo.name for outcome in outcomes if outcome.status == "failed"]
    if failed_names:
        print(
            f"skipped {len(failed_names)} of {len(outcomes)}: {', '.join(failed_names)}",
            file=sys.stderr,
        )
        sys.exit(1)
