"""Every run of neighbouring entries along an axis, and the adjoint, which adds overlapping runs up."""

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import Primitive, Value
from functrans._src.ir import ArrayType, Concrete, Shape, Shaped
from functrans._src.primitives.rules import along_axis
from functrans._src.primitives.tangents import linear
from functrans.errors import FunctransTypeError

# A window up to this long is written out as slices, which fuse. A longer one would bloat the Program.
_MAX_UNROLLED = 16


def _with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def _windows_type(x: ArrayType, *, axis: int, size: int) -> ArrayType:
    if not 0 <= size <= x.shape[axis]:
        raise FunctransTypeError(f"a window of {size} does not fit axis {axis} of {x}")
    return ArrayType((*_with_length(x.shape, axis, x.shape[axis] - size + 1), size), x.dtype)


def _windows_by_slices(x: Value, *, axis: int, size: int) -> Value | None:
    if not 0 < size <= _MAX_UNROLLED:
        return None
    count = x.shape[axis] - size + 1
    return ops.stack([ops.slice_axis(x, axis, slice(i, i + count)) for i in range(size)], x.ndim)


# result[..., i, ..., j] = x[..., i + j, ...], with i on `axis`.
windows: Primitive = Primitive(
    "windows",
    impl=lambda x, axis, size: np.lib.stride_tricks.sliding_window_view(x, size, axis),
    view=True,
    type_rule=_windows_type,
    jvp=linear,
    transpose=lambda ct, x, axis, size: (overlap_add(ct, axis=axis),),
    batch=along_axis,
    expand=_windows_by_slices,
)


def _summed_type(runs: Shaped, *, axis: int) -> ArrayType:
    return ArrayType(_with_length(runs.shape[:-1], axis, runs.shape[axis] + runs.shape[-1] - 1), runs.dtype)


def _overlap_add(runs: Concrete, *, axis: int) -> Concrete:
    total = np.zeros(_summed_type(runs, axis=axis).shape, runs.dtype)
    # The two axes play the same part, so the loop takes the shorter.
    runs = runs.swapaxes(axis, -1) if runs.shape[axis] < runs.shape[-1] else runs
    for i in range(runs.shape[-1]):
        total[(slice(None),) * axis + (slice(i, i + runs.shape[axis]),)] += runs[..., i]
    return total


def _overlap_add_by_slices(runs: Value, *, axis: int) -> Value | None:
    if not 0 < runs.shape[-1] <= _MAX_UNROLLED:
        return None
    total = ops.zeros(_summed_type(runs, axis=axis).shape, runs.dtype)
    for i in range(runs.shape[-1]):
        where = ops.Slice.of(total.shape, [*[slice(None)] * axis, slice(i, i + runs.shape[axis])])
        total = ops.add_slice(total, ops.slice_axis(runs, -1, i), where)
    return total


# result[..., k, ...] is the sum of runs[..., i, ..., j] over i + j = k.
overlap_add: Primitive = Primitive(
    "overlap_add",
    impl=_overlap_add,
    type_rule=_summed_type,
    jvp=linear,
    transpose=lambda ct, runs, axis: (windows(ct, axis=axis, size=runs.shape[-1]),),
    batch=along_axis,
    expand=_overlap_add_by_slices,
)
