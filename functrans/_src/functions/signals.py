"""Sampled signals: convolution, interpolation and phase unwrapping."""

from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.axes import as_axis
from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array, wrap
from functrans._src.array.indexing import getitem
from functrans._src.array.promotion import (
    as_handle,
    asarray,
    cast,
    is_traced,
    promote,
    result_type,
    to_value,
    without_derivative,
)
from functrans._src.core import Value
from functrans._src.primitives.signal import convolution
from functrans._src.usercode import user_line
from functrans.errors import FunctransValueError

_MODES = ("valid", "same", "full")  # NumPy also takes their places here
_FLOAT = np.dtype(float)


def _sequences(a: Array, v: Array) -> list[Value]:
    values = promote([to_value(a), to_value(v)])
    if any(x.ndim > 1 or not x.size for x in values):
        raise FunctransValueError(
            f"convolve and correlate take two vectors that are not empty, not the shapes {values[0].shape} and "
            f"{values[1].shape} (at {user_line()})."
        )
    return [ops.reshape(x, (x.size,)) for x in values]


def _convolve(a: Value, v: Value, mode: Any, *, centre_late: bool) -> Array:
    if mode not in (*_MODES, 0, 1, 2):
        raise FunctransValueError(f"mode must be 'valid', 'same' or 'full', not {mode!r} (at {user_line()}).")
    short, long = sorted((a.size, v.size))
    stretches = (short - 1, long - short + 1), ((short - 1 + centre_late) // 2, long), (0, long + short - 1)
    start, length = stretches[_MODES.index(mode) if mode in _MODES else mode]
    return wrap(convolution.convolve_p(a, v, start=(start,), shape=(length,), method="numpy", strong=False))


@implements(np.convolve)
def convolve(a: Array, v: Array, mode: Any = "full") -> Array:
    x, y = _sequences(a, v)
    return _convolve(x, y, mode, centre_late=False)


@implements(np.correlate)
def correlate(a: Array, v: Array, mode: Any = "valid") -> Array:
    x, y = _sequences(a, v)
    return _convolve(x, ops.conj(y[::-1]), mode, centre_late=x.size < y.size)


def _pick(knots: Array, index: Array) -> Array:
    return getitem(as_handle(knots), index)


def _one_period(xp: Array, fp: Array, period: Array) -> tuple[Array, Array]:
    """The knots in order within [0, period), with the nearest one beyond each end."""
    xp = xp % period
    order = np.argsort(xp)
    xp, fp = _pick(xp, order), _pick(fp, order)
    return np.concatenate([xp[-1:] - period, xp, xp[:1] + period]), np.concatenate([fp[-1:], fp, fp[:1]])


def _between_knots(x: Array, xp: Array, fp: Array) -> Array:
    """The line through the two knots around `x`. A knot belongs to the piece on its right, if there is one."""
    piece = np.searchsorted(xp[1:-1], x, side="right")
    following = piece + 1
    x0, x1, f0, f1 = (_pick(knots, i) for knots in (xp, fp) for i in (piece, following))
    slope = (f1 - np.where(np.isinf(f0) & (f0 == f1), 0, f0)) / np.where(x0 == x1, 1, x1 - x0)
    # Measured from the right knot, the line is exact at the last one, and has a value after an infinite one.
    from_right = (x == x1) | ((np.isinf(f0) | np.isinf(x0)) & (x != x0) & ~np.isinf(f1))
    offset = x - np.where(from_right, x1, x0)
    rise = wrap(ops.strong_multiply(to_value(slope), to_value(offset)))
    return np.where(np.isnan(x), x, rise + np.where(from_right, f1, f0))


@implements(np.interp)
def interp(
    x: Array, xp: Array, fp: Array, left: Array = None, right: Array = None, period: Array = None
) -> Array:
    dtype = np.promote_types(to_value(fp).dtype, _FLOAT)
    x, xp, fp = (wrap(cast(v, own, "safe")) for v, own in ((x, _FLOAT), (xp, _FLOAT), (fp, dtype)))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise FunctransValueError(
            f"interp needs `xp` and `fp` to be vectors of one length, and not empty; their shapes are {xp.shape} "
            f"and {fp.shape} (at {user_line()})."
        )
    if period is not None:
        if not is_traced(period) and period == 0:
            raise FunctransValueError(f"interp needs a period other than 0 (at {user_line()}).")
        x, (xp, fp) = x % abs(period), _one_period(xp, fp, abs(period))
        left = right = None
    left, right = (
        fp[i] if given is None else wrap(cast(given, dtype, "safe")) for given, i in ((left, 0), (right, -1))
    )
    below, above = x < xp[0], x > xp[-1]
    with np.errstate(invalid="ignore"):  # like NumPy's, it takes infinite knots quietly
        inside = fp[0] if xp.size == 1 else _between_knots(np.where(below | above, xp[0], x), xp, fp)
    return wrap(to_value(np.where(below, left, np.where(above, right, inside))))


@implements(np.unwrap)
def unwrap(p: Array, discont: Array = None, axis: int = -1, *, period: Array = 2 * np.pi) -> Array:
    p = asarray(p)
    axis, dtype = as_axis(axis, p.ndim), result_type(p, period)
    # The corrections are multiples of the period, whatever `p` is.
    jumps = np.diff(without_derivative(p), axis=axis)
    half = period // 2 if dtype.kind in "iu" else period / 2
    wrapped = (jumps + half) % period - half
    on_the_edge = (wrapped == -half) & (jumps > 0) & (2 * half == period)  # half a turn keeps its direction
    corrections = np.where(on_the_edge, wrapped + period, wrapped) - jumps
    corrections = np.where(abs(jumps) < (period / 2 if discont is None else discont), 0, corrections)
    first, rest = (p[(slice(None),) * axis + (part,)] for part in (slice(1), slice(1, None)))
    return np.concatenate([first, rest + np.cumsum(corrections, axis)], axis, dtype=dtype, casting="unsafe")
