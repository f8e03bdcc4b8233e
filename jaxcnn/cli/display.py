"""Progress bars and messages. rich is imported lazily, to keep --help fast."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Self

from jaxcnn.errors import Argument, Message

if TYPE_CHECKING:
    from jaxcnn.training.task import TrainProgress

_LINE_SECONDS = 10


def format_message(text: str, flag_names: Mapping[str, str] | None = None) -> str:
    """Spell the parameters that `text` names as flags. `flag_names` overrides their names."""

    def format_flag(argument: Argument) -> str:
        name = (flag_names or {}).get(argument.name, argument.name.replace("_", "-"))
        if isinstance(argument.value, str):
            return f"--{name} {argument.value}"
        return f"--no-{name}" if argument.value is False else f"--{name}"

    parts = Message(text).parts
    return "".join(format_flag(part) if isinstance(part, Argument) else part for part in parts)


def print_error(text: str) -> None:
    print(f"error: {format_message(text)}", file=sys.stderr)


class ProgressBar:
    """A context manager for one bar on the standard error, shown only in a terminal.

    Markup is disabled, so that a file name is displayed literally.
    """

    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

        console = Console(stderr=True, soft_wrap=True)
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=16),
            TextColumn("{task.fields[metrics]}", markup=False),
            TimeRemainingColumn(compact=True),
            console=console,
            disable=not console.is_terminal,
            redirect_stdout=sys.stdout.isatty(),
            refresh_per_second=2,
            speed_estimate_period=600,
            transient=True,
        )
        self._progress.add_task("", total=1, metrics="", start=False)
        self.task = self._progress.tasks[0]
        self._last_print_time = -math.inf

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.stop()

    def update(self, description: str, fraction: float, metrics: str = "") -> None:
        # The bar starts at the first update, because a download displays its own bar before that.
        # A lower fraction means that the next image of a batch has begun.
        if not self.task.started or fraction < self.task.completed:
            self._progress.start()
            self._progress.reset(self.task.id)
            self.task.completed = fraction  # A resumed run's earlier work is not part of the speed.
        self._progress.update(
            self.task.id, description=description, completed=fraction, metrics=metrics
        )

    def format_time_left(self) -> str:
        remaining_seconds = self.task.time_remaining
        return f" {timedelta(seconds=remaining_seconds)} left" if remaining_seconds else ""

    def print_periodically(self, text: str) -> None:
        """Print `text` and the time left every few seconds, if there is no bar to show them."""
        if self._progress.disable and time.monotonic() > self._last_print_time + _LINE_SECONDS:
            print(text, self.format_time_left(), flush=True)
            self._last_print_time = time.monotonic()


@contextmanager
def show_classifier_progress(epoch_count: int) -> Iterator[Callable[["TrainProgress"], None]]:
    """Yield a callback that displays the running metrics, and prints a line after each epoch."""

    def report_progress(event: "TrainProgress") -> None:
        metrics = event.metrics
        epoch_text = f"epoch {event.epoch}/{epoch_count}"
        train_text = f"loss {metrics['train_loss']:.4f}  accuracy {metrics['train_accuracy']:.1%}"
        progress_bar.update(epoch_text, event.step / event.steps, train_text)
        if event.epoch_done:
            test_text = f"loss {metrics['test_loss']:.4f}  accuracy {metrics['test_accuracy']:.2%}"
            if "test_balanced_accuracy" in metrics:
                test_text += f"  balanced {metrics['test_balanced_accuracy']:.2%}"
            if "validation_loss" in metrics:
                test_text += f"  validation loss {metrics['validation_loss']:.4f}"
            if "test_accuracy_tta" in metrics:
                test_text += f" ({metrics['test_accuracy_tta']:.2%} with views)"
            print(
                f"{epoch_text}  train {train_text}  test {test_text}  {metrics['seconds']:.1f} s",
                flush=True,
            )

    with ProgressBar() as progress_bar:
        yield report_progress


@contextmanager
def show_generator_progress() -> Iterator[Callable[["TrainProgress"], None]]:
    """Yield a callback that displays the running losses, and prints a line at each preview.

    Both the bar and the line include the estimated remaining time.
    """
    # A log file or a notebook has no bar, and the first preview may take a long time, so the first
    # line is printed after this many seconds at the latest.
    first_line_deadline = 10.0

    def report_progress(event: "TrainProgress") -> None:
        nonlocal first_line_deadline
        losses = {
            name.removeprefix("train_"): value
            for name, value in event.metrics.items()
            if "train_" in name
        }
        loss_text = "  ".join(f"{name} {value:.3g}" for name, value in losses.items())
        step_text = f"step {event.step}/{event.steps}"
        progress_bar.update(step_text, event.step / event.steps, loss_text)
        if event.epoch_done or (progress_bar.task.elapsed or 0) > first_line_deadline:
            print(f"{step_text}  {loss_text}", progress_bar.format_time_left(), flush=True)
            first_line_deadline = math.inf

    with ProgressBar() as progress_bar:
        yield report_progress


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print `rows` with markup disabled, so that a class name is displayed literally."""
    from rich.console import Console
    from rich.table import Table

    table = Table(*header, box=None)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False).print(table)
