"""Reductions over axes, and running sums. The result has the operand's dtype, and `axes` are sorted."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import Primitive, Tangent, Value, bind, no_derivative
from functrans._src.ir import ALL_KINDS, INDEX, ArrayType, Rule, Shape
from functrans._src.primitives.rules import same_type
from functrans._src.primitives.strong_zeros import sum_of_squares
from functrans._src.usercode import user_line
from functrans.errors import FunctransValueError

# Up to this length, NumPy sums a row with a few running totals, as einsum does. Longer ones it sums pairwise.
_SHORT_SUM = 128
_SHORT_EXTREME = 32
_MANY_ROWS = 64


def reduced_shape(shape: Shape, axes: Sequence[int], keepdims: bool) -> Shape:
    return tuple(
        [1 if axis in axes else size for axis, size in enumerate(shape) if keepdims or axis not in axes]
    )


def _check_not_empty(name: str, x: Any, axes: Sequence[int]) -> None:
    if any(x.shape[axis] == 0 for axis in axes):
        raise FunctransValueError(
            f"{name} of a zero-size axis has no value: the array's shape is {x.shape} (at {user_line()})."
        )


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Reduction(Primitive):
    combine: np.ufunc
    total: str = ALL_KINDS

    def __call__(self, x: Value, axes: Iterable[int], keepdims: bool = False) -> Value:
        return bind(self, (x,), {"axes": tuple(sorted(axes)), "keepdims": keepdims})


def _over_short_rows(
    combine: Any, x: ArrayType, axes: tuple[int, ...], keepdims: bool, plain: Rule
) -> Rule | None:
    """A faster reduction for many short rows, where NumPy's own spends its time in starting each row."""
    if x.dtype.char not in "fd" or not 1 < x.ndim < 32 or not 0 < len(axes) < x.ndim or not x.size:
        return None
    length, shape = x.shape[-1], reduced_shape(x.shape, axes, keepdims)
    labels, kept = list(range(x.ndim)), [axis for axis in range(x.ndim) if axis not in axes]
    if x.size < _MANY_ROWS * max(length, 16):
        return None

    def total(x: Any) -> Any:
        if not x.flags.c_contiguous:
            return plain(x)
        result = np.einsum(x, labels, kept)
        return result.reshape(shape) if sum_of_squares(result) < np.inf else plain(x)  # einsum never warns

    def extreme(x: Any) -> Any:
        if not x.flags.c_contiguous:
            return plain(x)
        return combine.reduce(x.reshape(-1, length).T.copy(), 0).reshape(shape)

    is_last = axes == (x.ndim - 1,)
    # With a last axis of 1, or several summed ones, NumPy's rows are longer than that axis.
    if combine is np.add and 1 < length <= _SHORT_SUM and (is_last or x.ndim - 1 in kept):
        return total
    return extreme if combine in (np.maximum, np.minimum) and is_last and length <= _SHORT_EXTREME else None


def _over_long_rows(x: ArrayType, axes: tuple[int, ...], plain: Rule) -> Rule:
    """A sum that is accurate in any layout. NumPy's is pairwise only along the axis that is dense in memory."""
    axis = max(axes, key=x.shape.__getitem__)
    blocks = x.shape[axis] // _SHORT_SUM
    split = (*x.shape[:axis], blocks, _SHORT_SUM, *x.shape[axis + 1 :])

    def total(x: Any) -> Any:
        if x.flags.c_contiguous or abs(x.strides[axis]) <= x.itemsize:
            return plain(x)
        whole, rest = np.split(x, [blocks * _SHORT_SUM], axis)
        return plain(np.add.reduce(whole.reshape(split), axis + 1)) + plain(rest)

    return total


def _reduction(name: str, combine: Any, jvp: Rule, transpose: Rule | None = None) -> Reduction:
    def impl(x: Any, *, axes: tuple[int, ...], keepdims: bool) -> Any:
        if x.dtype.char == "e":  # a running sum in float16 would stall at 2048
            return combine.reduce(x, axes, np.float32, None, keepdims).astype(x.dtype)
        return combine.reduce(x, axes, x.dtype, None, keepdims)

    def specialize(x: ArrayType, *, axes: tuple[int, ...], keepdims: bool) -> Any:
        if x.dtype.char == "e":
            return functools.partial(impl, axes=axes, keepdims=keepdims)

        def plain(x: Any) -> Any:
            return combine.reduce(x, axes, x.dtype, None, keepdims)

        is_partial_sum = combine is np.add and x.dtype.kind in "fc" and 0 < len(axes) < x.ndim
        if is_partial_sum and axes[-1] == x.ndim - 1 and max(x.shape[axis] for axis in axes) > _SHORT_SUM:
            return _over_long_rows(x, axes, plain)
        return _over_short_rows(combine, x, axes, keepdims, plain) or plain

    def type_rule(x: ArrayType, *, axes: tuple[int, ...], keepdims: bool) -> ArrayType:
        if combine.identity is None:
            _check_not_empty(combine.__name__, x, axes)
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
    )
    return primitive


