"""Products, extremes and truth over axes, the positions of extremes, and running sums."""

import math
from collections.abc import Sequence

import numpy as np

from functrans._src.core import Primitive, Tangent, Value, no_derivative
from functrans._src.ir import INDEX, ArrayType, Concrete, Rule
from functrans._src.primitives.joining import concatenate
from functrans._src.primitives.pointwise import convert, strong_multiply
from functrans._src.primitives.reduction import check_not_empty, reduced_shape, reduction
from functrans._src.primitives.rules import along_axis, same_type
from functrans._src.primitives.shape import reduce_sum, reshape, restore_axes, transpose


def _extreme_jvp(
    tangents: Sequence[Value], y: Value, x: Value, *, axes: tuple[int, ...], keepdims: bool
) -> Tangent:
    hits = convert(x == restore_axes(y, x, axes), np.promote_types(x.dtype, np.float32))
    # Ties share equally. A NaN has no hits, and gives 0/0.
    shares = hits / reduce_sum(hits, axes, keepdims=True)
    return reduce_sum(strong_multiply(convert(shares, x.dtype), tangents[0]), axes, keepdims)


def _prod_jvp(
    tangents: Sequence[Value], y: Value, x: Value, *, axes: tuple[int, ...], keepdims: bool
) -> Tangent:
    """The product rule down a binary tree, which never divides, and so is right at zeros to any order."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    length = math.prod(x.shape[axis] for axis in axes)
    if length == 0:
        return None
    shape = (length, *[x.shape[axis] for axis in kept])
    x, dx = (reshape(transpose(v, (*axes, *kept)), shape) for v in (x, tangents[0]))
    while length > 1:
        half = length // 2
        a, b, da, db = (v[part] for v in (x, dx) for part in (slice(half), slice(half, 2 * half)))
        paired = strong_multiply(a, b), strong_multiply(b, da) + strong_multiply(a, db)
        x, dx = (
            concatenate([new, old[-1:]], 0) if length % 2 else new
            for new, old in zip(paired, (x, dx), strict=True)
        )
        length -= half
    return reshape(dx, y.shape)


reduce_prod = reduction("reduce_prod", np.multiply, _prod_jvp)
reduce_max = reduction("reduce_max", np.maximum, _extreme_jvp)
reduce_min = reduction("reduce_min", np.minimum, _extreme_jvp)
# These two take bools.
reduce_any = reduction("reduce_any", np.logical_or, no_derivative)
reduce_all = reduction("reduce_all", np.logical_and, no_derivative)


def _position(name: str, impl: Rule) -> Primitive:
    def type_rule(x: ArrayType, *, axis: int) -> ArrayType:
        check_not_empty(name, x, [axis])
        return ArrayType(reduced_shape(x.shape, [axis], keepdims=False), INDEX)

    return Primitive(name, impl=impl, type_rule=type_rule, jvp=no_derivative, batch=along_axis)


argmax = _position("argmax", lambda x, axis: x.argmax(axis))
argmin = _position("argmin", lambda x, axis: x.argmin(axis))


def _cumsum(x: Concrete, *, axis: int, reverse: bool) -> Concrete:
    result = np.empty(x.shape, x.dtype)
    source, target = (np.flip(x, axis), np.flip(result, axis)) if reverse else (x, result)
    np.add.accumulate(source, axis, x.dtype, target)
    return result


def _cumsum_jvp(tangents: Sequence[Value], y: Value, x: Value, *, axis: int, reverse: bool) -> Tangent:
    """Tangents are summed in at least float32, or a running sum in float16 would stall at 2048."""
    wide = convert(tangents[0], np.promote_types(x.dtype, np.float32))
    return convert(cumsum(wide, axis, reverse=reverse), x.dtype)


cumsum_p = Primitive(
    "cumsum",
    impl=_cumsum,
    type_rule=same_type,
    jvp=_cumsum_jvp,
    transpose=lambda ct, x, axis, reverse: (cumsum(ct, axis, reverse=not reverse),),
    batch=along_axis,
)


def cumsum(x: Value, axis: int, *, reverse: bool = False) -> Value:
    return cumsum_p(x, axis=axis, reverse=reverse)
