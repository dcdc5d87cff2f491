"""Distances between vectors. Each metric works along the last axis, and broadcasts the others."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import spatial
from scipy.spatial import distance

from functrans._src.array.handle import Array
from functrans._src.array.promotion import without_derivative
from functrans._src.array.validation import invalid, require
from functrans._src.scipy.namespace import provides
from functrans._src.scipy.splines import floats
from functrans.errors import unsupported


def _weighted(x: Array, w: Array, power: float = 1) -> Array:
    return x if w is None else x * (floats(w) ** power if power else floats(w) > 0)


def minkowski(u: Array, v: Array, p: float = 2, w: Array = None) -> Array:
    return np.linalg.norm(_weighted(u - v, w, 1 / p), p, axis=-1)


def cosine(u: Array, v: Array, w: Array = None) -> Array:
    uv, uu, vv = (np.sum(_weighted(a * b, w), -1) for a, b in ((u, v), (u, u), (v, v)))
    return 1 - uv / np.sqrt(uu * vv)


def correlation(u: Array, v: Array, w: Array = None, centered: bool = True) -> Array:
    return cosine(*[x - centered * np.average(x, -1, w, keepdims=True) for x in (u, v)], w)  # type: ignore[call-arg]


def mahalanobis(u: Array, v: Array, VI: Array) -> Array:
    squared = np.sum((u - v) @ floats(VI) * (u - v), -1)
    return np.sqrt(squared)


_METRICS: dict[str, Callable[..., Array]] = {
    "euclidean": lambda u, v, w=None: minkowski(u, v, 2, w),
    "sqeuclidean": lambda u, v, w=None: np.sum(_weighted((u - v) ** 2, w), -1),
    "cityblock": lambda u, v, w=None: np.sum(_weighted(abs(u - v), w), -1),
    "chebyshev": lambda u, v: np.max(abs(u - v), -1),
    "seuclidean": lambda u, v, V: minkowski(u, v, 2, 1 / floats(V)),
    **{f.__name__: f for f in (minkowski, cosine, correlation, mahalanobis)},
}


def _between_vectors(metric: Callable[..., Array]) -> Callable[..., Array]:
    def function(u: Array, v: Array, *args: Any, **kwargs: Any) -> Array:
        if np.ndim(u := floats(u)) != 1 or np.ndim(v := floats(v)) != 1:
            raise invalid("A distance needs two vectors")
        return metric(u, v, *args, **kwargs)

    return function


for _name, _metric in _METRICS.items():
    provides(distance, _name)(_between_vectors(_metric))


def _measured(name: Any, u: Array, v: Array, every: Array, options: dict[str, Any]) -> Array:
    if name not in _METRICS or not options.keys() <= {"w", "p", "V", "VI"}:
        raise unsupported(
            f"The metric {name!r} with the options {list(options)}", f"These work: {', '.join(_METRICS)}."
        )
    if name == "seuclidean" and options.get("V") is None:
        options["V"] = np.var(every, 0, ddof=1)
    if name == "mahalanobis" and options.get("VI") is None:
        options["VI"] = np.linalg.inv(np.atleast_2d(np.cov(every.T)))
    return _METRICS[name](u, v, **options)


@provides(distance)
def cdist(XA: Array, XB: Array, metric: Any = "euclidean", **options: Any) -> Array:
    a, b = floats(XA), floats(XB)
    if a.ndim != 2 or a.shape[1:] != b.shape[1:]:
        raise invalid(
            f"cdist needs two matrices with as many columns, not the shapes {a.shape} and {b.shape}"
        )
    return _measured(metric, a[:, None], b, np.concatenate([a, b]), options)


@provides(distance)
def pdist(X: Array, metric: Any = "euclidean", **options: Any) -> Array:
    if (x := floats(X)).ndim != 2:
        raise invalid(f"pdist needs a matrix, not the shape {x.shape}")
    first, second = np.triu_indices(len(x), 1)
    return _measured(metric, x[first], x[second], x, options)


@provides(spatial)
def distance_matrix(x: Array, y: Array, p: float = 2) -> Array:
    return cdist(x, y, "minkowski", p=p)


@provides(distance)
def squareform(X: Array, force: str = "no", checks: bool = True) -> Array:
    x = floats(X)
    n = len(x) if x.ndim == 2 else math.isqrt(2 * x.size) + 1
    if x.shape not in ((n, n), (n * (n - 1) // 2,)) or force.lower() == ("tovector", "tomatrix")[x.ndim - 1]:
        raise invalid(f"squareform cannot take the shape {x.shape} with force={force!r}")
    if x.ndim == 1:
        places = distance.squareform(np.arange(1, x.size + 1))
        return np.concatenate([np.zeros(1), x])[places]
    if checks:
        plain = without_derivative(x)
        require(
            (plain == plain.T) & (np.diagonal(plain) == 0),
            "A distance matrix must be symmetric, with a zero diagonal",
        )
    return x[np.triu_indices(n, 1)]
