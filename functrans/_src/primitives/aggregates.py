"""Products, extremes and truth over axes, the positions of extremes, and running sums."""

import math
from collections.abc import Sequence

import numpy as np

from functrans._src.core import Primitive, Tangent, Value, no_derivative, type_of
from functrans._src.ir import ALL_KINDS, INDEX, ArrayType, Concrete, Rule
from functrans._src.primitives.joining import concatenate
from functrans._src.primitives.pointwise import OUT_OF_RANGE, convert, strong_multiply
from functrans._src.primitives.reduction import check_not_empty, reduced_shape, reduction
from functrans._src.primitives.rules import along_axis, batch_all, same_type
from functrans._src.primitives.shape import reduce_sum, reshape, transpose


def _shares(x: Value, extreme: Value, *, axes: tuple[int, ...]) -> Value:
    hits = convert(x == extreme, np.promote_types(x.dtype, np.float32))
    return convert(hits / reduce_sum(hits, axes, keepdims=True), x.dtype)


def _specialize_shares(x: ArrayType, extreme: ArrayType, *, axes: tuple[int, ...]) -> Rule:
    wide = np.promote_types(x.dtype, np.float32)
    total = reduce_sum.specialize(x._replace(dtype=wide), axes=axes, keepdims=True)  # type: ignore[misc]

    def run(x: Concrete, extreme: Concrete) -> Concrete:
        hits: Concrete = (x == extreme).astype(wide)
        hits /= total(hits)
        return hits.astype(x.dtype, copy=False)

    return run


# The share of each entry in its extreme, whose axes are kept. Ties share equally, and a NaN gives 0/0.
shares: Primitive = Primitive(
    "shares",
    impl=lambda x, extreme, axes: _specialize_shares(type_of(x), type_of(extreme), axes=axes)(x, extreme),
    specialize=_specialize_shares,
    expand=_shares,
    type_rule=same_type,
    jvp=no_derivative,
    batch=lambda batched, *pair, axes: shares(*batch_all(batched, pair), axes=tuple([i + 1 for i in axes])),
    ties=lambda varies, y, x, extreme, axes: (y > 0) & (y < 1),
    jumps=True,
    total=ALL_KINDS,
)


def _extreme_jvp(
    tangents: Sequence[Value], y: Value, x: Value, *, axes: tuple[int, ...], keepdims: bool
) -> Tangent:
    parts = shares(x, reshape(y, reduced_shape(x.shape, axes, keepdims=True)), axes=axes)
    return reduce_sum(strong_multiply(parts, tangents[0]), axes, keepdims)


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


reduce_prod = reduction("reduce_prod", np.multiply, _prod_jvp, limits=OUT_OF_RANGE)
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
