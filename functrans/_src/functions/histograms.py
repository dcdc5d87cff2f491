"""Counting into bins. Weights and edges have derivatives; which bin a sample falls into has none."""

import math
import operator
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import asarray, cast, copy_of, kind_of, result_type, to_value
from functrans._src.array.validation import ask_numpy, invalid, require
from functrans._src.ir import INDEX
from functrans._src.primitives.binning import bin_count
from functrans._src.usercode import user_line
from functrans.errors import ConcretizationError, FunctransTypeError

_FLOAT = np.dtype(float)


def _tally(places: Array, weights: Array, length: int) -> Array:
    """The sum of the weights, or the count, at each place. The places must be in range."""
    index = cast(places, INDEX)
    part = ops.full(index.shape, 1, INDEX) if weights is None else to_value(weights)
    return wrap(ops.scatter_add(ops.zeros((length,), part.dtype), part, [index], [0]))


@implements(np.bincount)
def bincount(x: Array, /, weights: Array = None, minlength: int = 0) -> Array:
    is_empty_list = isinstance(x, list | tuple) and not x
    x, minlength = asarray(x), operator.index(minlength)
    if x.dtype.kind not in "biu" and not is_empty_list:
        raise FunctransTypeError(f"bincount needs integers, not {x.dtype} (at {user_line()}).")
    if x.ndim != 1 or minlength < 0:
        raise invalid(f"bincount needs one axis and a minlength of at least 0, not {x.shape} and {minlength}")
    if weights is not None:
        weights = wrap(cast(weights, _FLOAT, "safe"))
        if weights.shape != x.shape:
            raise invalid(f"The weights have shape {weights.shape}, but the integers {x.shape}")
    x = x.astype(INDEX, copy=False)
    require(x >= 0, "bincount cannot count negative integers")
    try:
        length = int(np.max(x, initial=minlength - 1)) + 1
    except ConcretizationError:
        if not minlength:
            raise
        require(x < minlength, "Under vmap or in a loop's body, bincount needs a minlength above every entry")
        length = minlength
    return _tally(np.clip(x, 0, length - 1), weights, length)


def _outer_edges(a: Array, limits: Any) -> tuple[Array, Array]:
    if limits is None:
        low, high = (np.min(a), np.max(a)) if a.size else (0, 1)
    else:
        low, high = limits
    require(np.isfinite(low) & np.isfinite(high) & (low <= high), "The bins need a finite, increasing range")
    if isinstance(kind_of(low), type) and isinstance(kind_of(high), type):  # Python numbers stay weak
        return low - 0.5 * (low == high), high + 0.5 * (low == high)
    low, high = low + 0.0, high + 0.0
    return np.where(low == high, low - 0.5, low)[()], np.where(low == high, high + 0.5, high)[()]


def _estimated_count(a: Array, rule: str, limits: Any, is_weighted: bool) -> int:
    """By one of NumPy's rules of thumb. It is a size, so it becomes a guard."""
    ask_numpy(np.histogram_bin_edges, [], rule, weights=[] if is_weighted else None)
    bounds = [] if limits is None else [to_value(asarray(limits))]
    return int(wrap(bin_count(to_value(a), *bounds, rule=rule)))


def _edges(a: Array, bins: Any, limits: Any, dtype: Any = None) -> Array:
    bins = asarray(bins)
    if bins.ndim == 1:
        require(~(bins[:-1] > bins[1:]), "The edges of the bins must increase monotonically")
        return copy_of(bins)
    if bins.ndim or bins.dtype.kind not in "iu":
        raise FunctransTypeError(f"bins must be an integer, a string or a list of edges (at {user_line()}).")
    if (count := int(bins)) < 1:
        raise invalid(f"The number of bins must be positive, not {count}")
    low, high = _outer_edges(a, limits)
    dtype = dtype or result_type(low, high, a)
    return np.linspace(low, high, count + 1, dtype=dtype if dtype.kind == "f" else _FLOAT)


