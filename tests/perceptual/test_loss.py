import json

import jax
import numpy as np
import pytest
import torch

import jaxcnn
from jaxcnn import StyleConfig
from jaxcnn.perceptual.whitening import compute_damping_matrices
from tests.support import (
    SHALLOW_SETTINGS,
    assert_close,
    convert_from_torch,
    convert_to_torch,
    create_scene,
)
from torch_reference import tutorial_loss

CONTENT_IMAGE = create_scene(35, 50, 0)
STYLE_IMAGE = create_scene(40, 33, 1)
IMAGE = create_scene(35, 50, 2)


@jax.jit
def compute_terms_and_gradient(image, objective):
    terms, apply_vjp = jax.vjp(lambda x: jaxcnn.perceptual_loss(x, objective), image)
    (gradient,) = apply_vjp(jax.tree.map(jax.numpy.ones_like, terms))
    return terms, gradient


def test_tutorial_loss_and_pixel_gradient_match_pytorch(torch_vgg, vgg):
    config = StyleConfig.load("tutorial")
    objective = jaxcnn.make_objective(vgg, CONTENT_IMAGE, STYLE_IMAGE, config)
    terms, gradient = compute_terms_and_gradient(IMAGE, objective)

    features, _ = tutorial_loss.extract_features(torch_vgg, convert_to_torch(CONTENT_IMAGE))
    _, grams = tutorial_loss.extract_features(torch_vgg, convert_to_torch(STYLE_IMAGE))
    image = convert_to_torch(IMAGE).requires_grad_()
    expected_content, expected_style = tutorial_loss.compute_loss_terms(
        torch_vgg, image, features, grams
    )
    (expected_content + expected_style).backward()
    assert terms.content == pytest.approx(expected_content.item(), rel=2e-5)
    assert terms.style == pytest.approx(expected_style.item(), rel=2e-5)
    assert terms.smoothness == 0
    assert_close(gradient, convert_from_torch(image.grad)[0], 1e-4)


def test_damping_changes_the_gradient_but_not_the_loss(torch_vgg, vgg):
    config = StyleConfig.load("tutorial", content_weight=0, style_layers="conv1_1")
    exact = jaxcnn.make_objective(vgg, CONTENT_IMAGE, STYLE_IMAGE, config)
    damped = exact._replace(damping_matrices=compute_damping_matrices(exact.style_targets, 100))
    terms, gradient = compute_terms_and_gradient(IMAGE, damped)
    assert terms.style == pytest.approx(compute_terms_and_gradient(IMAGE, exact)[0].style)

    def compute_gram(image):
        features = torch_vgg[0](image)[0].flatten(1).double()
        return features @ features.T / features.shape[1]

    image = convert_to_torch(IMAGE).requires_grad_()
    target = compute_gram(convert_to_torch(STYLE_IMAGE))
    eigenvalues, eigenvectors = torch.linalg.eigh(target)
    gains = (1 + 100 * eigenvalues / target.norm()).rsqrt()
    errors = (eigenvectors.T @ (compute_gram(image) - target) @ eigenvectors).square()
    (1e6 / len(target) ** 2 * (gains.outer(gains) * errors).mean()).backward()
    assert_close(gradient, convert_from_torch(image.grad)[0], 1e-3)


def test_classic_loss_matches_gatys_formula(torch_vgg, vgg):
    config = StyleConfig.load(
        "classic",
        normalize=False,
        content_layers={"conv1_1": 1, "conv2_1": 3},
        style_layers={"conv1_1": 2, "conv2_1": 3},
        content_weight=5,
        style_weight=7,
    )
    style_image = STYLE_IMAGE[:35, :30]
    objective = jaxcnn.make_objective(vgg, CONTENT_IMAGE, style_image, config)

    def extract_features(image, module_count):
        return torch_vgg[:module_count](convert_to_torch(image))[0].flatten(1).double()

    expected_content = 0
    expected_style = 0
    for module_count, content_fraction, style_fraction in ((1, 1 / 4, 2 / 5), (6, 3 / 4, 3 / 5)):
        features = extract_features(IMAGE, module_count)
        content_features = extract_features(CONTENT_IMAGE, module_count)
        style_features = extract_features(style_image, module_count)
        channel_count, position_count = features.shape
        # Rescale the Gram matrix of the style image to the position count of `features`.
        target_gram = style_features @ style_features.T * position_count / style_features.shape[1]
        content_error = torch.mean((features - content_features) ** 2).item()
        gram_error = torch.sum((features @ features.T - target_gram) ** 2).item()
        expected_content += content_fraction * content_error
        expected_style += style_fraction * gram_error / (4 * channel_count**2 * position_count**2)
    terms = jax.jit(jaxcnn.perceptual_loss)(IMAGE, objective)
    assert terms.content == pytest.approx(5 * expected_content, rel=2e-5)
    assert terms.style == pytest.approx(7 * expected_style, rel=2e-5)


