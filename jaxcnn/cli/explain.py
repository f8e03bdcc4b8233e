"""The `jaxcnn explain` command, which draws Grad-CAM over images."""

import argparse
import sys

from jaxcnn.cli import arguments, display, process
from jaxcnn.errors import JaxcnnError, Message
from jaxcnn.storage.output_policy import OutputPolicy

_MAX_IMAGE_COUNT = 200
_IMAGES_PER_ROW = 2


def register_command(commands: arguments.Commands) -> None:
    summary = "Show which regions of images lead a classifier to a class."
    examples = ["--model runs/pets cat.jpg dog.jpg", "--model runs/pets --class dog both.jpg"]
    parser = arguments.add_command(commands, "explain", summary, run_command, examples)
    parser.add_argument("images", nargs="+", metavar="PATH", help="images, or directories of them")
    arguments.add_model_argument(parser)
    parser.add_argument(
        "--class", dest="class_name", metavar="NAME", help="the class (default: the predicted one)"
    )
    parser.add_argument(
        "--output", metavar="FILE", help="the sheet (default: a new explanation.png)"
    )
    arguments.add_overwrite_argument(parser)


def run_command(args: argparse.Namespace) -> None:
    process.configure_process()
    from jaxcnn.classify.classifier import load_model
    from jaxcnn.classify.saliency import explain
    from jaxcnn.images.directory import decode_name
    from jaxcnn.images.read import read_pixels
    from jaxcnn.images.sheet import draw_sheet, shorten_title
    from jaxcnn.images.sources import expand_directories
    from jaxcnn.images.write import prepare_sheet_output

    paths = expand_directories(args.images, recursive=True)
    if len(paths) > _MAX_IMAGE_COUNT:
        raise JaxcnnError(f"{len(paths)} images exceed the limit of {_MAX_IMAGE_COUNT} for a sheet")
    policy = OutputPolicy([args.model, *paths], args.overwrite)
    save_sheet = prepare_sheet_output(args.output, "explanation.png", policy)
    classifier = load_model(args.model)
    panels = []
    for path in paths:
        try:
            pixels = read_pixels(path)
        except JaxcnnError as error:
            display.print_error(Message(error.message, "; skipping it"))
            continue
        explanation = explain(classifier, pixels, args.class_name)
        title = f"{explanation.class_name} {explanation.probability:.1%}"
        if not explanation.heatmap.any():
            title += ", which no region supports"
        print(f"{path}  {title}", flush=True)
        panels.append((shorten_title(decode_name(path)), explanation.image))
        panels.append((title, explanation.overlay))
    if panels:
        length = 2 * _IMAGES_PER_ROW
        sheet = draw_sheet(
            [panels[start : start + length] for start in range(0, len(panels), length)]
        )
        print(f"saved {save_sheet(sheet, {'command': 'explain'})}")
    if len(panels) < 2 * len(paths):
        sys.exit(1)
