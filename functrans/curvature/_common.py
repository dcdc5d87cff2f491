"""What the estimators share: checks of their arguments, random vectors, and the width of error bars."""

from __future__ import annotations

import math
import numbers
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from functrans._src.usercode import user_frame
from functrans.curvature._operator_layout import Array
from functrans.errors import FunctransTypeError, FunctransValueError

if TYPE_CHECKING:
    from functrans.curvature._operator import Operator

# The vectors that an estimator keeps take about this many bytes, unless it cannot work with so few.
MEMORY = 2**28


class ConvergenceWarning(RuntimeWarning):
    """An estimator stopped before it had the accuracy that was asked of it."""


def warn_unconverged(message: str) -> None:
    warnings.warn(message, ConvergenceWarning, stacklevel=user_frame()[1])


def count(value: Any, name: str, least: int) -> int:
    """The argument `name` as an integer of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise FunctransTypeError(f"{name} must be an integer, but is {value!r}.")
    if int(value) < least:
        raise FunctransValueError(f"{name} must be at least {least}, but is {value}.")
    return int(value)


def tolerance(tol: Any, default: float, floor: float) -> float:
    """The argument `tol`. The default rises to `floor`, and any other value is taken at its word."""
    if isinstance(tol, bool) or not isinstance(tol, numbers.Real):
        raise FunctransTypeError(f"tol must be a number, but is {tol!r}.")
    if not 0 < float(tol) < 1:
        raise FunctransValueError(f"tol is relative, and must lie between 0 and 1, but is {tol}.")
    return max(default, floor) if tol == default else float(tol)


def generator(seed: Any) -> np.random.Generator:
    try:
        # A child, or the probes could repeat numbers from which the user built the operator with that seed.
        return np.random.default_rng(seed).spawn(1)[0]
    except (TypeError, ValueError):
        raise FunctransValueError(
            f"seed must be an integer from 0 up, a NumPy Generator or None, but is {seed!r}."
        ) from None


def refuse_stream(operator: Operator, method: str) -> None:
    if operator._is_stream:
        raise FunctransValueError(
            f"{method} needs the same matrix in every product, but a stream gives a new one each time.\n"
            "Use fixed data, such as data.batches(arrays, size) or a list of batches from the stream."
        )


def refuse_asymmetry(difference: float, scale: float, eps: float) -> None:
    """`difference` is uᵀHv − vᵀHu for some unit vectors u and v."""
    if abs(difference) > max(1e-3, 100 * eps) * scale:
        raise FunctransValueError(
            f"The operator is not symmetric: u·Hv and v·Hu differ by {abs(difference) / scale:.1e} of its norm.\n"
            "Every product must use the same symmetric matrix: fix any randomness in the loss or the loader,\n"
            "or wrap changing batches in data.stream."
        )


def multiply(operator: Operator, vector: Array) -> Array:
    return operator._matmat(vector[:, None])[:, 0]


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


def student_factor(samples: int) -> float:
    """What a sample's standard error must be multiplied by for two of them to cover 95.45%.

    This is half that quantile of Student's t, rounded up, and from its expansion in 1/ν for ν over 4.
    """
    freedom = samples - 1
    if freedom <= 4:
        return (6.99, 2.27, 1.66, 1.44)[freedom - 1]
    return 1 + 1.25 / freedom + 1.53 / freedom**2 + 1.7 / freedom**3


def growth_that_excludes(size: int, risk: float) -> float:
    """How large Σ pⱼ(μ)² must be to rule out an eigenvalue beyond μ, for Lanczos polynomials pⱼ.

    While no Ritz value is beyond μ, the start has at most 1/Σ pⱼ(μ)² of its weight there. A random unit
    vector has less than δ of its weight on a given direction with probability under √(2·size·δ/π).
    """
    return 2 * size / (math.pi * risk**2)
