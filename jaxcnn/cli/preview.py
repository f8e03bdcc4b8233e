"""The `jaxcnn preview` command, which draws a contact sheet of drafts."""

import argparse
from pathlib import Path

from jaxcnn.cli import arguments, display, process
from jaxcnn.errors import JaxcnnError
from jaxcnn.storage.output_policy import OutputPolicy
from jaxcnn.style.config import StyleConfig

_EXAMPLES = [
    "--content content.jpg --style paintings/",
    "--content content.jpg --style a.jpg b.jpg --strength 0.4 1 2",
    "--content content.jpg --style references/ --config photo",
]


def register_command(commands: arguments.Commands) -> None:
    summary = "Draw a sheet of drafts in several styles and strengths, with the command for each."
    parser = arguments.add_command(commands, "preview", summary, run_command, _EXAMPLES)
    parser.add_argument("--content", metavar="PATH", help="the content image")
    arguments.add_paths_argument(parser, "--style", "style images, or directories of them")
    parser.add_argument(
        "--strength",
        dest="strengths",
        nargs="+",
        action="extend",
        metavar="N",
        help="strengths to try: 0.3 is subtle, 1 is the full style, 3 is abstract (default: 1)",
    )
    parser.add_argument(
        "--output", metavar="FILE", help="the sheet (default: a new CONTENT-preview.png)"
    )
    arguments.add_overwrite_argument(parser)
    arguments.add_config_argument(parser, StyleConfig)
    arguments.add_setting_arguments(
        parser, StyleConfig, "style_scale", "preserve_color", "face_weight", "edge_weight"
    )
    arguments.add_weights_argument(parser)


def run_command(args: argparse.Namespace) -> None:
    config = arguments.load_config(args, StyleConfig)
    if not (args.content and args.style):
        raise JaxcnnError("pass --content PATH and --style PATH")
    process.configure_process()
    from jaxcnn.images.sources import expand_directories
    from jaxcnn.images.write import prepare_sheet_output, save_image
    from jaxcnn.workflows.contact_sheet import Preview, preview

    style_paths = expand_directories(args.style)
    input_paths = [args.content, *style_paths, args.config, args.weights, config.init]
    policy = OutputPolicy(input_paths, args.overwrite)
    save_sheet = prepare_sheet_output(args.output, f"{Path(args.content).stem}-preview.png", policy)
    metadata = {"sheet": "preview"}
    path = Path()

    def report_sheet(result: Preview) -> None:
        nonlocal path
        if result.cells:
            save_image(result.sheet, path, settings=metadata)
            print(f"{result.cells[-1].number}: {result.cells[-1].command}", flush=True)
        else:
            path = save_sheet(result.sheet, metadata)
            print(f"filling in {path}", flush=True)
        finished_count = len(result.cells)
        progress_bar.update(
            f"cell {finished_count}/{result.cell_count}", finished_count / result.cell_count
        )

    with display.ProgressBar() as progress_bar:
        preview(
            args.content,
            style_paths,
            args.config,
            strengths=args.strengths or (),
            weights=args.weights,
            on_update=report_sheet,
            **arguments.get_explicit_settings(args, StyleConfig),
        )
    print(f"saved {path}")
