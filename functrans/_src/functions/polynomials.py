"""Polynomials as vectors of coefficients, with the highest power first."""

import functools
import itertools
import operator
import warnings
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import asarray, copy_of, to_value, without_derivative
from functrans._src.core import peek
from functrans._src.primitives.linalg.roots import roots as roots_p
from functrans._src.usercode import user_frame, user_line
from functrans.errors import ConcretizationError, FunctransTypeError, FunctransValueError, unsupported

# np.polydiv drops the leading coefficients of a remainder up to this size.
_NEGLIGIBLE = 1e-8
_LARGEST_BY_MINORS = 6
_LARGEST_BY_TRACES = 16


def _refuse_poly1d(*arguments: Array) -> None:
    if any(isinstance(x, np.poly1d) for x in arguments):
        raise unsupported("A function that returns a poly1d", "Pass its coefficients, `p.coeffs`.")


def as_coefficients(p: Array) -> Array:
    _refuse_poly1d(p)
    p = asarray(p)
    return p if p.ndim else p.reshape(1)


def _vector(p: Array, name: str) -> Array:
    if p.ndim != 1:
        raise FunctransValueError(f"{name} needs a vector, not the shape {p.shape} (at {user_line()}).")
    return p


def _count(number: Any, what: str) -> int:
    count = int(number)
    if count < 0:
        raise FunctransValueError(f"{what} must be at least 0, not {count} (at {user_line()}).")
    return count


def _leading(flags: Array) -> int:
    """How many flags come before the first false one."""
    return int(np.argmin(np.concatenate([flags, [False]])))


def _trimmed(p: Array, droppable: Array) -> Array:
    """`p` without its droppable leading coefficients, but for the last.

    A change in one of those would change the result's shape, so the derivative along it is NaN.
    """
    count = _leading(droppable[:-1])
    if not count or p.dtype.kind not in "fc":
        return p[count:]
    dropped = to_value(p[:count])
    return p[count:] + np.sum(wrap(ops.strong_multiply(np.nan, dropped - ops.stop_gradient(dropped))))


@implements(np.polyval)
def polyval(p: Array, x: Array) -> Array:
    _refuse_poly1d(x)
    x = asarray(x)
    total = np.zeros(x.shape, x.dtype)
    for coefficient in asarray(p):
        total = total * x + coefficient
    return total


def _of_one_length(a1: Array, a2: Array) -> list[Array]:
    pair = as_coefficients(a1), as_coefficients(a2)
    length = max(map(len, pair))
    return [p if len(p) == length else np.concatenate([np.zeros(length - len(p), p.dtype), p]) for p in pair]


@implements(np.polyadd)
def polyadd(a1: Array, a2: Array) -> Array:
    return np.add(*_of_one_length(a1, a2))


@implements(np.polysub)
def polysub(a1: Array, a2: Array) -> Array:
    return np.subtract(*_of_one_length(a1, a2))


@implements(np.polymul)
def polymul(a1: Array, a2: Array) -> Array:
    pair = [_vector(as_coefficients(p), "polymul") for p in (a1, a2)]
    first, second = (
        _trimmed(p, without_derivative(p) == 0) if p.size else np.zeros(1, p.dtype) for p in pair
    )
    return np.convolve(first, second)


@implements(np.polydiv)
def polydiv(u: Array, v: Array) -> tuple[Array, Array]:
    u, v = (_vector(as_coefficients(p), "polydiv") + 0.0 for p in (u, v))
    remainder = copy_of(u.astype(np.promote_types(u.dtype, v.dtype)))
    scale, steps = 1.0 / v[0], max(len(u) - len(v) + 1, 0)
    quotient = copy_of(np.zeros(max(steps, 1), remainder.dtype))
    for i in range(steps):
        quotient[i] = scale * remainder[i]
        remainder[i : i + len(v)] -= quotient[i] * v
    # What is left of the eliminated coefficients is rounding error, which NumPy keeps if it is large.
    remainder[:steps] = without_derivative(remainder[:steps])
    return quotient, copy_of(_trimmed(remainder, abs(without_derivative(remainder)) <= _NEGLIGIBLE))


@implements(np.polyder)
def polyder(p: Array, m: int = 1) -> Array:
    _refuse_poly1d(p)
    p = asarray(p)
    for _ in range(_count(m, "The order of a derivative")):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements(np.polyint)
def polyint(p: Array, m: int = 1, k: Array = None) -> Array:
    _refuse_poly1d(p)
    p, m = asarray(p), _count(m, "The order of an integral")
    constants = np.zeros(m) if k is None else as_coefficients(k)
    if len(constants) == 1 and m > 1:
        constants = constants * np.ones(m)
    if len(constants) < m:
        raise FunctransValueError(f"polyint needs one constant `k`, or {m} of them (at {user_line()}).")
    for i in range(m):
        p = np.concatenate([p / np.arange(len(p), 0, -1), constants[i : i + 1]])
    return p


@implements(np.vander)
def vander(x: Array, N: int | None = None, increasing: bool = False) -> Array:
    x = _vector(asarray(x), "vander")
    count = len(x) if N is None else _count(operator.index(N), "The number of columns")
    column = x.astype(np.promote_types(x.dtype, int))[:, None]
    powers = np.ones((len(x), min(count, 1)), column.dtype)
    while powers.shape[1] < count:  # products alone, whose derivatives of every order are finite at 0
        more = powers[:, : count - powers.shape[1]] * (powers[:, -1:] * column)
        powers = np.concatenate([powers, more], 1)
    return copy_of(powers if increasing else powers[:, ::-1])


