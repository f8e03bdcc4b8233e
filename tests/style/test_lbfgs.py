"""L-BFGS, compared with dense BFGS in NumPy and with problems whose solutions are known."""

import functools

import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.signal

from jaxcnn.style.optimization.lbfgs import create_lbfgs, limit_local_update
from tests.support import assert_close

SHAPE = (6, 7, 3)
DIMENSION = np.prod(SHAPE)
FIRST_STEP_SIZE = 0.02
HISTORY_SIZE = 4

OPTIMIZER = create_lbfgs(FIRST_STEP_SIZE, HISTORY_SIZE)
compute_update = jax.jit(OPTIMIZER.update)


def compute_updates(images, gradients):
    """Pass each image and its gradient to one optimizer in sequence, and return the updates."""
    state = OPTIMIZER.init(np.float32(images[0]))
    updates = []
    for image, gradient in zip(images, gradients, strict=True):
        update, state = compute_update(np.float32(gradient), state, np.float32(image))
        updates.append(np.asarray(update))
    return updates


@functools.cache
def create_hessian():
    """Return a dense symmetric matrix with eigenvalues from 1 to 100."""
    eigenvectors, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(DIMENSION, DIMENSION)))
    return eigenvectors * np.geomspace(1, 100, DIMENSION) @ eigenvectors.T


def apply_hessian(image):
    return (create_hessian() @ image.ravel()).reshape(SHAPE)


def sample_quadratic(count):
    """Return `count` images strictly inside the bounds, and a convex quadratic's gradients."""
    images = np.random.default_rng(1).uniform(0.1, 0.9, (count, *SHAPE))
    return images, np.stack([apply_hessian(image - 0.5) for image in images])


def compute_pairs(images, gradients):
    """Return the (parameter delta, gradient delta) pairs of consecutive images, oldest first."""
    return list(zip(np.diff(images, axis=0), np.diff(gradients, axis=0), strict=True))


def create_dense_preconditioner(pairs):
    """Return the low-pass filter as a matrix, scaled by the curvature of the last three pairs."""
    height, width, channel_count = SHAPE
    dft = np.kron(scipy.linalg.dft(height, "sqrtn"), scipy.linalg.dft(width, "sqrtn"))
    frequencies = np.hypot.outer(np.fft.fftfreq(height), np.fft.fftfreq(width)).ravel()
    low_pass_filter = (dft.conj().T / (1 + 6 * frequencies) ** 2 @ dft).real
    gains = np.ones(height * width)
    if pairs:
        curvature = sum(y**2 / np.vdot(s, y) for s, y in pairs[-3:]).sum(2)
        local_curvature = scipy.signal.convolve2d(curvature, np.ones((5, 5)), "same").ravel()
        gains = (local_curvature / local_curvature.mean() + 0.05) ** -0.25
    return np.kron(np.outer(gains, gains) * low_pass_filter, np.eye(channel_count))


def compute_dense_update(pairs, gradient):
    """Return the BFGS update from a dense inverse Hessian (Nocedal and Wright, equation 6.17)."""
    inverse_hessian = create_dense_preconditioner(pairs)
    flat_pairs = [(s.ravel(), y.ravel()) for s, y in pairs]
    if flat_pairs:
        s, y = flat_pairs[-1]
        inverse_hessian *= s @ y / (y @ inverse_hessian @ y)
    else:
        direction = inverse_hessian @ gradient.ravel()
        inverse_hessian *= FIRST_STEP_SIZE / np.sqrt(np.mean(direction**2))
    for s, y in flat_pairs:
        projection = np.eye(DIMENSION) - np.outer(s, y) / (s @ y)
        inverse_hessian = projection @ inverse_hessian @ projection.T + np.outer(s, s) / (s @ y)
    return -(inverse_hessian @ gradient.ravel()).reshape(SHAPE)


@pytest.mark.parametrize("gradient_scale", [1e-24, 1, 1e12])
def test_first_update_descends_with_first_step_size_at_any_gradient_scale(gradient_scale):
    images, gradients = sample_quadratic(1)
    (update,) = compute_updates(images, gradient_scale * gradients)
    assert np.sqrt(np.mean(update**2)) == pytest.approx(FIRST_STEP_SIZE, rel=1e-4)
    assert np.vdot(update, gradients[0]) < 0


def test_zero_gradient_gives_zero_update():
    images, gradients = sample_quadratic(2)
    np.testing.assert_array_equal(compute_updates(images, 0 * gradients), 0)


