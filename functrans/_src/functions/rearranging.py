"""Adding axes, reversing, rotating and repeating."""

import math
import operator
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.axes import as_axes, as_axis, as_integers
from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array, new_array
from functrans._src.array.promotion import asarray, to_value
from functrans._src.array.validation import invalid
from functrans._src.core import Tracer, Value, concretize
from functrans._src.functions.positions import as_positions
from functrans._src.ir import INDEX, broadcast_shapes
from functrans._src.usercode import user_line
from functrans.errors import AxisError


def _one_or_all(results: list[Array]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def _with_leading_axes(a: Array, ndim: int) -> Array:
    return a if a.ndim >= ndim else a.reshape((1,) * (ndim - a.ndim) + a.shape)


@implements(np.atleast_1d)
def atleast_1d(*arys: Array) -> Any:
    return _one_or_all([_with_leading_axes(asarray(a), 1) for a in arys])


@implements(np.atleast_2d)
def atleast_2d(*arys: Array) -> Any:
    return _one_or_all([_with_leading_axes(asarray(a), 2) for a in arys])


@implements(np.atleast_3d)
def atleast_3d(*arys: Array) -> Any:
    return _one_or_all([a if a.ndim > 2 else a[..., None] for a in map(atleast_2d, arys)])


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Array, subok: bool = False) -> tuple[Array, ...]:
    arrays = [asarray(a) for a in args]
    shape = broadcast_shapes(*[a.shape for a in arrays])
    return tuple([a if a.shape == shape else np.broadcast_to(a, shape) for a in arrays])


@implements(np.flip)
def flip(m: Array, axis: Any = None) -> Array:
    m = asarray(m)
    axes = as_axes(axis, m.ndim)
    return m[tuple([slice(None, None, -1 if i in axes else 1) for i in range(m.ndim)])]


@implements(np.fliplr)
def fliplr(m: Array) -> Array:
    return flip(m, 1)


@implements(np.flipud)
def flipud(m: Array) -> Array:
    return flip(m, 0)


@implements(np.rot90)
def rot90(m: Array, k: int = 1, axes: Any = (0, 1)) -> Array:
    m = asarray(m)
    if len(axes) != 2:
        raise invalid(f"rot90 turns in the plane of two axes, but got {axes}")
    first, second = as_axes(axes, m.ndim)
    turns = int(k % 4)
    flipped = flip(m, [(), second, (first, second), first][turns])
    return np.swapaxes(flipped, first, second) if turns % 2 else flipped


@implements(np.rollaxis)
def rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    a, start = asarray(a), operator.index(start)
    axis = as_axis(axis, a.ndim)
    if not -a.ndim <= start <= a.ndim:
        raise AxisError(f"start {start} is out of bounds for array of dimension {a.ndim} (at {user_line()})")
    before = start + a.ndim if start < 0 else start
    return np.moveaxis(a, axis, before - (axis < before))


def _gather_along(x: Value, positions: Value, axis: int) -> Value:
    return ops.moveaxis(ops.gather(x, [positions], [axis]), 0, axis)


def _roll_axis(x: Value, shift: Value, axis: int) -> Value:
    size = x.shape[axis]
    if isinstance(shift, Tracer):
        return _gather_along(x, (np.arange(size) - shift) % size, axis)
    cut = -int(shift) % size
    if not cut:
        return x
    return ops.concatenate([ops.slice_axis(x, axis, part) for part in (slice(cut, None), slice(cut))], axis)


@implements(np.roll)
def roll(a: Array, shift: Any, axis: Any = None) -> Array:
    x = to_value(a)
    if axis is None:
        return new_array(ops.reshape(to_value(roll(ops.reshape(x, (x.size,)), shift, 0)), x.shape))
    shifts, axes = ops.convert(to_value(shift), INDEX), as_integers(axis)
    if shifts.ndim > 1:
        raise invalid("The shift of np.roll must be a number or a sequence of numbers")
    (count,) = broadcast_shapes(shifts.shape, (len(axes),))
    shifts = ops.broadcast(shifts, (count,))
    for i in range(count):
        along = as_axis(axes[i % len(axes)], x.ndim)
        x = _roll_axis(x, ops.slice_axis(shifts, 0, i), along) if x.size else x
    return new_array(x)


def _as_sizes(sizes: Any, name: str) -> tuple[int, ...]:
    found = as_integers(sizes)
    if min(found, default=0) < 0:
        raise invalid(f"{name} cannot be negative, but got {found}")
    return found


@implements(np.tile)
def tile(A: Array, reps: Any) -> Array:
    x, counts = to_value(A), _as_sizes(reps, "The repetitions of np.tile")
    ndim = max(x.ndim, len(counts))
    pairs = list(zip((1,) * (ndim - len(counts)) + counts, (1,) * (ndim - x.ndim) + x.shape, strict=True))
    spaced = ops.reshape(x, [n for _, size in pairs for n in (1, size)])
    copies = ops.broadcast(spaced, [n for pair in pairs for n in pair])
    return new_array(ops.reshape(copies, [count * size for count, size in pairs]))


def _sources(counts: Value) -> Value:
    """Each position, as often as its count says. Of traced counts, only the sum becomes a guard."""
    if concretize(ops.reduce_any(ops.less(counts, 0), [0])):
        raise invalid("The counts of np.repeat cannot be negative")
    if not isinstance(counts, Tracer):
        return np.repeat(np.arange(counts.size), counts)
    total = int(concretize(ops.reduce_sum(counts, [0])))
    ends = ops.check_index(ops.cumsum(counts, 0), total + 1)
    steps = ops.scatter_add(ops.zeros((total + 1,), INDEX), ops.full(ends.shape, 1, INDEX), [ends], [0])
    return ops.check_index(ops.cumsum(ops.slice_axis(steps, 0, slice(total)), 0), counts.size)


@implements(np.repeat)
def repeat(a: Array, repeats: Any, axis: int | None = None) -> Array:
    x, counts = to_value(a), as_positions(repeats, "The counts of np.repeat")
    if axis is None or not x.ndim:
        x = ops.reshape(x, (x.size,))
    axis = as_axis(0 if axis is None else axis, x.ndim)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if counts.shape in ((), (1,)):
        (count,) = _as_sizes(concretize(counts), "The counts of np.repeat")
        copies = ops.broadcast(ops.reshape(x, (*before, size, 1, *after)), (*before, size, count, *after))
        return new_array(ops.reshape(copies, (*before, size * count, *after)))
    if counts.shape != (size,):
        raise invalid(f"np.repeat needs one count, or {size}, but the counts have shape {counts.shape}")
    return new_array(_gather_along(x, _sources(counts), axis))


@implements(np.resize)
def resize(a: Array, new_shape: Any) -> Array:
    x, shape = to_value(a), _as_sizes(new_shape, "The shape of np.resize")
    if not x.size:
        return new_array(ops.zeros(shape, x.dtype))
    size = math.prod(shape)
    copies = to_value(tile(ops.reshape(x, (x.size,)), -(-size // x.size)))
    return new_array(ops.reshape(ops.slice_axis(copies, 0, slice(size)), shape))
