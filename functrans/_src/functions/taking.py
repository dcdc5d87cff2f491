"""Reading the entries that indices or conditions pick."""

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.axes import as_axis
from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array, read_entries, wrap
from functrans._src.array.indexing import nonzero
from functrans._src.array.promotion import as_handle, asarray, cast
from functrans._src.array.validation import invalid
from functrans._src.core import Value
from functrans._src.functions.positions import as_positions, flat_entries, in_range, with_an_axis
from functrans._src.ir import BOOL, Shape
from functrans._src.usercode import user_line
from functrans.errors import FunctransIndexError


@implements(np.take)
def take(a: Array, indices: Array, axis: int | None = None, out: Array = None, mode: str = "raise") -> Array:
    a, positions = with_an_axis(asarray(a)), as_positions(indices)
    if axis is None:
        return flat_entries(a, in_range(positions, a.size, mode))
    axis, rank = as_axis(axis, a.ndim), positions.ndim
    picked = ops.gather(read_entries(as_handle(a)), [in_range(positions, a.shape[axis], mode, axis)], [axis])
    order = [*range(rank, rank + axis), *range(rank), *range(rank + axis, picked.ndim)]
    return wrap(ops.transpose(picked, order))


def index_along(shape: Shape, indices: Array, axis: int) -> tuple[Array, ...]:
    """The index that has `indices` on `axis`, and runs through every other axis beside them."""
    axis, indices = as_axis(axis, len(shape)), asarray(indices)
    if indices.dtype.kind not in "iu":
        raise FunctransIndexError(f"Indices must be integers, not {indices.dtype} (at {user_line()}).")
    if indices.ndim != len(shape):
        raise invalid(f"The indices need {len(shape)} axes, like the array, but have shape {indices.shape}")
    return tuple(
        indices if i == axis else np.arange(size).reshape(size, *[1] * (len(shape) - i - 1))
        for i, size in enumerate(shape)
    )


@implements(np.take_along_axis)
def take_along_axis(arr: Array, indices: Array, axis: int | None = -1) -> Array:
    arr = asarray(arr)
    if axis is None:
        return take(arr, *index_along((arr.size,), indices, 0))
    arr = as_handle(arr)
    return arr[index_along(arr.shape, indices, axis)]


def flat_nonzero(a: Array) -> Value:
    """The flat positions of the true entries. Their number becomes a guard."""
    mask = cast(a, BOOL)
    return nonzero(ops.reshape(mask, (mask.size,)))[0]


@implements(np.compress)
def compress(condition: Array, a: Array, axis: int | None = None, out: Array = None) -> Array:
    condition = asarray(condition)
    if condition.ndim != 1:
        raise invalid(f"The condition of compress must have one axis, but has shape {condition.shape}")
    return take(a, flat_nonzero(condition), axis)


@implements(np.extract)
def extract(condition: Array, arr: Array) -> Array:
    return take(arr, flat_nonzero(condition))
