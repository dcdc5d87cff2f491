"""The slopes of the incomplete gamma and beta functions in their shapes.

Each function is written as a series or a continued fraction, which is summed from its far end, and that is
differentiated. The number of terms depends on the shapes alone, so the derivatives converge with the value.
"""

from collections.abc import Callable

import numpy as np

from functrans._src import primitives as ops
from functrans._src.control.bodies import push
from functrans._src.control.while_loop import while_loop
from functrans._src.core import Value, type_of
from functrans._src.ir import broadcast_shapes
from functrans._src.primitives.transcendental import log1p
from functrans._src.scipy.special.declare import widen
from functrans._src.scipy.special.gamma import betaln, gammaln, psi
from functrans._src.staging import stage

_LARGEST_SHAPE = 1e8  # beyond it the slope is NaN


def _folded(shape: Value, step: Callable[[Value, Value], Value], last: Value) -> Value:
    """`value = step(k, value)` from a `k` that is large enough for this shape, down to 1."""
    usable = ops.stop_gradient(ops.select(shape < _LARGEST_SHAPE, shape, 0))
    count = ops.floor(
        100
        + 9
        * ops.sqrt(
            ops.reduce_max(ops.concatenate([ops.reshape(usable, (usable.size,)), np.zeros(1)], 0), [0])
        )
    )
    return while_loop(lambda k, value: k > 0, lambda k, value: [k - 1, step(k, value)], [count, last])[1]


def _signed_gamma_tail(a: Value, x: Value) -> Value:
    """P(a, x) where that is the smaller tail, and otherwise −Q(a, x), which has the same slopes."""
    is_low, ones = x < a + 1, ops.full(x.shape, 1, x.dtype)
    low, high = ops.select(is_low, x, 0), ops.select(is_low, a + 1, x)
    series = _folded(a, lambda k, rest: 1 + rest * low / (a + k), ones) / a
    fraction = _folded(a, lambda k, rest: high + 2 * k - 1 - a - k * (k - a) / rest, ones * np.inf)
    return ops.exp(a * ops.log(x) - x - gammaln(a)) * ops.select(is_low, series, -1 / fraction)


def _signed_beta_tail(a: Value, b: Value, x: Value) -> Value:
    is_low = x < (a + 1) / (a + b + 2)
    p, q, z = ops.select(is_low, a, b), ops.select(is_low, b, a), ops.select(is_low, x, 1 - x)

    def step(k: Value, rest: Value) -> Value:
        even = k * (q - k) * z / ((p + 2 * k - 1) * (p + 2 * k))
        odd = -(p + k - 1) * (p + q + k - 1) * z / ((p + 2 * k - 2) * (p + 2 * k - 1))
        return 1 + odd / (1 + even / rest)

    fraction = _folded(a + b, step, ops.full(x.shape, 1, x.dtype))
    return (
        ops.exp(a * ops.log(x) + b * log1p(-x) - betaln(a, b))
        / (p * fraction)
        * ops.select(is_low, 1.0, -1.0)
    )


def _slope(tail: Callable[..., Value], position: int, end: float, *operands: Value) -> Value:
    shape = broadcast_shapes(*[v.shape for v in operands])
    *shapes, x = (ops.broadcast(widen(v), shape) for v in operands)
    is_end = (x == 0) | (x == end)
    args = [*shapes, ops.select(is_end, 0.5, x)]
    tangents = [ops.full(shape, 1, v.dtype) if i == position else None for i, v in enumerate(args)]
    found = push(stage(lambda *own: [tail(*own)], list(map(type_of, args))), args, tangents)[1][0]
    is_known = (shapes[0] + shapes[-1] < _LARGEST_SHAPE) & (shapes[0] > 0) & (shapes[-1] > 0)
    return ops.select(is_known, ops.select(is_end, 0, ops.instantiate(found, x)), np.nan)


def gamma_slope(a: Value, x: Value) -> Value:
    return _slope(_signed_gamma_tail, 0, np.inf, a, x)


def beta_slope(position: int, a: Value, b: Value, x: Value) -> Value:
    return _slope(_signed_beta_tail, position, 1, a, b, x)


def student_slope(df: Value, x: Value) -> Value:
    """That of the t distribution function in `df`, from I(df / (df + x²); df / 2, 1 / 2) / 2 below 0."""
    df, x = widen(df), widen(x)
    square = ops.select(x == 0, 1, x * x)
    z = df / (df + square)
    half = widen(np.array(0.5))
    density = ops.exp(df / 2 * ops.log(z) + log1p(-z) / 2 - betaln(df / 2, half)) / df
    far = -ops.sign(x) * (beta_slope(0, df / 2, half, z) / 2 + density) / 2
    # Near 0, where z loses the digits of x, the density is its value there times 1 − (1 + 1 / df) x² / 2.
    peak = ops.exp(-betaln(df / 2, np.float64(0.5))) / ops.sqrt(df)
    growth = (psi((df + 1) / 2) - psi(df / 2) - 1 / df) / 2
    near = peak * x * (growth * (1 - (1 + 1 / df) * x * x / 6) + x * x / (6 * df * df))
    return ops.select(abs(x) < 2e-3 * ops.sqrt(ops.minimum(df, 1)), near, far)
