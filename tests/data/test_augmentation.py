from functools import partial

import jax
import numpy as np
import pytest
from skimage import color, transform

import jaxcnn
from jaxcnn.classify.config import Augmentation
from jaxcnn.data.augmentation import rotate_hue, warp_image
from tests.support import assert_close, create_scene

KEY = jax.random.key(0)
IMAGE = create_scene(12, 16)
AMOUNTS = dict.fromkeys(Augmentation.model_fields, 0.3) | {"flip": "both", "shift": 2, "rotate": 30}
AMOUNTS["cutout"] = 4


def augment_copies(count=200, image=IMAGE, key=KEY, **settings):
    return np.asarray(jax.jit(partial(jaxcnn.augment, **settings))(key, np.stack([image] * count)))


@pytest.mark.parametrize("name", AMOUNTS)
def test_each_augmentation_is_random_and_deterministic_per_key(name):
    augment = jax.jit(partial(jaxcnn.augment, **{name: AMOUNTS[name]}))
    images = np.stack([IMAGE] * 8)
    first, repeated, other = (augment(jax.random.key(seed), images) for seed in (0, 0, 1))
    assert first.shape == images.shape and first.min() >= 0 and first.max() <= 1
    np.testing.assert_array_equal(first, repeated)
    assert not np.allclose(first, other, atol=1e-4)
    assert not np.allclose(first, first[0], atol=1e-4)


def test_augment_is_identity_by_default():
    np.testing.assert_array_equal(augment_copies(1)[0], IMAGE)


def test_flip_is_random_or_follows_parities():
    is_flipped = [
        np.array_equal(image, IMAGE[:, ::-1]) for image in augment_copies(flip="horizontal")
    ]
    assert 0.4 < np.mean(is_flipped) < 0.6
    alternate = jaxcnn.augment(KEY, np.stack([IMAGE] * 2), np.array([0, 1]), flip="alternate")
    np.testing.assert_array_equal(alternate, [IMAGE, IMAGE[:, ::-1]])


def test_shift_produces_all_crops_of_reflect_padded_image():
    padded = np.pad(IMAGE, ((1, 1), (1, 1), (0, 0)), mode="reflect")
    crops = {padded[i : i + 12, j : j + 16].tobytes() for i in range(3) for j in range(3)}
    assert {image.tobytes() for image in augment_copies(shift=1)} == crops


def test_rotation_and_scaling_match_scikit_image():
    rotated = transform.rotate(IMAGE, 25, order=0, mode="reflect")
    assert_close(warp_image(IMAGE, 25, 1, np.zeros(2)), rotated)
    doubled = transform.rescale(IMAGE, 2, order=0, channel_axis=2, mode="reflect")
    assert_close(warp_image(IMAGE, 0, 2, np.array([1, -2])), doubled[8:20, 4:20])


def test_crop_stays_inside_image_and_within_maximum_fraction():
    ramp = np.broadcast_to(np.linspace(0, 1, 40, dtype=np.float32)[:, None], (40, 40, 3))
    rows = augment_copies(image=ramp, crop=0.4)[:, 0, :, 0]
    assert (np.diff(rows) >= 0).all()  # Reflection beyond the border would reverse the ramp.
    assert np.ptp(rows, axis=1).min() == pytest.approx(0.6, abs=1 / 39)  # within one pixel


def test_hue_rotation_matches_scikit_image():
    for turns in (1 / 3, 0.1, -0.25):
        hsv_difference = color.rgb2hsv(np.asarray(rotate_hue(IMAGE, turns))) - color.rgb2hsv(IMAGE)
        assert abs((hsv_difference[..., 0] - turns + 0.5) % 1 - 0.5).max() < 0.01


def test_brightness_contrast_and_noise_have_configured_magnitudes():
    image = 0.3 + 0.4 * IMAGE
    for factors in (
        augment_copies(image=image, brightness=0.2).mean((1, 2, 3)) / image.mean(),
        augment_copies(image=image, contrast=0.2).std((1, 2, 3)) / image.std(),
    ):
        assert (factors.min(), factors.max()) == pytest.approx((0.8, 1.2), abs=0.015)
    assert (augment_copies(image=image, noise=0.05) - image).std() == pytest.approx(0.05, rel=0.02)


@pytest.mark.parametrize("width", [3, 8, 20])
def test_cutout_covers_one_square_within_each_image(width):
    images = np.ones((400, 8, 10, 3), np.float32)
    is_covered = np.asarray(jaxcnn.augment(jax.random.key(0), images, cutout=width))[..., 0] == 0.5
    rows, columns = is_covered.any(2), is_covered.any(1)
    assert (is_covered == rows[:, :, None] & columns[:, None]).all()
    assert set(rows.sum(1)) == {min(width, 8)}
    assert set(columns.sum(1)) == {min(width, 10)}
    assert is_covered.any(0).all()
