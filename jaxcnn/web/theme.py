"""The page's appearance. It uses only the fonts of the user's system."""

import base64
import io

import gradio as gr
from PIL import Image, ImageOps

from jaxcnn.images import gallery

_STYLESHEET = """
.gradio-container { max-width: 1240px !important; margin: auto !important; }
.gradio-container .app { padding: 12px 16px !important; }
#title h1 { font: 600 1.7rem Georgia, serif; margin: 0; }
#title p { margin: 0; color: var(--body-text-color-subdued); }
#paintings .wrap:has(> label) { display: grid; grid-template-columns: repeat(3, 1fr); gap: 8px; }
#paintings label {
    position: relative; align-items: end; aspect-ratio: 4 / 3; padding: 0; overflow: hidden;
    border: 0; background-size: cover !important; background-position: center !important;
}
#paintings label:has(:checked) { outline: 3px solid var(--color-accent); outline-offset: 1px; }
#paintings label input { position: absolute; top: 6px; left: 6px; }
#paintings label span {
    width: 100%; margin: 0; padding: 14px 6px 4px; color: white; white-space: pre-line;
    font-size: 0.68rem; line-height: 1.2; background: linear-gradient(transparent, #000d 45%);
}
.upload .wrap { min-height: 0 !important; padding-top: 24px; font-size: 0.85rem; }
.upload .icon-wrap { display: none; }
.html-container { padding: 0 !important; }
.gradio-container input[type=number] { width: 3.6em; }
.status { overflow-wrap: anywhere; }
.status progress { width: 100%; height: 6px; appearance: none; }
.status progress::-webkit-progress-bar { background: var(--border-color-primary); }
.status progress::-webkit-progress-value { background: var(--color-accent); }
.status progress::-moz-progress-bar { background: var(--color-accent); }
.status .error { color: var(--error-text-color); }
#clip video, #clip img { display: block; margin: auto; max-width: 100%; max-height: 70vh; }
#command textarea { font: 0.8rem var(--font-mono); }
"""


def create_theme() -> gr.Theme:
    return gr.themes.Base(
        primary_hue="indigo",
        neutral_hue="stone",
        radius_size="lg",
        font=["system-ui", "sans-serif"],
        font_mono=["ui-monospace", "monospace"],
    )


def create_stylesheet() -> str:
    """Return the CSS, in which each checkbox of the gallery has its painting as the background."""
    rules = [_STYLESHEET]
    for number, name in enumerate(gallery.ENTRIES, 1):
        buffer = io.BytesIO()
        with Image.open(gallery.get_image_path(name)) as image:
            ImageOps.fit(image, (280, 210)).save(buffer, "JPEG", quality=80)
        url = f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
        rules.append(f"#paintings label:nth-of-type({number}) {{ background: url({url}); }}")
    return "\n".join(rules)
