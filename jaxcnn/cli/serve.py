"""The `jaxcnn serve` command, which opens the web page."""

import argparse
import contextlib
import sys
import time
import webbrowser

from jaxcnn.cli import arguments, process
from jaxcnn.style.config import StyleConfig


def register_command(commands: arguments.Commands) -> None:
    summary = "Open a page on this machine for stylizing and classifying by eye."
    examples = ["", "--port 8000 --output art/", "--model runs/pets"]
    parser = arguments.add_command(commands, "serve", summary, run_command, examples)
    parser.add_argument(
        "--port", type=int, metavar="N", help="the port on 127.0.0.1 (default: 7860 if it is free)"
    )
    parser.add_argument(
        "--output",
        default="stylized",
        metavar="DIR",
        help="directory for the results (default: stylized)",
    )
    parser.add_argument(
        "--model", metavar="FILE", help="a classifier's run directory or model file"
    )
    arguments.add_config_argument(parser, StyleConfig)
    arguments.add_weights_argument(parser)
    parser.add_argument(
        "--browser",
        action=argparse.BooleanOptionalAction,
        default=sys.stdout is not None and sys.stdout.isatty(),
        help="open the page in the default browser (default: when run in a terminal)",
    )


def run_command(args: argparse.Namespace) -> None:
    arguments.load_config(args, StyleConfig)
    process.configure_process()
    from jaxcnn.web.server import serve

    options = {
        name: getattr(args, name) for name in ("port", "output", "model", "config", "weights")
    }
    with contextlib.closing(serve(**options)) as server:
        print(f"serving {server.url} and saving in {args.output}; press Ctrl-C to stop", flush=True)
        if args.browser:
            webbrowser.open(server.url)
        while True:
            time.sleep(3600)
