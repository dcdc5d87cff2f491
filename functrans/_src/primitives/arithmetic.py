"""Arithmetic, roots, integer powers, kinks, and the parts of complex numbers.

In the rules, `y` is the result. Operators serve as `impl` because they are far faster than ufuncs on scalars.
"""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from functrans._src.core import Linear, Tangent, Value, known, no_derivative
from functrans._src.ir import Concrete, DType, Rule, real_dtype
from functrans._src.primitives.logic import are_tied, equal, floor, isfinite, isinf, isnan
from functrans._src.primitives.pointwise import (
    OUT_OF_RANGE,
    PRODUCT_RULE,
    Elementwise,
    at_zero,
    common_dtype,
    conj,
    convert,
    elementwise,
    is_complex,
    part_signature,
    product_transpose,
    real,
    select,
    strong_multiply,
)
from functrans._src.primitives.strong_zeros import strong_quotient
from functrans._src.primitives.tangents import zeros


def _wrapping(operation: Any, ufunc: np.ufunc) -> Rule:
    """An operator is faster between scalars, and a ufunc elsewhere. Only it wraps integers around silently."""
    return lambda *types: operation if all(not t.shape and t.dtype.kind in "fc" for t in types) else ufunc


def _subtract_jvp(tangents: Sequence[Tangent], y: Value, a: Value, b: Value) -> Tangent:
    da, db = tangents
    return da if db is None else -db if da is None else da - db


add = elementwise(
    np.add,
    derivative=(lambda y, a, b: 1, lambda y, a, b: 1),
    transpose=lambda ct, a, b: (ct, ct),
    specialize=_wrapping(operator.add, np.add),
)
subtract = elementwise(
    np.subtract,
    jvp=_subtract_jvp,
    transpose=lambda ct, a, b: (ct, -ct),
    specialize=_wrapping(operator.sub, np.subtract),
)
negative = elementwise(
    np.negative,
    derivative=lambda y, x: -1,
    transpose=lambda ct, x: (-ct,),
    specialize=_wrapping(operator.neg, np.negative),
)


multiply = elementwise(
    np.multiply,
    derivative=PRODUCT_RULE,
    transpose=product_transpose,
    specialize=_wrapping(operator.mul, np.multiply),
    limits=OUT_OF_RANGE,
)


def _divide_transpose(ct: Value, a: Value | Linear, b: Value | Linear) -> tuple[Tangent]:
    return (strong_divide(ct, conj(known(b))),)


def _divide_jvp(tangents: Sequence[Tangent], y: Value, a: Value, b: Value) -> Tangent:
    """`(da - y db) / b`. The slopes `1 / b` and `y / b`, or theirs, leave the range of floats long before that."""
    da, db = tangents
    if db is None:
        return None if da is None else strong_multiply(1 / b, da) if not b.shape else strong_divide(da, b)
    if da is None:
        return strong_multiply(y, strong_divide(-db, b))
    return strong_divide(da - strong_multiply(y, db), b)


def _at_pole(varies: Sequence[bool], y: Value, a: Value, b: Value) -> Value | None:
    return b == 0 if varies[1] else None


def _at_either_end(varies: Sequence[bool], y: Value, x: Value) -> Value:
    """Where a root's operand is 0 or infinite, which alone are half of themselves."""
    return 0.5 * y == y


divide = elementwise(
    np.divide,
    jvp=_divide_jvp,
    ties=_at_pole,
    limits=OUT_OF_RANGE,
    transpose=_divide_transpose,
    specialize=_wrapping(operator.truediv, np.divide),
)
# `strong_multiply(a, 1 / b)`, without the reciprocal.
strong_divide: Elementwise = elementwise(
    "strong_divide",
    impl=strong_quotient,
    like=np.divide,
    jvp=_divide_jvp,
    ties=_at_pole,
    limits=OUT_OF_RANGE,
    transpose=_divide_transpose,
    strong=True,
    expand=lambda a, b: select((a == 0) | isinf(b), a.dtype.type(0), a / b),
)
reciprocal = elementwise(
    np.reciprocal,
    jvp=lambda tangents, y, x: strong_multiply(y, strong_divide(-tangents[0], x)),
    ties=at_zero,
    limits=OUT_OF_RANGE,
    expand=lambda x: 1 / x if x.dtype.kind == "f" else None,
)
square = elementwise(np.square, derivative=lambda y, x: 2 * x, expand=lambda x: x * x, limits=OUT_OF_RANGE)
# + 0 turns sqrt(-0.0) into +0.0.
sqrt = elementwise(np.sqrt, derivative=lambda y, x: 0.5 / (y + 0), ties=_at_either_end)
cbrt = elementwise(np.cbrt, derivative=lambda y, x: (1 / y) * (1 / y / 3), ties=_at_either_end)


def _repeated_product(x: Concrete, *, exponent: int) -> Concrete:
    """By squaring, for `exponent` of at least 2: several times faster than `pow`, and within a few ulp."""
    result = x
    for bit in bin(exponent)[3:]:
        result = result * result * x if bit == "1" else result * result
    return result


integer_power_p = elementwise(
    "integer_power",
    impl=_repeated_product,
    like=np.square,
    derivative=lambda y, x, exponent: exponent * integer_power(x, exponent - 1),
    expand=_repeated_product,
    limits=OUT_OF_RANGE,
)


def integer_power(x: Value, exponent: int) -> Value:
    """`x ** exponent` for a small positive integer."""
    return x if exponent == 1 else square(x) if exponent == 2 else integer_power_p(x, exponent=exponent)


def _quotient(y: Value, a: Value, b: Value) -> Value:
    """How many times `b` was taken from `a` to leave `y`."""
    return floor((a - y) / b + 0.5)


