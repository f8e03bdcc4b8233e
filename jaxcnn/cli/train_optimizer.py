"""The `jaxcnn train-optimizer` command, which trains the learned optimizer of `stylize`."""

import argparse

from jaxcnn.cli import arguments, display, training
from jaxcnn.style.learned.config import TrainOptimizerConfig

_EXAMPLES = [
    "--content photos/ --style paintings/ --output runs/optimizer",
    "--config full --content photos/ --style paintings/ --resume",
]


def register_command(commands: arguments.Commands) -> None:
    summary = "Train the network that updates the pixels, for stylize --optimizer-model."
    parser = arguments.add_command(commands, "train-optimizer", summary, run_command, _EXAMPLES)
    group = parser.add_argument_group("common options")
    arguments.add_config_argument(group, TrainOptimizerConfig)
    arguments.add_setting_arguments(
        group, TrainOptimizerConfig, "content", "style", "steps", "init"
    )
    training.add_run_arguments(group)
    group = parser.add_argument_group("examples")
    arguments.add_setting_arguments(
        group, TrainOptimizerConfig, "size", "crop_size", "unroll", "segment_length", "batch_size"
    )
    training.add_remaining_arguments(parser, TrainOptimizerConfig)


def run_command(args: argparse.Namespace) -> None:
    config = arguments.load_config(args, TrainOptimizerConfig)
    progress_display = display.show_generator_progress()
    training.run_training_command(args, "train_optimizer", config, progress_display)
