"""The incomplete gamma and beta functions, the distribution functions made of them, and their densities."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from functrans._src import primitives as ops
from functrans._src.core import Value
from functrans._src.primitives.transcendental import log1p
from functrans._src.scipy.special.declare import auxiliary, ufunc, widen
from functrans._src.scipy.special.elementary import xlog1py
from functrans._src.scipy.special.gamma import betaln, gammaln, poch
from functrans._src.scipy.special.shapes import beta_slope, gamma_slope, student_slope


def _power_exp(x: Any, p: Any, c: Any) -> Any:
    return np.where(c == -np.inf, 0, np.exp(special.xlogy(p, x) + c))


# xᵖ·eᶜ. Neither factor overflows alone, and every derivative is right at x = 0.
power_exp: ops.Elementwise = auxiliary(
    "power_exp",
    _power_exp,
    lambda y, x, p, c: ops.strong_multiply(p, power_exp(x, p - 1, c)),
    lambda y, x, p, c: ops.strong_multiply(y, ops.log(x)),
    lambda y, x, p, c: y,
    real=True,
)


def gamma_density(a: Value, x: Value) -> Value:
    a, x = widen(a), widen(x)
    return power_exp(x, a - 1, -x - gammaln(a))


def beta_density(a: Value, b: Value, x: Value, log_scale: Value | None = None) -> Value:
    """x^(a−1)·(1 − x)^(b−1), times the exponential of `log_scale`, or normalised."""
    a, b, x = widen(a), widen(b), widen(x)
    low = x < 0.5
    distance, near, far = ops.select(low, x, 1 - x), ops.select(low, a, b), ops.select(low, b, a)
    log_scale = -betaln(a, b) if log_scale is None else log_scale
    return power_exp(distance, near - 1, xlog1py(far - 1, -distance) + log_scale)


def student_log_density(df: Value, x: Value) -> Value:
    df, x = widen(df), widen(x)
    ratio = x / ops.sqrt(df)
    spread = ops.select(abs(ratio) < 1e100, log1p(ratio * ratio), 2 * ops.log(abs(ratio)))
    finite = ops.log(poch(df / 2, 0.5) / ops.sqrt(math.pi * df)) - (df + 1) / 2 * spread
    return ops.select(df == np.inf, -(x * x + math.log(2 * math.pi)) / 2, finite)


def _with_inverse(
    names: str, sign: int, density: Callable[..., Value], *slopes: Callable[..., Value]
) -> None:
    """A distribution function of (*shapes, x), or with the `sign` −1 its complement, and the inverse of that."""
    function, inverse = names.split()
    ufunc(function, *[lambda y, *xs, f=f: sign * f(*xs) for f in (*slopes, density)])
    ufunc(
        inverse,
        *[lambda y, *xs, f=f: -f(*xs[:-1], y) / density(*xs[:-1], y) for f in slopes],
        lambda y, *xs: sign / density(*xs[:-1], y),
    )


_BETA_SLOPES = [functools.partial(beta_slope, position) for position in (0, 1)]

_with_inverse("gammainc gammaincinv", 1, gamma_density, gamma_slope)
_with_inverse("gammaincc gammainccinv", -1, gamma_density, gamma_slope)
_with_inverse("betainc betaincinv", 1, beta_density, *_BETA_SLOPES)
_with_inverse("betaincc betainccinv", -1, beta_density, *_BETA_SLOPES)
_with_inverse("stdtr stdtrit", 1, lambda df, x: ops.exp(student_log_density(df, x)), student_slope)
ufunc("chdtr", *[lambda y, v, x, f=f: f(v / 2, x / 2) / 2 for f in (gamma_slope, gamma_density)])
ufunc("chdtrc", *[lambda y, v, x, f=f: -f(v / 2, x / 2) / 2 for f in (gamma_slope, gamma_density)])
ufunc("pdtr", None, lambda y, k, m: -gamma_density(ops.floor(k) + 1, m))
ufunc("pdtrc", None, lambda y, k, m: gamma_density(ops.floor(k) + 1, m))
