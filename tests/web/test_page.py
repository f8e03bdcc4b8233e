"""The web page in headless Chromium, and the requests that its server refuses."""

import os
import shlex
import shutil
import sys
import threading
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import jaxcnn
from jaxcnn.classify.classifier import Classifier, compute_variable_shapes
from jaxcnn.classify.config import Architecture
from jaxcnn.data.dataset import Origin
from jaxcnn.images.pixels import convert_to_uint8
from jaxcnn.web import style_tab
from tests.support import create_random_variables, create_scene
from tests.video.clips import create_pan, write_video

MARKUP = "<img src=x onerror=alert(1)>${1+1}{{2}}"
CONFIG = """
content_layers = "relu1_1"
style_layers = "relu1_1"
size = 48
steps = 4
schedule = [1]
style_scale = 0.5
backend = "reference"
"""
CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def server(tmp_path_factory, weights_file):
    directory = tmp_path_factory.mktemp("serve")
    (directory / "config.toml").write_text(CONFIG)
    architecture = Architecture(widths=[3], size=8).resolve_defaults()
    variables = create_random_variables(compute_variable_shapes(architecture, 2))
    model_path = directory / "model.safetensors"
    Classifier(architecture, variables, ("cat", MARKUP), Origin("", 0, 0), "stretch").save(
        model_path
    )
    options = {"config": directory / "config.toml", "weights": weights_file, "model": model_path}
    server = jaxcnn.serve(port=0, output=directory / "results", **options)
    server.output_directory = directory / "results"
    yield server
    server.close()
    assert not list(server.output_directory.glob(".serve-*"))
    assert "GRADIO_TEMP_DIR" not in os.environ


@pytest.fixture(scope="module")
def browser_context():
    executable_path = shutil.which("chromium")
    if executable_path is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable_path, args=CHROMIUM_FLAGS)
        yield browser.new_context(viewport={"width": 1280, "height": 1000})
        browser.close()


@pytest.fixture
def open_page(server, browser_context):
    """Return a function that opens a tab. No tab may contact another host or open a dialog."""
    hosts = set()
    dialogs = []

    def open_tab():
        page = browser_context.new_page()
        page.on("request", lambda request: hosts.add(urlsplit(request.url).netloc))
        page.on("dialog", lambda dialog: (dialogs.append(dialog.message), dialog.dismiss()))
        page.goto(server.url)
        expect(page.locator("#status")).to_contain_text("Press Stylize")
        return page

    yield open_tab
    for page in browser_context.pages:
        page.close()
    assert hosts - {""} == {f"127.0.0.1:{server.port}"}
    assert not dialogs


def upload_content(page, path):
    if (clear_button := page.locator("#content").get_by_label("Clear")).count():
        clear_button.click()
        expect(page.locator("#status")).to_contain_text("512x512")
    page.locator("#content input[type=file]").set_input_files(path)


def download_file(page, name):
    with page.expect_download() as download:
        page.get_by_role("button", name=name, exact=True).click()
    path = Path(f"downloaded-{download.value.suggested_filename}")
    download.value.save_as(path)
    return path


def stylize(page):
    page.get_by_role("button", name="Stylize", exact=True).last.click()
    expect(page.locator("#status")).to_contain_text("Saved")
    expect(page.get_by_role("button", name="Cancel")).to_be_disabled()
    return page.locator("#command textarea").input_value()


def test_upload_is_read_as_on_command_line_and_command_reproduces_result(open_page, run_cli):
    page = open_page()
    bad_path = Path("<b onclick=alert(1)>{{2}}.png")
    bad_path.write_text("not an image")
    upload_content(page, bad_path)
    expect(page.locator("#status .error")).to_contain_text("it is damaged, or not an image")
    assert page.locator("#status b").count() == 0

    pixels = convert_to_uint8(np.dstack([create_scene(24, 48), create_scene(24, 48, 1)[..., :1]]))
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels).save("my photo.png", exif=exif)
    upload_content(page, "my photo.png")
    expect(page.locator("#status")).to_contain_text("24x48")
    page.get_by_label("number input for Strength").fill("2")
    command = stylize(page)
    assert "--style starry-night" in command
    assert "--strength 2" in command
    result = jaxcnn.load_image(download_file(page, "Download"), alpha=True)
    np.testing.assert_array_equal(convert_to_uint8(result)[..., 3], np.rot90(pixels[..., 3], -1))
    assert run_cli(*shlex.split(command)[1:], "--output=again.png")[0] == 0
    assert np.abs(jaxcnn.load_image("again.png", alpha=True) - result).max() < 0.01


