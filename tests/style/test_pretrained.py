"""The default recipe with the real VGG16. Without access to the hub, these tests are skipped."""

import pytest
from skimage import data

import jaxcnn
from jaxcnn.style.faces import detect_faces
from tests.support import ROOT

PORTRAIT = jaxcnn.load_image(data.astronaut()[16:208, 152:296])
STYLE_PATH = ROOT / "docs/images/starry.jpg"


@pytest.fixture(scope="module")
def settings():
    try:
        return {"weights": jaxcnn.load_vgg(), "size": 128, "precision": "float32"}
    except jaxcnn.JaxcnnError as error:
        pytest.skip(str(error))


def test_learned_steps_lower_the_loss_faster_than_lbfgs(settings):
    learned, lbfgs = (
        jaxcnn.stylize(PORTRAIT, STYLE_PATH, optimizer=optimizer, steps=3, **settings).history
        for optimizer in ("learned", "lbfgs")
    )
    assert learned[0] == pytest.approx(lbfgs[0], rel=1e-4)
    assert learned[-1]["total"] < 0.8 * lbfgs[-1]["total"]


def test_tutorial_fast_ends_below_the_tutorial_at_a_small_size(settings):
    fast, tutorial = (
        jaxcnn.stylize(PORTRAIT, STYLE_PATH, recipe, **settings | {"size": 32}).history
        for recipe in ("tutorial-fast", "tutorial")
    )
    assert fast[0] == pytest.approx(tutorial[0], rel=1e-4)
    assert fast[-1]["total"] <= tutorial[-1]["total"]


def test_default_keeps_a_face_more_similar_than_features_alone(settings):
    from torch_reference.similarity import compute_face_similarity

    content_image = jaxcnn.stylize(PORTRAIT, STYLE_PATH, steps=0, **settings).image
    face = detect_faces(PORTRAIT)[0]
    default, features_only = (
        jaxcnn.stylize(PORTRAIT, STYLE_PATH, **settings, **overrides)
        for overrides in ({}, {"edge_weight": 0, "face_weight": 0, "content_weight": 0.05})
    )
    try:
        actual, baseline = (
            compute_face_similarity(content_image, result.image, *face)
            for result in (default, features_only)
        )
    except OSError as error:
        pytest.skip(f"cannot download DINOv2: {error}")
    assert actual > baseline + 0.03  # The measured difference is 0.08.
    assert default.history[-1]["style"] < 0.25 * default.history[0]["style"]