def test_each_default_term_is_zero_only_at_its_target(vgg):
    objective = jaxcnn.make_objective(
        vgg, CONTENT_IMAGE, IMAGE, StyleConfig.load(**SHALLOW_SETTINGS)
    )
    terms_at_content, _ = compute_terms_and_gradient(CONTENT_IMAGE, objective)
    terms_at_style, _ = compute_terms_and_gradient(IMAGE, objective)
    assert terms_at_content.content < 1e-6 * terms_at_style.content
    assert terms_at_style.style < 1e-6 * terms_at_content.style


def test_default_gradient_matches_finite_difference(vgg):
    objective = jaxcnn.make_objective(
        vgg, CONTENT_IMAGE, IMAGE, StyleConfig.load(**SHALLOW_SETTINGS)
    )
    image = create_scene(35, 50, 3)
    _, gradient = compute_terms_and_gradient(image, objective)
    perturbation = 0.01 * gradient / np.linalg.norm(gradient)
    forward_terms, _ = compute_terms_and_gradient(image + perturbation, objective)
    backward_terms, _ = compute_terms_and_gradient(image - perturbation, objective)
    central_difference = (forward_terms.total - backward_terms.total) / 2
    assert central_difference == pytest.approx(float(np.sum(gradient * perturbation)), rel=0.01)


def test_default_terms_are_invariant_to_activation_scale(vgg):
    """This invariance gives `strength` the same meaning for every network."""
    scaled_params = dict(vgg["params"])
    scaled_params["conv1_1"] = jax.tree.map(lambda x: 8 * x, scaled_params["conv1_1"])
    for layer in ("conv1_2", "conv2_1"):
        scaled_params[layer] = scaled_params[layer] | {"bias": 8 * scaled_params[layer]["bias"]}
    config = StyleConfig.load(**SHALLOW_SETTINGS)

    def compute_terms(variables):
        objective = jaxcnn.make_objective(variables, CONTENT_IMAGE, IMAGE, config)
        terms, _ = compute_terms_and_gradient(create_scene(35, 50, 3), objective)
        return terms

    expected = compute_terms(vgg)
    assert_close(compute_terms({"params": scaled_params}), expected, 1e-4)


def test_objective_and_loss_work_under_jit_vmap_and_grad(vgg):
    config = StyleConfig.load(**SHALLOW_SETTINGS)

    def compute_loss(image, content_image, variables):
        objective = jaxcnn.make_objective(variables, content_image, IMAGE, config)
        return jaxcnn.perceptual_loss(image, objective).total

    images = np.stack([IMAGE, create_scene(35, 50, 3)])
    content_images = np.stack([CONTENT_IMAGE, IMAGE])
    compute_gradients = jax.jit(jax.vmap(jax.grad(compute_loss), (0, 0, None)))
    gradients = compute_gradients(images, content_images, vgg)
    for image, content_image, gradient in zip(images, content_images, gradients, strict=True):
        objective = jaxcnn.make_objective(vgg, content_image, IMAGE, config)
        _, expected_gradient = compute_terms_and_gradient(image, objective)
        assert_close(gradient, expected_gradient, 1e-3)


def test_gram_and_its_gradient_match_pytorch():
    features = np.random.default_rng(0).random((2, 5, 7, 4))
    cotangent = np.random.default_rng(0).random((2, 4, 4))
    torch_features = torch.tensor(features, requires_grad=True)
    expected = torch.einsum("nhwc,nhwd->ncd", torch_features, torch_features) / 35
    expected.backward(torch.tensor(cotangent))
    actual, apply_vjp = jax.vjp(jaxcnn.gram, features.astype(np.float32))
    assert_close(actual, expected.detach())
    assert_close(apply_vjp(cotangent.astype(np.float32))[0], torch_features.grad)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("auto", 0.02)])
def test_tutorial_recipe_matches_pytorch_on_real_images(real_data_directory, precision, tolerance):
    directory = real_data_directory / "pair512"
    expected = json.loads((directory / "expected.json").read_text())["steps"]
    steps = 50 if precision == "auto" else 1
    with jax.default_matmul_precision(None):
        result = jaxcnn.stylize(
            directory / "content.png",
            directory / "style.png",
            "tutorial",
            precision=precision,
            steps=steps,
        )
    for step in (0, 1):
        for term, value in expected[str(step)].items():
            assert result.history[step][term] == pytest.approx(value, rel=tolerance, abs=1e-4)
    if steps == 50:
        assert result.history[49]["total"] <= 1.15 * sum(expected["49"].values())
