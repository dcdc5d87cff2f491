"""The methods `reduce`, `accumulate`, `reduceat` and `outer` of binary ufuncs."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.axes import as_axes, as_axis
from functrans._src.array.dispatch import UFUNC_METHODS, store
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import as_dtype, asarray, cast, to_value, without_derivative
from functrans._src.array.validation import ask_numpy, invalid
from functrans._src.core import Value, concretize
from functrans._src.functions import reductions
from functrans._src.functions.cumulative import running
from functrans._src.functions.moments import is_given
from functrans._src.functions.reductions import NO_VALUE
from functrans._src.ir import BOOL, INDEX, DType
from functrans._src.primitives.accumulation import LOG_OF_BASE, accumulate
from functrans._src.primitives.reduction import Reduction, reduced_shape
from functrans._src.usercode import user_line
from functrans.errors import FunctransIndexError

_REDUCTIONS: dict[np.ufunc, Reduction] = {
    p.combine: p
    for p in (ops.reduce_sum, ops.reduce_prod, ops.reduce_max, ops.reduce_min, ops.reduce_any, ops.reduce_all)
}


def fold(ufunc: np.ufunc, x: Value, restarts: Value | None = None) -> Value:
    """The running results along axis 0, in the dtype of `x`. A run starts afresh where `restarts` is true."""
    ufunc = np.power if ufunc is np.float_power else ufunc
    if restarts is not None:
        restarts = ops.broadcast(ops.reshape(restarts, (x.shape[0], *(1,) * (x.ndim - 1))), x.shape)
    if ufunc in ops.BY_UFUNC:
        return running(ufunc, x, 0) if restarts is None else accumulate(x, restarts, ufunc=ufunc)
    results: list[Value] = []  # a composed ufunc has no rule to make a recurrence from
    for i in range(x.shape[0]):
        step = to_value(ufunc(wrap(results[-1]), wrap(x[i]))) if i else x[i]
        results.append(step if restarts is None else ops.select(restarts[i], x[i], step))
    return ops.stack(results, 0) if results else x


def _in_loop_dtype(method: Callable[..., Any], array: Array, out: Any, dtype: Any, **options: Any) -> Value:
    """The operand in the dtype that NumPy computes in. Raises if NumPy would refuse the call."""
    x = to_value(array)
    loop: DType = as_dtype(ask_numpy(method, np.ones((1,) * x.ndim, x.dtype), dtype=dtype, **options).dtype)
    if dtype is None and out is not None and loop != BOOL:
        loop = np.promote_types(loop, out[0].dtype)
    return cast(x, loop)


def _deliver(result: Array, out: Any) -> Array:
    if out is None:
        return result
    if out[0].shape != result.shape:
        raise invalid(f"`out` has shape {out[0].shape}, but the result has shape {result.shape}")
    return store(out[0], result, casting="unsafe")


def _log_sum(rows: Array, log_of_base: float) -> Array:
    """Along axis 0. The ones from the largest entries are kept apart, so that tiny terms are not lost."""
    wide = rows.astype(np.promote_types(rows.dtype, np.float32), copy=False)
    peak = np.max(wide, 0)
    is_finite = np.isfinite(peak)
    shift = without_derivative(np.where(is_finite, peak, 0))
    gaps = np.where(is_finite, wide - shift, 0) * log_of_base
    is_top = gaps == 0
    rest = np.sum(np.where(is_top, np.expm1(gaps), np.exp(gaps)), 0) + (np.sum(is_top, 0, wide.dtype) - 1)
    return np.where(is_finite, shift + np.log1p(rest) / log_of_base, peak).astype(rows.dtype, copy=False)


def _fold_chosen(ufunc: np.ufunc, rows: Array, chosen: Array) -> Array:
    """The chosen rows go first, in order. The others become ones, on which no ufunc warns."""
    order = np.argsort(~chosen, axis=0, stable=True)
    packed = np.take_along_axis(np.where(chosen, rows, rows.dtype.type(1)), order, 0)
    last = np.sum(chosen, 0, keepdims=True) - 1
    return np.take_along_axis(wrap(fold(ufunc, to_value(packed))), last, 0)[0]


def _reduce_rows(ufunc: np.ufunc, rows: Array, chosen: Array, initial: Any) -> Array:
    if not is_given(initial):
        has_identity = initial is NO_VALUE and ufunc.identity is not None
        if not has_identity and (chosen is not None or not len(rows)):
            raise invalid(f"{ufunc.__name__} has no identity, so `where` or an empty axis needs `initial`")
        is_needed = has_identity and not (ufunc in LOG_OF_BASE and len(rows))
        initial = ufunc.reduce(np.zeros(0, rows.dtype), dtype=rows.dtype.type) if is_needed else None
    if initial is not None:
        first = ops.broadcast(cast(initial, rows.dtype), (1, *rows.shape[1:]))
        rows = np.concatenate([wrap(first), rows])
        chosen = None if chosen is None else np.concatenate([np.ones(first.shape, bool), chosen])
    if ufunc in LOG_OF_BASE:
        return _log_sum(rows if chosen is None else np.where(chosen, rows, -np.inf), LOG_OF_BASE[ufunc])
    return wrap(fold(ufunc, to_value(rows))[-1]) if chosen is None else _fold_chosen(ufunc, rows, chosen)


def reduce(
    ufunc: np.ufunc,
    array: Array,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: Array = True,
) -> Array:
    x = _in_loop_dtype(ufunc.reduce, array, out, dtype, axis=axis)
    if ufunc in _REDUCTIONS:
        return _deliver(reductions.reduce(_REDUCTIONS[ufunc], x, axis, keepdims, initial, where), out)
    axes = sorted(as_axes(axis, x.ndim)) if x.ndim else []
    kept = [i for i in range(x.ndim) if i not in axes]

    def as_rows(value: Value) -> Array:
        shape = (math.prod(x.shape[i] for i in axes), *[x.shape[i] for i in kept])
        return wrap(ops.reshape(ops.transpose(ops.broadcast(value, x.shape), [*axes, *kept]), shape))

    chosen = None if where is True else as_rows(cast(where, BOOL, "safe"))
    result = to_value(_reduce_rows(ufunc, as_rows(x), chosen, initial))
    return _deliver(wrap(ops.reshape(result, reduced_shape(x.shape, axes, keepdims))), out)


def _only_axis(axis: Any, ndim: int) -> int:
    return as_axes(axis, ndim)[0] if axis is None or isinstance(axis, tuple) else as_axis(axis, ndim)


def _accumulate(ufunc: np.ufunc, array: Array, axis: Any = 0, dtype: Any = None, out: Any = None) -> Array:
    x = _in_loop_dtype(ufunc.accumulate, array, out, dtype, axis=axis)
    axis = _only_axis(axis, x.ndim)
    return _deliver(wrap(ops.moveaxis(fold(ufunc, ops.moveaxis(x, axis, 0)), 0, axis)), out)


def _segment_starts(indices: Array, length: int) -> Any:
    """How many entries the segments hold depends on them, so traced ones become a guard."""
    starts = np.asarray(concretize(ops.convert(to_value(indices), INDEX)))
    if starts.ndim != 1:
        raise invalid(f"The indices of reduceat must have one axis, not the shape {starts.shape}")
    if (outside := starts[(starts < 0) | (starts >= length)]).size:
        raise FunctransIndexError(f"index {outside[0]} is out of bounds for size {length} (at {user_line()})")
    return starts


def reduceat(
    ufunc: np.ufunc, array: Array, indices: Array, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Array:
    x = _in_loop_dtype(ufunc.reduceat, array, out, dtype, indices=[0], axis=axis)
    axis = _only_axis(axis, x.ndim)
    starts = _segment_starts(indices, x.shape[axis])
    lengths = np.maximum(np.diff(starts, append=x.shape[axis]), 1)
    ends, segment = np.cumsum(lengths), np.repeat(np.arange(starts.size), lengths)
    offsets = np.arange(segment.size) - (ends - lengths)[segment]
    entries = ops.gather(x, [starts[segment] + offsets], [axis])
    if ufunc is np.add and x.dtype != np.float16:
        result = ops.scatter_add(
            ops.zeros((starts.size, *entries.shape[1:]), x.dtype), entries, [segment], [0]
        )
    else:
        result = ops.gather(fold(ufunc, entries, offsets == 0), [ends - 1], [0])
    return _deliver(wrap(ops.moveaxis(result, 0, axis)), out)


def outer(ufunc: np.ufunc, a: Array, b: Array, /, **options: Any) -> Array:
    a, b = asarray(a), asarray(b)
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b, **options)


UFUNC_METHODS.update(reduce=reduce, accumulate=_accumulate, reduceat=reduceat, outer=outer)
