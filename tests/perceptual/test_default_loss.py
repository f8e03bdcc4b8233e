"""The default style loss, compared with an independent PyTorch implementation."""

import jax
import numpy as np
import pytest

import jaxcnn
from jaxcnn.perceptual.structure import StructureTargets, compute_structure_error
from jaxcnn.style.buckets import Bucket
from tests.support import assert_close, convert_from_torch, convert_to_torch, create_scene
from torch_reference import default_loss

TERM_NAMES = ("content", "style", "smoothness")
CONTENT_IMAGE = create_scene(35, 50, 0)
STYLE_IMAGE = create_scene(40, 33, 1)
# With this noise, the total variation and both speckle penalties contribute to `smoothness`.
NOISE = np.random.default_rng(0).normal(0, 0.15, CONTENT_IMAGE.shape).astype(np.float32)
IMAGE = (create_scene(35, 50, 2) + NOISE).clip(0, 1)


@pytest.fixture(scope="module")
def evaluate_weighted_terms(vgg):
    """Return a function from a weight per term to (weighted pixel gradient, terms)."""
    objective = jaxcnn.make_objective(vgg, CONTENT_IMAGE, STYLE_IMAGE)

    def compute_weighted_sum(image, objective, term_weights):
        terms = jaxcnn.perceptual_loss(image, objective)
        return sum(term_weights[name] * getattr(terms, name) for name in TERM_NAMES), terms

    compute_gradient = jax.jit(jax.grad(compute_weighted_sum, has_aux=True))
    return lambda term_weights: compute_gradient(IMAGE, objective, term_weights)


@pytest.fixture(scope="module")
def compute_expected_terms(torch_vgg):
    return default_loss.create_loss_function(
        torch_vgg, convert_to_torch(CONTENT_IMAGE), convert_to_torch(STYLE_IMAGE)
    )


@pytest.mark.parametrize("name", [*TERM_NAMES, "total"])
def test_default_loss_and_pixel_gradient_match_pytorch(
    name, evaluate_weighted_terms, compute_expected_terms
):
    term_weights = {term_name: float(name in (term_name, "total")) for term_name in TERM_NAMES}
    gradient, terms = evaluate_weighted_terms(term_weights)

    torch_image = convert_to_torch(IMAGE).requires_grad_()
    expected_terms = compute_expected_terms(torch_image)
    expected = sum(expected_terms) if name == "total" else getattr(expected_terms, name)
    expected.backward()
    assert expected > 0
    assert float(getattr(terms, name)) == pytest.approx(expected.item(), rel=5e-5)
    assert_close(gradient, convert_from_torch(torch_image.grad)[0], 1e-4)


@pytest.mark.parametrize("size", [(97, 110), (17, 40)])
def test_structure_term_of_padded_image_matches_pytorch(size):
    image, content_image = (create_scene(*size, seed) for seed in (2, 3))
    detail_weights = 3 * create_scene(*size, 1)[..., :1]
    bucket = Bucket(size, padded_size=(112, 128))
    targets = StructureTargets(bucket.pad(content_image), 5.0, bucket.pad(detail_weights))
    compute_gradient = jax.jit(jax.value_and_grad(compute_structure_error))
    actual, gradient = compute_gradient(bucket.pad(image), targets, bucket.valid_size)

    torch_image = convert_to_torch(image).requires_grad_()
    expected = default_loss.compute_structure_loss(
        torch_image, convert_to_torch(content_image), convert_to_torch(detail_weights)
    )
    expected.backward()
    assert float(actual) == pytest.approx(expected.item(), rel=5e-5)
    assert_close(gradient, bucket.pad(convert_from_torch(torch_image.grad)[0]), 1e-4)