remainder = elementwise(np.remainder, derivative=(lambda y, a, b: 1, lambda y, a, b: -_quotient(y, a, b)))
fmod = elementwise(np.fmod, derivative=(lambda y, a, b: 1, lambda y, a, b: -_quotient(y, a, b)))
nextafter = elementwise(np.nextafter, derivative=(lambda y, a, b: 1, None))
copysign: Elementwise = elementwise(
    np.copysign,
    derivative=(lambda y, a, b: sign(a) * copysign(1, b), None),
    ties=lambda varies, y, a, b: b == 0 if varies[1] else None,
)
heaviside = elementwise(
    np.heaviside, derivative=(None, lambda y, x, middle: convert(x == 0, y.dtype)), ties=at_zero, jumps=True
)


def _ldexp_jvp(tangents: Sequence[Value], y: Value, x: Value, n: Value) -> Tangent:
    return ldexp(tangents[0], n)


ldexp: Elementwise = elementwise(np.ldexp, jvp=_ldexp_jvp, transpose=lambda ct, x, n: (ldexp(ct, n),))

# Kinks


def _over(x: Value | float, length: Value) -> Value:
    """`x / length`, and 0 where the length is 0."""
    is_zero = equal(length, 0)
    return select(is_zero, 0, x / select(is_zero, 1, length))


def _sign_jvp(tangents: Sequence[Value], y: Value, x: Value) -> Tangent:
    if not is_complex(x):
        return None
    turn = strong_multiply(_over(1, absolute(x)), imag(strong_multiply(conj(y), tangents[0])))
    return strong_multiply(1j * y, turn)


def _hypot_slope(y: Value, x: Value, other: Value) -> Value:
    """Along the long side, `x / y` is close to 1, and its own derivative would cancel."""
    is_long = (abs(other) < y / 32) & isfinite(y)
    short = select(is_long, other, 0) / select(is_long, y, 1)
    size = sqrt(1 - short * short)
    return select(is_long | isinf(x), select(x < 0, -size, size), _over(x, y))


sign: Elementwise = elementwise(
    np.sign,
    jvp=_sign_jvp,
    ties=at_zero,
    jumps=True,
    expand=lambda x: select(x > 0, 1, select(x < 0, -1, x + 0)) if x.dtype.kind == "f" else None,
)
absolute = elementwise(np.absolute, jvp=lambda ts, y, x: real(strong_multiply(conj(sign(x)), ts[0])))
hypot = elementwise(
    np.hypot, derivative=(lambda y, a, b: _hypot_slope(y, a, b), lambda y, a, b: _hypot_slope(y, b, a))
)


def _share(a: Concrete, b: Concrete) -> Concrete:
    above = np.greater(a, b)
    decided = above | np.less(a, b)
    share = above.astype(a.dtype)
    return (
        share
        if decided.all()
        else np.where(decided, share, np.where(a == b, 0.5, np.nan).astype(a.dtype))[()]
    )


# The share of `a` in maximum(a, b): ties share equally, and a NaN propagates.
share = elementwise(
    "share",
    impl=_share,
    signature=lambda kinds: (np.promote_types(common_dtype(kinds), np.float16),) * 3,
    jvp=no_derivative,
    ties=are_tied,
    jumps=True,
    expand=lambda a, b: select(a > b, 1, select(a < b, 0, select(a == b, a.dtype.type(0.5), np.nan))),
)
maximum = elementwise(
    np.maximum,
    derivative=(lambda y, a, b: share(a, b), lambda y, a, b: share(b, a)),
    expand=lambda a, b: select((a > b) | (a != a), a, b),
)
minimum = elementwise(
    np.minimum,
    derivative=(lambda y, a, b: share(b, a), lambda y, a, b: share(a, b)),
    expand=lambda a, b: select((a < b) | (a != a), a, b),
)


def _skipping_nan(a: Value, b: Value, slope: Value) -> Value:
    return select(isnan(a) == isnan(b), slope, convert(isnan(b), a.dtype))


fmax = elementwise(
    np.fmax,
    derivative=(
        lambda y, a, b: _skipping_nan(a, b, share(a, b)),
        lambda y, a, b: _skipping_nan(b, a, share(b, a)),
    ),
)
fmin = elementwise(
    np.fmin,
    derivative=(
        lambda y, a, b: _skipping_nan(a, b, share(b, a)),
        lambda y, a, b: _skipping_nan(b, a, share(a, b)),
    ),
)

# Complex numbers


def _complex_signature(kinds: tuple[Any, ...]) -> tuple[DType, ...]:
    whole = np.result_type(common_dtype(kinds), np.complex64)
    return real_dtype(whole), real_dtype(whole), whole


def _from_parts(re: Concrete, im: Concrete) -> Concrete:
    result = np.empty(np.broadcast_shapes(re.shape, im.shape), np.result_type(re.dtype, np.complex64))
    result.real, result.imag = re, im
    return result[()]


imag_p = elementwise(
    "imag",
    impl=lambda z: z.imag,
    view=True,
    signature=part_signature,
    jvp=lambda tangents, y, z: imag(tangents[0]),
    transpose=lambda ct, z: (make_complex(0, ct),),
)
make_complex: Elementwise = elementwise(
    "make_complex",
    impl=_from_parts,
    signature=_complex_signature,
    jvp=lambda tangents, y, re, im: make_complex(*[0 if t is None else t for t in tangents]),
    transpose=lambda ct, re, im: (real(ct), imag(ct)),
)


def imag(x: Value) -> Value:
    return imag_p(x) if is_complex(x) else zeros(x.shape, x.dtype)
