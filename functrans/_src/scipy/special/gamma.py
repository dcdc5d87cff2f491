"""The gamma and beta functions and their ratios. In the rules, `y` is the result."""

import math
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial
from scipy import special

from functrans._src import primitives as ops
from functrans._src.array.dispatch import apply_elementwise, implements, store
from functrans._src.array.handle import Array
from functrans._src.array.promotion import asarray, is_traced
from functrans._src.array.validation import require
from functrans._src.core import Value, no_derivative
from functrans._src.scipy.fixed import fixed, refuse
from functrans._src.scipy.namespace import provides
from functrans._src.scipy.special.declare import auxiliary, ufunc
from functrans._src.usercode import user_line
from functrans.errors import FunctransValueError, unsupported

_SHIFT = 24
_BERNOULLI = special.bernoulli(20)
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(6)


def _hurwitz(s: int, z: Any) -> Any:
    """ζ(s, z) for Re z ≥ 0. SciPy's takes no complex `z`, which we sum by Euler and Maclaurin's formula."""
    if z.dtype.kind == "f":
        return special.zeta(s, z)
    r = 1 / (z + _SHIFT)
    terms = [_BERNOULLI[k] / math.factorial(k) * special.poch(s, k - 1) * r**k for k in range(2, 21, 2)]
    return sum((1 / (z + k)) ** s for k in range(_SHIFT)) + r ** (s - 1) * (1 / (s - 1) + r / 2 + sum(terms))


def _cotangent_derivative(x: Any, order: int) -> Any:
    """A derivative of π·cot(πx), as csc² times a polynomial in cot, which does not cancel off the real axis."""
    factor, cot = Polynomial([-1.0]), Polynomial([0.0, 1.0])
    for _ in range(order - 1):
        factor = -2 * cot * factor - (1 + cot**2) * factor.deriv()
    angle = np.pi * (x - np.rint(x.real))
    value = np.pi ** (order + 1) * (1 / np.sin(angle)) ** 2 * factor(1 / np.tan(angle))
    return np.where(np.abs(angle.imag) > 400, 0, value)


def _polygamma(x: Any, *, order: int) -> Any:
    if order == 0:
        return special.psi(x)
    left = (x.real < 0) & (x != np.rint(x.real))
    result = -((-1) ** order) * float(math.factorial(order)) * _hurwitz(order + 1, np.where(left, 1 - x, x))
    if left.any():
        result[left] = (-1) ** order * result[left] - _cotangent_derivative(x[left], order)
    return result


def _polygamma_gap(a: Any, m: Any, *, order: int) -> Any:
    """ψ⁽ⁿ⁾(a + m) − ψ⁽ⁿ⁾(a). A whole step on the left is reflected, since the poles at its ends cancel."""
    mirrored = (m == np.rint(m)) & (a < 0.5) & (a + m < 0.5)
    a, m = np.where(mirrored, 1 - a, a), np.where(mirrored, -m, m)
    gap = _polygamma(a + m, order=order) - _polygamma(a, order=order)
    short = 16 * np.abs(m) < np.where(a > 0, a, np.abs(a - np.rint(a)))
    if short.any():  # the difference would cancel, so integrate the next derivative
        points = a[short, None] + m[short, None] * (1 + _NODES) / 2
        gap[short] = m[short] / 2 * (_polygamma(points, order=order + 1) @ _WEIGHTS)
    return np.where(mirrored, (-1) ** order * gap, gap)


polygamma_p: ops.Elementwise = auxiliary(
    "polygamma", _polygamma, lambda y, x, order: polygamma_p(x, order=order + 1)
)
polygamma_gap: ops.Elementwise = auxiliary(
    "polygamma_gap",
    _polygamma_gap,
    lambda y, a, m, order: polygamma_gap(a, m, order=order + 1),
    lambda y, a, m, order: polygamma_p(a + m, order=order + 1),
    real=True,
)


def _gap(a: Value, m: Value) -> Value:
    return polygamma_gap(a, m, order=0)


def _nearest_integer(x: Value) -> Value:
    return ops.BY_UFUNC[np.rint](ops.real(x))


def _near_pole(x: Value) -> Value:
    """Where 1/Γ is nearly 0 and ψ nearly infinite, so that derivatives of their product would cancel."""
    return (ops.real(x) < 0.5) & (abs(x - _nearest_integer(x)) < 0.125)


