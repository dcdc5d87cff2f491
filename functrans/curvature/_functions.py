"""f(H) v by Lanczos: ‖v‖ Q f(T) e₁. Lost orthogonality does no harm, so the basis is kept only to save products."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from functrans._src.tree.subclasses import refuse_masked
from functrans.curvature._lanczos import Recurrence
from functrans.curvature._products import Products
from functrans.curvature._results import reported
from functrans.curvature._vectors import Array, add_rows, norm
from functrans.errors import FunctransValueError

# It takes an array of eigenvalues, and works entry by entry.
Spectral: TypeAlias = Callable[[Array], Array]

_MOST_STEPS = 1500


def checked(function: Spectral, values: Array) -> Array:
    with np.errstate(all="ignore"):
        given = function(values.copy())
    refuse_masked(given, "the function's values on the spectrum")
    images = np.asarray(given)
    if images.shape != values.shape or images.dtype.kind not in "biuf":
        raise FunctransValueError(
            "The function must give a real number for each entry of an array of eigenvalues."
        )
    if not np.isfinite(images).all():
        raise FunctransValueError(
            f"The function is not finite at {values[~np.isfinite(images)][0]:.3g}, which lies within the spectrum.\n"
            "For a root or a logarithm, add damping with H.shift(c). H.eigs(bottom=1) shows how much is needed."
        )
    return images


def inverse_root(values: Array) -> Array:
    return values**-0.5


def _coefficients(run: Recurrence, function: Spectral, steps: int) -> Array:
    values, vectors, _ = run.ritz(steps)
    return np.pad(vectors @ (checked(function, values) * vectors[0]), (0, len(run.alphas) - steps))


def apply(matrix: Products, function: Spectral, vector: Array, tol: float) -> Array:
    """It stops once the last quarter of its steps have changed the result by under `tol` of its length."""
    result, room = np.zeros_like(vector), matrix.room(8) - 8
    if not (length := norm(vector)):
        return result
    run, look_at, change = Recurrence(vector, matrix.eps), 4, np.inf
    kept: list[Array] = []
    with matrix.progress("apply"):
        while change > tol and (steps := len(run.alphas) + 1) <= _MOST_STEPS:
            kept += [run.vector] * (len(kept) < room)
            is_exact = run.advance(matrix.image(run.vector))[1] <= 8 * matrix.eps * run.scale
            if is_exact or steps in (look_at, _MOST_STEPS):
                weights, look_at = _coefficients(run, function, steps), steps + steps // 4 + 1
                earlier = weights if is_exact else _coefficients(run, function, steps - steps // 4 - 1)
                change = norm(weights - earlier) / (norm(weights) or 1)
        for i, weight in enumerate(length * weights):
            if i >= len(kept):  # the same recurrence again, from its coefficients
                following = matrix.image(kept[-1]) if i else vector / length
                for factor, row in zip([run.alphas[i - 1], run.betas[i - 2]][:i], kept[::-1], strict=False):
                    add_rows(following, [-factor], row[None])
                following /= run.betas[i - 1] if i else 1
                kept = [*[following] * (i - 1), *kept[-1:], following]
            add_rows(result, [weight], kept[i][None])
    shortfall = (
        f"apply did not converge in {matrix.count} products.\nAdd damping with H.shift(c), or raise tol."
    )
    return reported(result, shortfall if change > tol else "", has_own_budget=False)
