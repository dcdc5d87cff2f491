"""Logistic functions, entropies, power transforms and exponential integrals. `y` is the result."""

import math
from typing import Any

import numpy as np
from scipy import special

from functrans._src import primitives as ops
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import asarray, cast
from functrans._src.core import Value, no_derivative
from functrans._src.primitives import transcendental
from functrans._src.primitives.arithmetic import hypot
from functrans._src.scipy.namespace import provides
from functrans._src.scipy.special.declare import auxiliary, ufunc

_SERIES_TERMS = 48
_DEGREE = math.pi / 180

expit: ops.Elementwise = ufunc("expit", lambda y, x: y * expit(-x), expand=ops.logistic)
ufunc("log_expit", lambda y, x: expit(-x), expand=lambda x: -transcendental.logaddexp(0, -x))
ufunc("logit", lambda y, p: 1 / p + 1 / (1 - p))

ufunc("log1p", lambda y, x: 1 / (1 + x))
ufunc("expm1", lambda y, x: ops.exp(x))
ufunc("exp2", lambda y, x: transcendental.LN2 * y)
ufunc("exp10", lambda y, x: transcendental.LN10 * y)
ufunc("cbrt", lambda y, x: 1 / (3 * y * y))
ufunc("cosm1", lambda y, x: -ops.sin(x))
ufunc("round", jvp=no_derivative)
sindg = ufunc("sindg", lambda y, x: _DEGREE * cosdg(x))
cosdg: ops.Elementwise = ufunc("cosdg", lambda y, x: -_DEGREE * sindg(x))
ufunc("tandg", lambda y, x: _DEGREE * (1 + y * y))
ufunc("cotdg", lambda y, x: -_DEGREE * (1 + y * y))
ufunc(
    "powm1",
    lambda y, x, n: ops.strong_multiply(n, ops.power(x, n - 1)),
    lambda y, x, n: ops.strong_multiply(ops.power(x, n), ops.log(x)),
)


@provides(special)
def softplus(x: Array, **kwargs: Any) -> Array:
    return np.logaddexp(0, asarray(x), **kwargs)


@provides(special)
def sinc(x: Array) -> Array:
    return np.sinc(asarray(x))


def _ratio(a: Value, b: Value) -> Value:
    """`a / b`, and 0 for 0/0: a term with weight 0 does not depend on what it weighs."""
    return ops.select((a == 0) & (b == 0), 0, a / b)


def _log_ratio(a: Value, b: Value) -> Value:
    close = abs(a - b) < b / 2
    return ops.select(close, transcendental.log1p((a - b) / b), ops.log(a) - ops.log(b))


def _in_domain(a: Value, b: Value, slope: Value) -> Value:
    """Beyond its domain an entropy is a constant infinity."""
    return ops.select((a < 0) | (b < 0), 0, slope)


xlogy = ufunc("xlogy", lambda y, a, b: ops.log(b), lambda y, a, b: _ratio(a, b))
xlog1py = ufunc("xlog1py", lambda y, a, b: transcendental.log1p(b), lambda y, a, b: _ratio(a, 1 + b))
ufunc("entr", lambda y, x: _in_domain(x, x, -1 - ops.log(x)))
ufunc(
    "rel_entr",
    lambda y, a, b: _in_domain(a, b, _log_ratio(a, b) + 1),
    lambda y, a, b: _in_domain(a, b, -_ratio(a, b)),
)
ufunc(
    "kl_div",
    lambda y, a, b: _in_domain(a, b, _log_ratio(a, b)),
    lambda y, a, b: _in_domain(a, b, ops.select(abs(a - b) < b / 2, (b - a) / b, 1 - _ratio(a, b))),
)


def _pseudo_huber_slope(delta: Value, r: Value) -> Value:
    """In `delta`. With h = hypot(delta, r) it is (h − delta)²/h, here without the difference."""
    h = hypot(delta, r)
    excess = r * _ratio(r, h + delta)
    return excess * _ratio(excess, h)