def _slope_at_pole(x: Value) -> Value:
    """The derivative of 1/Γ(x), written as Γ(1 − x)·sin(πx)/π."""
    n = _nearest_integer(x)
    angle, sign = math.pi * (x - n), 1 - 2 * (n % 2)
    return sign * gamma(1 - x) * (ops.cos(angle) - psi(1 - x) * ops.sin(angle) / math.pi)


def _rgamma_slope(y: Value, x: Value) -> Value:
    return ops.select(_near_pole(x), _slope_at_pole(x), -ops.strong_multiply(y, psi(x)))


psi = ufunc("psi", lambda y, x: polygamma_p(x, order=1))
gamma = ufunc("gamma", lambda y, x: y * psi(x))
gammaln = ufunc("gammaln", lambda y, x: psi(x))
ufunc("loggamma", lambda y, x: psi(x))
ufunc("rgamma", _rgamma_slope)
ufunc("gammasgn", jvp=no_derivative)


def _poch_slope(y: Value, a: Value, m: Value) -> Value:
    poles_cancel = (m == ops.floor(m)) & (a + m < 0.5)
    at_pole = y * psi(a + m) + gamma(a + m) * _slope_at_pole(a)
    return ops.select(_near_pole(a) & ~poles_cancel, at_pole, y * _gap(a, m))


def _beta_slope(y: Value, a: Value, b: Value) -> Value:
    at_pole = y * psi(a) + gamma(a) * gamma(b) * _slope_at_pole(a + b)
    return ops.select(_near_pole(a + b) & ((a < 0) | (b < 0)), at_pole, -y * _gap(a, b))


def _binom_slope_in_n(y: Value, n: Value, k: Value) -> Value:
    at_pole = y * psi(n + 1) + poch(k + 1, n - k) * _slope_at_pole(n - k + 1)
    return ops.select(_near_pole(n - k + 1) & (n > -0.5), at_pole, y * _gap(n - k + 1, k))


def _binom_slope_in_k(y: Value, n: Value, k: Value) -> Value:
    def at_pole(near: Value, far: Value) -> Value:
        return y * psi(far + 1) + poch(far + 1, near) * _slope_at_pole(near + 1)

    regular = ops.select(_near_pole(n - k + 1), -at_pole(n - k, k), y * _gap(k + 1, n - 2 * k))
    return ops.select(_near_pole(k + 1), at_pole(k, n - k), regular)


poch = ufunc("poch", _poch_slope, lambda y, a, m: y * psi(a + m))
ufunc("beta", _beta_slope, lambda y, a, b: _beta_slope(y, b, a))
betaln = ufunc("betaln", lambda y, a, b: -_gap(a, b), lambda y, a, b: -_gap(b, a))
ufunc("binom", _binom_slope_in_n, _binom_slope_in_k)

hurwitz_zeta: ops.Elementwise = auxiliary(
    "zeta",
    special.zeta,
    refuse("scipy.special.zeta", "x"),
    lambda y, s, q: -s * hurwitz_zeta(s + 1, q),
    real=True,
)


@provides(special, note="no derivative in `x`")
def zeta(x: Array, q: Array = None, out: Array = None) -> Array:
    if q is None:
        raise unsupported("scipy.special.zeta without `q`", "For x > 1, zeta(x, 1) is the same.")
    result = apply_elementwise(hurwitz_zeta, (x, q))
    return result if out is None else store(out, result)


# SciPy's own `zeta` hands its arguments straight to this ufunc.
implements(getattr(special._ufuncs, "_zeta", None))(zeta)


@provides(special, note="no derivative in `n`")
def polygamma(n: Array, x: Array) -> Array:
    n, x = fixed(n, "scipy.special.polygamma", "n"), asarray(x)
    higher = (-1.0) ** (n + 1) * special.gamma(n + 1.0) * zeta(n + 1, x)
    return np.where(n == 0, special.psi(x), higher)


@provides(special)
def multigammaln(a: Array, d: Any) -> Array:
    if is_traced(d) and d.dtype.kind not in "iu":
        raise unsupported("scipy.special.multigammaln in `d`", "Pass the dimension as an integer.")
    if np.ndim(d) or d != int(d):
        raise FunctransValueError(f"The dimension of multigammaln must be one integer (at {user_line()}).")
    a, d = asarray(a), int(d)
    require(~(a <= (d - 1) / 2), "multigammaln needs a > (d - 1) / 2")
    constant = np.float64(d * (d - 1) / 4 * math.log(math.pi))
    return sum((special.gammaln(a - j / 2) for j in range(d)), constant)
