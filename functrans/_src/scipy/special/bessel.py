"""Bessel functions, and other solutions of equations whose derivatives shift a parameter."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from functrans._src import primitives as ops
from functrans._src.core import Tangent, Value
from functrans._src.scipy.fixed import refuse
from functrans._src.scipy.namespace import NOTES
from functrans._src.scipy.special.declare import auxiliary, ufunc

_ASYMPTOTIC_FROM = 30
_ASYMPTOTIC_TERMS = 40

jv: ops.Elementwise = ufunc("jv", "v", lambda y, v, x: (jv(v - 1, x) - jv(v + 1, x)) / 2)
yv: ops.Elementwise = ufunc("yv", "v", lambda y, v, x: (yv(v - 1, x) - yv(v + 1, x)) / 2)
iv: ops.Elementwise = ufunc("iv", "v", lambda y, v, x: iv(v - 1, x) / 2 + iv(v + 1, x) / 2)
kv: ops.Elementwise = ufunc("kv", "v", lambda y, v, x: -(kv(v - 1, x) + kv(v + 1, x)) / 2)
h1: ops.Elementwise = ufunc("hankel1", "v", lambda y, v, x: (h1(v - 1, x) - h1(v + 1, x)) / 2)
h2: ops.Elementwise = ufunc("hankel2", "v", lambda y, v, x: (h2(v - 1, x) - h2(v + 1, x)) / 2)


def _whole(n: Value, like: Value) -> Value:
    """An order as SciPy reads it for `yn` and `kn`."""
    return ops.BY_UFUNC[np.trunc](ops.convert(n, like.dtype))


j0 = ufunc("j0", lambda y, x: -j1(x))
j1: ops.Elementwise = ufunc("j1", lambda y, x: (j0(x) - jv(2.0, x)) / 2)
y0 = ufunc("y0", lambda y, x: -y1(x))
y1: ops.Elementwise = ufunc("y1", lambda y, x: y0(x) - y / x)
i0 = ufunc("i0", lambda y, x: i1(x))
i1: ops.Elementwise = ufunc("i1", lambda y, x: i0(x) / 2 + iv(2.0, x) / 2)
k0 = ufunc("k0", lambda y, x: -k1(x))
k1: ops.Elementwise = ufunc("k1", lambda y, x: -k0(x) - y / x)
ufunc("yn", "n", lambda y, n, x: (yv(_whole(n, x) - 1, x) - yv(_whole(n, x) + 1, x)) / 2)
ufunc("kn", "n", lambda y, n, x: -(kv(_whole(n, x) - 1, x) + kv(_whole(n, x) + 1, x)) / 2)


def _asymptotic(v: Any, x: Any, order: int, growing: bool) -> Any:
    """A derivative of Hankel's expansion of ive or kve, term by term."""
    term, total = np.ones_like(x), 0
    for k in range(_ASYMPTOTIC_TERMS):
        total = total + term * special.poch(k + 0.5, order)
        term = term * (4 * v * v - (2 * k + 1) ** 2) / (8 * (k + 1)) / (-x if growing else x)
    scale = 1 / math.sqrt(2 * math.pi) if growing else math.sqrt(math.pi / 2)
    return scale * total * (-1 / x) ** order / np.sqrt(x)


def _scaled_derivative(v: Any, x: Any, *, order: int, growing: bool) -> Any:
    """A derivative of ive or kve. It is a difference over neighbouring orders, which cancels for large x."""
    sign = np.sign(x.real) if growing else np.ones(len(x))
    weights = np.ones((1, len(x)))
    for _ in range(order):
        padded = np.pad(weights, ((2, 2), (0, 0)))
        weights = (padded[:-2] + padded[2:]) / 2 - sign * padded[1:-1]
    orders = v.real + np.arange(-order, order + 1)[:, None]
    values = special.ive(orders, x) if growing else (-1) ** order * special.kve(orders, x)
    if not growing:  # at the pole the highest order dominates
        values[np.isinf(values) & (np.abs(orders) < np.abs(orders).max(axis=0))] = 0
    result = np.sum(np.where(weights == 0, 0, weights * values), axis=0)
    mirrored = growing & (x.real < 0) & (v.real == np.rint(v.real))
    far = ((x.real > 0) | mirrored) & (np.abs(x) > np.maximum(_ASYMPTOTIC_FROM, np.abs(v) ** 2 / 4))
    if far.any():
        parity = np.where(mirrored, 1 - 2 * ((v.real + order) % 2), 1)
        result[far] = parity[far] * _asymptotic(v[far], np.where(mirrored, -x, x)[far], order, growing)
    return result


scaled_derivative: ops.Elementwise = auxiliary(
    "scaled_bessel_derivative",
    _scaled_derivative,
    refuse("A scaled Bessel function", "v"),
    lambda y, v, x, order, growing: scaled_derivative(v, x, order=order + 1, growing=growing),
)


def _ive_jvp(tangents: Sequence[Value], y: Value, v: Value, x: Value) -> Tangent:
    dv, dx = tangents
    if dv is not None:
        refuse("scipy.special.ive", "v")()
    if x.dtype.kind == "f":
        return ops.strong_multiply(scaled_derivative(v, x, order=1, growing=True), dx)
    # The scale exp(−|Re x|) is not holomorphic.
    unscaled = ops.strong_multiply((ive(v - 1, x) + ive(v + 1, x)) / 2, dx)
    return unscaled - ops.strong_multiply(ops.sign(ops.real(x)) * y, ops.real(dx))


ive: ops.Elementwise = ufunc("ive", jvp=_ive_jvp)
NOTES[special.ive] = NOTES[special.iv]
ufunc("i0e", lambda y, x: scaled_derivative(0, x, order=1, growing=True))
ufunc("i1e", lambda y, x: scaled_derivative(1, x, order=1, growing=True))
ufunc("kve", "v", lambda y, v, x: scaled_derivative(v, x, order=1, growing=False))
ufunc("k0e", lambda y, x: scaled_derivative(0, x, order=1, growing=False))
ufunc("k1e", lambda y, x: scaled_derivative(1, x, order=1, growing=False))

hyp1f1: ops.Elementwise = ufunc(
    "hyp1f1", "a", "b", lambda y, a, b, x: ops.strong_multiply(a, hyp1f1(a + 1, b + 1, x) / b)
)
hyp2f1: ops.Elementwise = ufunc(
    "hyp2f1",
    "a",
    "b",
    "c",
    lambda y, a, b, c, x: ops.strong_multiply(a * b, hyp2f1(a + 1, b + 1, c + 1, x) / c),
)
hyp0f1: ops.Elementwise = ufunc("hyp0f1", "v", lambda y, v, x: hyp0f1(v + 1, x) / v)


def _ellipe_slope(y: Value, m: Value) -> Value:
    """(E − K)/2m cancels near 0, where the series converges fast."""
    return ops.select(abs(m) < 0.5, -math.pi / 8 * hyp2f1(0.5, 1.5, 2.0, m), (y - ellipk(m)) / m / 2)


def _ellipk_slope(y: Value, m: Value) -> Value:
    return ops.select(abs(m) < 0.5, math.pi / 8 * hyp2f1(1.5, 1.5, 2.0, m), (ellipe(m) / (1 - m) - y) / m / 2)


ellipe: ops.Elementwise = ufunc("ellipe", _ellipe_slope)
ellipk: ops.Elementwise = ufunc("ellipk", _ellipk_slope)
