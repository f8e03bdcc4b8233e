"""Matrices that reduce the weight of a style's dominant feature directions."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxcnn.ops.compilation import jit_nestable
from jaxcnn.perceptual.statistics import LayerArrays, LayerMoments, Moments

# The regularization keeps every eigenvalue of a matrix above this fraction of its norm, for up to
# 512 channels.
_MIN_RELATIVE_EIGENVALUE = 1 / 540


def _list_newton_schulz_scales() -> list[float]:
    """Return the scale of each iteration that raises the smallest root fastest."""
    scales = []
    min_root = _MIN_RELATIVE_EIGENVALUE**0.5
    while min_root < 1 - 1e-7:
        scales.append((3 / (1 + min_root + min_root**2)) ** 0.5)
        min_root *= scales[-1] * (1.5 - 0.5 * (scales[-1] * min_root) ** 2)
    return scales


def _compute_inverse_root(matrix: Float[Array, "regions c c"]) -> Array:
    """Return the inverse square root, by the coupled Newton-Schulz iteration.

    It has only matrix products, which an accelerator computes much faster than an
    eigendecomposition.
    """
    identity = jnp.eye(matrix.shape[1])
    norm = jnp.linalg.norm(matrix, axis=(1, 2), keepdims=True)

    def refine_roots(roots: tuple[Array, Array], scale: Array) -> tuple[tuple[Array, Array], None]:
        root, inverse_root = roots
        factor = scale * (1.5 * identity - 0.5 * scale**2 * (inverse_root @ root))
        return (root @ factor, factor @ inverse_root), None

    initial_roots = (matrix / norm, jnp.broadcast_to(identity, matrix.shape))
    scales = jnp.array(_list_newton_schulz_scales())
    (_, inverse_root), _ = jax.lax.scan(refine_roots, initial_roots, scales)
    return inverse_root / jnp.sqrt(norm)


def _compute_whitening_matrix(target: Moments) -> Array:
    """Return the regularized inverse square root of the covariance of `target`.

    The regularization is needed because the small eigenvalues are mostly sampling noise.
    """
    identity = jnp.eye(target.mean.shape[1])
    energy = jnp.trace(target.gram, axis1=1, axis2=2)[:, None, None]
    return _compute_inverse_root(target.covariance + (energy / len(identity) + 1e-6) * identity)


@functools.partial(jit_nestable, workload="trivial")
def compute_whitening_matrices(targets: LayerMoments) -> LayerArrays:
    return {layer: _compute_whitening_matrix(target) for layer, target in targets.items()}


@functools.partial(jit_nestable, workload="trivial")
def compute_damping_matrices(targets: LayerMoments, damping: ArrayLike) -> LayerArrays:
    """Return matrices that divide the weight of the largest eigenvalue by up to 1 + `damping`.

    A Gram matrix's few largest eigenvalues have by far the highest curvature, which limits the size
    of every step. Their errors vanish soon even at a lower weight.
    """
    matrices = {}
    for layer, target in targets.items():
        norm = jnp.linalg.norm(target.gram, axis=(1, 2), keepdims=True) + 1e-30
        identity = jnp.eye(target.mean.shape[1])
        matrices[layer] = _compute_inverse_root(identity + damping * target.gram / norm)
    return matrices
