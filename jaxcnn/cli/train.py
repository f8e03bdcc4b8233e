"""The `jaxcnn train` command, which trains a classifier."""

import argparse

from jaxcnn.classify.config import Architecture, Augmentation, TrainConfig
from jaxcnn.cli import arguments, display, training

_EXAMPLES = [
    "--epochs 5",
    "--data digits --epochs 2",
    "--config fast --output runs/fast --resume",
    "--config transfer --data my-images/",
    "--config finetune --data labels.csv --weights runs/pets",
    "--network lenet5 --activation relu --flip horizontal",
]


def register_command(commands: arguments.Commands) -> None:
    parser = arguments.add_command(commands, "train", "Train a classifier.", run_command, _EXAMPLES)
    group = parser.add_argument_group("common options")
    arguments.add_config_argument(group, TrainConfig)
    arguments.add_setting_arguments(group, TrainConfig, "data", "epochs", "seed")
    training.add_run_arguments(group)

    group = parser.add_argument_group("data")
    arguments.add_setting_arguments(
        group, TrainConfig, "label_column", "resize_mode", "validation", "deduplicate", "balance"
    )
    group = parser.add_argument_group("network (auto selects the network's default)")
    arguments.add_setting_arguments(
        group, TrainConfig, *Architecture.model_fields, "freeze", "weights", "head_epochs"
    )
    group = parser.add_argument_group(
        "augmentation (each value is the maximum applied to an image)"
    )
    arguments.add_setting_arguments(group, TrainConfig, *Augmentation.model_fields)
    training.add_remaining_arguments(parser, TrainConfig)


def run_command(args: argparse.Namespace) -> None:
    config = arguments.load_config(args, TrainConfig)
    training.run_training_command(
        args, "train", config, display.show_classifier_progress(config.epochs)
    )
