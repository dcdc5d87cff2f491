"""What reductions over axes share. The result has the operand's dtype, and `axes` are sorted."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from functrans._src.core import Primitive, Value, bind
from functrans._src.ir import ALL_KINDS, ArrayType, Concrete, DType, Rule, Shape, Shaped
from functrans._src.primitives.strong_zeros import sum_of_squares
from functrans._src.usercode import user_line
from functrans.errors import FunctransValueError

# Up to this length, NumPy sums a row with a few running totals, as einsum does. Longer ones it sums pairwise.
_SHORT_SUM = 128
_SHORT_EXTREME = 32
_MANY_ROWS = 64
_MOST_ROWS = 2**14


def reduced_shape(shape: Shape, axes: Sequence[int], keepdims: bool) -> Shape:
    return tuple(
        [1 if axis in axes else size for axis, size in enumerate(shape) if keepdims or axis not in axes]
    )


def running_dtype(x: Shaped, axes: Sequence[int]) -> DType:
    """That of a running total. One in float16 stalls at 2048, and one in float32 drifts over very many rows."""
    if x.dtype.char not in "efF":
        return x.dtype
    last_kept = max([axis for axis, size in enumerate(x.shape) if axis not in axes and size > 1], default=0)
    is_long = math.prod(x.shape[axis] for axis in axes if axis < last_kept) > _MOST_ROWS
    return np.promote_types(x.dtype, np.float64 if is_long else np.float32)


def check_not_empty(name: str, x: Shaped, axes: Sequence[int]) -> None:
    if any(x.shape[axis] == 0 for axis in axes):
        raise FunctransValueError(
            f"{name} of a zero-size axis has no value: the array's shape is {x.shape} (at {user_line()})."
        )


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Reduction(Primitive):
    combine: np.ufunc
    total: str = ALL_KINDS

    def __call__(self, x: Value, axes: Iterable[int], keepdims: bool = False) -> Value:  # type: ignore[override]
        return bind(self, (x,), {"axes": tuple(sorted(axes)), "keepdims": keepdims})


def _over_short_rows(
    combine: np.ufunc,
    x: ArrayType,
    axes: tuple[int, ...],
    keepdims: bool,
    plain: Callable[[Concrete], Concrete],
) -> Rule | None:
    """A faster reduction for many short rows, where NumPy's own spends its time in starting each row."""
    if x.dtype.char not in "fd" or not 1 < x.ndim < 32 or not 0 < len(axes) < x.ndim or not x.size:
        return None
    length, shape = x.shape[-1], reduced_shape(x.shape, axes, keepdims)
    labels, kept = list(range(x.ndim)), [axis for axis in range(x.ndim) if axis not in axes]
    if x.size < _MANY_ROWS * max(length, 16):
        return None

    def total(x: Concrete) -> Concrete:
        if not x.flags.c_contiguous:
            return plain(x)
        result = np.einsum(x, labels, kept)
        return result.reshape(shape) if sum_of_squares(result) < np.inf else plain(x)  # einsum never warns

    def extreme(x: Concrete) -> Concrete:
        if not x.flags.c_contiguous:
            return plain(x)
        return combine.reduce(x.reshape(-1, length).T.copy(), 0).reshape(shape)  # type: ignore[no-any-return]

    is_last = axes == (x.ndim - 1,)
    # With a last axis of 1, or several summed ones, NumPy's rows are longer than that axis.
    if combine is np.add and 1 < length <= _SHORT_SUM and (is_last or x.ndim - 1 in kept):
        return total
    return extreme if combine in (np.maximum, np.minimum) and is_last and length <= _SHORT_EXTREME else None


def _over_long_rows(x: ArrayType, axes: tuple[int, ...], plain: Callable[[Concrete], Concrete]) -> Rule:
    """A sum that is accurate in any layout. NumPy's is pairwise only along the axis that is dense in memory."""
    axis = max(axes, key=x.shape.__getitem__)
    blocks = x.shape[axis] // _SHORT_SUM
    split = (*x.shape[:axis], blocks, _SHORT_SUM, *x.shape[axis + 1 :])

    def total(x: Concrete) -> Concrete:
        if x.flags.c_contiguous or abs(x.strides[axis]) <= x.itemsize:
            return plain(x)
        whole, rest = np.split(x, [blocks * _SHORT_SUM], axis)
        return plain(np.add.reduce(whole.reshape(split), axis + 1)) + plain(rest)

    return total


def reduction(
    name: str, combine: np.ufunc, jvp: Rule, transpose: Rule | None = None, limits: tuple[float, ...] = ()
) -> Reduction:
    def impl(x: Concrete, *, axes: tuple[int, ...], keepdims: bool) -> Concrete:
        if combine in (np.add, np.multiply) and (wide := running_dtype(x, axes)) != x.dtype:
            return combine.reduce(x, axes, wide, keepdims=keepdims).astype(x.dtype)  # type: ignore[call-overload,no-any-return]
        return combine.reduce(x, axes, x.dtype, keepdims=keepdims)  # type: ignore[no-any-return]

    def specialize(x: ArrayType, *, axes: tuple[int, ...], keepdims: bool) -> Rule:
        if combine in (np.add, np.multiply) and running_dtype(x, axes) != x.dtype:
            return functools.partial(impl, axes=axes, keepdims=keepdims)

        def plain(x: Concrete) -> Concrete:
            return combine.reduce(x, axes, x.dtype, keepdims=keepdims)  # type: ignore[no-any-return]

        is_partial_sum = combine is np.add and x.dtype.kind in "fc" and 0 < len(axes) < x.ndim
        if is_partial_sum and axes[-1] == x.ndim - 1 and max(x.shape[axis] for axis in axes) > _SHORT_SUM:
            return _over_long_rows(x, axes, plain)
        return _over_short_rows(combine, x, axes, keepdims, plain) or plain

    def type_rule(x: ArrayType, *, axes: tuple[int, ...], keepdims: bool) -> ArrayType:
        if combine.identity is None:
            check_not_empty(combine.__name__, x, axes)
        return ArrayType(reduced_shape(x.shape, axes, keepdims), x.dtype)

    def batch(batched: Sequence[bool], x: Value, *, axes: tuple[int, ...], keepdims: bool) -> Value:
        return primitive(x, [axis + 1 for axis in axes], keepdims)

    primitive = Reduction(
        name,
        impl=impl,
        specialize=specialize,
        type_rule=type_rule,
        jvp=jvp,
        transpose=transpose,
        batch=batch,
        combine=combine,
        limits=limits,
    )
    return primitive