def test_updates_match_dense_bfgs_before_and_after_ring_buffer_wraps_around():
    images, gradients = sample_quadratic(3 * HISTORY_SIZE)
    pairs = compute_pairs(images, gradients)
    for pair_count, update in enumerate(compute_updates(images, gradients)):
        expected = compute_dense_update(pairs[:pair_count][-HISTORY_SIZE:], gradients[pair_count])
        assert_close(update, expected)


@pytest.mark.parametrize("pair_count", [1, HISTORY_SIZE, HISTORY_SIZE + 2])
def test_newest_pair_satisfies_secant_equation(pair_count):
    images, gradients = sample_quadratic(pair_count + 1)
    # The last gradient then equals the newest gradient delta y, so the update is -H y = -s.
    gradients = gradients - gradients[-2]
    assert_close(compute_updates(images, gradients)[-1], images[-2] - images[-1])


@pytest.mark.parametrize("pair_count", [0, 2, HISTORY_SIZE + 1])
@pytest.mark.parametrize("curvature", ["negative", "zero"])
def test_pair_without_positive_curvature_is_skipped(curvature, pair_count):
    images, gradients = sample_quadratic(pair_count + 3)
    index = pair_count + 1
    if curvature == "zero":  # A rejected step repeats the image and its gradient.
        images[index] = images[index - 1]
        gradients[index] = gradients[index - 1]
    else:
        gradients[index] = gradients[index - 1] - (images[index] - images[index - 1])
    gradients[-1] = gradients[index] + apply_hessian(images[-1] - images[index])
    *earlier_pairs, _, next_pair = compute_pairs(images, gradients)

    *_, update, next_update = compute_updates(images, gradients)
    # In a full buffer, the skipped pair evicts the oldest one, whose slot the next pair takes.
    retained_pairs = earlier_pairs[-(HISTORY_SIZE - 1) :]
    assert_close(update, compute_dense_update(retained_pairs, gradients[index]))
    assert_close(next_update, compute_dense_update([*retained_pairs, next_pair], gradients[-1]))


def test_pixel_at_bound_is_fixed_only_if_descent_direction_leaves_bounds():
    images, gradients = sample_quadratic(3)
    images[-1, 0, :4, 0] = [0, 1, 0, 1]
    gradients[-1, 0, :4, 0] = [5, -5, -5, 5]
    is_free = np.ones(SHAPE, bool)
    is_free[0, :2, 0] = False

    update = compute_updates(images, gradients)[-1]
    np.testing.assert_array_equal(update != 0, is_free)
    expected = compute_dense_update(compute_pairs(images, gradients), gradients[-1] * is_free)
    assert_close(update, expected * is_free)


@pytest.mark.parametrize("bound_fraction", [0, 0.2])
def test_projected_iteration_converges_to_minimizer_of_bounded_quadratic(bound_fraction):
    rng = np.random.default_rng(2)
    # The gradient at `minimizer` is 0 where it is free and points inward at each active bound.
    # These are the Karush-Kuhn-Tucker conditions, which are sufficient for a convex problem.
    is_at_bound = rng.random(SHAPE) < bound_fraction
    minimizer = np.where(is_at_bound, rng.integers(2, size=SHAPE), rng.uniform(0.1, 0.9, SHAPE))
    gradient_at_minimizer = is_at_bound * (1 - 2 * minimizer)

    def compute_loss(image):
        error = image - minimizer
        return np.vdot(error, apply_hessian(error) / 2 + gradient_at_minimizer)

    image = np.full(SHAPE, 0.5, np.float32)
    state = OPTIMIZER.init(image)
    step_scale = 1
    for _ in range(150):
        gradient = apply_hessian(image - minimizer) + gradient_at_minimizer
        update, state = compute_update(np.float32(gradient), state, image)
        candidate_image = np.clip(image + step_scale * np.asarray(update), 0, 1)
        if compute_loss(candidate_image) <= compute_loss(image):
            image = candidate_image
            step_scale = 1
        else:
            step_scale /= 3
    np.testing.assert_allclose(image, minimizer, atol=1e-4)
    np.testing.assert_array_equal(image[is_at_bound], minimizer[is_at_bound])


def test_limit_reduces_only_the_areas_with_outsized_updates():
    update = np.random.default_rng(0).choice([-0.01, 0.01], (64, 64, 3)).astype(np.float32)
    update[30:36, 30:36] *= 10
    limited = np.asarray(limit_local_update(update, None))
    np.testing.assert_array_equal(limited[:24], update[:24])
    assert np.abs(limited[32:34, 32:34]).max() < 1.5 * np.sqrt(np.mean(update**2))
    assert (np.sign(limited) == np.sign(update)).all()
