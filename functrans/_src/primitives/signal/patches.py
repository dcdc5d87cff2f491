"""Strided, dilated windows along an axis, and the adjoint, which adds them back in their places.

A slice of `windows` has the same values. But its transpose would fill in every window that the slice skips,
which is `stride * dilation` times the work.
"""

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import Primitive, Value
from functrans._src.ir import ArrayType, Concrete, Shape, Shaped
from functrans._src.primitives.rules import along_axis
from functrans._src.primitives.signal.windowing import windows
from functrans._src.primitives.tangents import linear
from functrans.errors import FunctransTypeError

# More additions than this are not written out, since they would bloat the Program.
_MAX_UNROLLED = 16


def _replaced(shape: Shape, axis: int, count: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + count :])


def _unfolded_type(x: Shaped, *, axis: int, taps: int, stride: int, dilation: int) -> ArrayType:
    room = x.shape[axis] - (taps - 1) * dilation - 1
    if room < 0 or min(taps, stride, dilation) < 1:
        raise FunctransTypeError(f"{taps} taps that are {dilation} apart do not fit axis {axis} of {x}")
    return ArrayType(_replaced(x.shape, axis, 1, room // stride + 1, taps), x.dtype)


def _unfold(
    x: Concrete, *, axis: int, taps: int, stride: int, dilation: int, writeable: bool = False
) -> Concrete:
    shape, step = (
        _unfolded_type(x, axis=axis, taps=taps, stride=stride, dilation=dilation).shape,
        x.strides[axis],
    )
    strides = _replaced(x.strides, axis, 1, step * stride, step * dilation)
    return np.lib.stride_tricks.as_strided(x, shape, strides, writeable=writeable)


def _unfold_by_views(x: Value, *, axis: int, taps: int, stride: int, dilation: int) -> Value:
    if (stride, dilation) == (taps, 1):  # unlike `windows`, a reshape needs no buffer to look into
        count = x.shape[axis] // taps
        return ops.reshape(
            ops.slice_axis(x, axis, slice(count * taps)), _replaced(x.shape, axis, 1, count, taps)
        )
    runs = ops.slice_axis(
        windows(x, axis=axis, size=(taps - 1) * dilation + 1), -1, slice(None, None, dilation)
    )
    return ops.moveaxis(ops.slice_axis(runs, axis, slice(None, None, stride)), -1, axis + 1)


# result[..., i, j, ...] = x[..., i * stride + j * dilation, ...], with i on `axis`.
unfold: Primitive = Primitive(
    "unfold",
    impl=_unfold,
    view=True,
    type_rule=_unfolded_type,
    jvp=linear,
    transpose=lambda ct, x, axis, taps, **steps: (fold(ct, axis=axis, length=x.shape[axis], **steps),),
    batch=along_axis,
    expand=_unfold_by_views,
)


def _folded_type(runs: ArrayType, *, axis: int, length: int, **steps: int) -> ArrayType:
    result = ArrayType(_replaced(runs.shape, axis, 2, length), runs.dtype)
    if _unfolded_type(result, axis=axis, taps=runs.shape[axis + 1], **steps) != runs:
        raise FunctransTypeError(f"{runs} does not hold the windows of axis {axis} of {result}")
    return result


def _fold(runs: Concrete, *, axis: int, length: int, stride: int, dilation: int) -> Concrete:
    total, taps = np.zeros(_replaced(runs.shape, axis, 2, length), runs.dtype), runs.shape[axis + 1]
    places = _unfold(total, axis=axis, taps=taps, stride=stride, dilation=dilation, writeable=True)
    # This many neighbouring taps never land on one entry, so they can be added at once.
    group = max(stride // dilation, 1)
    if group >= taps:
        places[...] = runs
        return total
    for first in range(0, taps, group):
        index = (*[slice(None)] * (axis + 1), slice(first, first + group))
        part = places[index]
        part += runs[index]
    return total


def _add_at(total: Value, part: Value, axis: int, *index: slice) -> Value:
    where = ops.Slice.of(total.shape, [*[slice(None)] * axis, *index])
    return ops.add_slice(total, part, where)


def _fold_by_slices(runs: Value, *, axis: int, length: int, stride: int, dilation: int) -> Value | None:
    count, taps = runs.shape[axis : axis + 2]
    if (stride, dilation, length) == (taps, 1, count * taps):
        return ops.reshape(runs, _replaced(runs.shape, axis, 2, length))
    group = stride if dilation == 1 else 1
    if taps > _MAX_UNROLLED * group:
        return None
    if group == 1:
        total = ops.zeros(_replaced(runs.shape, axis, 2, length), runs.dtype)
        for tap in range(taps):
            place = slice(tap * dilation, tap * dilation + (count - 1) * stride + 1, stride)
            total = _add_at(total, ops.slice_axis(runs, axis + 1, tap), axis, place)
        return total
    # With the result cut into rows of `stride` entries, each group of taps fills a dense block, and those fuse.
    rows = -(-length // stride)
    total = ops.zeros(_replaced(runs.shape, axis, 2, rows, stride), runs.dtype)
    for row, first in enumerate(range(0, taps, stride)):
        part = ops.slice_axis(runs, axis + 1, slice(first, first + stride))
        total = _add_at(total, part, axis, slice(row, row + count), slice(part.shape[axis + 1]))
    return ops.slice_axis(
        ops.reshape(total, _replaced(runs.shape, axis, 2, rows * stride)), axis, slice(length)
    )


# result[..., k, ...] is the sum of runs[..., i, j, ...] over i * stride + j * dilation = k, for k below `length`.
fold: Primitive = Primitive(
    "fold",
    impl=_fold,
    type_rule=_folded_type,
    jvp=linear,
    transpose=lambda ct, runs, axis, length, **steps: (
        unfold(ct, axis=axis, taps=runs.shape[axis + 1], **steps),
    ),
    batch=along_axis,
    expand=_fold_by_slices,
)
