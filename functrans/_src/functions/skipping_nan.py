"""The reductions that skip NaN. A skipped entry, and a slice of nothing else, has a derivative of 0.

Such a slice gives NaN without NumPy's warning, which would need the values in Python.
"""

from typing import Any

import numpy as np

from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array
from functrans._src.array.promotion import as_handle, asarray
from functrans._src.array.validation import require
from functrans._src.functions.moments import deviation, is_given, lost_degrees, per_entry, squared_deviations
from functrans._src.functions.reductions import NO_VALUE
from functrans._src.usercode import user_line
from functrans.errors import FunctransTypeError


def _filled(a: Array, filler: float) -> Array:
    a = as_handle(asarray(a))
    return np.where(np.isnan(a), filler, a) if a.dtype.kind in "fc" else a


def _counted(a: Array, where: Any) -> Array:
    return ~np.isnan(a) & asarray(where) if is_given(where) and where is not True else ~np.isnan(a)


def _total(function: Any, identity: int) -> Any:
    def total(
        a: Array,
        axis: Any = None,
        dtype: Any = None,
        out: Array = None,
        keepdims: Any = False,
        initial: Any = NO_VALUE,
        where: Any = True,
    ) -> Array:
        return function(_filled(a, identity), axis, dtype, keepdims=keepdims, initial=initial, where=where)

    return total


def _running(function: Any, identity: int) -> Any:
    def running(a: Array, axis: Any = None, dtype: Any = None, out: Array = None) -> Array:
        return function(_filled(a, identity), axis, dtype)

    return running


def _extreme(function: Any, loser: float) -> Any:
    def extreme(
        a: Array,
        axis: Any = None,
        out: Array = None,
        keepdims: Any = False,
        initial: Any = NO_VALUE,
        where: Any = True,
    ) -> Array:
        a = asarray(a)
        if a.dtype.kind not in "fc":
            return function(a, axis, keepdims=keepdims, initial=initial, where=where)
        start = _filled(initial, loser) if is_given(initial) else initial
        result = function(_filled(a, loser), axis, keepdims=keepdims, initial=start, where=where)
        has_value = np.any(_counted(a, where), axis, keepdims=keepdims)
        if is_given(initial):
            has_value = has_value | ~np.isnan(initial)
        return np.where(has_value, result, np.nan)[()]

    return extreme


def _position(function: Any, loser: float) -> Any:
    def position(a: Array, axis: Any = None, out: Array = None, *, keepdims: Any = False) -> Array:
        a = asarray(a)
        found = function(_filled(a, loser), axis, keepdims=keepdims)
        require(np.any(~np.isnan(a), axis), f"All-NaN slice encountered in nan{function.__name__}")
        return found

    return position


implements(np.nansum)(_total(np.sum, 0))
implements(np.nanprod)(_total(np.prod, 1))
implements(np.nancumsum)(_running(np.cumsum, 0))
implements(np.nancumprod)(_running(np.cumprod, 1))
implements(np.nanmax)(_extreme(np.max, -np.inf))
implements(np.nanmin)(_extreme(np.min, np.inf))
implements(np.nanargmax)(_position(np.argmax, -np.inf))
implements(np.nanargmin)(_position(np.argmin, np.inf))


def _check_inexact(dtype: Any) -> None:
    if dtype is not None and np.dtype(dtype).kind not in "fc":
        raise FunctransTypeError(f"The result may be NaN, so its dtype cannot be {dtype} (at {user_line()}).")


def _ratio(total: Array, count: Array) -> Array:
    is_positive = count > 0
    return np.where(is_positive, per_entry(total, np.where(is_positive, count, 1)), np.nan)[()]


@implements(np.nanmean)
def nanmean(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    out: Array = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Array:
    a = asarray(a)
    if a.dtype.kind not in "fc":
        return np.mean(a, axis, dtype, keepdims=keepdims, where=where)
    _check_inexact(dtype)
    counted = _counted(a, where)
    total = np.sum(np.where(counted, a, 0), axis, dtype, keepdims=keepdims)
    return _ratio(total, np.sum(counted, axis, keepdims=keepdims))


def _spread(root: bool) -> Any:
    def spread(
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
        a = asarray(a)
        if a.dtype.kind in "fc":
            _check_inexact(dtype)
        total, count = squared_deviations(a, axis, dtype, keepdims, _counted(a, where), mean)
        result = _ratio(total, count - lost_degrees(ddof, correction))
        return deviation(result) if root else result

    return spread


implements(np.nanvar)(_spread(root=False))
implements(np.nanstd)(_spread(root=True))
