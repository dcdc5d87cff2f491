"""The error function and its relatives. In the rules, `y` is the result."""

import math
from typing import Any

import numpy as np
from scipy import special

from functrans._src import primitives as ops
from functrans._src.core import Value
from functrans._src.scipy.special.declare import auxiliary, ufunc

_ERF_SLOPE = 2 / math.sqrt(math.pi)
_ROOT_TWO, _ROOT_TWO_PI = math.sqrt(2), math.sqrt(2 * math.pi)
_FRACTION_DEPTH = 64


def _upward(z: Any, value: Any, slope: Any, order: int) -> Any:
    """The derivatives of both erfcx and exp(z²) obey fₙ₊₁ = 2z·fₙ + 2n·fₙ₋₁."""
    for n in range(1, order):
        value, slope = slope, 2 * z * slope + 2 * n * value
    return slope


def _downward(z: Any, order: int) -> Any:
    """The same recurrence as a continued fraction for fₙ/fₙ₋₁, which does not cancel far to the right."""
    result, ratio = special.erfcx(z), 0
    for n in range(_FRACTION_DEPTH + order, 0, -1):
        ratio = n / (ratio / 2 - z)
        if n <= order:
            result = result * ratio
    return np.where(np.isinf(z), 0, result)


def _erfcx_derivative(z: Any, *, order: int) -> Any:
    value = special.erfcx(z)
    result = _upward(z, value, 2 * z * value - _ERF_SLOPE, order)
    far = np.abs(z) > 7
    right = (z.real > 2) | (far & (z.real >= 0))
    if right.any():
        result[right] = _downward(z[right], order)
    if z.dtype.kind == "c" and (left := far & (z.real < 0)).any():
        w = z[left]
        growth = 2 * np.exp(w * w)
        result[left] = _upward(w, growth, 2 * w * growth, order) - (-1) ** order * _downward(-w, order)
    return result


erfcx_derivative: ops.Elementwise = auxiliary(
    "erfcx_derivative", _erfcx_derivative, lambda y, z, order: erfcx_derivative(z, order=order + 1)
)


def _times_i(z: Value) -> Value:
    """Without the NaN that a product makes of an infinity."""
    return ops.make_complex(-ops.imag(z), ops.real(z))


def _dawsn_slope(y: Value, z: Value) -> Value:
    """From dawsn(z) = (erfcx(−iz) − erfcx(iz))·√π/4i, since 1 − 2zy cancels."""
    slope = erfcx_derivative(_times_i(z), order=1)
    if z.dtype.kind == "f":
        return -ops.real(slope) / _ERF_SLOPE
    return -(slope + erfcx_derivative(-_times_i(z), order=1)) / (2 * _ERF_SLOPE)


def _normal_density(x: Value) -> Value:
    return ops.exp(-0.5 * x * x) / _ROOT_TWO_PI


def _log_ndtr_slope(x: Value) -> Value:
    """The density over the distribution function. On the left it is −x and a small rest, kept apart."""
    left = ops.real(x) < -3
    u = ops.select(left, -x / _ROOT_TWO, 0)
    rest = ops.strong_multiply(erfcx_derivative(u, order=1), 1 / erfcx(u)) / _ROOT_TWO
    return ops.select(left, -x - rest, _normal_density(x) / ndtr(x))


ufunc("erf", lambda y, x: _ERF_SLOPE * ops.exp(-x * x))
ufunc("erfc", lambda y, x: -_ERF_SLOPE * ops.exp(-x * x))
ufunc("erfi", lambda y, x: _ERF_SLOPE * ops.exp(x * x))
erfcx = ufunc("erfcx", lambda y, x: erfcx_derivative(x, order=1))
ufunc("wofz", lambda y, z: -_times_i(erfcx_derivative(-_times_i(z), order=1)))
ufunc("dawsn", _dawsn_slope)
ufunc("erfinv", lambda y, x: ops.exp(y * y) / _ERF_SLOPE)
ufunc("erfcinv", lambda y, x: -ops.exp(y * y) / _ERF_SLOPE)
ndtr = ufunc("ndtr", lambda y, x: _normal_density(x))
ufunc("log_ndtr", lambda y, x: _log_ndtr_slope(x))
ufunc("ndtri", lambda y, p: _ROOT_TWO_PI * ops.exp(0.5 * y * y))
ufunc("ndtri_exp", lambda y, x: 1 / _log_ndtr_slope(y))
ufunc(
    "owens_t",
    lambda y, h, a: -_normal_density(h) * ops.BY_UFUNC[special.erf](a * h / _ROOT_TWO) / 2,
    lambda y, h, a: ops.exp(-0.5 * h * h * (1 + a * a)) / (2 * math.pi * (1 + a * a)),
)
