"""The continuous distributions of one variable, at `loc=0` and `scale=1`."""

import math

import numpy as np
from scipy import special

from functrans._src.array.handle import Array
from functrans._src.scipy.special import incomplete
from functrans._src.scipy.stats.distribution import on_arrays
from functrans._src.scipy.stats.location_scale import continuous

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
_LN2 = math.log(2)
_POSITIVE, _UNIT = (0.0, np.inf), (0.0, 1.0)
_gamma_density = on_arrays(incomplete.gamma_density)


def _normal_logpdf(z: Array) -> Array:
    return -0.5 * z * z - _LOG_ROOT_TWO_PI


continuous(
    "norm",
    symmetric=True,
    logpdf=_normal_logpdf,
    cdf=special.ndtr,
    logcdf=special.log_ndtr,
    ppf=special.ndtri,
    mean=lambda: 0.0,
    var=lambda: 1.0,
    entropy=lambda: _LOG_ROOT_TWO_PI + 0.5,
)
continuous(
    "lognorm",
    ["s"],
    support=_POSITIVE,
    is_open=True,
    logpdf=lambda z, s: _normal_logpdf(np.log(z) / s) - np.log(z) - np.log(s),
    cdf=lambda z, s: special.ndtr(np.log(z) / s),
    sf=lambda z, s: special.ndtr(-np.log(z) / s),
    logcdf=lambda z, s: special.log_ndtr(np.log(z) / s),
    logsf=lambda z, s: special.log_ndtr(-np.log(z) / s),
    ppf=lambda q, s: np.exp(s * special.ndtri(q)),
    isf=lambda q, s: np.exp(-s * special.ndtri(q)),
    mean=lambda s: np.exp(s * s / 2),
    var=lambda s: np.exp(s * s) * np.expm1(s * s),
    entropy=lambda s: _LOG_ROOT_TWO_PI + 0.5 + np.log(s),
)
continuous(
    "halfnorm",
    support=_POSITIVE,
    logpdf=lambda z: _normal_logpdf(z) + _LN2,
    cdf=lambda z: special.erf(z / math.sqrt(2)),
    sf=lambda z: 2 * special.ndtr(-z),
    ppf=lambda q: math.sqrt(2) * special.erfinv(q),
    isf=lambda q: -special.ndtri(q / 2),
)
continuous(
    "t",
    ["df"],
    symmetric=True,
    logpdf=lambda z, df: on_arrays(incomplete.student_log_density)(df, z),
    cdf=lambda z, df: special.stdtr(df, z),
    ppf=lambda q, df: special.stdtrit(df, q),
)


def _cauchy_ppf(q: Array) -> Array:
    """Each form keeps the argument of the tangent exact and away from its poles."""
    tails = -1 / np.tan(np.pi * np.where(q < 0.5, q, q - 1))
    return np.where(np.abs(q - 0.5) < 0.25, np.tan(np.pi * (q - 0.5)), tails)


continuous(
    "cauchy",
    symmetric=True,
    logpdf=lambda z: -math.log(math.pi) - 2 * np.log(np.hypot(1, z)),
    cdf=lambda z: np.arctan2(1, -z) / np.pi,
    ppf=_cauchy_ppf,
    entropy=lambda: math.log(4 * math.pi),
)
continuous(
    "halfcauchy",
    support=_POSITIVE,
    logpdf=lambda z: math.log(2 / math.pi) - 2 * np.log(np.hypot(1, z)),
    cdf=lambda z: 2 * np.arctan(z) / np.pi,
    sf=lambda z: 2 * np.arctan2(1, z) / np.pi,
    ppf=lambda q: np.where(q < 0.5, np.tan(np.pi / 2 * q), 1 / np.tan(np.pi / 2 * (1 - q))),
    isf=lambda q: np.where(q < 0.5, 1 / np.tan(np.pi / 2 * q), np.tan(np.pi / 2 * (1 - q))),
    entropy=lambda: math.log(2 * math.pi),
)
continuous(
    "laplace",
    symmetric=True,
    logpdf=lambda z: -np.abs(z) - _LN2,
    cdf=lambda z: np.where(z > 0, 1 - np.exp(-z) / 2, np.exp(z) / 2),
    logcdf=lambda z: np.where(z > 0, np.log1p(-np.exp(-z) / 2), z - _LN2),
    ppf=lambda q: np.where(q > 0.5, -np.log(2 * (1 - q)), np.log(2 * q)),
    mean=lambda: 0.0,
    var=lambda: 2.0,
    entropy=lambda: 1 + _LN2,
)
continuous(
    "logistic",
    symmetric=True,
    logpdf=lambda z: special.log_expit(z) + special.log_expit(-z),
    cdf=special.expit,
    logcdf=special.log_expit,
    ppf=special.logit,
    mean=lambda: 0.0,
    var=lambda: math.pi**2 / 3,
    entropy=lambda: 2.0,
)
continuous(
    "uniform",
    support=_UNIT,
    logpdf=lambda z: np.where(np.isnan(z), z, 0.0),
    cdf=lambda z: z,
    sf=lambda z: 1 - z,
    ppf=lambda q: q,
    isf=lambda q: 1 - q,
    mean=lambda: 0.5,
    var=lambda: 1 / 12,
    entropy=lambda: 0.0,
)
continuous(
    "expon",
    support=_POSITIVE,
    logpdf=lambda z: -z,
    cdf=lambda z: -np.expm1(-z),
    sf=lambda z: np.exp(-z),
    logsf=lambda z: -z,
    ppf=lambda q: -np.log1p(-q),
    isf=lambda q: -np.log(q),
    mean=lambda: 1.0,
    var=lambda: 1.0,
    entropy=lambda: 1.0,
)
continuous(
    "weibull_min",
    ["c"],
    support=_POSITIVE,
    pdf=lambda z, c: c * on_arrays(incomplete.power_exp)(z, c - 1, -(z**c)),
    logpdf=lambda z, c: np.log(c) + special.xlogy(c - 1, z) - z**c,
    cdf=lambda z, c: -np.expm1(-(z**c)),
    sf=lambda z, c: np.exp(-(z**c)),
    logsf=lambda z, c: -(z**c),
    ppf=lambda q, c: (-np.log1p(-q)) ** (1 / c),
    isf=lambda q, c: (-np.log(q)) ** (1 / c),
)
continuous(
    "gumbel_r",
    logpdf=lambda z: -z - np.exp(-z),
    cdf=lambda z: np.exp(-np.exp(-z)),
    sf=lambda z: -np.expm1(-np.exp(-z)),
    logcdf=lambda z: -np.exp(-z),
    ppf=lambda q: -np.log(-np.log(q)),
    isf=lambda q: -np.log(-np.log1p(-q)),
)