def _covariance(design: Array, residuals: Array, y: Array, cov: Any) -> Array:
    """Of the coefficients that fit `y`, with a last axis for its columns unless it is unscaled."""
    spare = design.shape[0] - design.shape[1]
    if cov != "unscaled" and spare <= 0:
        raise FunctransValueError(
            f"polyfit needs more points than coefficients to scale the covariance (at {user_line()}).\n"
            "Fit a lower degree, or pass cov='unscaled'."
        )
    unscaled = np.linalg.inv(design.T @ design)
    unscaled = unscaled if y.ndim == 1 else unscaled[:, :, None]
    return unscaled if cov == "unscaled" else unscaled * (residuals / spare)


def _is_known_below(rank: Array, count: int) -> bool:
    """A warning is not worth a guard, which vmap would refuse."""
    try:
        return bool(peek(to_value(rank)) < count)
    except ConcretizationError:
        return False


@implements(np.polyfit)
def polyfit(
    x: Array, y: Array, deg: int, rcond: Any = None, full: bool = False, w: Array = None, cov: Any = False
) -> Any:
    count = _count(deg, "The degree") + 1
    x, y = _vector(asarray(x), "polyfit") + 0.0, asarray(y) + 0.0
    w = None if w is None else asarray(w) + 0.0
    if not x.size or y.ndim > 2 or y.shape[:1] != x.shape or (w is not None and w.shape != x.shape):
        raise FunctransTypeError(
            f"polyfit needs some points x, with one entry or row of y and one weight for each (at {user_line()})."
        )
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    design, per_row = vander(x, count), (-1, *(1,) * (y.ndim - 1))
    if w is not None:
        design, y = ((v * w.reshape(-1, *(1,) * (v.ndim - 1))).astype(v.dtype) for v in (design, y))
    lengths = np.sqrt(np.sum(design * design, 0))  # columns of one length condition the problem far better
    design = design / lengths
    solution, residuals, rank, singular_values = np.linalg.lstsq(design, y, rcond)
    p = solution / lengths.reshape(per_row)
    if full:
        return p, residuals, rank, singular_values, rcond
    if _is_known_below(rank, count):
        warnings.warn(
            "Polyfit may be poorly conditioned", np.exceptions.RankWarning, stacklevel=user_frame()[1]
        )
    if not cov:
        return p
    return p, _covariance(design, residuals, y, cov) / (
        lengths.reshape(-1, *(1,) * y.ndim) * lengths.reshape(per_row)
    )


def _from_zeros(zeros: Array) -> Array:
    return functools.reduce(np.convolve, np.stack([np.ones(zeros.shape, zeros.dtype), -zeros], 1))


def _from_traces(a: Array) -> Array:
    """The characteristic polynomial by the Faddeev–LeVerrier recurrence."""
    identity = np.eye(len(a), dtype=a.dtype)
    coefficients, product = [a.dtype.type(1), -np.trace(a)], a
    for k in range(2, len(a) + 1):
        product = a @ (product + coefficients[-1] * identity)
        coefficients.append(-np.trace(product) / k)
    return np.stack(coefficients)


def _from_minors(a: Array) -> Array:
    """The characteristic polynomial from sums of principal minors, which keep each entry's own scale."""
    coefficients = [a.dtype.type(1)]
    for k in range(1, len(a) + 1):
        chosen = np.array(list(itertools.combinations(range(len(a)), k)))
        coefficients.append((-1) ** k * np.sum(np.linalg.det(a[chosen[:, :, None], chosen[:, None]])))
    return np.stack(coefficients)


def _characteristic(a: Array, zeros: Array) -> Array:
    """A defective matrix's eigenvalues have no derivative. Its minors do, and so do its traces, which may cancel."""
    if len(a) <= _LARGEST_BY_MINORS and a.dtype.kind in "fc":
        return _from_minors(a)
    p = _from_zeros(zeros)
    if len(a) > _LARGEST_BY_TRACES or a.dtype.kind not in "fc":
        return p
    by_traces = _from_traces(a)
    gaps, sizes = (abs(without_derivative(x)) for x in (by_traces - p, p))
    return by_traces if np.all(gaps <= 64 * np.finfo(a.dtype).eps * sizes) else p


@implements(np.poly)
def poly(seq_of_zeros: Array) -> Array:
    given = as_coefficients(seq_of_zeros)
    if given.shape == (0,):
        return 1.0
    if given.ndim == 2 and given.shape[0] == given.shape[1] and given.size:
        zeros = np.linalg.eigvals(given)
        p = _characteristic(given, zeros)
    else:
        zeros = _vector(given, "poly, unless given a square matrix,").astype(np.mintypecode(given.dtype.char))
        p = _from_zeros(zeros)
    if given.dtype.kind == "c":
        zeros = without_derivative(zeros)
        copies, conjugates = (np.sum(zeros[:, None] == others, 1) for others in (zeros, zeros.conj()))
        if not np.all(copies == conjugates):
            return copy_of(p)
    return copy_of(p.real)


@implements(np.roots)
def roots(p: Array) -> Array:
    p = _vector(as_coefficients(p), "roots")
    if p.dtype == np.float16:
        raise FunctransTypeError(f"roots cannot take float16 (at {user_line()}). Convert with astype.")
    p = p if p.dtype.kind in "fc" else p.astype(float)
    is_zero = without_derivative(p) == 0
    count = len(p) - 1 - _leading(is_zero)
    if count < 1:
        return copy_of(np.zeros(0))
    found = wrap(roots_p(to_value(p))[:count])
    # With nothing but zeros after the first coefficient, NumPy finds no eigenvalues, and gives float64.
    if np.all(is_zero[-count:]):
        return found.real.astype(float)
    is_real = p.dtype.kind == "f" and np.all(without_derivative(found).imag == 0)
    return copy_of(found.real) if is_real else found
