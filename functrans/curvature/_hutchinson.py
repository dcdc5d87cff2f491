"""Sums of the diagonal in the memory of a few vectors: exact along the top of the spectrum, and sampled on the rest.

For any orthonormal Q, diag(H) = Σ q ⊙ Hq + E[z ⊙ (I − QQᵀ)Hz], where z holds random signs. Q is a short Krylov basis.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from functrans.curvature._checks import refuse_asymmetry
from functrans.curvature._products import Products
from functrans.curvature._results import student_factor
from functrans.curvature._vectors import Array, dot, norm, orthogonalise

# What is wanted of a ⊙ b, as a new array.
Statistic: TypeAlias = Callable[[Array, Array], Array]

# The samples are skewed, so a low estimate tends to come with a low spread.
_WIDENING = 1.15


def by_spans(spans: list[tuple[int, int]]) -> Statistic:
    return lambda a, b: np.array([dot(a[start:stop], b[start:stop]) for start, stop in spans])


def deflated(
    matrix: Products, products: int, rng: np.random.Generator, statistic: Statistic, name: str
) -> tuple[Array, Array]:
    """That statistic of the diagonal, and its standard error."""
    beside = 9 if statistic is np.multiply else 5
    depth = min(matrix.room(beside) - beside, (products - 4) // 4, 32)
    with matrix.progress(name, products):
        basis, exact = _top(matrix, depth, rng, statistic)
        samples = products - matrix.count
        mean = _sample(matrix, basis, rng, statistic)
        squares, unit = np.zeros_like(mean), float(abs(mean).max()) or 1.0
        for number in range(2, samples + 1):  # Welford's updates, in place
            change = _sample(matrix, basis, rng, statistic)
            change -= mean
            change /= number
            mean += change
            change *= math.sqrt(number * (number - 1)) / unit
            squares += np.square(change, out=change)
            del change
            matrix.show(trace=float(mean.sum()) + float(np.sum(exact)))
    mean += exact
    np.sqrt(squares, out=squares)
    squares *= _WIDENING * student_factor(samples) * unit / math.sqrt(samples * (samples - 1))
    return mean, np.hypot(squares, 4 * matrix.eps * abs(mean), out=squares)


def _top(
    matrix: Products, depth: int, rng: np.random.Generator, statistic: Statistic
) -> tuple[Array, Array | float]:
    """The basis, and the part that lies along it."""
    basis = matrix.empty(depth)
    exact: Array | float = 0.0
    image = matrix.image(matrix.signs(rng, 1)[0]) if depth else basis
    coupling = 0.0
    for i in range(depth):
        before, (coefficients, length) = norm(image), orthogonalise(image, basis[:i])
        if i == 2:
            refuse_asymmetry(coefficients[0] - coupling, before, matrix.eps)
        if length <= 100 * matrix.eps * before:
            return basis[:i], exact
        np.divide(image, length, out=basis[i])
        image, coupling = matrix.image(basis[i]), length
        exact += statistic(basis[i], image)
    return basis, exact


def _sample(matrix: Products, basis: Array, rng: np.random.Generator, statistic: Statistic) -> Array:
    (probe,) = matrix.signs(rng, 1)
    orthogonalise(image := matrix.image(probe), basis)
    return statistic(probe, image)
