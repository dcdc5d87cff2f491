"""Running sums and products."""

from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.axes import as_axis
from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import cast, to_value
from functrans._src.array.validation import invalid
from functrans._src.core import Value
from functrans._src.functions.reductions import accumulator_dtype
from functrans._src.primitives.accumulation import accumulate


def running(ufunc: np.ufunc, x: Value, axis: int) -> Value:
    """`ufunc.accumulate` in the dtype of `x`, for a ufunc that is an elementwise primitive."""
    if ufunc is np.add:
        return ops.cumsum(x, axis)
    return ops.moveaxis(accumulate(ops.moveaxis(x, axis, 0), ufunc=ufunc), 0, axis)


def _cumulative(ufunc: np.ufunc, a: Array, axis: Any, dtype: Any, include_initial: bool = False) -> Array:
    x = to_value(a)
    x = cast(x, accumulator_dtype(x.dtype, dtype))
    if axis is None or not x.ndim:
        x = ops.reshape(x, (x.size,))
    axis = 0 if axis is None else as_axis(axis, x.ndim)
    result = running(ufunc, x, axis)
    if include_initial:
        first = ops.full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), ufunc.identity, x.dtype)
        result = ops.concatenate([first, result], axis)
    return wrap(result)


@implements(np.cumsum)
def cumsum(a: Array, axis: Any = None, dtype: Any = None, out: Array = None) -> Array:
    return _cumulative(np.add, a, axis, dtype)


@implements(np.cumprod)
def cumprod(a: Array, axis: Any = None, dtype: Any = None, out: Array = None) -> Array:
    return _cumulative(np.multiply, a, axis, dtype)


def _standard(ufunc: np.ufunc) -> Any:
    def function(
        x: Array, /, *, axis: Any = None, dtype: Any = None, out: Array = None, include_initial: bool = False
    ) -> Array:
        x = to_value(x)
        if axis is None and x.ndim > 1:
            raise invalid(f"An array with {x.ndim} axes needs `axis`")
        return _cumulative(ufunc, x, axis, dtype, include_initial)

    return function


implements("cumulative_sum")(_standard(np.add))
implements("cumulative_prod")(_standard(np.multiply))