def _restore_axes(y: Value, x: Any, axes: Sequence[int]) -> Value:
    """A reduction's result, shaped to broadcast against its operand."""
    return ops.reshape(y, reduced_shape(x.shape, axes, keepdims=True)) if y.ndim else y


def _extreme_jvp(
    tangents: Sequence[Tangent], y: Value, x: Value, *, axes: tuple[int, ...], keepdims: bool
) -> Tangent:
    hits = ops.convert(x == _restore_axes(y, x, axes), np.promote_types(x.dtype, np.float32))
    shares = hits / reduce_sum(
        hits, axes, keepdims=True
    )  # ties share equally; a NaN has no hits, and gives 0/0
    return reduce_sum(ops.strong_multiply(ops.convert(shares, x.dtype), tangents[0]), axes, keepdims)


def _prod_jvp(
    tangents: Sequence[Tangent], y: Value, x: Value, *, axes: tuple[int, ...], keepdims: bool
) -> Tangent:
    """The product rule down a binary tree, which never divides, and so is right at zeros to any order."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    length = math.prod(x.shape[axis] for axis in axes)
    if length == 0:
        return None
    shape = (length, *[x.shape[axis] for axis in kept])
    x, dx = (ops.reshape(ops.transpose(v, (*axes, *kept)), shape) for v in (x, tangents[0]))
    while length > 1:
        half = length // 2
        a, b, da, db = (v[part] for v in (x, dx) for part in (slice(half), slice(half, 2 * half)))
        paired = ops.strong_multiply(a, b), ops.strong_multiply(b, da) + ops.strong_multiply(a, db)
        x, dx = (
            ops.concatenate([new, old[-1:]], 0) if length % 2 else new
            for new, old in zip(paired, (x, dx), strict=True)
        )
        length -= half
    return ops.reshape(dx, y.shape)


reduce_sum: Reduction = _reduction(
    "reduce_sum",
    np.add,
    jvp=lambda tangents, y, x, axes, keepdims: reduce_sum(tangents[0], axes, keepdims),
    transpose=lambda ct, x, axes, keepdims: (ops.broadcast(_restore_axes(ct, x, axes), x.shape),),
)
reduce_prod = _reduction("reduce_prod", np.multiply, _prod_jvp)
reduce_max = _reduction("reduce_max", np.maximum, _extreme_jvp)
reduce_min = _reduction("reduce_min", np.minimum, _extreme_jvp)
# These two take bools.
reduce_any = _reduction("reduce_any", np.logical_or, no_derivative)
reduce_all = _reduction("reduce_all", np.logical_and, no_derivative)


def sum_to(x: Value, shape: Shape) -> Value:
    """The transpose of broadcasting from `shape`."""
    if x.shape == shape:
        return x
    lead = x.ndim - len(shape)
    inner = [lead + i for i, size in enumerate(shape) if size != x.shape[lead + i]]
    return ops.reshape(reduce_sum(x, [*range(lead), *inner], keepdims=not lead), shape)


def _position(name: str) -> Primitive:
    def type_rule(x: ArrayType, *, axis: int) -> ArrayType:
        _check_not_empty(name, x, [axis])
        return ArrayType(reduced_shape(x.shape, [axis], keepdims=False), INDEX)

    primitive: Primitive = Primitive(
        name,
        impl=lambda x, axis: getattr(x, name)(axis),
        type_rule=type_rule,
        jvp=no_derivative,
        batch=lambda batched, x, axis: primitive(x, axis=axis + 1),
    )
    return primitive


argmax = _position("argmax")
argmin = _position("argmin")


def _cumsum(x: Any, *, axis: int, reverse: bool) -> Any:
    result = np.empty(x.shape, x.dtype)
    source, target = (np.flip(x, axis), np.flip(result, axis)) if reverse else (x, result)
    np.add.accumulate(source, axis, x.dtype, target)
    return result


def _cumsum_jvp(tangents: Sequence[Tangent], y: Value, x: Value, *, axis: int, reverse: bool) -> Tangent:
    """Tangents are summed in at least float32, or a running sum in float16 would stall at 2048."""
    wide = ops.convert(tangents[0], np.promote_types(x.dtype, np.float32))
    return ops.convert(cumsum(wide, axis, reverse=reverse), x.dtype)


cumsum_p = Primitive(
    "cumsum",
    impl=_cumsum,
    type_rule=same_type,
    jvp=_cumsum_jvp,
    transpose=lambda ct, x, axis, reverse: (cumsum(ct, axis, reverse=not reverse),),
    batch=lambda batched, x, axis, reverse: cumsum(x, axis + 1, reverse=reverse),
)


def cumsum(x: Value, axis: int, *, reverse: bool = False) -> Value:
    return cumsum_p(x, axis=axis, reverse=reverse)