def _gamma_logpdf(z: Array, a: Array) -> Array:
    return special.xlogy(a - 1, z) - z - special.gammaln(a)


def _gamma_entropy(a: Array) -> Array:
    return a + special.gammaln(a) + (1 - a) * special.psi(a)


continuous(
    "gamma",
    ["a"],
    support=_POSITIVE,
    pdf=lambda z, a: _gamma_density(a, z),
    logpdf=_gamma_logpdf,
    cdf=lambda z, a: special.gammainc(a, z),
    sf=lambda z, a: special.gammaincc(a, z),
    ppf=lambda q, a: special.gammaincinv(a, q),
    isf=lambda q, a: special.gammainccinv(a, q),
    mean=lambda a: a,
    var=lambda a: a,
    entropy=_gamma_entropy,
)
continuous(
    "chi2",
    ["df"],
    support=_POSITIVE,
    pdf=lambda z, df: _gamma_density(df / 2, z / 2) / 2,
    logpdf=lambda z, df: _gamma_logpdf(z / 2, df / 2) - _LN2,
    cdf=lambda z, df: special.chdtr(df, z),
    sf=lambda z, df: special.chdtrc(df, z),
    ppf=lambda q, df: 2 * special.gammaincinv(df / 2, q),
    isf=lambda q, df: 2 * special.gammainccinv(df / 2, q),
    mean=lambda df: df,
    var=lambda df: 2 * df,
    entropy=lambda df: _gamma_entropy(df / 2) + _LN2,
)
continuous(
    "invgamma",
    ["a"],
    support=_POSITIVE,
    is_open=True,
    logpdf=lambda z, a: -(a + 1) * np.log(z) - 1 / z - special.gammaln(a),
    cdf=lambda z, a: special.gammaincc(a, 1 / z),
    sf=lambda z, a: special.gammainc(a, 1 / z),
    ppf=lambda q, a: 1 / special.gammainccinv(a, q),
    isf=lambda q, a: 1 / special.gammaincinv(a, q),
)


def _beta_entropy(a: Array, b: Array) -> Array:
    whole = special.psi(a + b)
    return special.betaln(a, b) + (a - 1) * (whole - special.psi(a)) + (b - 1) * (whole - special.psi(b))


continuous(
    "beta",
    ["a", "b"],
    support=_UNIT,
    pdf=lambda z, a, b: on_arrays(incomplete.beta_density)(a, b, z),
    logpdf=lambda z, a, b: special.xlogy(a - 1, z) + special.xlog1py(b - 1, -z) - special.betaln(a, b),
    cdf=lambda z, a, b: special.betainc(a, b, z),
    sf=lambda z, a, b: special.betaincc(a, b, z),
    ppf=lambda q, a, b: special.betaincinv(a, b, q),
    isf=lambda q, a, b: special.betainccinv(a, b, q),
    mean=lambda a, b: a / (a + b),
    var=lambda a, b: a * b / ((a + b) ** 2 * (a + b + 1)),
    entropy=_beta_entropy,
)
