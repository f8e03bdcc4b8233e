"""The line below the buttons that shows progress or an error, as HTML."""

import html
import time

from jaxcnn.errors import JaxcnnError


def format_status(text: str, fraction: float | None = None, css_class: str = "") -> str:
    progress = "" if fraction is None else f'<progress value="{fraction:.3f}"></progress>'
    # Gradio evaluates the HTML as a template, in which a brace starts an expression.
    escaped_text = html.escape(text).replace("{", "&#123;")
    return f'{progress}<p class="{css_class}" role="status">{escaped_text}</p>'


def format_error(error: JaxcnnError | OSError) -> str:
    return format_status(f"error: {error}", css_class="error")


class TimeEstimator:
    """Extrapolates from the first report on, so that earlier compilation does not count."""

    def __init__(self) -> None:
        self._first_report: tuple[float, float] | None = None

    def format_progress(self, text: str, fraction: float) -> str:
        now = time.monotonic()
        first_time, first_fraction = self._first_report = self._first_report or (now, fraction)
        if fraction - first_fraction > 0.02 or (
            now - first_time > 10 and fraction > first_fraction
        ):
            seconds = round((now - first_time) * (1 - fraction) / (fraction - first_fraction))
            text += f", about {seconds // 60}:{seconds % 60:02} left"
        return format_status(text, fraction)
