"""The p-norm over some axes, for a finite `p` other than 0 and 1. The axes are sorted, and are kept.

The value overflows and underflows as NumPy's does. The slope does neither, and is 0 where the norm is.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import Primitive, Tangent, Value
from functrans._src.ir import ArrayType, Concrete, DType, real_dtype
from functrans._src.primitives.reduction import reduced_shape

Axes: TypeAlias = tuple[int, ...]


def _squared_size(x: Value) -> Value:
    re = ops.real(x)
    return re * re + ops.imag(x) * ops.imag(x) if x.dtype.kind == "c" else re * re


def _norm(x: Concrete, *, axes: Axes, p: float) -> Concrete:
    if p != 2:
        return np.add.reduce(abs(x) ** p, axes, keepdims=True) ** (1 / p)
    if len(axes) == x.ndim:
        flat = x.ravel("K")
        return np.array(np.sqrt(np.vdot(flat, flat).real), ndmin=x.ndim)
    return np.sqrt(np.add.reduce((x.conj() * x).real, axes, keepdims=True))


def _expand_norm(x: Value, *, axes: Axes, p: float) -> Value:
    if p == 2:
        return ops.sqrt(ops.reduce_sum(_squared_size(x), axes, keepdims=True))
    return ops.power(ops.reduce_sum(ops.power(abs(x), p), axes, keepdims=True), 1 / p)


def _slope(unit: Value, p: float) -> Value:
    """The gradient of the norm at a vector of norm 1. For an even `p` it is a polynomial, with no kink."""
    if p == 2:
        return unit
    if p > 2 and p % 2 == 0:
        return unit * ops.integer_power(_squared_size(unit), int(p) // 2 - 1)
    return ops.strong_multiply(ops.sign(unit), ops.power(abs(unit), p - 1))


def _along(slope: Value, x: Value, axes: Axes) -> Value:
    return ops.reduce_sum(ops.real(ops.strong_multiply(ops.conj(slope), x)), axes, keepdims=True)


def _norm_jvp(tangents: Sequence[Value], y: Value, x: Value, *, axes: Axes, p: float) -> Tangent:
    if 0 in x.shape:
        return None
    wide, length = ops.convert(x, np.promote_types(x.dtype, np.float32)), y
    if wide.dtype != x.dtype:
        length = p_norm(wide, axes=axes, p=p)
    slope = _slope(normalize(wide, length, axes=axes, p=p), p)
    return ops.convert(_along(slope, tangents[0], axes), y.dtype)


def _shifted(axes: Axes) -> Axes:
    return tuple([axis + 1 for axis in axes])


p_norm: Primitive = Primitive(
    "p_norm",
    impl=_norm,
    type_rule=lambda x, axes, p: ArrayType(reduced_shape(x.shape, axes, True), real_dtype(x.dtype)),
    jvp=_norm_jvp,
    batch=lambda batched, x, axes, p: p_norm(x, axes=_shifted(axes), p=p),
    expand=_expand_norm,
)


def _safe_range(dtype: DType) -> tuple[float, float]:
    """A 2-norm within this factor of 1 lost nothing to its squares; and a factor that brings in any other."""
    exponent = np.finfo(dtype).maxexp
    return 2.0 ** int(0.39 * exponent), 2.0 ** int(0.7 * exponent)


_LIMITS = {char: _safe_range(np.dtype(char))[0] for char in "fd"}


def _divide_parts(x: Concrete, by: Concrete) -> Concrete:
    """Complex division takes a reciprocal first, which overflows for a subnormal divisor."""
    return x.real / by + 1j * (x.imag / by) if x.dtype.kind == "c" else x / by


def _normalize(x: Concrete, length: Concrete, *, axes: Axes, p: float) -> Concrete:
    limit = _LIMITS[length.dtype.char]
    low, high = (length.item(),) * 2 if length.size == 1 else (length.min(initial=1), length.max(initial=1))
    if p == 2 and 1 / limit < low and high < limit:
        return x / length
    with np.errstate(all="ignore"):
        scale = (np.maximum if p > 0 else np.minimum).reduce(abs(x), axes, keepdims=True)
        scaled = _divide_parts(x, scale)
        return np.where(scale == 0, 0, scaled / _norm(scaled, axes=axes, p=p))


def _reciprocal_or_zero(x: Value) -> Value:
    return ops.select(ops.equal(x, 0), 0, 1 / x)


def _expand_normalize(x: Value, length: Value, *, axes: Axes, p: float) -> Value | None:
    if p != 2:
        return None
    limit, factor = map(length.dtype.type, _safe_range(length.dtype))
    scaled = x * ops.select(length < 1 / limit, factor, ops.select(length > limit, 1 / factor, 1))
    return scaled * _reciprocal_or_zero(_expand_norm(scaled, axes=axes, p=p))


def _normalize_jvp(
    tangents: Sequence[Tangent], unit: Value, x: Value, length: Value, *, axes: Axes, p: float
) -> Tangent:
    if (dx := tangents[0]) is None:
        return None
    slope = _slope(unit, p)
    across = dx - ops.strong_multiply(unit, _along(slope, dx, axes))
    return ops.strong_multiply(_reciprocal_or_zero(_along(slope, x, axes)), across)


# `x` over its norm, or 0. The second operand is `p_norm(x)`, which only saves work.
normalize: Primitive = Primitive(
    "normalize",
    impl=_normalize,
    type_rule=ops.same_type,
    jvp=_normalize_jvp,
    ties=lambda varies, unit, x, length, axes, p: length == 0,
    batch=lambda batched, x, length, axes, p: normalize(
        *ops.batch_all(batched, (x, length)), axes=_shifted(axes), p=p
    ),
    expand=_expand_normalize,
)
