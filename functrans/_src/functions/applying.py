"""Applying the user's function along axes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.axes import as_axis, as_integers
from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array, new_array
from functrans._src.array.indexing import fit
from functrans._src.array.promotion import asarray, cast, to_value
from functrans._src.array.validation import invalid


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Callable[..., Array], axis: int, arr: Array, *args: Any, **kwargs: Any) -> Array:
    arr = asarray(arr)
    axis = as_axis(axis, arr.ndim)
    lanes = np.moveaxis(arr, axis, -1)
    outer = lanes.shape[:-1]
    if 0 in outer:
        raise invalid(f"np.apply_along_axis has nothing to call its function on in shape {arr.shape}")
    # The function may return the same buffer each time, so each result is copied before the next call.
    results = [new_array(to_value(func1d(lanes[(*at, ...)], *args, **kwargs))) for at in np.ndindex(outer)]
    first = results[0]
    stacked = ops.stack([fit(cast(result, first.dtype), first.shape) for result in results], 0)
    rank = len(outer)
    order = [*range(axis), *range(rank, rank + first.ndim), *range(axis, rank)]
    return new_array(ops.transpose(ops.reshape(stacked, outer + first.shape), order))


@implements(np.apply_over_axes)
def apply_over_axes(func: Callable[[Array, int], Array], a: Array, axes: Any) -> Array:
    a = asarray(a)
    ndim = a.ndim
    for axis in [as_axis(axis, ndim) for axis in as_integers(axes)]:
        a = func(a, axis)
        if a.ndim == ndim - 1:
            a = np.expand_dims(a, axis)
        if a.ndim != ndim:
            raise invalid("The function of np.apply_over_axes must keep its axis, or drop that one alone")
    return a
