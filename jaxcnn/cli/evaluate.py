"""The `jaxcnn evaluate` command, which scores a classifier on a test split."""

import argparse
import functools
import io
import math
from itertools import chain
from pathlib import Path

from jaxcnn.classify.config import TrainConfig
from jaxcnn.cli import arguments, display, process
from jaxcnn.storage.files import find_unused_path
from jaxcnn.storage.output_policy import OutputPolicy
from jaxcnn.storage.tables import has_csv_header
from jaxcnn.training.config import RunConfig


def register_command(commands: arguments.Commands) -> None:
    summary = "Score a classifier by class, and draw its confusion matrix and worst mistakes."
    examples = ["--model runs/fast/model.safetensors", "--model pets.safetensors --data pets/"]
    parser = arguments.add_command(commands, "evaluate", summary, run_command, examples)
    arguments.add_model_argument(parser)
    arguments.add_setting_arguments(parser, RunConfig, "backend")
    parser.add_argument(
        "--data",
        default="cifar10",
        metavar="NAME|PATH",
        help="the data set, as for train (default: cifar10)",
    )
    arguments.add_setting_arguments(parser, TrainConfig, "label_column")
    parser.add_argument(
        "--output",
        metavar="DIR",
        help="output directory for the plot and the mistakes (default: a new evaluation/)",
    )
    arguments.add_overwrite_argument(parser)
    parser.add_argument(
        "--assume-unseen",
        action="store_true",
        help="score every test image, without checking whether the model trained on it",
    )


def _format_score(score: float) -> str:
    return "-" if math.isnan(score) else f"{score:.1%}"


def run_command(args: argparse.Namespace) -> None:
    backend = RunConfig.load(**arguments.get_explicit_settings(args, RunConfig)).backend
    process.configure_process()
    from PIL import Image

    from jaxcnn import plots
    from jaxcnn.classify.classifier import load_model
    from jaxcnn.classify.evaluation import MISTAKE_COLUMNS, evaluate
    from jaxcnn.classify.sheets import mistakes_sheet
    from jaxcnn.data.sources import list_source_files
    from jaxcnn.images.write import prepare_sheet_output

    output_directory = Path(args.output) if args.output else find_unused_path(Path("evaluation"))
    policy = OutputPolicy(chain([args.model], list_source_files(args.data)), args.overwrite)
    save_confusion = prepare_sheet_output(
        output_directory / "confusion.png", "confusion.png", policy
    )
    save_mistakes = prepare_sheet_output(output_directory / "mistakes.png", "mistakes.png", policy)
    table_path = output_directory / "mistakes.csv"
    is_own_table = functools.partial(has_csv_header, MISTAKE_COLUMNS)
    policy.check(table_path, is_own_table)
    result = evaluate(
        load_model(args.model),
        args.data,
        label_column=getattr(args, "label_column", ""),
        assume_unseen=args.assume_unseen,
        backend=backend,
    )

    confusion = result.confusion
    scores = zip(result.recall, result.precision, result.f1, strict=True)
    rows = [
        (str(label), name, str(confusion[label].sum()), *map(_format_score, class_scores))
        for label, (name, class_scores) in enumerate(zip(result.classes, scores, strict=True))
    ]
    display.print_table(("", "class", "images", "recall", "precision", "F1"), rows)
    print(
        f"all {confusion.sum()} images: accuracy {result.accuracy:.2%}, "
        f"balanced accuracy {result.balanced_accuracy:.2%}"
    )

    settings = {"command": "evaluate"}
    confusion_image = Image.open(io.BytesIO(plots.plot_confusion(confusion, result.classes)))
    confusion_path = save_confusion(confusion_image, settings)
    mistakes_path = save_mistakes(mistakes_sheet(result), settings)
    table_path = policy.resolve(table_path, is_own_table)
    result.save_mistakes(table_path)
    print(f"saved {confusion_path}, {mistakes_path} and {table_path}")
