"""Arrays with entries added or removed."""

from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.axes import as_axes, as_axis
from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array, new_array, wrap
from functrans._src.array.indexing import fit
from functrans._src.array.promotion import asarray, cast, to_value, without_derivative
from functrans._src.array.validation import invalid
from functrans._src.core import Tracer, Value
from functrans._src.functions.basics import concatenate
from functrans._src.functions.positions import as_positions
from functrans._src.functions.taking import compress, flat_nonzero, take
from functrans._src.ir import BOOL


@implements(np.append)
def append(arr: Array, values: Array, axis: int | None = None) -> Array:
    return concatenate([arr, values], axis)


def _along(arr: Array, axis: int | None) -> tuple[Value, int]:
    x = to_value(arr)
    return (ops.reshape(x, (x.size,)), 0) if axis is None else (x, as_axis(axis, x.ndim))


def _spliced(x: Value, axis: int, start: int, stop: int, *between: Value) -> Array:
    head, tail = (ops.slice_axis(x, axis, part) for part in (slice(start), slice(stop, None)))
    return new_array(ops.concatenate([head, *between, tail], axis))


def _gaps(obj: Any, size: int, axis: int) -> Value:
    """The places that `obj` names, from 0 before the first entry to `size` after the last."""
    if isinstance(obj, slice):
        return np.arange(*obj.indices(size))
    places = to_value(obj)
    if places.ndim > 1:
        raise invalid(f"np.insert takes one place or a sequence of places, but got shape {places.shape}")
    places = flat_nonzero(places) if places.dtype == BOOL else as_positions(obj)
    # There is one more gap than entries, and -1 is the gap before the last entry.
    return ops.check_index(ops.select(places < 0, places - 1, places), size + 1, axis)


@implements(np.insert)
def insert(arr: Array, obj: Any, values: Array, axis: int | None = None) -> Array:
    x, axis = _along(arr, axis)
    size = x.shape[axis]
    gaps, new = _gaps(obj, size, axis), cast(values, x.dtype)
    count = gaps.size
    if count == 1:  # all the values go into that gap; for a scalar place, their first axis counts them
        new = ops.reshape(new, (1,) * (x.ndim - new.ndim) + new.shape)
        new = new if gaps.ndim else ops.moveaxis(new, 0, axis)
        count = new.shape[axis]
    new = fit(new, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    if gaps.size == 1 and not isinstance(gaps, Tracer):
        return _spliced(x, axis, gaps.item(), gaps.item(), new)
    keys = ops.concatenate([ops.broadcast(gaps, (count,)), np.arange(size)], 0)
    return take(ops.concatenate([new, x], axis), np.argsort(wrap(keys), kind="stable"), axis)


@implements(np.delete)
def delete(arr: Array, obj: Any, axis: int | None = None) -> Array:
    x, axis = _along(arr, axis)
    size = x.shape[axis]
    dropped = np.arange(*obj.indices(size)) if isinstance(obj, slice) else to_value(obj)
    if dropped.dtype == BOOL:
        if dropped.shape != (size,):
            raise invalid(f"The mask of np.delete must have shape {(size,)}, not {dropped.shape}")
        return compress(~dropped, x, axis)
    dropped = ops.check_index(as_positions(dropped if dropped.size else []), size, axis)
    if dropped.size != 1:
        kept = ops.scatter(ops.full((size,), True, BOOL), ops.zeros(dropped.shape, BOOL), [dropped], [0])
        return compress(kept, x, axis)
    if not isinstance(dropped, Tracer):
        return _spliced(x, axis, dropped.item(), dropped.item() + 1)
    places = np.arange(size - 1)
    return take(x, places + (places >= ops.reshape(dropped, ())), axis)


@implements(np.trim_zeros)
def trim_zeros(filt: Array, trim: str = "fb", axis: Any = None) -> Array:
    filt, trim = asarray(filt), trim.lower()
    if trim not in ("f", "b", "fb", "bf"):
        raise invalid(f"trim must be 'f', 'b' or 'fb', not {trim!r}")
    index = [slice(None)] * filt.ndim
    for along in as_axes(axis, filt.ndim):
        used = np.any(without_derivative(filt) != 0, tuple(i for i in range(filt.ndim) if i != along))
        if not np.any(used):
            index[along] = slice(0)
            continue
        start = int(np.argmax(used)) if "f" in trim else 0
        index[along] = slice(start, len(used) - (int(np.argmax(used[::-1])) if "b" in trim else 0))
    return filt[tuple(index)] if filt.ndim else filt
