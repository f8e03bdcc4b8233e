"""The tab that stylizes a photo or a clip, and compares styles."""

import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

import gradio as gr
import numpy as np

from jaxcnn.errors import JaxcnnError
from jaxcnn.images import gallery
from jaxcnn.images.animation import SUFFIXES as ANIMATION_SUFFIXES
from jaxcnn.images.read import read_pixels
from jaxcnn.storage.files import find_unused_path
from jaxcnn.style.results import StyleProgress
from jaxcnn.video.clip import TimeRange
from jaxcnn.video.decode import detect_clip_suffix, open_clip
from jaxcnn.web.status import TimeEstimator, format_error, format_status
from jaxcnn.web.style_form import FormValues, StyleForm
from jaxcnn.web.workspace import Workspace
from jaxcnn.workflows import demo
from jaxcnn.workflows.batch import stylize_files
from jaxcnn.workflows.commands import format_stylize_command
from jaxcnn.workflows.contact_sheet import Preview, PreviewCell, preview
from jaxcnn.workflows.jobs import Outcome

# The new value of each component that changes.
Update = dict[Any, Any]
_MIN_PREVIEW_SECONDS = 0.5


@dataclass
class _Session:
    """The state of one browser tab."""

    cancel: threading.Event = field(default_factory=threading.Event)
    cells: list[PreviewCell] = field(default_factory=list)


def _read_first_frame(path: Path, start: float = 0) -> np.ndarray:
    clip = open_clip(path, TimeRange(start))
    return clip.read_frame(0) if clip else read_pixels(path)


