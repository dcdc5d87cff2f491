"""Medians and quantiles, with or without skipping NaN. Each reads entries of the sorted slices."""

import math
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.axes import as_axes
from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import asarray, is_traced, kind_of, to_value, without_derivative
from functrans._src.array.validation import ask_numpy, invalid, require
from functrans._src.functions.moments import aligned_weights, is_given
from functrans._src.ir import INDEX
from functrans._src.primitives import ordering
from functrans._src.primitives.reduction import reduced_shape

# Hyndman and Fan's plotting positions (α, β): the k-th of n entries is the quantile (k - α) / (n + 1 - α - β).
_PLOTTING = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
# Halfway between two observations, later releases take the one of even rank.
_TIES_TO_ODD = np.__version__ == "2.0.0"
# The methods that give one entry: its position, from the number of entries and the quantile.
_DISCRETE: dict[str, Any] = {
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": lambda n, q: np.rint(n * q - 1) if _TIES_TO_ODD else np.rint(n * q) - 1,
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
}


def _slices(a: Array, axes: tuple[int, ...]) -> Array:
    """`a` with `axes` merged into its last axis."""
    kept = [i for i in range(a.ndim) if i not in axes]
    return a.transpose([*kept, *axes]).reshape(
        [*[a.shape[i] for i in kept], math.prod(a.shape[i] for i in axes)]
    )


def _counts(rows: Array, skip_nan: bool) -> Any:
    """How many entries of each row take part. An all-NaN row counts as one, and so gives NaN."""
    if not skip_nan or rows.dtype.kind not in "fc":
        return rows.shape[-1]
    return np.maximum(np.sum(~np.isnan(rows), -1, keepdims=True), 1)


def _entries(rows: Array, positions: Array, count: Any) -> Array:
    """The entries at these whole positions, or at the nearer end."""
    within = np.fmin(np.fmax(positions, 0), count - 1).astype(INDEX)
    return wrap(ordering.pick(to_value(rows), to_value(within)))


def _marking_nan(result: Array, ranked: Array, skip_nan: bool) -> Array:
    """NaN for the rows that NumPy gives it for. Only a NaN that is not skipped reaches the derivative."""
    if ranked.dtype.kind not in "fc":
        return result
    if skip_nan:
        return np.where(np.isnan(ranked[..., :1]), np.nan, result)
    return result * np.where(np.isnan(ranked[..., -1:]), np.nan, 1).astype(result.real.dtype)


