"""Sums, products, extremes and means."""

import math
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.axes import as_axes
from functrans._src.array.dispatch import apply_elementwise, implements
from functrans._src.array.handle import Array, TracedArray, wrap
from functrans._src.array.promotion import as_dtype, cast, to_value
from functrans._src.array.shortcuts import by_shortcut, find_single
from functrans._src.core import Value
from functrans._src.ir import BOOL, INDEX, DType
from functrans._src.primitives.reduction import Reduction
from functrans._src.usercode import user_line
from functrans.errors import FunctransValueError

NO_VALUE: Any = np._NoValue


def accumulator_dtype(dtype: DType, given: Any) -> DType:
    """NumPy sums and multiplies small integers in the platform's."""
    if given is not None:
        return as_dtype(given)
    return np.dtype(np.uintp) if dtype.kind == "u" else INDEX if dtype.kind in "bi" else dtype


def _is_given(option: Any) -> bool:
    return option is not None and option is not NO_VALUE


def _axes_of(x: Value, axis: Any) -> tuple[int, ...]:
    return () if not x.ndim and axis in (0, -1) else as_axes(axis, x.ndim)


def _plainly(x: Value, primitive: Reduction, axis: int | None, keepdims: bool) -> Value:
    return primitive(x, _axes_of(x, axis), keepdims)


def _by_shortcut(primitive: Reduction, a: Array, axis: Any, keepdims: Any) -> Array | None:
    if (axis is None or type(axis) is int) and type(keepdims) is bool:
        return by_shortcut(find_single, (_plainly, primitive, axis, keepdims), (a,))
    return None


def reduce(primitive: Reduction, x: Value, axis: Any, keepdims: Any, initial: Any, where: Any) -> Array:
    """A reduction with NumPy's keywords, of a value that already has the result's dtype."""
    axes = _axes_of(x, axis)
    keepdims = keepdims is not NO_VALUE and bool(keepdims)
    if where is True and initial is None:
        return wrap(primitive(x, axes, keepdims))
    start = cast(initial, x.dtype) if _is_given(initial) else None
    neutral = primitive.combine.identity
    if neutral is None and start is not None:
        # `initial` joins as one more entry, so that it takes an equal share in a tie.
        neutral = _bound(x.dtype, highest=primitive is ops.reduce_min)
    if where is not True and _is_given(where):
        if neutral is None:
            raise FunctransValueError(
                f"{primitive.combine.__name__} has no identity, so `where` needs `initial` (at {user_line()})."
            )
        x = ops.select(ops.broadcast(cast(where, BOOL, "safe"), x.shape), x, x.dtype.type(neutral))
    if start is None:
        return wrap(primitive(x, axes, keepdims))
    kept = [i for i in range(x.ndim) if i not in axes]
    shape = [x.shape[i] for i in kept]
    rows = ops.reshape(ops.transpose(x, [*kept, *axes]), [*shape, math.prod(x.shape[i] for i in axes)])
    result = primitive(ops.concatenate([ops.broadcast(start, [*shape, 1]), rows], len(shape)), [len(shape)])
    return wrap(
        ops.reshape(result, [1 if i in axes else n for i, n in enumerate(x.shape)]) if keepdims else result
    )


def _bound(dtype: DType, highest: bool) -> Any:
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if highest else np.iinfo(dtype).min
    return highest if dtype.kind == "b" else np.inf if highest else -np.inf


def _accumulating(primitive: Reduction) -> Any:
    def function(
        a: Array,
        axis: Any = None,
        dtype: Any = None,
        out: Array = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Array:
        is_plain = dtype is None and initial is None and where is True
        if is_plain and (found := _by_shortcut(primitive, a, axis, keepdims)) is not None:
            return found
        x = to_value(a)
        wanted = accumulator_dtype(x.dtype, dtype)
        return reduce(primitive, x if x.dtype is wanted else cast(x, wanted), axis, keepdims, initial, where)

    return function


def _extreme(primitive: Reduction) -> Any:
    def function(
        a: Array,
        axis: Any = None,
        out: Array = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Array:
        found = _by_shortcut(primitive, a, axis, keepdims) if initial is None and where is True else None
        return reduce(primitive, to_value(a), axis, keepdims, initial, where) if found is None else found

    return function


def _logical(primitive: Reduction) -> Any:
    def function(
        a: Array, axis: Any = None, out: Array = None, keepdims: Any = False, *, where: Any = True
    ) -> Array:
        return reduce(primitive, cast(a, BOOL), axis, keepdims, None, where)

    return function


total = implements(np.sum)(_accumulating(ops.reduce_sum))
implements(np.prod)(_accumulating(ops.reduce_prod))
implements(np.max, np.amax)(_extreme(ops.reduce_max))
implements(np.min, np.amin)(_extreme(ops.reduce_min))
implements(np.any)(_logical(ops.reduce_any))
implements(np.all)(_logical(ops.reduce_all))


@implements(np.mean)
def mean(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    out: Array = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Array:
    is_plain = type(a) is TracedArray and a.shape and a.dtype.char in "fd" and dtype is None
    if is_plain and where is True and (found := _by_shortcut(ops.reduce_sum, a, axis, keepdims)) is not None:
        return apply_elementwise(ops.divide, (found, a.size if axis is None else a.shape[axis]))
    x = to_value(a)
    result_dtype = (
        as_dtype(dtype) if dtype is not None else x.dtype if x.dtype.kind in "fc" else np.dtype(float)
    )
    working = np.dtype(np.float32) if result_dtype == np.float16 else result_dtype
    if where is True or not _is_given(where):
        count = math.prod(x.shape[i] for i in as_axes(axis, x.ndim))
    else:
        count = cast(
            total(ops.broadcast(cast(where, BOOL, "safe"), x.shape), axis, keepdims=keepdims), working
        )
    summed = to_value(
        reduce(ops.reduce_sum, x if x.dtype is working else cast(x, working), axis, keepdims, None, where)
    )
    return wrap(ops.convert(ops.divide(summed, count), result_dtype))
