"""Both stylizers behave alike behind `StylizerProtocol`."""

import json
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import jaxcnn
from jaxcnn.images import read
from jaxcnn.style import inputs
from jaxcnn.style.api import create_stylizer
from jaxcnn.workflows import jobs
from tests.support import save_random_generator

pytestmark = pytest.mark.usefixtures("image_files")


@pytest.fixture(params=["optimization", "model"])
def arguments(request, fast_settings):
    if request.param == "optimization":
        return fast_settings | {"style": "style.png"}
    save_random_generator("feed-forward", "generator.pth")
    return {"model": "generator.pth"}


def test_cancellation_stops_after_the_current_step(arguments):
    cancel = threading.Event()
    steps = []

    def cancel_at_step_2(event):
        steps.append(event.step)
        if event.step == 2:
            cancel.set()

    with pytest.raises(KeyboardInterrupt):
        jaxcnn.stylize("photo.png", **arguments, progress=cancel_at_step_2, cancel=cancel)
    assert steps == [0, 1, 2]


def test_cancelled_batch_saves_its_image_and_resumes_exactly(fast_settings):
    cancel = threading.Event()

    def stylize(output, **options):
        return jaxcnn.stylize_files(
            "photo.png", "style.png", output=output, **fast_settings, **options
        )

    with pytest.raises(jaxcnn.Interrupted):
        stylize("a.png", cancel=cancel, progress=lambda _, event: event.step == 3 and cancel.set())
    assert jaxcnn.read_settings("a.png")["finished"] is False
    stylize("a.png", resume=True)
    stylize("b.png")
    np.testing.assert_array_equal(jaxcnn.load_image("a.png"), jaxcnn.load_image("b.png"))


@pytest.mark.parametrize(("retained_bytes", "second_read_count"), [(2**28, 1), (0, 2)])
def test_each_input_is_decoded_and_hashed_once(
    arguments, monkeypatch, retained_bytes, second_read_count
):
    Path("second.png").write_bytes(Path("photo.png").read_bytes())
    counts = Counter()
    decode_image = read.decode_image
    compute_fingerprint = inputs.compute_fingerprint

    def count_decoding(image, name):
        counts[name] += 1
        return decode_image(image, name)

    def count_hashing(*parts):
        counts["fingerprint"] += 1
        return compute_fingerprint(*parts)

    monkeypatch.setattr(read, "decode_image", count_decoding)
    monkeypatch.setattr(inputs, "compute_fingerprint", count_hashing)
    monkeypatch.setattr(jobs, "_MAX_RETAINED_BYTES", retained_bytes)
    jaxcnn.stylize_files(["photo.png", "second.png"], **arguments)
    assert counts.pop("style.png", 1) == 1
    assert counts == {"photo.png": 1, "second.png": second_read_count, "fingerprint": 2}


def test_single_image_gets_its_report(arguments):
    jaxcnn.stylize_files("photo.png", **arguments, output="a.png", report="report.json")
    assert json.loads(Path("report.json").read_text())["output"] == "a.png"


def test_progress_events_keep_their_images_across_steps_and_stages(fast_settings):
    settings = fast_settings | {"size": 130, "schedule": [2], "steps": 2}
    events = []
    images = []

    def record_event(event):
        events.append(event)
        images.append(event.result().image)

    jaxcnn.stylize("photo.png", "style.png", **settings, progress=record_event)
    assert {event.stage for event in events} == {0, 1}
    np.testing.assert_array_equal([event.result().image for event in events], images)


def test_content_that_another_stylizer_validated_is_refused(arguments):
    arguments = {"style": None, "model": None, "config": None} | arguments
    small, large = (create_stylizer(**arguments | {"size": size}) for size in (32, 48))
    with pytest.raises(jaxcnn.JaxcnnError, match="read by another stylizer"):
        large(small.read_content("photo.png"))
