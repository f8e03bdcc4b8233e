"""The controls of the style tab, and their conversion to the arguments of `stylize_files`."""

from typing import Any

import gradio as gr
import numpy as np

from jaxcnn.errors import JaxcnnError
from jaxcnn.images import gallery
from jaxcnn.images.write import save_image
from jaxcnn.style.config import StyleConfig
from jaxcnn.web.workspace import Workspace
from jaxcnn.workflows import demo

MAX_STYLE_COUNT = 12
# The value of each control, keyed by the control.
FormValues = dict[Any, Any]


class StyleForm:
    """Each `add_` method lays out some of the controls in the current container."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._defaults = StyleConfig.load(workspace.config)
        self.settings: dict[str, Any] = {}  # The control of each field of `StyleConfig`.

    def add_inputs(self) -> None:
        # A gr.Image would decode and re-encode an upload, and lose its profile and orientation.
        self.content = gr.File(
            label="Your photo or clip", height=110, elem_id="content", elem_classes="upload"
        )
        self.gallery_styles = gr.CheckboxGroup(
            [
                (f"{title}\n{artist}, {year}", name)
                for name, (title, artist, year) in gallery.ENTRIES.items()
            ],
            value=[next(iter(gallery.ENTRIES))],
            label="Style",
            info="Pick several to blend or compare them.",
            elem_id="paintings",
        )
        with gr.Accordion("Use your own styles", open=False):
            self.style_files = gr.File(
                show_label=False,
                file_count="multiple",
                height=110,
                elem_id="styles",
                elem_classes="upload",
            )

    def add_main_settings(self) -> None:
        defaults = self._defaults
        with gr.Row():
            self.settings["strength"] = gr.Slider(
                0.1, 3, defaults.strength, step=0.1, label="Strength", buttons=[], min_width=140
            )
            self.settings["style_scale"] = gr.Slider(
                0.25,
                2,
                defaults.style_scale,
                step=0.25,
                label="Stroke size",
                buttons=[],
                min_width=140,
            )
        with gr.Row():
            self.effect = gr.Dropdown(
                [("Strokes", "strokes"), ("Color only", "photo")],
                label="Effect",
                min_width=120,
                filterable=False,
            )
            self.settings["preserve_color"] = gr.Dropdown(
                [
                    ("The style's", "none"),
                    ("The photo's", "luminance"),
                    ("The photo's palette", "recolor"),
                ],
                value=defaults.preserve_color,
                label="Colors",
                min_width=120,
                filterable=False,
            )
            sizes = dict.fromkeys([256, 512, 1024, 2048, defaults.size, "full"])
            self.settings["size"] = gr.Dropdown(
                [("Full" if size == "full" else f"{size} pixels", size) for size in sizes],
                value=defaults.size,
                label="Size",
                min_width=120,
                filterable=False,
            )

    def add_region(self, background: str) -> gr.Accordion:
        with gr.Accordion("Draw a region", open=False) as accordion:
            self.region_use = gr.Radio(
                [
                    ("Keep it unchanged", "keep"),
                    ("Keep it recognizable", "protect"),
                    ("Give it the second style", "mask"),
                ],
                value="keep",
                show_label=False,
            )
            self.editor = gr.ImageEditor(
                background,
                sources=(),
                transforms=(),
                layers=False,
                brush=gr.Brush(
                    colors=["rgba(255, 0, 128, 0.6)"], color_mode="fixed", default_size=40
                ),
                buttons=[],
                format="png",
                show_label=False,
                height=460,
                elem_id="editor",
            )
        return accordion

    def add_other_settings(self) -> None:
        defaults = self._defaults
        with gr.Accordion("More settings", open=False):
            self.quality = gr.Radio(
                [("Draft", "draft"), ("Standard", "standard"), ("Fine", "fine")],
                value="standard",
                label="Quality",
            )
            with gr.Row():
                self.settings["face_weight"] = gr.Slider(
                    0, 4, defaults.face_weight, step=0.25, label="Keep faces"
                )
                self.settings["edge_weight"] = gr.Slider(
                    0, 20, defaults.edge_weight, step=1, label="Keep edges"
                )
            with gr.Row():
                self.settings["start"] = gr.Number(0, label="A clip's start, in seconds")
                self.settings["end"] = gr.Number(0, label="Its end (0 for the last frame)")
            self.strengths = gr.CheckboxGroup(
                [0.4, 0.7, 1, 2, 3], value=[0.4, 1, 2], label="Strengths to compare"
            )

    @property
    def controls(self) -> set[Any]:
        inputs = (self.content, self.gallery_styles, self.style_files, self.editor, self.region_use)
        return {*inputs, self.effect, self.quality, self.strengths, *self.settings.values()}

    def read_content(self, upload_path: str | None) -> Any:
        return self._workspace.store_input(upload_path or demo.get_content_path())

    def read_options(self, values: FormValues) -> dict[str, Any]:
        """Return the arguments for `values`, without the masks or any setting at its default."""
        workspace = self._workspace
        styles = [
            *values[self.gallery_styles],
            *map(workspace.store_input, values[self.style_files] or []),
        ]
        if not 0 < len(styles) <= MAX_STYLE_COUNT:
            raise JaxcnnError(f"pick or upload between 1 and {MAX_STYLE_COUNT} styles")
        config = workspace.config if values[self.quality] == "standard" else values[self.quality]
        settings = {name: values[control] or 0 for name, control in self.settings.items()}
        settings["end"] = settings["end"] or "last"
        if values[self.effect] == "photo":
            config = "photo"
            for name in ("style_scale", "face_weight", "edge_weight"):
                del settings[name]
        defaults = StyleConfig.load(config)
        return {
            "content": self.read_content(values[self.content]),
            "style": styles,
            "config": config,
            "weights": workspace.weights,
            **{name: value for name, value in settings.items() if value != getattr(defaults, name)},
        }

    def read_masks(self, values: FormValues, style_count: int) -> dict[str, Any]:
        """Return the arguments for the drawn region, whose masks are stored like uploads."""
        layers = (values[self.editor] or {}).get("layers") or []
        region = np.any([layer[..., 3] > 32 for layer in layers], 0)
        if not region.any():
            return {}

        def store_mask(mask: np.ndarray, name: str) -> Any:
            path = self._workspace.create_cache_path(name)
            save_image(mask.astype(np.float32), path)
            return self._workspace.store_input(path)

        if values[self.region_use] != "mask":
            return {values[self.region_use]: store_mask(region, "region.png")}
        if style_count != 2:
            raise JaxcnnError(
                "pick two styles: the first for the photo, and the second for the region"
            )
        return {"mask": [store_mask(~region, "outside.png"), store_mask(region, "region.png")]}
