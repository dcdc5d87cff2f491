"""Exponentials, logarithms, powers, and the circular and hyperbolic functions.

In the rules, `y` is the result. Each slope is written so that it neither cancels nor overflows early.
"""

import math
from collections.abc import Sequence

import numpy as np

from functrans._src.core import Value
from functrans._src.ir import Concrete
from functrans._src.primitives.arithmetic import (
    absolute,
    hypot,
    imag,
    make_complex,
    maximum,
    sqrt,
    strong_divide,
)
from functrans._src.primitives.logic import isinf
from functrans._src.primitives.pointwise import (
    OUT_OF_RANGE,
    Elementwise,
    elementwise,
    real,
    select,
    strong_multiply,
)

LN2, LN10 = math.log(2), math.log(10)


def where_infinite(varies: Sequence[bool], y: Value, *operands: Value, **params: object) -> Value:
    """The `ties` of a function like the logarithm, whose slope is lost wherever its result is infinite."""
    return isinf(y)


def _at_one(varies: Sequence[bool], y: Value, x: Value) -> Value:
    return x * x == 1


def _power_ties(varies: Sequence[bool], y: Value, x: Value, n: Value) -> Value | None:
    """Like a root or a pole. With a larger exponent, a later derivative gets there."""
    return (0.5 * x == x) & (real(n) < 1) & (n != 0) if varies[0] else None


exp = elementwise(np.exp, derivative=lambda y, x: y, limits=OUT_OF_RANGE)
exp2 = elementwise(np.exp2, derivative=lambda y, x: LN2 * y, limits=OUT_OF_RANGE)
expm1 = elementwise(np.expm1, derivative=lambda y, x: exp(x), limits=(1, np.inf))
log: Elementwise = elementwise(np.log, jvp=lambda ts, y, x: strong_divide(ts[0], x), ties=where_infinite)
log2 = elementwise(np.log2, jvp=lambda ts, y, x: strong_divide(ts[0] * (1 / LN2), x), ties=where_infinite)
log10 = elementwise(np.log10, jvp=lambda ts, y, x: strong_divide(ts[0] * (1 / LN10), x), ties=where_infinite)
log1p = elementwise(np.log1p, jvp=lambda ts, y, x: strong_divide(ts[0], 1 + x), ties=where_infinite)
power: Elementwise = elementwise(
    np.power,
    derivative=(
        lambda y, x, n: strong_multiply(n, power(x, n - 1)),
        lambda y, x, n: strong_multiply(y, log(x)),
    ),
    ties=_power_ties,
    limits=OUT_OF_RANGE,
    total="fc",  # an integer to a negative power raises
)

sin = elementwise(np.sin, derivative=lambda y, x: cos(x))
cos: Elementwise = elementwise(np.cos, derivative=lambda y, x: -sin(x))
tan = elementwise(np.tan, derivative=lambda y, x: 1 + y * y)
sinh = elementwise(np.sinh, derivative=lambda y, x: cosh(x), limits=(np.inf,))
cosh: Elementwise = elementwise(np.cosh, derivative=lambda y, x: sinh(x), limits=(np.inf,))
tanh = elementwise(np.tanh, derivative=lambda y, x: 1 - y * y, limits=(1,))


def _one_minus(x: Value) -> Value:
    """`1 - x`, keeping the sign of a zero imaginary part: it says which side of a branch cut `x` is on."""
    return -(x - 1) if x.dtype.kind == "c" else 1 - x


def _one_plus(x: Value) -> Value:
    return x - (-1) if x.dtype.kind == "c" else 1 + x


def _arcsin_slope(x: Value) -> Value:
    return 1 / (sqrt(_one_minus(x)) * sqrt(_one_plus(x)))


def _arcsinh_slope(x: Value) -> Value:
    return _arcsin_slope(make_complex(-imag(x), real(x))) if x.dtype.kind == "c" else 1 / hypot(x, 1)


def _arctan_slope(x: Value) -> Value:
    return 1 / (1 + 1j * x) / (1 - 1j * x) if x.dtype.kind == "c" else (1 / hypot(x, 1)) ** 2


def _over_squared_radius(x: Value, other: Value) -> Value:
    radius = hypot(x, other)
    return select(isinf(radius), 0, x / radius / radius)


arcsin = elementwise(np.arcsin, derivative=lambda y, x: _arcsin_slope(x), ties=_at_one)
arccos = elementwise(np.arccos, derivative=lambda y, x: -_arcsin_slope(x), ties=_at_one)
arctan = elementwise(np.arctan, derivative=lambda y, x: _arctan_slope(x))
arcsinh = elementwise(np.arcsinh, derivative=lambda y, x: _arcsinh_slope(x), ties=where_infinite)
arccosh = elementwise(
    np.arccosh,
    derivative=lambda y, x: 1 / (sqrt(x - 1) * sqrt(_one_plus(x))),
    ties=lambda varies, y, x: 0.5 * y == y,
)
arctanh = elementwise(np.arctanh, derivative=lambda y, x: 1 / (1 - x) / (1 + x), ties=_at_one)
arctan2 = elementwise(
    np.arctan2,
    derivative=(lambda y, a, b: _over_squared_radius(b, a), lambda y, a, b: -_over_squared_radius(a, b)),
    ties=lambda varies, y, a, b: (a == 0) & (b == 0),
)


def _logistic(x: Concrete) -> Concrete:
    # The short formula is as accurate, until `exp` overflows where the result is still representable.
    if x.dtype.char in "fd" and x.size and x.min() > -80:
        return 1 / (1 + np.exp(-x))  # type: ignore[no-any-return]
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)  # type: ignore[no-any-return]


def _expand_logistic(x: Value) -> Value:
    small = exp(-absolute(x))
    return select(x < 0, small, 1) / (1 + small)


logistic: Elementwise = elementwise(
    "logistic",
    impl=_logistic,
    like=np.cbrt,
    derivative=lambda y, x: y * logistic(-x),
    expand=_expand_logistic,
    limits=(0, 1),
)


def _gap(a: Value, b: Value) -> Value:
    """`a - b`, where equal infinities tie."""
    return select(isinf(a) & (a == b), 0, a - b)


def _expand_logaddexp(a: Value, b: Value) -> Value:
    return maximum(a, b) + log1p(exp(-absolute(_gap(a, b))))


logaddexp = elementwise(
    np.logaddexp,
    derivative=(lambda y, a, b: logistic(_gap(a, b)), lambda y, a, b: logistic(_gap(b, a))),
    expand=_expand_logaddexp,
)
logaddexp2 = elementwise(
    np.logaddexp2,
    derivative=(lambda y, a, b: logistic(LN2 * _gap(a, b)), lambda y, a, b: logistic(LN2 * _gap(b, a))),
)

_DEGREE = math.pi / 180
deg2rad = elementwise(np.deg2rad, derivative=lambda y, x: _DEGREE, expand=lambda x: x * _DEGREE)
rad2deg = elementwise(np.rad2deg, derivative=lambda y, x: 1 / _DEGREE, expand=lambda x: x * (1 / _DEGREE))
