"""The page's layout, and its tab for a classifier."""

from pathlib import Path
from typing import Any

import gradio as gr

from jaxcnn.classify.classifier import Classifier
from jaxcnn.classify.saliency import explain
from jaxcnn.errors import JaxcnnError
from jaxcnn.images.read import read_file_pixels
from jaxcnn.web.status import format_error, format_status
from jaxcnn.web.style_tab import StyleTab
from jaxcnn.web.workspace import Workspace

_TITLE = "<h1>jaxcnn</h1><p>Paint your photos and clips in the style of any image.</p>"


def _add_classifier_tab(workspace: Workspace, classifier: Classifier) -> None:
    with gr.Row():
        with gr.Column(scale=4, min_width=300):
            upload = gr.File(label="An image", height=110, elem_id="example", elem_classes="upload")
            choices = [
                ("The most probable", -1),
                *((name, label) for label, name in enumerate(classifier.classes)),
            ]
            selected_label = gr.Dropdown(choices, label="Class to explain")
            probabilities = gr.Label(num_top_classes=5, show_label=False, elem_id="probabilities")
        with gr.Column(scale=6, min_width=300):
            status = gr.HTML(elem_id="classifier-status", elem_classes="status")
            slider = gr.ImageSlider(
                type="filepath",
                show_label=False,
                interactive=False,
                slider_position=10,
                elem_id="explanation",
            )

    def classify_image(upload_path: str | None, label: int) -> tuple[Any, Any, str]:
        if upload_path is None:
            return None, None, ""
        try:
            with Path(upload_path).open("rb") as file:
                pixels = read_file_pixels(file, Path(upload_path).name)
            explanation = explain(
                classifier, pixels, None if label < 0 else classifier.classes[label]
            )
        except JaxcnnError as error:
            return None, None, format_error(error)
        return (
            dict(zip(classifier.classes, classifier.predict(pixels).tolist(), strict=True)),
            tuple(map(workspace.publish_image, (explanation.image, explanation.overlay))),
            format_status(f"The bright regions speak for {explanation.class_name} (Grad-CAM)."),
        )

    gr.on(
        [upload.change, selected_label.input],
        classify_image,
        [upload, selected_label],
        [probabilities, slider, status],
    )


def create_page(workspace: Workspace, classifier: Classifier | None) -> gr.Blocks:
    with gr.Blocks(title="jaxcnn", analytics_enabled=False, fill_width=True) as page:
        gr.HTML(_TITLE, elem_id="title")
        if classifier is None:
            style_tab = StyleTab(workspace)
        else:
            with gr.Tab("Stylize"):
                style_tab = StyleTab(workspace)
            with gr.Tab("Classify"):
                _add_classifier_tab(workspace, classifier)
        page.unload(style_tab.close_session)
    return page
