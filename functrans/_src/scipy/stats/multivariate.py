"""The distributions of vectors: Dirichlet, multinomial, normal and t."""

import math
from typing import Any

import numpy as np
from scipy import special, stats

from functrans._src import primitives as ops
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import asarray, is_traced, to_value, without_derivative
from functrans._src.array.validation import invalid, require
from functrans._src.primitives.linalg import systems as linalg
from functrans._src.scipy.fixed import fixed
from functrans._src.scipy.special.incomplete import power_exp
from functrans._src.scipy.stats.distribution import double, nan_unless, on_arrays, register

_LOG_TWO_PI = math.log(2 * math.pi)
# SciPy takes an eigenvalue of a covariance as 0 below this fraction of the largest.
_RANK_CUTOFF = 1e6 * np.finfo(float).eps


def _squeezed(x: Array) -> Array:
    return wrap(ops.reshape(to_value(x), [n for n in x.shape if n != 1]))


def _concentrations(alpha: Array) -> Array:
    alpha = double(alpha)
    if alpha.ndim != 1:
        raise invalid(f"dirichlet needs a vector `alpha`, not an array of shape {alpha.shape}")
    require(~(alpha <= 0), "dirichlet needs every entry of `alpha` to be positive")
    return alpha


def _log_beta(alpha: Array) -> Array:
    return np.sum(special.gammaln(alpha)) - special.gammaln(np.sum(alpha))


def _on_simplex(x: Array, alpha: Array) -> tuple[Array, Array]:
    """The points with all their coordinates along axis 0, and `alpha` along that axis too."""
    x, alpha = double(x), _concentrations(alpha)
    if x.ndim not in (1, 2) or len(alpha) - len(x) not in (0, 1):
        raise invalid(f"dirichlet with {len(alpha)} components cannot take points of shape {x.shape}")
    if len(x) < len(alpha):
        x = np.concatenate([x, 1 - np.sum(x, 0, keepdims=True)])
    alpha = alpha.reshape(-1, *[1] * (x.ndim - 1))
    require(~((x < 0) | (x > 1)), "dirichlet needs every entry of `x` to be between 0 and 1")
    require(~((x == 0) & (alpha < 1)), "dirichlet needs `x` to be positive where `alpha` is below 1")
    require(~(np.abs(np.sum(x, 0) - 1) > 1e-9), "dirichlet needs `x` to sum to 1 along its first axis")
    return x, alpha


def _dirichlet_logpdf(x: Array, alpha: Array) -> Array:
    x, alpha = _on_simplex(x, alpha)
    return _squeezed(np.sum(special.xlogy(alpha - 1, x), 0) - _log_beta(alpha))


def _dirichlet_pdf(x: Array, alpha: Array) -> Array:
    """A coordinate that is 0 stays a power, whose slope the logarithm would lose."""
    x, alpha = _on_simplex(x, alpha)
    inner = np.sum(special.xlogy(alpha - 1, np.where(x == 0, 1, x)), 0) - _log_beta(alpha)
    faces = np.prod(on_arrays(power_exp)(np.where(x == 0, x, 1), alpha - 1, 0.0), 0)
    return _squeezed(faces * np.exp(inner))


def _dirichlet_entropy(alpha: Array) -> Array:
    alpha = _concentrations(alpha)
    return _log_beta(alpha) + np.sum((alpha - 1) * (special.psi(np.sum(alpha)) - special.psi(alpha)))


def _dirichlet_mean(alpha: Array) -> Array:
    alpha = _concentrations(alpha)
    return _squeezed(alpha / np.sum(alpha))


register(
    "dirichlet",
    {
        "pdf": _dirichlet_pdf,
        "logpdf": _dirichlet_logpdf,
        "entropy": _dirichlet_entropy,
        "mean": _dirichlet_mean,
    },
)


def _mean_and_covariance(mean: Array, cov: Any) -> tuple[Array, Array]:
    """A vector and a matrix, from the shorter forms that SciPy takes."""
    cov = double(1.0 if cov is None else cov.covariance if isinstance(cov, stats.Covariance) else cov)
    mean = np.zeros(len(cov) if cov.ndim == 2 else 1) if mean is None else double(mean)
    size = mean.size
    if size == 1 and cov.size == 1:
        return mean.reshape(1), cov.reshape(1, 1)
    if mean.ndim != 1 or cov.shape != (size,) * min(cov.ndim, 2):
        raise invalid(
            f"multivariate_normal cannot have a mean of shape {mean.shape} and `cov` of shape {cov.shape}"
        )
    return mean, cov if cov.ndim == 2 else np.where(np.eye(size, dtype=bool), cov, 0.0)


