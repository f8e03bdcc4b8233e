"""Command-line flags generated from the fields of a `Config`, so each setting is declared once."""

import argparse
import sys
from collections.abc import Callable
from typing import Any, Literal, NoReturn, TypeVar, get_args, get_origin

from jaxcnn.config.base import Config

ConfigT = TypeVar("ConfigT", bound=Config)
Commands = argparse._SubParsersAction


class Parser(argparse.ArgumentParser):
    """An argument parser that rejects abbreviated flags and reports errors in one line."""

    def __init__(self, **options: Any) -> None:
        super().__init__(
            allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options
        )

    def error(self, message: str) -> NoReturn:
        print(f"error: {message} (see {self.prog} --help)", file=sys.stderr)
        sys.exit(2)


def add_command(
    commands: Commands,
    name: str,
    summary: str,
    run_command: Callable[[argparse.Namespace], None],
    examples: list[str],
) -> Parser:
    epilog = "examples:\n" + "\n".join(f"  %(prog)s {example}" for example in examples)
    parser = commands.add_parser(
        name, help=summary, description=summary, epilog=epilog, usage="%(prog)s [options]"
    )
    parser.set_defaults(run_command=run_command)
    return parser


def add_config_argument(group: argparse._ActionsContainer, config_class: type[Config]) -> None:
    group.add_argument(
        "--config",
        metavar="RECIPE",
        help=f"{', '.join(config_class.list_recipes())}, or a TOML file; flags override it",
    )


def add_paths_argument(group: argparse._ActionsContainer, flag: str, help_text: str) -> None:
    """Add a flag that accepts several paths, as `--style a b` or as `--style a --style b`."""
    group.add_argument(flag, nargs="+", action="extend", metavar="PATH", help=help_text)


def add_model_argument(parser: Parser) -> None:
    parser.add_argument(
        "--model", required=True, metavar="FILE", help="a run directory, or its model.safetensors"
    )


def add_overwrite_argument(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--overwrite",
        action="store_true",
        help="allow an output to replace a file that jaxcnn did not write, unless it is an input",
    )


def add_weights_argument(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--weights",
        metavar="FILE",
        help="the network's .safetensors or torchvision .pth (default: downloaded once)",
    )


def add_setting_arguments(
    group: argparse._ActionsContainer, config_class: type[Config], *names: str
) -> None:
    """Add a flag for each field of `config_class` in `names`.

    The values remain strings. The config converts and validates them, as it does for a TOML file.
    """
    for name in names:
        field = config_class.model_fields[name]
        default = field.default
        options: dict[str, Any] = {"metavar": "N"}
        if isinstance(default, bool):
            options = {"action": argparse.BooleanOptionalAction}
        elif isinstance(default, dict):
            options = {"nargs": "+", "metavar": "LAYER[=WEIGHT]"}
            default = " ".join(f"{layer}={weight:g}" for layer, weight in default.items())
        elif isinstance(default, tuple):
            options["nargs"] = "+"
            default = " ".join(map(str, default))
        elif get_origin(field.annotation) is Literal:
            options["metavar"] = "{" + ",".join(get_args(field.annotation)) + "}"
        elif any(get_origin(choice) is Literal for choice in get_args(field.annotation)):
            options["metavar"] = "VALUE"
        elif field.annotation is str:
            options["metavar"] = (
                "NAME" if name.endswith("column") else "NAME|PATH" if default else "PATH"
            )
        help_text = field.description
        if default != "":
            help_text = f"{help_text} (default: {default})"
        flag = f"--{name.replace('_', '-')}"
        group.add_argument(flag, default=argparse.SUPPRESS, help=help_text, **options)


def add_remaining_settings(parser: Parser, title: str, config_class: type[Config]) -> None:
    """Add a group named `title`, with a flag for each setting that has none yet."""
    names = [name for name in config_class.model_fields if parser.get_default(name) is None]
    add_setting_arguments(parser.add_argument_group(title), config_class, *names)


def get_explicit_settings(args: argparse.Namespace, config_class: type[Config]) -> dict[str, Any]:
    """Return the settings of `config_class` that were given on the command line."""
    return {name: value for name, value in vars(args).items() if name in config_class.model_fields}


def load_config(args: argparse.Namespace, config_class: type[ConfigT]) -> ConfigT:
    return config_class.load(args.config, **get_explicit_settings(args, config_class))
