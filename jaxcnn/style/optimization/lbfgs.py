"""L-BFGS for images: bounded to [0, 1], preconditioned, and without a line search.

`optax.lbfgs` supports neither the bounds nor the preconditioner.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from jaxcnn import ops
from jaxcnn.perceptual.statistics import Image

_CORNER_FREQUENCY = 1 / 6  # In cycles per pixel.
_MAX_LOCAL_UPDATE_RATIO = 1.3


class LbfgsState(NamedTuple):
    """The state of L-BFGS. Checkpoint files depend on the order of the fields."""

    image: Image
    gradient: Image
    # The next three fields are ring buffers, with the newest pair at index `pair_count - 1`.
    param_deltas: Float[Array, "history h w 3"]
    gradient_deltas: Float[Array, "history h w 3"]
    inverse_curvatures: Float[Array, " history"]  # 0 marks an empty slot.
    pair_count: Array
    inverse_hessian_scale: Array  # It scales the initial estimate, and is 0 until there is a pair.


def _compute_filter_gain(row_frequencies: Array, column_frequencies: Array) -> Array:
    return (1 + jnp.hypot(row_frequencies[:, None], column_frequencies) / _CORNER_FREQUENCY) ** -2


def _create_hartley_basis(padded_length: int, length: Array) -> tuple[Array, Array]:
    """Return the orthonormal Hartley transform of `length` points, and its frequencies.

    Unlike an FFT's length, `length` may be traced. The matrix is zero beyond it.
    """
    indices = jnp.arange(padded_length)
    angles = 2 * jnp.pi / length * (jnp.outer(indices, indices) % length)
    is_valid = indices < length
    basis = jnp.sin(angles + jnp.pi / 4) * jnp.sqrt(2 / length) * jnp.outer(is_valid, is_valid)
    return basis, jnp.minimum(indices, length - indices) / length


def _apply_low_pass_filter(gradient: Image, valid_size: ops.ValidSize | None) -> Image:
    height, width, _ = gradient.shape
    if valid_size is not None:
        # The gain is even in each frequency, so the Hartley and Fourier transforms are equivalent.
        row_basis, row_frequencies = _create_hartley_basis(height, valid_size[0])
        column_basis, column_frequencies = _create_hartley_basis(width, valid_size[1])
        spectrum = row_basis @ jnp.moveaxis(gradient, 2, 0) @ column_basis
        spectrum *= _compute_filter_gain(row_frequencies, column_frequencies)
        return jnp.moveaxis(row_basis @ spectrum @ column_basis, 0, 2)
    gain = _compute_filter_gain(jnp.fft.fftfreq(height), jnp.fft.rfftfreq(width))

    def filter_channel(channel: Array) -> Array:
        return jnp.fft.irfft2(jnp.fft.rfft2(channel) * gain, (height, width))

    filtered_channels = jax.lax.map(filter_channel, jnp.moveaxis(gradient, 2, 0))
    return jnp.moveaxis(filtered_channels, 0, 2)


def _compute_mean(x: Array, valid_size: ops.ValidSize | None) -> Array:
    position_count = ops.get_valid_size(x, valid_size).prod()
    return ops.mask_padding(x, valid_size).sum() / position_count / x.shape[2]


def _sum_neighborhoods(x: Image) -> Float[Array, "h w 1"]:
    return jax.lax.reduce_window(x.sum(2), 0.0, jax.lax.add, (5, 5), (1, 1), "SAME")[..., None]


def limit_local_update(update: Image, valid_size: ops.ValidSize | None) -> Image:
    """Scale down `update` wherever its local root mean square far exceeds that of the image.

    The style gradient grows with the activations. An upsampled image lacks fine texture, so its
    few areas of high contrast would otherwise take most of each step and turn into speckles.
    """
    energy = _sum_neighborhoods(jnp.square(update))
    max_energy = _MAX_LOCAL_UPDATE_RATIO**2 * _compute_mean(energy, valid_size)
    return update * jnp.sqrt(jnp.minimum(1, max_energy / (energy + 1e-30)))


def _precondition_gradient(
    state: LbfgsState, gradient: Image, valid_size: ops.ValidSize | None
) -> Image:
    """Emphasize low frequencies, and the pixels at which the recent curvature was lowest."""
    history_size = len(state.param_deltas)
    recent_indices = [(state.pair_count - age) % history_size for age in (1, 2, 3)]
    pixel_curvature = sum(
        state.gradient_deltas[index] ** 2 * state.inverse_curvatures[index]
        for index in recent_indices
    )
    local_curvature = _sum_neighborhoods(jnp.asarray(pixel_curvature))
    relative_curvature = local_curvature / (_compute_mean(local_curvature, valid_size) + 1e-30)
    gain = jax.lax.rsqrt(jnp.sqrt(relative_curvature + 0.05))
    return gain * _apply_low_pass_filter(gain * gradient, valid_size)


def _compute_inner_product(left: Array, right: Array) -> Array:
    return jnp.sum(left * right)


def _update_history(
    state: LbfgsState, image: Image, gradient: Image, valid_size: ops.ValidSize | None
) -> LbfgsState:
    """Add the pair of deltas that leads from `state` to `image` and `gradient`.

    The pair counts only if its curvature is positive, which keeps the Hessian estimate positive
    definite.
    """
    param_delta = image - state.image
    gradient_delta = gradient - state.gradient
    curvature = _compute_inner_product(param_delta, gradient_delta)
    is_valid = curvature > 1e-30
    index = state.pair_count % len(state.param_deltas)
    inverse_curvature = jnp.where(is_valid, 1 / curvature, 0)
    state = state._replace(
        image=image,
        gradient=gradient,
        param_deltas=state.param_deltas.at[index].set(param_delta),
        gradient_deltas=state.gradient_deltas.at[index].set(gradient_delta),
        inverse_curvatures=state.inverse_curvatures.at[index].set(inverse_curvature),
        pair_count=state.pair_count + is_valid,
    )
    preconditioned_delta = _precondition_gradient(state, gradient_delta, valid_size)
    scale = curvature / _compute_inner_product(gradient_delta, preconditioned_delta)
    scale = jnp.where(is_valid, scale, state.inverse_hessian_scale)
    return state._replace(inverse_hessian_scale=scale)


def _apply_inverse_hessian(
    state: LbfgsState, gradient: Image, first_step_size: Array, valid_size: ops.ValidSize | None
) -> Image:
    """Run the two-loop recursion, in the notation of Nocedal and Wright, algorithm 7.4."""
    history_size = len(state.param_deltas)
    indices_oldest_first = (state.pair_count + jnp.arange(history_size)) % history_size

    def first_loop_step(q: Image, index: Array) -> tuple[Image, Array]:
        rho = state.inverse_curvatures[index]
        alpha = rho * _compute_inner_product(state.param_deltas[index], q)
        return q - alpha * state.gradient_deltas[index], alpha

    def second_loop_step(r: Image, index_and_alpha: tuple[Array, Array]) -> tuple[Image, None]:
        index, alpha = index_and_alpha
        rho = state.inverse_curvatures[index]
        beta = rho * _compute_inner_product(state.gradient_deltas[index], r)
        return r + (alpha - beta) * state.param_deltas[index], None

    q, alphas = jax.lax.scan(first_loop_step, gradient, indices_oldest_first, reverse=True)
    r = _precondition_gradient(state, q, valid_size)
    # Dividing by the maximum first prevents the squares of a tiny gradient from underflowing.
    max_magnitude = jnp.abs(r).max() + 1e-30
    root_mean_square = max_magnitude * jnp.sqrt(
        _compute_mean(jnp.square(r / max_magnitude), valid_size)
    )
    first_step_scale = first_step_size / (root_mean_square + 1e-30)
    r *= jnp.where(state.inverse_hessian_scale > 0, state.inverse_hessian_scale, first_step_scale)
    r, _ = jax.lax.scan(second_loop_step, r, (indices_oldest_first, alphas))
    return r


def create_lbfgs(
    first_step_size: Array, history_size: int, valid_size: ops.ValidSize | None = None
) -> optax.GradientTransformation:
    """Create an L-BFGS optimizer that stores `history_size` pairs of deltas.

    `first_step_size` is the root mean square of the first update. If the image is padded,
    `valid_size` is its size without the padding.
    """

    def init_state(image: Any) -> LbfgsState:
        empty_history = jnp.zeros((history_size, *image.shape), image.dtype)
        return LbfgsState(
            image=image,
            gradient=jnp.zeros_like(image),
            param_deltas=empty_history,
            gradient_deltas=empty_history,
            inverse_curvatures=jnp.zeros(history_size),
            pair_count=jnp.int32(0),
            inverse_hessian_scale=jnp.zeros((), image.dtype),
        )

    def compute_update(gradient: Any, state: Any, image: Any = None) -> tuple[Image, LbfgsState]:
        state = _update_history(state, image, gradient, valid_size)
        is_held_at_lower_bound = (image <= 0) & (gradient > 0)
        is_held_at_upper_bound = (image >= 1) & (gradient < 0)
        is_free = ~(is_held_at_lower_bound | is_held_at_upper_bound)
        update = (
            -_apply_inverse_hessian(state, gradient * is_free, first_step_size, valid_size)
            * is_free
        )
        return update, state

    return optax.GradientTransformation(init_state, compute_update)
