"""The flags and the entry point that the training commands have in common."""

import argparse
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import jaxcnn
from jaxcnn.cli import arguments, process
from jaxcnn.training.config import RunConfig


def add_run_arguments(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--output", metavar="DIR", help="run directory (default: a new one under runs/)"
    )
    group.add_argument(
        "--resume", action="store_true", help="resume this command's interrupted run"
    )


def add_generator_arguments(
    parser: arguments.Parser, config_class: type[RunConfig], *network_settings: str
) -> None:
    arguments.add_setting_arguments(
        parser.add_argument_group("network"), config_class, "width", "blocks", *network_settings
    )
    group = parser.add_argument_group("training images")
    arguments.add_setting_arguments(group, config_class, "size", "crop_size", "flip", "batch_size")


def add_remaining_arguments(parser: arguments.Parser, config_class: type[RunConfig]) -> None:
    """Add flags for the settings that have none yet, and for multi-host training."""
    arguments.add_remaining_settings(parser, "run", config_class)
    group = parser.add_argument_group("multi-host training (run the same command on each host)")
    group.add_argument(
        "--distributed", action="store_true", help="discover the hosts of a TPU pod or Slurm job"
    )
    group.add_argument(
        "--coordinator", metavar="HOST:PORT", help="on other clusters: the address of process 0"
    )
    group.add_argument("--processes", metavar="N", type=int, help="the number of processes")
    group.add_argument("--process-id", metavar="N", type=int, help="this process's index, from 0")


def run_training_command(
    args: argparse.Namespace,
    function_name: str,
    config: RunConfig,
    progress_display: AbstractContextManager[Callable[[Any], None]],
) -> None:
    """Run the training function that `jaxcnn` exports as `function_name`.

    It is passed by name because it must be imported after the process is configured.
    """
    process.configure_process()
    cluster_options = (args.coordinator, args.processes, args.process_id)
    if args.distributed or cluster_options != (None, None, None):
        process.initialize_distributed(*cluster_options)
    from jaxcnn.training.devices import is_leader

    with progress_display as report_progress:

        def handle_step(event: Any) -> None:
            process.release_memory_if_heap_grew()
            if is_leader():
                report_progress(event)

        train = getattr(jaxcnn, function_name)
        result = train(
            config=config,
            output=args.output,
            resume=args.resume,
            progress=handle_step,
        )
    if result.folder is not None:
        if best_epoch := getattr(result, "best_epoch", None):
            accuracy = result.history[best_epoch - 1]["test_accuracy"]
            print(f"kept epoch {best_epoch}, the best in validation: test accuracy {accuracy:.2%}")
        print(f"saved the run in {result.folder}")
