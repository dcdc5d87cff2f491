"""Distributions of one variable whose support depends on their shapes, or is a circle; and the log-logistic."""

import math

import numpy as np
from scipy import special

from functrans._src.array.handle import Array
from functrans._src.array.promotion import without_derivative
from functrans._src.scipy.stats.distribution import binding, nan_unless, register
from functrans._src.scipy.stats.location_scale import continuous


def _log_mass(a: Array, b: Array) -> Array:
    """That of the standard normal between `a` and `b`, from the tail in which it keeps its digits."""
    is_high = without_derivative(a) > 0
    low, high = special.log_ndtr(np.where(is_high, -b, a)), special.log_ndtr(np.where(is_high, -a, b))
    return high + np.log(-np.expm1(low - high))


def _truncated_quantile(q: Array, a: Array, b: Array) -> Array:
    way = np.where(without_derivative(a) > 0, -1, 1)
    weights = np.where(way > 0, 1 - q, q), np.where(way > 0, q, 1 - q)
    ends = np.where(way > 0, a, -b), np.where(way > 0, b, -a)
    logs = [np.log(weight) + special.log_ndtr(end) for weight, end in zip(weights, ends, strict=True)]
    return way * special.ndtri_exp(np.logaddexp(*logs))


continuous(
    "truncnorm",
    ["a", "b"],
    support=lambda a, b: (a, b),
    valid=lambda a, b: a < b,
    logpdf=lambda z, a, b: -z * z / 2 - math.log(2 * math.pi) / 2 - _log_mass(a, b),
    cdf=lambda z, a, b: np.exp(_log_mass(a, z) - _log_mass(a, b)),
    sf=lambda z, a, b: np.exp(_log_mass(z, b) - _log_mass(a, b)),
    ppf=_truncated_quantile,
    isf=lambda q, a, b: -_truncated_quantile(q, -b, -a),
)


def _extreme_level(z: Array, c: Array) -> Array:
    """log(1 − c z) / c, which is smooth through c = 0."""
    w = c * z
    is_small = abs(without_derivative(w)) < 1e-2
    series = sum(w**k / (k + 1) if k else 1.0 for k in range(10))
    return np.where(is_small, -z * series, np.log1p(-np.where(is_small, 0.5, w)) / np.where(is_small, 1, c))


def _extreme_quantile(log_cdf: Array, c: Array) -> Array:
    level = np.log(-log_cdf)
    return -level * special.exprel(c * level)


continuous(
    "genextreme",
    ["c"],
    support=lambda c: (np.where(c < 0, 1 / c, -np.inf), np.where(c > 0, 1 / c, np.inf)),
    valid=np.isfinite,
    logpdf=lambda z, c: (1 - c) * _extreme_level(z, c) - np.exp(_extreme_level(z, c)),
    cdf=lambda z, c: np.exp(-np.exp(_extreme_level(z, c))),
    logcdf=lambda z, c: -np.exp(_extreme_level(z, c)),
    sf=lambda z, c: -np.expm1(-np.exp(_extreme_level(z, c))),
    ppf=lambda q, c: _extreme_quantile(np.log(q), c),
    isf=lambda q, c: _extreme_quantile(np.log1p(-q), c),
    entropy=lambda c: np.euler_gamma * (1 - c) + 1,
)
continuous(
    "fisk",
    ["c"],
    support=(0.0, np.inf),
    logpdf=lambda z, c: np.log(c) + special.xlogy(c - 1, z) + 2 * special.log_expit(-c * np.log(z)),
    cdf=lambda z, c: special.expit(c * np.log(z)),
    sf=lambda z, c: special.expit(-c * np.log(z)),
    logcdf=lambda z, c: special.log_expit(c * np.log(z)),
    logsf=lambda z, c: special.log_expit(-c * np.log(z)),
    ppf=lambda q, c: np.exp(special.logit(q) / c),
    isf=lambda q, c: np.exp(-special.logit(q) / c),
)


def _circular_logpdf(x: Array, kappa: Array, loc: Array, scale: Array) -> Array:
    found = -2 * kappa * np.sin((x - loc) / scale / 2) ** 2 - np.log(2 * math.pi * special.i0e(kappa) * scale)
    return nan_unless((kappa >= 0) & (scale > 0), found)


register(
    "vonmises",
    {
        name: binding(f"vonmises.{name}", ["x", "kappa"], {"loc": 0, "scale": 1}, formula)
        for name, formula in (
            ("pdf", lambda *args: np.exp(_circular_logpdf(*args))),
            ("logpdf", _circular_logpdf),
        )
    },
)
