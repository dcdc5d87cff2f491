"""Sums of exponentials."""

from typing import Any

import numpy as np
from scipy import special

from functrans._src import primitives as ops
from functrans._src.array.axes import as_axes
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import promote, to_value
from functrans._src.core import Value
from functrans._src.ir import is_inexact
from functrans._src.primitives.transcendental import log1p
from functrans._src.scipy.namespace import provides


def _inexact(x: Value) -> Value:
    """At least float32, since sums and their derivatives soon overflow float16."""
    return ops.convert(x, np.promote_types(x.dtype, np.float32) if is_inexact(x.dtype) else np.dtype(float))


def _like(result: Value, given: Value) -> Array:
    return wrap(ops.convert(result, given.dtype) if given.dtype == np.float16 else result)


def _constant_shift(x: Value, axes: tuple[int, ...]) -> Value:
    """The largest real part, or 0 if that is not finite."""
    if not x.size:
        return ops.reduce_sum(ops.stop_gradient(ops.real(x)), axes, True)
    top = ops.reduce_max(ops.stop_gradient(ops.real(x)), axes, True)
    return ops.select(ops.isfinite(top), top, 0)


def _lone_peaks(x: Value, top: Value, axes: tuple[int, ...]) -> tuple[Value, Value]:
    """Which entries are the one largest of their slice, and which slices have such an entry.

    The shifted peak is then the constant 0, not a difference of two equal things. That keeps derivatives
    accurate when the other entries are negligible beside it.
    """
    peak = x == top
    single = ops.reduce_sum(ops.convert(peak, np.dtype(np.int32)), axes, True) == 1
    return peak & single, single


def _log_total(shifted: Value, peak: Value, single: Value, axes: tuple[int, ...]) -> Value:
    """The logarithm of the sum of exp(shifted), where the lone peaks are 0."""
    rest = ops.reduce_sum(ops.select(peak, 0, ops.exp(shifted)), axes, True)
    return log1p(ops.select(single, rest, rest - 1))


def _plain_logsumexp(a: Value, axes: tuple[int, ...]) -> Value:
    top = ops.reduce_max(a, axes, True)
    peak, single = _lone_peaks(a, top, axes)
    result = top + _log_total(a - top, peak, single, axes)
    # A slice that is all −inf stays so whatever is added to it, so its derivative is 0.
    return ops.select(top == np.inf, top, ops.select(top == -np.inf, -np.inf, result))


@provides(special, note="a slice that is all −inf has derivative 0")
def logsumexp(
    a: Array, axis: Any = None, b: Array = None, keepdims: bool = False, return_sign: bool = False
) -> Array:
    values = list(map(_inexact, given := promote([a] if b is None else [a, b])))
    shape = np.broadcast_shapes((1,), *[x.shape for x in values])
    x, axes = ops.broadcast(values[0], shape), as_axes(axis, len(shape))
    if b is None and x.dtype.kind == "f" and x.size:
        result = _plain_logsumexp(x, axes)
        results = (
            [result, ops.sign(ops.select(result == -np.inf, 0, abs(result) + 1))] if return_sign else [result]
        )
    else:
        weights = x.dtype.type(1) if b is None else values[1]
        shift = _constant_shift(ops.select(weights == 0, -np.inf, x), axes)
        terms, is_peak = ops.strong_multiply(weights, ops.exp(x - shift)), ops.real(x) == shift
        peak, rest = (ops.reduce_sum(ops.select(mask, terms, 0), axes, True) for mask in (is_peak, ~is_peak))
        is_small = (2 * abs(rest) < abs(peak)) & (x.dtype.kind == "f")  # then log1p keeps it
        total = ops.select(is_small, peak, peak + rest)
        ratio = ops.select(is_small, rest, 0) / ops.select(is_small, peak, 1)
        result = ops.log(abs(total) if return_sign else total) + shift + log1p(ratio)
        results = [result, ops.sign(total)] if return_sign else [result]
    kept = results[0].shape if keepdims else [n for i, n in enumerate(shape) if i not in axes]
    arrays = tuple(_like(ops.reshape(result, kept), given[0]) for result in results)
    return arrays if return_sign else arrays[0]


@provides(special)
def softmax(x: Array, axis: Any = None) -> Array:
    value = _inexact(given := to_value(x))
    axes = as_axes(axis, value.ndim)
    if value.dtype.kind == "c":
        terms = ops.exp(value - _constant_shift(value, axes))
    else:
        top = ops.reduce_max(value, axes, True)
        peak, _ = _lone_peaks(value, top, axes)
        terms = ops.exp(ops.select(peak & ops.isfinite(top), 0, value - top))
    return _like(terms / ops.reduce_sum(terms, axes, True), given)


@provides(special)
def log_softmax(x: Array, axis: Any = None) -> Array:
    value = _inexact(given := to_value(x))
    axes = as_axes(axis, value.ndim)
    if value.dtype.kind == "c":
        shifted = value - _constant_shift(value, axes)
        return wrap(shifted - ops.log(ops.reduce_sum(ops.exp(shifted), axes, True)))
    top = ops.reduce_max(value, axes, True)
    top = ops.select(ops.isfinite(top), top, 0)
    peak, single = _lone_peaks(value, top, axes)
    shifted = ops.select(peak, 0, value - top)
    return _like(shifted - _log_total(shifted, peak, single, axes), given)