ufunc(
    "huber",
    lambda y, delta, r: _in_domain(delta, delta, ops.maximum(abs(r) - delta, 0)),
    lambda y, delta, r: _in_domain(delta, delta, ops.maximum(-delta, ops.minimum(r, delta))),
)
ufunc(
    "pseudo_huber",
    lambda y, delta, r: _in_domain(delta, delta, _pseudo_huber_slope(delta, r)),
    lambda y, delta, r: _in_domain(delta, delta, delta * _ratio(r, hypot(delta, r))),
)


def _exprel_derivative(x: Any, *, order: int) -> Any:
    """The integral of tⁿ·exp(xt) over [0, 1]: by parts far from 0, and by Kummer's series near it."""
    result, growth = special.exprel(x), np.exp(x)
    for n in range(1, order + 1):
        result = np.where(np.isinf(growth), growth, (growth - n * result) / x)
    near = np.abs(x) < order + 1
    small, total = x[near], 1
    for k in range(_SERIES_TERMS, 0, -1):
        total = 1 - small * total / (order + 1 + k)
    result[near] = growth[near] * total / (order + 1)
    return result


exprel_derivative: ops.Elementwise = auxiliary(
    "exprel_derivative",
    _exprel_derivative,
    lambda y, x, order: exprel_derivative(x, order=order + 1),
    real=True,
)
ufunc("exprel", lambda y, x: exprel_derivative(x, order=1))


def _boxcox_slope(log_x: Value, power: Value) -> Value:
    """In the power. The transform is log x · exprel(power · log x), or −1/power once x to the power is 0."""
    exponent = power * log_x
    return ops.select(
        exponent == -np.inf, 1 / (power * power), log_x**2 * exprel_derivative(exponent, order=1)
    )


def _power_slope(x: Value, log_x: Value, power: Value) -> Value:
    """x to the power, through its logarithm where x has lost digits to an added 1."""
    return ops.select(abs(log_x) < 1, ops.exp(power * log_x), ops.power(x, power))


ufunc("boxcox", lambda y, x, p: ops.power(x, p - 1), lambda y, x, p: _boxcox_slope(ops.log(x), p))
ufunc(
    "boxcox1p",
    lambda y, x, p: _power_slope(1 + x, transcendental.log1p(x), p - 1),
    lambda y, x, p: _boxcox_slope(transcendental.log1p(x), p),
)
ufunc(
    "inv_boxcox",
    lambda y, x, p: y / (1 + p * x),
    lambda y, x, p: -y / (1 + p * x) * _boxcox_slope(ops.log(y), p),
)
ufunc(
    "inv_boxcox1p",
    lambda y, x, p: (1 + y) / (1 + p * x),
    lambda y, x, p: -(1 + y) / (1 + p * x) * _boxcox_slope(transcendental.log1p(y), p),
)


def _expi_slope(y: Value, x: Value) -> Value:
    """exp(x)/x, in two halves since the numerator overflows first."""
    half = ops.exp(x / 2)
    return half / x * half


def _expn_slope(y: Value, n: Value, x: Value) -> Value:
    return -ops.select(n < 1, y + y / x, expn(ops.maximum(n - 1, 0), x))


ufunc("expi", _expi_slope)
ufunc("exp1", lambda y, x: -ops.exp(-x) / x)
expn: ops.Elementwise = ufunc("expn", "n", _expn_slope)
ufunc("wrightomega", lambda y, x: ops.select(abs(y) < 1, y / (1 + y), 1 / (1 + 1 / y)))
_lambert = auxiliary(
    "lambert",
    lambda z, k, tol: special.lambertw(z, k.real.astype(int), tol.real),
    lambda y, *operands: ops.exp(-y) / (1 + y),
    None,
    None,
)


@provides(special)
def lambertw(z: Array, k: Array = 0, tol: Array = 1e-8) -> Array:
    return wrap(_lambert(*[cast(x, np.dtype(complex)) for x in (z, k, tol)]))