class StyleTab:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._sessions: dict[str | None, _Session] = {}
        self._form = form = StyleForm(workspace)
        sample_path = workspace.publish_image(read_pixels(demo.get_content_path()))
        with gr.Row():
            with gr.Column(scale=4, min_width=300):
                form.add_inputs()
                form.add_main_settings()
            with gr.Column(scale=6, min_width=300):
                with gr.Row():
                    self._stylize_button = gr.Button(
                        "Stylize", variant="primary", scale=2, min_width=90
                    )
                    self._compare_button = gr.Button("Compare", min_width=90)
                    self._cancel_button = gr.Button("Cancel", interactive=False, min_width=90)
                self._add_results(sample_path)
                form.add_region(sample_path)
                form.add_other_settings()
        self._connect_events()

    def _add_results(self, sample_path: str) -> None:
        self._status = gr.HTML(
            format_status("Press Stylize to try this sample, or drop your own photo."),
            elem_id="status",
            elem_classes="status",
        )
        self._slider = gr.ImageSlider(
            (sample_path, sample_path),
            type="filepath",
            show_label=False,
            buttons=["fullscreen"],
            interactive=False,
            max_height=520,
            slider_position=30,
            elem_id="result",
        )
        self._clip = gr.HTML(visible=False, elem_id="clip")
        with gr.Row():
            self._download = gr.DownloadButton("Download", visible=False)
            self._lut_download = gr.DownloadButton("Download the LUT", visible=False)
        self._command = gr.Textbox(
            label="The same result from a terminal",
            buttons=["copy"],
            interactive=False,
            visible=False,
            lines=2,
            elem_id="command",
        )
        self._grid = gr.Gallery(
            label="Pick a draft to make it at full size",
            columns=3,
            object_fit="contain",
            allow_preview=False,
            buttons=[],
            interactive=False,
            visible=False,
            elem_id="grid",
        )

    def _connect_events(self) -> None:
        form = self._form
        buttons = [self._stylize_button, self._compare_button, self._cancel_button]
        outputs = {self._status, self._grid, *buttons, *self._hide_results()}
        immediately: dict[str, Any] = {"show_progress": "hidden", "queue": False}
        queued: dict[str, Any] = {"show_progress": "hidden", "concurrency_id": "compute"}
        form.content.change(
            self._show_content, form.content, {*outputs, form.editor}, **immediately
        )
        form.style_files.upload(lambda: [], None, form.gallery_styles, **immediately)
        form.effect.input(
            self._select_effect_size, form.effect, form.settings["size"], **immediately
        )
        self._cancel_button.click(self._cancel_call, **immediately)
        selected_cell = gr.State()
        cell_selection = self._grid.select(
            self._select_cell, None, [selected_cell, form.settings["strength"]], **immediately
        )

        def stylize_cell(values: FormValues, request: gr.Request) -> Iterator[Update]:
            yield from self._stylize(values, request, values[selected_cell])

        def stylize(values: FormValues, request: gr.Request) -> Iterator[Update]:
            yield from self._stylize(values, request)

        for trigger, handler in (
            (self._stylize_button.click, stylize),
            (self._compare_button.click, self._compare),
            (cell_selection.success, stylize_cell),
        ):
            start = trigger(self._start_call, None, outputs, **immediately)
            call = start.success(handler, {*form.controls, selected_cell}, outputs, **queued)
            call.then(lambda: self._enable_buttons(is_running=False), None, outputs, **immediately)

    def _get_session(self, request: gr.Request) -> _Session:
        return self._sessions.setdefault(request.session_hash, _Session())

    def close_session(self, request: gr.Request) -> None:
        self._sessions.pop(request.session_hash, _Session()).cancel.set()

    def _cancel_call(self, request: gr.Request) -> None:
        self._get_session(request).cancel.set()

    def _enable_buttons(self, *, is_running: bool) -> Update:
        return {
            self._stylize_button: gr.update(interactive=not is_running),
            self._compare_button: gr.update(interactive=not is_running),
            self._cancel_button: gr.update(interactive=is_running),
        }

    def _start_call(self, request: gr.Request) -> Update:
        session = self._get_session(request)
        session.cancel.set()
        session.cancel = threading.Event()
        text = "Starting. The first run at each size compiles for up to a minute."
        return self._enable_buttons(is_running=True) | {self._status: format_status(text, 0)}

    def _hide_results(self) -> Update:
        results = (self._slider, self._clip, self._download, self._lut_download, self._command)
        return {component: gr.update(visible=False) for component in results}

    def _show_images(self, before_path: str, after_path: str) -> Update:
        slider = gr.update(value=(before_path, after_path), visible=True)
        return self._hide_results() | {self._slider: slider}

    def _show_content(self, upload_path: str | None) -> Update:
        try:
            pixels = _read_first_frame(self._form.read_content(upload_path))
        except (JaxcnnError, OSError) as error:
            return {self._status: format_error(error)}
        path = self._workspace.publish_image(pixels)
        return self._show_images(path, path) | {
            self._form.editor: {"background": path, "layers": [], "composite": path},
            self._grid: gr.update(visible=False),
            self._status: format_status(f"{pixels.shape[1]}x{pixels.shape[0]} pixels"),
        }

    def _select_effect_size(self, effect: str) -> Any:
        return "full" if effect == "photo" else self._form.settings["size"].value

    def _select_cell(self, request: gr.Request, selection: gr.SelectData) -> tuple[Any, float]:
        cell = self._get_session(request).cells[selection.index]
        return cell.style, cell.strength

    def _stream_updates(
        self, call: Callable[[Callable[[Update], None]], None], session: _Session
    ) -> Iterator[Update]:
        cancel = session.cancel
        update: Update = {}
        try:
            for update in self._workspace.stream_call(call, cancel):
                yield update
        except (JaxcnnError, OSError) as error:
            yield {self._status: format_error(error)}
            return
        if cancel.is_set() and not update.get(self._command, {}).get("visible"):
            yield {self._status: format_status("Cancelled.")}

    def _stylize(
        self, values: FormValues, request: gr.Request, cell_style: Path | None = None
    ) -> Iterator[Update]:
        workspace = self._workspace
        session = self._get_session(request)
        cancel = session.cancel

        def run_stylization(send: Callable[[Update], None]) -> None:
            options = self._form.read_options(values)
            if cell_style is None:
                options |= self._form.read_masks(values, len(options["style"]))
            else:
                options["style"] = [cell_style]
            if options["config"] == "photo" and "mask" not in options:
                name = f"{options['content'].stem}-{Path(options['style'][0]).stem}"
                options["lut"] = find_unused_path(workspace.output_directory / f"{name}.cube")
            before_path = workspace.publish_image(
                _read_first_frame(options["content"], options.get("start", 0))
            )
            estimator = TimeEstimator()
            next_preview_time = 0.0

            def report_progress(_: Path, event: StyleProgress) -> None:
                nonlocal next_preview_time
                (height, width), step_count = event.stages[event.stage]
                text = f"{width}x{height}, {event.unit} {event.step} of {step_count}"
                update = {self._status: estimator.format_progress(text, event.fraction)}
                start_time = time.monotonic()
                if event.result and (event.stage or event.step) and start_time > next_preview_time:
                    update |= self._show_images(
                        before_path, workspace.publish_image(event.result().image)
                    )
                    # Previews of a large image take at most a tenth of the time.
                    next_preview_time = start_time + max(
                        _MIN_PREVIEW_SECONDS, 10 * (time.monotonic() - start_time)
                    )
                send(update)

            stylize_files(
                **options,
                output=f"{workspace.output_directory}/",
                cache=workspace.style_cache,
                cancel=cancel,
                progress=report_progress,
                on_outcome=lambda outcome: send(self._show_outcome(outcome, options, before_path)),
            )

        yield from self._stream_updates(run_stylization, session)

    def _show_outcome(self, outcome: Outcome, options: dict[str, Any], before_path: str) -> Update:
        workspace = self._workspace
        path = outcome.output
        assert path is not None
        published_path = workspace.publish_file(path)
        update = self._show_images(before_path, workspace.publish_image(_read_first_frame(path)))
        if detect_clip_suffix(path):
            url = f"gradio_api/file={quote(published_path)}"
            tag = "img alt" if path.suffix in ANIMATION_SUFFIXES else "video controls loop"
            update[self._clip] = gr.update(value=f'<{tag} src="{url}">', visible=True)
            update[self._slider] = gr.update(visible=False)
        if "lut" in options and options["lut"].exists():
            update[self._lut_download] = gr.update(
                value=workspace.publish_file(options["lut"]), visible=True
            )
        verb = "Saved" if outcome.status == "saved" else "Cancelled. Saved the result so far as"
        return update | {
            self._status: format_status(f"{verb} {path} after {outcome.seconds:.1f} s."),
            self._download: gr.update(value=published_path, visible=True),
            self._command: gr.update(value=format_stylize_command(options), visible=True),
        }

    def _compare(self, values: FormValues, request: gr.Request) -> Iterator[Update]:
        workspace = self._workspace
        session = self._get_session(request)
        cancel = session.cancel

        def run_preview(send: Callable[[Update], None]) -> None:
            estimator = TimeEstimator()
            items: list[tuple[str, str]] = []

            def show_cells(result: Preview) -> None:
                session.cells = result.cells
                for cell in result.cells[len(items) :]:
                    entry = gallery.ENTRIES.get(str(cell.style))
                    caption = f"{entry.title if entry else cell.style.name}, {cell.strength:g}"
                    items.append((workspace.publish_image(cell.image), caption))
                text = f"{len(items)} of {result.cell_count} drafts"
                if len(items) < result.cell_count:
                    status = estimator.format_progress(text, len(items) / result.cell_count)
                else:
                    status = format_status(f"{text}. Pick one to make it at full size.")
                grid = gr.update(value=[*items], visible=bool(items))
                send(self._hide_results() | {self._status: status, self._grid: grid})

            preview(
                **self._form.read_options(values),
                strengths=sorted(values[self._form.strengths]),
                cache=workspace.style_cache,
                cancel=cancel,
                on_update=show_cells,
            )

        yield from self._stream_updates(run_preview, session)
