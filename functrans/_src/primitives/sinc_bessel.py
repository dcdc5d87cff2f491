"""`sinc` and the Bessel function `i0`. Each primitive is the derivative of the param `order`, from 0 up."""

import math

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import Value
from functrans._src.ir import Concrete
from functrans._src.primitives.pointwise import Elementwise, elementwise


def _sinc_series(t: Concrete, order: int, radius: float) -> Concrete:
    """A derivative of sin(t) / t from its Taylor series, for |t| up to `radius`."""
    total, squared = np.zeros_like(t), t * t
    for power in reversed(range(order % 2, 20 + 4 * math.ceil(radius), 2)):
        sign = -1 if (power + order) % 4 else 1
        total = total * squared + sign / ((power + order + 1) * math.factorial(power))
    return total * t if order % 2 else total


def _sinc_by_recurrence(t: Concrete, order: int) -> Concrete:
    """The same from Leibniz's rule on `t * f(t) = sin(t)`, which cancels near 0."""
    waves = (np.sin(t), np.cos(t))
    result = waves[0] / t
    for n in range(1, order + 1):
        result = ((waves[n % 2] if n % 4 < 2 else -waves[n % 2]) - n * result) / t
    return result


def _sinc(x: Concrete, *, order: int) -> Concrete:
    if not order:
        return np.sinc(x)
    t, radius = np.pi * np.asarray(x, np.promote_types(x.dtype, float)), 1 + order / 3
    near, result = np.abs(t) < radius, np.empty(t.shape, t.dtype)
    result[near] = _sinc_series(t[near], order, radius)
    result[~near] = _sinc_by_recurrence(t[~near], order)
    return (np.pi**order * result).astype(x.dtype)[()]


def _expand_sinc(x: Value, *, order: int) -> Value | None:
    if order:
        return None
    t = np.pi * ops.select(x == 0, 1, x)
    return ops.select(x == 0, 1, ops.sin(t) / t)


sinc: Elementwise = elementwise(
    "sinc",
    impl=_sinc,
    like=np.sin,
    derivative=lambda y, x, order: sinc(x, order=order + 1),
    expand=_expand_sinc,
)

_OVERFLOW = 720.0


def _i0(x: Concrete, *, order: int) -> Concrete:
    """The mean of `cos(θ)**order * exp(x cos(θ))` over a circle, by the midpoint rule.

    That converges geometrically on a periodic function. Folded to a quarter, all its terms have one sign.
    """
    if not order:
        return np.i0(x)[()]
    wide = np.asarray(x, float)
    reach = min(np.abs(wide[np.isfinite(wide)]).max(initial=0), _OVERFLOW)
    count = math.ceil((math.sqrt(80 * reach) + order + 24) / 4)
    folded = np.sinh if order % 2 else np.cosh
    nodes = np.cos((np.arange(count) + 0.5) * np.pi / (2 * count))
    return np.asarray(sum(node**order / count * folded(wide * node) for node in nodes), x.dtype)[()]


i0: Elementwise = elementwise(
    "i0", impl=_i0, like=np.cbrt, derivative=lambda y, x, order: i0(x, order=order + 1)
)