def _samples(a: Array, weights: Array) -> tuple[Array, Array]:
    a = asarray(a)
    if a.dtype.kind == "c":
        raise FunctransTypeError(f"A histogram needs real samples, not {a.dtype} (at {user_line()}).")
    if weights is not None and (weights := asarray(weights)).shape != a.shape:
        raise invalid(f"The weights have shape {weights.shape}, but the samples {a.shape}")
    flat = a.reshape(-1).astype(np.uint8) if a.dtype == bool else a.reshape(-1)
    return flat, None if weights is None else weights.reshape(-1)


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Array, bins: Any = 10, range: Any = None, weights: Array = None) -> Array:
    a, weights = _samples(a, weights)
    if isinstance(bins, str):
        bins = _estimated_count(a, bins, range, weights is not None)
    return _edges(a, bins, range)


def _places(x: Array, edges: Array) -> Array:
    """Each sample's bin, from 1. Those outside go to 0 or past the last bin, which includes its right edge."""
    return np.searchsorted(edges, x, "right") - (x == edges[-1])


@implements(np.histogram)
def histogram(
    a: Array, bins: Any = 10, range: Any = None, density: Any = None, weights: Array = None
) -> tuple[Array, Array]:
    a, weights = _samples(a, weights)
    edges = histogram_bin_edges(a, bins, range, weights)
    if weights is not None and weights.dtype.kind in "fc":  # a running sum in a narrow dtype would stall
        wide = weights.astype(np.promote_types(weights.dtype, _FLOAT), copy=False)
        counts = _tally(_places(a, edges), wide, len(edges) + 1)[1:-1].astype(weights.dtype)
    else:
        counts = _tally(_places(a, edges), weights, len(edges) + 1)[1:-1]
    if density:
        counts = counts / (edges[1:] - edges[:-1]).astype(float) / np.sum(counts)
    return counts, edges


def _is_single(bins: Any) -> bool:
    return not isinstance(bins, list | tuple) and np.ndim(bins) == 0


@implements(np.histogramdd)
def histogramdd(
    sample: Array, bins: Any = 10, range: Any = None, density: Any = None, weights: Array = None
) -> tuple[Array, list[Array]]:
    has_rows = getattr(sample, "ndim", None) == 2  # a sequence holds one coordinate in each item instead
    sample = asarray(sample)
    columns = list(sample.T if has_rows else sample if sample.ndim == 2 else sample.reshape(1, -1))
    bins = [bins] * len(columns) if _is_single(bins) else bins
    limits = [None] * len(columns) if range is None else range
    if len(bins) != len(columns) or len(limits) != len(columns):
        raise invalid(f"bins and range need one entry for each of the sample's {len(columns)} dimensions")
    if weights is not None:
        weights = _samples(columns[0], wrap(cast(weights, _FLOAT, "safe")))[1]
    edges, places = [], 0
    for x, wanted, limit in zip(columns, bins, limits, strict=True):
        dtype = _FLOAT if limit is None and not x.size else result_type(*([x] if limit is None else limit))
        edges.append(_edges(x, wanted, limit, dtype))
        places = places * (len(edges[-1]) + 1) + _places(x, edges[-1])
    shape = [len(edge) + 1 for edge in edges]
    counts = (
        _tally(places, weights, math.prod(shape)).reshape(shape)[(slice(1, -1),) * len(shape)].astype(float)
    )
    if density:
        counts = counts / np.sum(counts)
        for axis, edge in enumerate(edges):
            counts = counts / (edge[1:] - edge[:-1]).reshape(-1, *(1,) * (len(edges) - 1 - axis))
    return counts, edges


@implements(np.histogram2d)
def histogram2d(
    x: Array, y: Array, bins: Any = 10, range: Any = None, density: Any = None, weights: Array = None
) -> tuple[Array, Array, Array]:
    if len(x) != len(y):
        raise invalid(f"x and y must have the same length, not {len(x)} and {len(y)}")
    if not _is_single(bins) and len(bins) not in (1, 2):
        bins = [bins, bins]
    counts, edges = histogramdd([asarray(x), asarray(y)], bins, range, density, weights)
    return counts, edges[0], edges[1]
