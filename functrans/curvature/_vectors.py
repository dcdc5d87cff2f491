"""Arithmetic on the flat vectors that the estimators keep, one to a row.

Long vectors go in pieces. That keeps the digits of float32 sums, and makes no temporary of a vector's size.
The vectors are NumPy's or CuPy's. Weights and inner products are always on the host.
"""

import math
from types import ModuleType
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from functrans._src.core.device import cupy, is_on_device, on_device, on_host

Array: TypeAlias = NDArray[np.floating[Any]]
_Entry = TypeVar("_Entry", bound=np.generic)

# The terms that are added in a vector's own dtype, and the entries that are updated together, within the cache.
_RUN, _PIECE = 2**12, 2**15
# On a GPU each piece costs a launch, and a copy for cuBLAS. So only `recombine` makes any there, and long ones.
_DEVICE_PIECE = 2**18


def placed(array: NDArray[_Entry], wants_device: bool) -> NDArray[_Entry]:
    """On the GPU or on the host. An array that is there already is not copied."""
    if is_on_device(array) == wants_device:
        return array
    return cast("NDArray[_Entry]", on_device(array)) if wants_device else np.asarray(on_host(array))


def beside(array: Array, other: Array) -> Array:
    """`array`, where `other` is."""
    return array if type(array) is type(other) else placed(array, is_on_device(other))


def library(array: object) -> ModuleType:
    """NumPy or CuPy, for the functions that do not dispatch on their arguments."""
    return np if type(array) is np.ndarray or not is_on_device(array) else cupy()


def dots(rows: Array, vector: Array) -> NDArray[np.float64]:
    """`rows @ vector`."""
    count, rest = divmod(len(vector), _RUN)
    if type(vector) is not np.ndarray:  # a GPU adds in parallel runs by itself
        return on_host(rows @ vector).astype(np.float64, copy=False)
    if count < 2 or vector.dtype == np.float64:
        return (rows @ vector).astype(np.float64, copy=False)
    whole = len(vector) - rest
    runs = rows[:, :whole].reshape(len(rows), count, _RUN).transpose(1, 0, 2) @ vector[:whole].reshape(
        count, _RUN, 1
    )
    total: NDArray[np.float64] = runs.sum((0, 2), np.float64) + rows[:, whole:] @ vector[whole:]
    return total


def dot(a: Array, b: Array) -> float:
    return float(a @ b if len(a) < 2 * _RUN else dots(a[None], b)[0])


def norm(vector: Array) -> float:
    """The Euclidean norm, also where the squares leave the range of the dtype."""
    with np.errstate(over="ignore", under="ignore"):
        squared = dot(vector, vector)
        if math.sqrt(np.finfo(vector.dtype).tiny) < squared < math.inf:
            return math.sqrt(squared)
        if not (len(vector) and (largest := float(max(vector.max(), -vector.min())))):
            return 0.0
        scaled = vector / largest
        return largest * math.sqrt(dot(scaled, scaled))


def add_rows(vector: Array, weights: ArrayLike, rows: Array) -> None:
    """`vector += weights @ rows`."""
    factors, step = np.asarray(weights, vector.dtype), _PIECE if library(vector) is np else len(vector)
    for start in range(0, len(vector) if len(rows) else 0, step):
        piece, target = rows[:, start : start + step], vector[start : start + step]
        target += piece[0] * factors[0] if len(rows) == 1 else beside(factors, rows) @ piece


def combined(weights: Array, rows: Array) -> Array:
    """`weights @ rows`, in the dtype of the rows."""
    return beside(weights.astype(rows.dtype), rows) @ rows


def is_finite(array: Array) -> bool:
    with np.errstate(all="ignore"):
        return bool(np.isfinite(np.vdot(array, array)) or np.isfinite(array).all())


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
        coefficients = dots(rows, vector)
        add_rows(vector, -coefficients, rows)
        total += coefficients
        after = norm(vector)
        if after > 0.7 * before:
            return total, after
        before = after
    return total, 0.0


def recombine(rows: Array, weights: Array) -> None:
    """Overwrite the first of `rows` with `weights @ rows`, without a second copy of them."""
    weights, step = beside(weights.astype(rows.dtype), rows), _DEVICE_PIECE if is_on_device(rows) else _RUN
    for start in range(0, rows.shape[1], step):
        chunk = rows[:, start : start + step]
        chunk[: len(weights)] = weights @ chunk