def _median(skip_nan: bool) -> Any:
    def function(
        a: Array, axis: Any = None, out: Array = None, overwrite_input: bool = False, keepdims: Any = False
    ) -> Array:
        a = asarray(a)
        axes, keepdims = as_axes(axis, a.ndim), is_given(keepdims) and bool(keepdims)
        if not a.size:
            return np.mean(a, axes, keepdims=keepdims)
        ranked = np.sort(_slices(a, axes))
        count = _counts(ranked, skip_nan)
        middle = _entries(ranked, (count - np.array([1, 0])) // 2, count)
        is_odd = count % 2 == 1  # the middle entry is not added to itself, which could overflow
        pair_mean = np.mean(np.where(is_odd, middle.dtype.type(0), middle), -1, keepdims=True)
        result = _marking_nan(np.where(is_odd, middle[..., :1], pair_mean), ranked, skip_nan)
        return wrap(ops.reshape(to_value(result), reduced_shape(a.shape, axes, keepdims)))

    return function


implements(np.median)(_median(skip_nan=False))
implements(np.nanmedian)(_median(skip_nan=True))


def _position(method: str, count: Any, q: Array) -> Array:
    """Where the quantile lies among the sorted entries, for a method that interpolates."""
    if method in _PLOTTING:
        alpha, beta = _PLOTTING[method]
        return count * q + (alpha + q * (1 - alpha - beta)) - 1
    if method == "averaged_inverted_cdf":
        place = count * q - 1
        return np.where(place == np.floor(place), np.floor(place) + 0.5, np.ceil(place))
    place = (count - 1) * q
    return (np.floor(place) + np.ceil(place)) / 2 if method == "midpoint" else place


def _unweighted(ranked: Array, q: Array, count: Any, method: str, dtype: Any) -> Array:
    if method in _DISCRETE:
        return _entries(ranked, _DISCRETE[method](count, q), count)
    place = _position(method, count, q)
    below = np.floor(place)
    if is_traced(q):  # at 1, the slope in q is that from below
        is_last = (without_derivative(place) == count - 1) & (without_derivative(q) == 1)
        below = np.where(is_last, below - 1, below)
    low, high = (_entries(ranked, below + step, count).astype(dtype, copy=False) for step in (0, 1))
    if np.dtype(dtype).kind != "f":  # whole quantiles of integers
        return np.where(place == below, low, high)
    fraction = (place - below).astype(dtype)
    # Going from the nearer entry makes both ends exact.
    is_upper = fraction >= 0.5
    return np.where(is_upper, high, low) + (high - low) * np.where(is_upper, fraction - 1, fraction)


def _weighted(rows: Array, weights: Array, q: Array, count: Any, skip_nan: bool) -> Array:
    """The first entry at which the share of the weight so far reaches q."""
    require(~(weights < 0), "Weights must not be negative")
    if skip_nan:
        weights = np.where(np.isnan(rows), 0, weights)
    order = ordering.stable_order(to_value(rows))
    totals = np.cumsum(wrap(ordering.pick(to_value(weights), order)), -1, float)
    is_usable = np.isfinite(totals[..., -1:]) & (totals[..., -1:] > 0)
    require(is_usable | np.all(np.isnan(rows), -1, keepdims=True), "Weights must be finite, and not all zero")
    shares = (totals / np.where(is_usable, totals[..., -1:], 1)).astype(q.dtype)
    shares = to_value(np.where(shares == 0, -1, shares))  # even q = 0 skips the entries without weight
    queries = ops.broadcast(to_value(q), (*rows.shape[:-1], q.size))
    found = wrap(ordering.searchsorted(shares, queries, side="left"))
    return _entries(wrap(ordering.pick(to_value(rows), order)), found, count)


def _result_dtype(model: Any, a: Array, q: Array, method: str, is_weighted: bool) -> Any:
    kind = kind_of(q)
    stand_in = kind(0) if isinstance(kind, type) else np.zeros((1,) * asarray(q).ndim, kind)
    weights = np.ones(2) if is_weighted else None
    return ask_numpy(model, np.ones(2, a.dtype), stand_in, method=method, weights=weights).dtype


def _quantile(model: Any, whole: int, skip_nan: bool) -> None:
    @implements(model)
    def function(
        a: Array,
        q: Array,
        axis: Any = None,
        out: Array = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: Any = False,
        *,
        weights: Array = None,
    ) -> Array:
        a = asarray(a)
        dtype = _result_dtype(model, a, q, method, weights is not None)
        axes, keepdims = as_axes(axis, a.ndim), is_given(keepdims) and bool(keepdims)
        q = asarray(q)
        shape, q = (*q.shape, *reduced_shape(a.shape, axes, keepdims)), q.reshape(-1) / whole
        require((q >= 0) & (q <= 1), f"q must be in the range [0, {whole}]")
        rows = _slices(a, axes)
        if not rows.shape[-1]:
            if not skip_nan:
                raise invalid(f"An empty axis has no quantiles: the array's shape is {a.shape}")
            return wrap(ops.full(shape, np.nan, np.result_type(a.dtype, 1.0)))
        ranked, count = np.sort(rows), _counts(rows, skip_nan)
        if weights is None:
            result = _unweighted(ranked, q, count, method, dtype)
        else:
            weights = np.broadcast_to(aligned_weights(weights, a.shape, axis), a.shape)
            result = _weighted(rows, _slices(weights, axes), q, count, skip_nan)
        result = _marking_nan(result, ranked, skip_nan).astype(dtype, copy=False)
        return wrap(ops.reshape(to_value(np.moveaxis(result, -1, 0)), shape))


_quantile(np.quantile, 1, skip_nan=False)
_quantile(np.percentile, 100, skip_nan=False)
_quantile(np.nanquantile, 1, skip_nan=True)
_quantile(np.nanpercentile, 100, skip_nan=True)
