"""Unique values and sets. How many there are becomes a guard; a value's derivative is its first occurrence's."""

from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.axes import as_axis
from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import as_handle, asarray, promote, to_value, without_derivative
from functrans._src.array.validation import invalid
from functrans._src.ir import INDEX


def _flat(x: Array) -> Array:
    return as_handle(asarray(x)).reshape(-1)


@implements(np.isin)
def isin(
    element: Array,
    test_elements: Array,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Array:
    if kind not in (None, "sort", "table"):
        raise invalid(f"kind must be None, 'sort' or 'table', not {kind!r}")
    x, tests = map(ops.stop_gradient, promote([to_value(element), to_value(test_elements)]))
    if not tests.size:
        return wrap(ops.full(x.shape, invert, np.dtype(bool)))
    table, queries = _flat(np.sort(wrap(tests), axis=None)), wrap(x)
    nearest = table[np.minimum(np.searchsorted(table, queries), tests.size - 1)]
    return nearest != queries if invert else nearest == queries


def _runs(x: Array, equal_nan: bool) -> tuple[Array, Array]:
    """The stable order of the entries, or of the rows of a matrix, and which of them then start a run."""
    x = without_derivative(x)
    order = np.lexsort((x,) if x.ndim == 1 else x.T[::-1]) if x.size else np.arange(len(x))
    ranked = x[order]
    differs = ranked[1:] != ranked[:-1]
    if x.ndim == 2:
        differs = np.any(differs, 1)
    elif equal_nan:
        differs = differs & ~np.isnan(ranked[:-1])
    return as_handle(order), np.concatenate([np.ones(min(len(x), 1), bool), differs])


@implements(np.unique)
def unique(
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,  # NumPy leaves the order open if this is false
) -> Any:
    ar = as_handle(asarray(ar))
    if axis is None:
        items = keys = _flat(ar)
    else:
        axis = as_axis(axis, ar.ndim)
        items = np.moveaxis(ar, axis, 0)
        keys = items if ar.ndim == 1 else items.reshape(len(items), int(np.prod(items.shape[1:])))
    order, is_new = _runs(keys, equal_nan)
    (starts,) = np.nonzero(is_new)
    first = order[starts]
    results = [np.moveaxis(items[first], 0, axis or 0)]
    if return_index:
        results.append(first)
    if return_inverse:
        inverse = _flat(np.cumsum(is_new, dtype=INDEX) - 1)[np.argsort(order)]
        if axis is not None and np.__version__ == "2.0.0":  # that release alone keeps the other axes
            inverse = inverse.reshape([len(items) if i == axis else 1 for i in range(ar.ndim)])
        results.append(inverse.reshape(ar.shape) if axis is None else inverse)
    if return_counts:
        results.append(np.concatenate([starts, [len(items)]])[1:] - starts)
    return results[0] if len(results) == 1 else tuple(results)


@implements(np.unique_values)
def unique_values(x: Array) -> Array:
    return unique(x, equal_nan=False)


def _named(function: Any, **wanted: bool) -> None:
    def named(x: Array) -> Any:
        result_class = type(function(np.zeros(0)))  # NumPy does not export it
        return result_class(*unique(x, equal_nan=False, **wanted))

    implements(function)(named)


_named(np.unique_all, return_index=True, return_inverse=True, return_counts=True)
_named(np.unique_counts, return_counts=True)
_named(np.unique_inverse, return_inverse=True)


@implements(np.union1d)
def union1d(ar1: Array, ar2: Array) -> Array:
    return unique(np.concatenate([_flat(ar1), _flat(ar2)]))


def _members(x: Array, assume_unique: bool) -> Array:
    return _flat(x) if assume_unique else unique(x)


@implements(np.intersect1d)
def intersect1d(ar1: Array, ar2: Array, assume_unique: bool = False, return_indices: bool = False) -> Any:
    (a, in_a), (b, in_b) = (unique(x, return_index=True) for x in (ar1, ar2))
    (shared,) = np.nonzero(isin(a, b))
    values = a[shared].astype(np.promote_types(a.dtype, b.dtype), copy=False)
    return (values, in_a[shared], in_b[np.searchsorted(b, values)]) if return_indices else values


@implements(np.setdiff1d)
def setdiff1d(ar1: Array, ar2: Array, assume_unique: bool = False) -> Array:
    a = _members(ar1, assume_unique)
    return a[isin(a, ar2, invert=True)]


@implements(np.setxor1d)
def setxor1d(ar1: Array, ar2: Array, assume_unique: bool = False) -> Array:
    a, b = _members(ar1, assume_unique), _members(ar2, assume_unique)
    is_alone = np.concatenate([isin(a, b, invert=True), isin(b, a, invert=True)])
    return np.sort(np.concatenate([a, b])[is_alone])
