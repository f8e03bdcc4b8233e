"""A smooth color map, and one step of its optimization under the perceptual loss.

The map is a polynomial in Bernstein form. Its values and slopes are weighted means of those of its
control points, so limits on the control points hold for every color, even one that the small
optimized image lacks.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from jaxcnn.ops.compilation import TopLevelProgram
from jaxcnn.perceptual.loss import LossTerms, Objective, perceptual_loss
from jaxcnn.perceptual.statistics import Image, Regions
from jaxcnn.style.lut import LUT_SIZE, create_identity_table

_DEGREE = 4
# A steeper map would reveal noise and JPEG blocks. A flatter one would erase or invert detail.
_MAX_SLOPE = 2.0
_MIN_GRAY_SLOPE = 0.25
_SLOPE_WEIGHT = 1.0
_CURVATURE_WEIGHT = 0.3

ControlPoints = Float[Array, "regions n n n 3"]


class _MapParams(NamedTuple):
    """The change of each region's map from the identity. The affine part converges fastest."""

    affine: Float[Array, "regions 4 3"]
    residuals: ControlPoints


class MapState(NamedTuple):
    params: _MapParams
    opt_state: Any
    best_points: ControlPoints  # Those with the lowest loss so far, to which `best_terms` belongs.
    best_terms: LossTerms


def _compute_control_points(params: _MapParams) -> ControlPoints:
    identity = create_identity_table(_DEGREE + 1)
    inputs = np.concatenate([identity - 0.4, np.ones_like(identity[..., :1])], -1)
    changes = jnp.einsum("rgbi,nio->nrgbo", inputs, params.affine) + params.residuals
    return identity[None] + changes


def _compute_basis(values: Any) -> Any:
    """Return the Bernstein polynomials of `values` along a new last axis."""
    return jnp.stack(
        [
            math.comb(_DEGREE, power) * values**power * (1 - values) ** (_DEGREE - power)
            for power in range(_DEGREE + 1)
        ],
        -1,
    )


def _map_image(points: ControlPoints, image: Image, regions: Regions | None) -> Image:
    red, green, blue = jnp.unstack(_compute_basis(image), axis=2)
    mapped = jnp.einsum("hwr,hwg,hwb,nrgbo->hwno", red, green, blue, points, precision="highest")
    if regions is None:
        return mapped[:, :, 0]
    return image + (regions[..., None] * (mapped - image[:, :, None])).sum(2)


def _compute_map_penalty(points: ControlPoints) -> Array:
    axes = (1, 2, 3)
    curvature = sum(
        jnp.square(jnp.diff(jnp.diff(points, axis=first), axis=second)).mean()
        for first in axes
        for second in axes
    )
    gray_slopes = _DEGREE * (points[:, 1:, 1:, 1:] - points[:, :-1, :-1, :-1])
    violations = [_MIN_GRAY_SLOPE - gray_slopes, gray_slopes - _MAX_SLOPE]
    for channel, axis in enumerate(axes):
        slopes = _DEGREE * jnp.diff(points, axis=axis)
        violations += [jnp.sqrt(jnp.square(slopes).sum(-1) + 1e-6) - _MAX_SLOPE]
        violations += [-slopes[..., channel]]
    slope_errors = sum(jnp.square(jax.nn.relu(violation)).mean() for violation in violations)
    return jnp.asarray(_CURVATURE_WEIGHT * curvature + _SLOPE_WEIGHT * slope_errors)


_ADAM = optax.scale_by_adam(b1=0.8, b2=0.95)


@jax.jit(static_argnums=0)
def init_map_state(region_count: int) -> MapState:
    shape = (region_count, *(_DEGREE + 1,) * 3, 3)
    params = _MapParams(jnp.zeros((region_count, 4, 3)), jnp.zeros(shape))
    terms = LossTerms(*jnp.full(3, jnp.inf, jnp.float32))
    return MapState(params, _ADAM.init(params), _compute_control_points(params), terms)


@functools.partial(TopLevelProgram, caches_traces=True)
def run_map_step(state: MapState, image: Image, objective: Objective, step_size: Array) -> MapState:
    def compute_loss(params: _MapParams) -> tuple[Array, tuple[LossTerms, ControlPoints]]:
        unclipped_points = _compute_control_points(params)
        points = unclipped_points.clip(0, 1)
        terms = perceptual_loss(_map_image(points, image, objective.regions), objective)
        penalty = _compute_map_penalty(unclipped_points)
        terms = terms._replace(smoothness=terms.smoothness + penalty)
        return terms.total, (terms, points)

    gradients, (terms, points) = jax.grad(compute_loss, has_aux=True)(state.params)
    updates, opt_state = _ADAM.update(gradients, state.opt_state)
    params = jax.tree.map(lambda value, update: value - step_size * update, state.params, updates)
    is_best = terms.total < state.best_terms.total
    best_points, best_terms = jax.tree.map(
        lambda *values: jnp.where(is_best, *values),
        (points, terms),
        (state.best_points, state.best_terms),
    )
    return MapState(params, opt_state, best_points, best_terms)


@jax.jit
def tabulate_maps(points: ControlPoints) -> Array:
    basis = _compute_basis(jnp.linspace(0, 1, LUT_SIZE))
    return jnp.einsum("ir,jg,kb,nrgbo->nijko", basis, basis, basis, points, precision="highest")
