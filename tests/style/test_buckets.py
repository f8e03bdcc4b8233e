"""Padding and transposition, which must not change a result and must save compilations."""

import jax
import numpy as np
import pytest

import jaxcnn
from jaxcnn import StyleConfig
from jaxcnn.style.buckets import select_bucket, transpose_kernels
from tests.support import assert_close, create_scene, record_compilations

CPU_BACKEND = jaxcnn.select_backend("cpu", "float32")


def test_crop_inverts_pad_for_any_size():
    rng = np.random.default_rng(0)
    for height, width in rng.integers(1, 700, (40, 2)).tolist():
        bucket = select_bucket((height, width), StyleConfig(), CPU_BACKEND)
        image = rng.random((height, width, 1))
        padded = bucket.pad(image)
        assert padded.shape[:2] == (bucket.padded_size or (height, width))
        assert padded.sum() == pytest.approx(image.sum())
        np.testing.assert_array_equal(bucket.crop(padded), image)


@pytest.mark.parametrize(
    ("backend_name", "is_single_pass", "expected_heights"),
    [
        ("cpu", False, {256, 288, 352, 384, 512}),
        ("cpu", True, {256, 384, 512}),
        ("accelerator", False, {256, 384, 512}),
    ],
)
def test_aspect_ratios_up_to_2_share_a_few_buckets(backend_name, is_single_pass, expected_heights):
    backend = jaxcnn.select_backend(backend_name)
    padded_sizes = {
        select_bucket(size, StyleConfig(), backend, is_single_pass=is_single_pass).padded_size
        for length in range(256, 513)
        for size in ((length, 512), (512, length))
    }
    assert padded_sizes == {(height, 512) for height in expected_heights}


def test_padding_never_causes_tiling():
    assert select_bucket((525, 700), StyleConfig(), CPU_BACKEND).padded_size == (528, 704)
    assert select_bucket((768, 1024), StyleConfig(), CPU_BACKEND).padded_size is None


@pytest.mark.parametrize(("pooling", "padding"), [("max", "edge"), ("average", "zeros")])
def test_padded_and_transposed_features_equal_plain_ones(vgg, pooling, padding):
    model = jaxcnn.VGGFeatures(("conv1_2", "relu2_1", "relu3_1"), pooling=pooling, padding=padding)
    apply_model = jax.jit(model.apply)
    image = create_scene(27, 19)
    bucket = select_bucket((27, 19), StyleConfig(), CPU_BACKEND)
    padded_features = apply_model(transpose_kernels(vgg), bucket.pad(image), bucket.valid_size)
    for layer, expected in apply_model(vgg, image).items():
        actual = np.array(padded_features[layer]).swapaxes(0, 1)
        valid_region = np.s_[: expected.shape[0], : expected.shape[1]]
        assert_close(actual[valid_region], expected)
        actual[valid_region] = 0
        assert not actual.any()


@pytest.mark.parametrize(
    ("size", "settings"),
    [
        ((21, 31), {}),
        ((32, 23), {"mask": create_scene(32, 23, 3), "strength": 0.5}),
        ((27, 32), {"optimizer": "adam", "scaling": "gatys", "smoothness": 0}),
    ],
)
def test_result_equals_that_of_unpadded_backend(fast_settings, size, settings):
    settings = fast_settings | settings | {"size": "full", "steps": 3, "precision": "float32"}
    actual, expected = (
        jaxcnn.stylize(create_scene(*size), create_scene(37, 26, 1), backend=backend, **settings)
        for backend in ("cpu", "reference")
    )
    for actual_row, expected_row in zip(actual.history, expected.history, strict=True):
        assert actual_row == pytest.approx(expected_row, rel=1e-3)
    assert_close(actual.image, expected.image, 1e-3)


def test_new_content_and_style_shapes_compile_nothing(fast_settings):
    jaxcnn.stylize(create_scene(24, 32), create_scene(30, 30, 1), **fast_settings)
    with record_compilations() as compilations:
        for index, length in enumerate(range(17, 33, 3)):
            content_size = (length, 32) if index % 2 else (32, length)
            style_image = create_scene(40 + 2 * index, 45, 1)
            result = jaxcnn.stylize(create_scene(*content_size), style_image, **fast_settings)
            assert result.image.shape[:2] == content_size
    assert compilations == []