def _whitened(
    deviations: Array, cov: Array, allow_singular: bool, rank: int | None = None
) -> tuple[Array, Array]:
    """For columns of deviations: their squared Mahalanobis lengths, and the log-determinant of 2π·cov."""
    if allow_singular and not is_traced(cov):
        values, vectors = np.linalg.eigh(np.asarray(cov))
        cutoff = _RANK_CUTOFF * np.abs(values).max()
        if values[0] < -cutoff:
            raise invalid("multivariate_normal needs a positive semidefinite `cov`")
        kept = values > cutoff if rank is None else np.arange(len(cov)) >= len(cov) - rank
        lengths = np.sum(((vectors[:, kept] / np.sqrt(values[kept])).T @ deviations) ** 2, 0)
        off_support = (
            np.sum((vectors[:, ~kept].T @ without_derivative(deviations)) ** 2, 0) > (1e3 * cutoff) ** 2
        )
        return np.where(off_support, np.inf, lengths), np.sum(_LOG_TWO_PI + np.log(values[kept]))
    if allow_singular:
        values = np.linalg.eigvalsh(without_derivative(cov))
        require(
            values[0] > _RANK_CUTOFF * values[-1],
            "multivariate_normal cannot take a traced `cov` that is singular",
        )
    factor = linalg.cholesky(to_value(cov))
    white = asarray(linalg.solve_triangular(factor, to_value(deviations), lower=True))
    diagonal = asarray(factor)[np.diag_indices(len(cov))]
    return np.sum(white * white, 0), np.sum(_LOG_TWO_PI + 2 * np.log(diagonal))


def _normal_logpdf(x: Array, mean: Array = None, cov: Any = 1, allow_singular: bool = False) -> Array:
    rank = int(cov.rank) if isinstance(cov, stats.Covariance) else None
    allow_singular = allow_singular or (rank is not None and rank < cov.shape[-1])
    x, (mean, cov) = double(x), _mean_and_covariance(mean, cov)
    if x.ndim == 1 and len(mean) == 1:
        x = x[:, None]
    if x.ndim and x.shape[-1] not in (1, len(mean)):
        raise invalid(f"multivariate_normal in {len(mean)} dimensions cannot take points of shape {x.shape}")
    deviations = x - mean
    lengths, log_det = _whitened(deviations.reshape(-1, len(mean)).T, cov, allow_singular, rank)
    return _squeezed((-0.5 * (lengths + log_det)).reshape(deviations.shape[:-1]))


def _normal_pdf(x: Array, mean: Array = None, cov: Any = 1, allow_singular: bool = False) -> Array:
    return np.exp(_normal_logpdf(x, mean, cov, allow_singular))


def _normal_entropy(mean: Array = None, cov: Any = 1, allow_singular: bool = False) -> Array:
    mean, cov = _mean_and_covariance(mean, cov)
    if allow_singular and not is_traced(cov):
        return stats.multivariate_normal(cov=np.asarray(cov), allow_singular=True).entropy()
    return (len(mean) + _whitened(np.zeros((len(mean), 0)), cov, allow_singular)[1]) / 2


register(
    "multivariate_normal",
    {"pdf": _normal_pdf, "logpdf": _normal_logpdf, "entropy": _normal_entropy},
    "reads the lower triangle of `cov`, which may be singular only if it is a constant",
)


def _student_logpdf(x: Array, loc: Array = None, shape: Array = 1, df: Array = 1) -> Array:
    x, (mean, spread), df = double(x), _mean_and_covariance(loc, shape), double(df)
    deviations, size = (x[:, None] if x.ndim == 1 and len(mean) == 1 else x) - mean, len(mean)
    lengths, log_det = _whitened(deviations.reshape(-1, size).T, spread, False)
    scale = np.log(special.poch(df / 2, size / 2)) - size / 2 * np.log(df / 2)
    found = (
        np.where(df == np.inf, -lengths / 2, scale - (df + size) / 2 * np.log1p(lengths / df)) - log_det / 2
    )
    return _squeezed(found.reshape(deviations.shape[:-1]))


def _multinomial_logpmf(x: Array, n: Array, p: Array) -> Array:
    """As in SciPy, the last probability is what the others leave."""
    x, n, p = (
        fixed(double(x), "scipy.stats.multinomial", "x"),
        fixed(double(n), "scipy.stats.multinomial", "n"),
        double(p),
    )
    p = np.concatenate([p[..., :-1], 1 - np.sum(p[..., :-1], -1, keepdims=True)], -1)
    found = special.gammaln(n + 1) + np.sum(special.xlogy(x, p) - special.gammaln(x + 1), -1)
    is_possible = np.all((x >= 0) & (x == np.floor(x)), -1) & (np.sum(x, -1) == n)
    return nan_unless(np.all(p >= -1e-15, -1) & (n >= 0), np.where(is_possible, found, -np.inf))[()]


register(
    "multivariate_t",
    {"pdf": lambda *args, **kwargs: np.exp(_student_logpdf(*args, **kwargs)), "logpdf": _student_logpdf},
)
register(
    "multinomial",
    {"pmf": lambda x, n, p: np.exp(_multinomial_logpmf(x, n, p)), "logpmf": _multinomial_logpmf},
)
