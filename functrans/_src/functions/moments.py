"""Weighted means, and measures of spread."""

import math
from typing import Any

import numpy as np

from functrans._src.array.axes import as_axes
from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array
from functrans._src.array.promotion import asarray, result_type
from functrans._src.array.validation import invalid, require
from functrans._src.functions.reductions import NO_VALUE
from functrans._src.usercode import user_line
from functrans.errors import FunctransTypeError, ZeroWeightError


def is_given(option: Any) -> bool:
    return option is not None and option is not NO_VALUE


def lost_degrees(ddof: Any, correction: Any) -> Any:
    if not is_given(correction):
        return ddof
    if ddof != 0:
        raise invalid("Give `ddof` or `correction`, not both")
    return correction


def per_entry(total: Array, count: Array) -> Array:
    """`total / count` in the dtype of `total`. A count may be too large for float16."""
    if total.dtype.char in "fdFD":
        return total / (count if type(count) in (int, float) else count.astype(total.real.dtype))
    return (total.astype(float) / count).astype(total.dtype)


def squared_deviations(
    a: Array, axis: Any, dtype: Any, keepdims: Any, where: Any, mean: Any
) -> tuple[Array, Any]:
    """Their sum and their number. The entries that `where` leaves out may be NaN, and reach no derivative."""
    keepdims, is_masked = is_given(keepdims) and bool(keepdims), is_given(where) and where is not True
    if dtype is None and a.dtype.kind in "biu":
        dtype = float
    count: Any = math.prod(a.shape[i] for i in as_axes(axis, a.ndim))
    if is_masked:
        where = np.broadcast_to(asarray(where), a.shape)
        count = np.sum(where, axis, keepdims=True)
        a = np.where(where, a, a.dtype.type(0))
    if not is_given(mean):
        mean = per_entry(np.sum(a, axis, dtype, keepdims=True), np.maximum(count, 1) if is_masked else count)
    gaps = np.where(where, a - mean, 0) if is_masked else a - mean
    squares = np.square(gaps.real) + np.square(gaps.imag) if gaps.dtype.kind == "c" else np.square(gaps)
    total = np.sum(squares, axis, dtype, keepdims=keepdims)
    return total, count.reshape(total.shape) if is_masked else count


def deviation(variance: Array) -> Array:
    """The square root, with a slope of 0 at 0."""
    is_zero = variance == 0
    return np.where(is_zero, 0, np.sqrt(np.where(is_zero, 1, variance))).astype(variance.dtype, copy=False)[
        ()
    ]


def _spread(root: bool) -> Any:
    def function(
        a: Array,
        axis: Any = None,
        dtype: Any = None,
        out: Array = None,
        ddof: Any = 0,
        keepdims: Any = False,
        *,
        where: Any = True,
        mean: Any = None,
        correction: Any = None,
    ) -> Array:
        total, count = squared_deviations(asarray(a), axis, dtype, keepdims, where, mean)
        freedom = count - lost_degrees(ddof, correction)
        result = per_entry(
            total, max(freedom, 0) if type(freedom) in (int, float) else np.maximum(freedom, 0)
        )
        return deviation(result) if root else result

    return function


implements(np.var)(_spread(root=False))
implements(np.std)(_spread(root=True))


@implements(np.ptp)
def ptp(a: Array, axis: Any = None, out: Array = None, keepdims: Any = False) -> Array:
    a = asarray(a)
    return np.subtract(np.max(a, axis, keepdims=keepdims), np.min(a, axis, keepdims=keepdims))


def aligned_weights(weights: Array, shape: tuple[int, ...], axis: Any) -> Array:
    """Weights for the whole array or for the axes `axis`, shaped to broadcast against the array."""
    weights = asarray(weights)
    if weights.shape == shape:
        return weights
    if axis is None:
        raise FunctransTypeError(
            f"Weights of shape {weights.shape} for an array of shape {shape} need `axis` (at {user_line()})."
        )
    axes = as_axes(axis, len(shape))
    if weights.shape != tuple(shape[i] for i in axes):
        raise invalid(f"Weights of shape {weights.shape} do not fit axis {axis} of shape {shape}")
    in_order = weights.transpose(sorted(range(len(axes)), key=axes.__getitem__))
    return in_order.reshape([size if i in axes else 1 for i, size in enumerate(shape)])


@implements(np.average)
def average(
    a: Array, axis: Any = None, weights: Array = None, returned: bool = False, *, keepdims: Any = False
) -> Any:
    a = asarray(a)
    if weights is None:
        result = np.mean(a, axis, keepdims=keepdims)
        total = result.dtype.type(math.prod(a.shape[i] for i in as_axes(axis, a.ndim)))
    else:
        weights = aligned_weights(weights, a.shape, axis)
        dtype = np.result_type(result_type(a, weights), *([float] if a.dtype.kind in "biu" else []))
        total = np.sum(weights, axis, dtype, keepdims=keepdims)
        require(total != 0, "The weights sum to zero", ZeroWeightError)
        result = np.sum(a.astype(dtype, copy=False) * weights, axis, keepdims=keepdims) / total
    return (result, np.broadcast_to(total, result.shape).copy()[()]) if returned else result
