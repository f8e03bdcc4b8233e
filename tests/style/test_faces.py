"""Face detection, and the masks with which the content term preserves details."""

import numpy as np
import pytest
from skimage import data, transform

import jaxcnn
from jaxcnn.style import faces
from tests.support import create_scene

# The midpoint of the astronaut's nose, as fractions of the height and the width.
NOSE = np.array([122, 225]) / 512


@pytest.mark.parametrize(
    "edit_image",
    [
        lambda image: image,
        lambda image: image // 3,
        lambda image: np.repeat(np.repeat(image, 8, 0), 8, 1),
        lambda image: transform.rotate(image, 10, center=(225, 122)).astype(np.float32),
    ],
    ids=["original", "dark", "large", "tilted"],
)
def test_astronauts_face_is_detected(edit_image):
    detected = faces.detect_faces(edit_image(data.astronaut()))
    largest = max(detected, key=lambda face: face.size)
    assert np.abs(largest.center - NOSE).max() < 0.04
    assert 0.15 < largest.size[1] < 0.25


@pytest.mark.parametrize("name", ["coffee", "rocket", "hubble_deep_field"])
def test_image_without_people_has_no_face(name):
    assert faces.detect_faces(getattr(data, name)()) == []


def test_image_thinner_than_the_cascades_window_has_no_face():
    assert faces.detect_faces(create_scene(16, 900)) == []


def test_smaller_face_has_higher_weight_and_weights_end_near_it():
    large = faces.Face((0.5, 0.25), (0.4, 0.2))
    small = faces.Face((0.5, 0.8), (0.1, 0.05))
    weights = faces.compute_face_weights([large, small], (100, 200))[..., 0]
    assert weights[50, 160] == pytest.approx(4 * weights[50, 50])
    assert weights[:, 80:150].max() == weights[:15].max() == 0


def compute_detail_change(result, content_image, region):
    return np.abs(np.diff((result.image - content_image)[region], axis=0)).mean()


def test_face_weight_preserves_the_face_and_0_disables_it(fast_settings):
    content_image = jaxcnn.load_image(data.astronaut()[:256, 96:352])
    settings = fast_settings | {"steps": 15}
    small_image = jaxcnn.stylize(content_image, content_image, **settings | {"steps": 0}).image
    with_faces, without_faces = (
        compute_detail_change(
            jaxcnn.stylize(content_image, create_scene(32, 32, 2), face_weight=weight, **settings),
            small_image,
            np.s_[12:19, 13:19],
        )
        for weight in (10, 0)
    )
    assert with_faces < 0.7 * without_faces


def test_protect_preserves_details_but_not_colors(fast_settings):
    content_image = create_scene(32, 32)
    mask = np.zeros((32, 32), np.float32)
    mask[:, :16] = 1
    settings = fast_settings | {"steps": 15}
    plain, protected = (
        jaxcnn.stylize(content_image, create_scene(32, 32, 2), protect=protect, **settings)
        for protect in (None, mask)
    )
    left = np.s_[:, :14]
    assert compute_detail_change(protected, content_image, left) < 0.85 * compute_detail_change(
        plain, content_image, left
    )
    assert np.abs(protected.image - content_image)[left].mean() > 0.02
    assert protected.settings["fingerprint"] != plain.settings["fingerprint"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"style": create_scene(32, 32), "protect": np.ones((8, 32))}, "aspect ratio"),
        ({"style": create_scene(32, 32), "config": "tutorial"}, "requires relative scaling"),
        ({"model": "generator.pth"}, "not to a trained model"),
    ],
)
def test_invalid_protect_mask_is_rejected(arguments, message):
    with pytest.raises(jaxcnn.JaxcnnError, match=message):
        jaxcnn.stylize(create_scene(32, 32), **{"protect": np.ones((32, 32))} | arguments)
