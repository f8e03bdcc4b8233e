"""The `jaxcnn` command: all printing, progress bars and exit codes.

JAX is imported only after the arguments are validated, so that invalid ones fail immediately.
"""

import contextlib
import errno
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence

from jaxcnn import __version__
from jaxcnn.cli import (
    compare,
    evaluate,
    explain,
    export,
    predict,
    preview,
    reconstruct,
    serve,
    sheet,
    shortcut,
    stylize,
    train,
    train_cyclegan,
    train_optimizer,
    train_style,
)
from jaxcnn.cli.arguments import Parser
from jaxcnn.cli.display import format_message, print_error
from jaxcnn.errors import JaxcnnError, Message, logger

_COMMAND_MODULES = (
    stylize,
    preview,
    serve,
    train_optimizer,
    train_style,
    train_cyclegan,
    compare,
    reconstruct,
    train,
    predict,
    evaluate,
    explain,
    export,
    sheet,
    shortcut,
)
_EXAMPLES = """examples:
  %(prog)s stylize --demo
  %(prog)s train --data digits
  %(prog)s stylize --help"""


def _handle_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
    """Suppress the errors that Orbax's pending reads and writes raise after one of them fails."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


class _DuplicateMessageFilter(logging.Filter):
    """Drops a message that was already logged, such as a warning about a file read twice."""

    def __init__(self) -> None:
        super().__init__()
        self._seen_messages: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        is_new = record.getMessage() not in self._seen_messages
        self._seen_messages.add(record.getMessage())
        return is_new


class _FlagFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return (
            format_message(record.msg)
            if isinstance(record.msg, Message)
            else super().format(record)
        )


def _describe_os_error(error: OSError) -> str:
    """Return a one-line message for `error`.

    `atomic_write` reports its own errors, so an out-of-space error without a file name comes from
    the standard output.
    """
    if error.filename is None and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        # Discard the buffered output, or the interpreter would report it again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return f"cannot write the standard output: {error.strerror}"
    reason = error.strerror or str(error)
    return f"{error.filename}: {reason}" if error.filename else reason


def _dispatch_command(argv: Sequence[str] | None) -> None:
    parser = Parser(
        prog="jaxcnn",
        description="Train convolutional networks and stylize images.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in _COMMAND_MODULES:
        module.register_command(commands)
    args = parser.parse_args(argv)
    handler = logging.StreamHandler()
    handler.addFilter(_DuplicateMessageFilter())
    handler.setFormatter(_FlagFormatter())
    logging.basicConfig(handlers=[handler])
    logger.setLevel(logging.INFO)
    # Orbax logs a traceback for each error that it also raises.
    logging.getLogger("absl").disabled = True
    sys.unraisablehook = _handle_unraisable
    # SIGTERM raises KeyboardInterrupt, so that it saves the same state as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A file name may contain characters that the terminal's encoding cannot represent.
    # A notebook's stdout is not a TextIOWrapper, and accepts any character.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    args.run_command(args)


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command in `argv`, and convert expected errors to a message and an exit code."""
    try:
        try:
            _dispatch_command(argv)
        finally:
            if sys.stdout is not None and not isinstance(sys.exception(), KeyboardInterrupt):
                sys.stdout.flush()
    except JaxcnnError as error:
        print_error(error.message)
        sys.exit(1)
    except (KeyboardInterrupt, BrokenPipeError):  # Ctrl-C also terminates a downstream `| tee`
        with contextlib.suppress(OSError):
            print("interrupted", file=sys.stderr, flush=True)
            sys.stdout.flush()
        os._exit(130)  # A normal exit would wait for the running step or download.
    except OSError as error:
        print_error(_describe_os_error(error))
        sys.exit(1)
