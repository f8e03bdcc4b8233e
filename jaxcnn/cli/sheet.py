"""The `jaxcnn sheet` command, which draws samples, augmentations or feature maps."""

import argparse
from itertools import chain
from typing import Any

from jaxcnn.classify.config import Augmentation, TrainConfig
from jaxcnn.cli import arguments, process
from jaxcnn.storage.output_policy import OutputPolicy


def register_command(commands: arguments.Commands) -> None:
    summary = "Draw samples by class, augmentations, or an image's feature maps."
    subcommands = commands.add_parser("sheet", help=summary, description=summary).add_subparsers(
        required=True, metavar="KIND", dest="kind"
    )

    def add_subcommand(name: str, summary: str, example: str) -> arguments.Parser:
        parser = arguments.add_command(subcommands, name, summary, run_command, [example])
        parser.add_argument(
            "--output", metavar="FILE", help=f"output image (default: a new {name}.png)"
        )
        arguments.add_overwrite_argument(parser)
        parser.set_defaults(image=None, model=None, config=None)
        return parser

    parser = add_subcommand(
        "samples", "Draw training images of each class.", "--data my-images/ --size 96"
    )
    arguments.add_config_argument(parser, TrainConfig)
    arguments.add_setting_arguments(
        parser, TrainConfig, "data", "label_column", "size", "resize_mode", "seed"
    )

    parser = add_subcommand(
        "augmentations",
        "Draw the effect of each augmentation on an image.",
        "cat.jpg --config augment",
    )
    parser.add_argument("image", nargs="?", help="the input image (default: a training image)")
    arguments.add_config_argument(parser, TrainConfig)
    arguments.add_setting_arguments(
        parser, TrainConfig, "data", "size", "resize_mode", "seed", *Augmentation.model_fields
    )

    parser = add_subcommand(
        "features", "Draw each block's feature maps.", "cat.jpg --model runs/pets/model.safetensors"
    )
    parser.add_argument("image")
    arguments.add_model_argument(parser)


def run_command(args: argparse.Namespace) -> None:
    process.configure_process()
    from jaxcnn.classify import sheets
    from jaxcnn.classify.classifier import load_model
    from jaxcnn.classify.run import load_training_data
    from jaxcnn.data.sources import list_source_files
    from jaxcnn.images.write import prepare_sheet_output

    config = arguments.load_config(args, TrainConfig)
    input_paths = chain([args.image, args.model, args.config], list_source_files(config.data))
    policy = OutputPolicy(input_paths, args.overwrite)
    save_sheet = prepare_sheet_output(args.output, f"{args.kind}.png", policy)
    if args.kind == "features":
        sheet = sheets.features_sheet(load_model(args.model), args.image)
    elif args.kind == "samples":
        sheet = sheets.samples_sheet(load_training_data(config), config.seed)
    else:
        image: Any = args.image
        if not image:
            batch = load_training_data(config).train.batch(0, 1, seed=config.seed)
            image = batch.images[0]
        sheet = sheets.augmentations_sheet(image, config)
    output_path = save_sheet(sheet, {"command": f"sheet {args.kind}"})
    print(f"saved {output_path}")
