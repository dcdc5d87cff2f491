"""Arithmetic on the flat vectors that the estimators keep, one to a row."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[np.floating[Any]]

# The vectors that an estimator keeps take about this many bytes, unless it cannot work with so few.
MEMORY = 2**28
# Rows are recombined in place this many columns at a time, which stay in the cache.
_CHUNK = 2048


def norm(vector: Array) -> float:
    """The Euclidean norm, also where the squares leave the range of the dtype."""
    with np.errstate(over="ignore", under="ignore"):
        squared = float(vector @ vector)
        if math.sqrt(np.finfo(vector.dtype).tiny) < squared < math.inf:
            return math.sqrt(squared)
        largest = float(np.abs(vector).max(initial=0))
        return largest and largest * float(np.linalg.norm(vector / largest))


def rows_that_fit(size: int, dtype: DTypeLike) -> int:
    return MEMORY // (size * np.dtype(dtype).itemsize)


def signs(rng: np.random.Generator, rows: int, size: int, dtype: DTypeLike) -> Array:
    """Rows of independent entries ±1."""
    return (2 * rng.integers(2, size=(rows, size), dtype=np.int8) - 1).astype(dtype)


def orthogonalise(vector: Array, rows: Array) -> tuple[Array, float]:
    """Remove the orthonormal `rows` from `vector` in place. Returns the coefficients and the norm left.

    A pass that cancels much of the vector leaves rounding along the rows, and is repeated. A vector that
    keeps shrinking lies in their span, and its norm is given as 0.
    """
    total, before = np.zeros(len(rows)), norm(vector)
    if not len(rows):
        return total, before
    for _ in range(3):
        coefficients = rows @ vector
        vector -= coefficients @ rows
        total += coefficients
        after = norm(vector)
        if after > 0.7 * before:
            return total, after
        before = after
    return total, 0.0


def recombine(rows: Array, weights: Array) -> None:
    """Overwrite the first of `rows` with `weights @ rows`, without a second copy of them."""
    weights = weights.astype(rows.dtype)
    for start in range(0, rows.shape[1], _CHUNK):
        chunk = rows[:, start : start + _CHUNK]
        chunk[: len(weights)] = weights @ chunk