def test_cancel_keeps_result_and_affects_only_its_tab(open_page, monkeypatch):
    is_paused = threading.Event()

    def pause_first_call(*, progress, cancel, **options):
        def report_progress(path, event):
            progress(path, event)
            if event.step == 2 and not is_paused.is_set():
                is_paused.set()
                cancel.wait(60)

        return jaxcnn.stylize_files(progress=report_progress, cancel=cancel, **options)

    monkeypatch.setattr(style_tab, "stylize_files", pause_first_call)
    first_page, second_page = open_page(), open_page()
    second_page.get_by_text("The Scream").click()
    first_page.get_by_role("button", name="Stylize", exact=True).last.click()
    expect(first_page.locator("#status")).to_contain_text("step 2 of 4")
    second_page.get_by_role("button", name="Stylize", exact=True).last.click()
    first_page.get_by_role("button", name="Cancel").click()
    expect(first_page.locator("#status")).to_contain_text("Saved the result so far")
    expect(second_page.locator("#status")).to_contain_text("Saved /")
    assert jaxcnn.read_settings(download_file(first_page, "Download"))["finished"] is False
    assert jaxcnn.read_settings(download_file(second_page, "Download"))["finished"] is True
    assert "scream" in second_page.locator("#command textarea").input_value()
    assert "scream" not in first_page.locator("#command textarea").input_value()


def test_drawn_region_is_kept_and_grid_cell_goes_to_full_size(open_page, monkeypatch):
    monkeypatch.setattr("jaxcnn.workflows.contact_sheet._CELL_LENGTH", 48)
    page = open_page()
    page.get_by_text("Draw a region").click()
    canvas = page.locator("#editor canvas").first
    canvas.scroll_into_view_if_needed()
    page.locator("#editor").get_by_label("Brush", exact=True).click()
    box = canvas.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] * 0.4)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] * 0.6, steps=3)
    page.mouse.up()
    words = shlex.split(stylize(page))
    mask = jaxcnn.load_image(words[words.index("--keep") + 1])
    assert mask.shape == (512, 512, 3)
    assert 0.005 < mask.mean() < 0.2
    assert mask[:, :128].max() == 0

    page.get_by_role("button", name="Compare").click()
    expect(page.locator("#status")).to_contain_text("3 of 3 drafts")
    page.locator("#grid").get_by_text("The Starry Night, 2").click()
    expect(page.locator("#status")).to_contain_text("Saved")
    assert "--strength 2" in page.locator("#command textarea").input_value()


def test_clip_gets_color_map_and_plays(open_page, monkeypatch):
    monkeypatch.setattr("jaxcnn.style.optimization.color_transfer._DEFAULT_STEP_COUNT", 1)
    page = open_page()
    write_video("clip.mp4", create_pan(3), audio_codec="aac")
    upload_content(page, "clip.mp4")
    expect(page.locator("#status")).to_contain_text("64x48")
    page.get_by_label("Effect").click()
    page.get_by_role("option", name="Color only").click()
    assert "--config photo" in stylize(page)
    assert "LUT_3D_SIZE 33" in download_file(page, "Download the LUT").read_text()
    play = """video => new Promise(resolve => {
        Object.assign(video, {loop: false, onended: () => resolve(video.videoWidth)}).play();
    })"""
    assert page.locator("#clip video").evaluate(play) == 64


def test_classifier_shows_class_names_as_text(open_page, image_files):
    page = open_page()
    page.get_by_role("tab", name="Classify").click()
    page.locator("#example input[type=file]").set_input_files("photo.png")
    expect(page.locator("#probabilities")).to_contain_text(MARKUP)
    page.get_by_label("Class to explain").click()
    page.get_by_role("option", name=MARKUP).click()
    expect(page.locator("#classifier-status")).to_contain_text(MARKUP)
    expect(page.locator("#explanation img").last).to_be_visible()


@pytest.mark.parametrize(
    ("path", "headers", "reason"),
    [
        ("config", {"host": "rebound.example"}, "the host"),
        ("config", {"origin": "http://localhost:1"}, "another origin"),
        ("config", {"origin": "null"}, "another origin"),
        ("config", {"sec-fetch-site": "same-site"}, "another origin"),
        ("gradio_api/proxy=x", {}, "route"),
        ("gradio_api/vibe-code", {}, "route"),
        ("gradio_api/file={secret}", {}, "not one of the page's"),
        ("gradio_api/file={cache}/%2e%2e/%2e%2e/config.toml", {}, "not one of the page's"),
        ("gradio_api/file={url}", {}, "not one of the page's"),
    ],
)
def test_request_is_refused(server, path, headers, reason):
    Path("secret.txt").write_text("secret")
    names = {"secret": Path("secret.txt").absolute(), "url": server.url}
    url = server.url + path.format(cache=os.environ["GRADIO_TEMP_DIR"], **names)
    response = httpx.get(url, headers=headers, trust_env=False)
    assert (response.status_code, reason in response.text) == (403, True)
    assert httpx.get(server.url + "config", trust_env=False).status_code == 200


def test_server_path_or_url_is_refused_as_upload(server, image_files):
    for path in (str(Path("photo.png").absolute()), server.url + "favicon.ico"):
        body = {"data": [[{"path": path, "meta": {"_type": "gradio.FileData"}}]], "fn_index": 0}
        response = httpx.post(server.url + "gradio_api/queue/join", json=body, trust_env=False)
        assert response.status_code == 403


def test_start_errors_name_their_cause(server, run_cli, monkeypatch):
    assert f"cannot use port {server.port}" in run_cli("serve", "--port", server.port)[2]
    monkeypatch.setitem(sys.modules, "gradio", None)
    assert "needs the web extra" in run_cli("serve")[2]
