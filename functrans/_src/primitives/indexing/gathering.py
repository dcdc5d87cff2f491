"""Reading, overwriting and adding to the entries that integer arrays pick.

There is one index array for each of the param `axes`. They broadcast together, and their shape comes first
in the picked entries, before the axes that are not indexed. `check_index` must have put them in range.
"""

import math
from collections.abc import Sequence

import numpy as np

from functrans._src.core import Linear, Primitive, Tangent, Value, bind, no_derivative
from functrans._src.ir import BOOL, INDEX, ArrayType, Concrete, Role, Rule, Shape, Shaped, broadcast_shapes
from functrans._src.ir.types import MAX_DIMENSIONS
from functrans._src.primitives.pointwise import convert, select
from functrans._src.primitives.rules import align_batch, batch_size, same_type, stacking, with_batch
from functrans._src.primitives.shape import moveaxis, reshape
from functrans._src.primitives.tangents import linear, zeros
from functrans.errors import FunctransIndexError, FunctransTypeError

_MANY = 512


def _check_index(index: Concrete, *, size: int, axis: int) -> Concrete:
    low, high = (index.min(initial=0), index.max(initial=-1)) if index.ndim else (index, index)
    if index.size and (low < -size or high >= size or size == 0):
        bad = high if high >= size else low
        raise FunctransIndexError(f"index {bad} is out of bounds for axis {axis} with size {size}")
    return np.where(index < 0, index + size, index)[()] if low < 0 else index.copy()


check_index_p = Primitive(
    "check_index",
    impl=_check_index,
    effect=True,
    type_rule=same_type,
    jvp=no_derivative,
    batch=stacking,
)


def check_index(index: Value, size: int, axis: int = 0) -> Value:
    """`index` counted from the front. Raises IndexError where it is outside an axis of this size."""
    return check_index_p(convert(index, INDEX), size=size, axis=axis)


def _to_front(x: Concrete, axes: Sequence[int]) -> Concrete:
    return x.transpose([*axes, *[axis for axis in range(x.ndim) if axis not in axes]])


def _gather(x: Concrete, *indices: Concrete, axes: tuple[int, ...]) -> Concrete:
    picked = x.take(indices[0], 0) if axes == (0,) and x.flags.c_contiguous else _to_front(x, axes)[indices]
    return picked if indices[0].ndim else picked.copy()


def index_shape(indices: Sequence[Shaped]) -> Shape:
    return broadcast_shapes(*[index.shape for index in indices])


def _gather_type(x: ArrayType, *indices: ArrayType, axes: tuple[int, ...]) -> ArrayType:
    if len(set(axes)) != len(indices) or not axes or any(index.dtype != INDEX for index in indices):
        raise FunctransTypeError(f"the axes {axes} need one index array of {INDEX} each")
    rest = [size for axis, size in enumerate(x.shape) if axis not in axes]
    return ArrayType((*index_shape(indices), *rest), x.dtype)


def _scatter_type(x: ArrayType, part: ArrayType, *indices: ArrayType, axes: tuple[int, ...]) -> ArrayType:
    if part != _gather_type(x, *indices, axes=axes):
        raise FunctransTypeError(f"{part} does not match the entries picked from {x}")
    return x


def _own_rows(indices: list[Value], axes: Sequence[int]) -> tuple[list[Value], list[int]]:
    """Batched indices and their axes, with one more index that sends each example to its own row."""
    shape = index_shape(indices)
    rows = np.arange(shape[0]).reshape(shape[0], *(1,) * (len(shape) - 1))
    return [rows, *indices], [0, *[axis + 1 for axis in axes]]


def _gather_batch(batched: Sequence[bool], x: Value, *indices: Value, axes: tuple[int, ...]) -> Value:
    if not any(batched[1:]):
        return moveaxis(gather(x, indices, [axis + 1 for axis in axes]), len(index_shape(indices)), 0)
    aligned = align_batch(batched[1:], indices)
    return gather(x, *_own_rows(aligned, axes)) if batched[0] else gather(x, aligned, axes)


gather_p = Primitive(
    "gather",
    impl=_gather,
    role=Role.READ,
    type_rule=_gather_type,
    jvp=linear,
    transpose=lambda ct, x, *indices, axes: (scatter_add(zeros(*x), ct, indices, axes),),
    batch=_gather_batch,
)


def _scatterer(name: str, in_place: Rule, transpose: Rule) -> Primitive:
    def batch(
        batched: Sequence[bool], x: Value, part: Value, *indices: Value, axes: tuple[int, ...]
    ) -> Value:
        size = batch_size(batched, (x, part, *indices))
        x, part = with_batch(x, batched[0], size), with_batch(part, batched[1], size)
        if not any(batched[2:]):
            part = moveaxis(part, 0, len(index_shape(indices)))
            return primitive(x, part, *indices, axes=tuple(axis + 1 for axis in axes))
        all_indices, all_axes = _own_rows(align_batch(batched[2:], indices), axes)
        return primitive(x, part, *all_indices, axes=tuple(all_axes))

    primitive: Primitive = Primitive(
        name,
        impl=lambda x, *rest, axes: in_place(np.array(x, order="C"), *rest, axes=axes),
        role=Role.WRITE,
        in_place=in_place,
        type_rule=_scatter_type,
        jvp=linear,
        transpose=transpose,
        batch=batch,
    )
    return primitive


def _overwrite(x: Concrete, part: Concrete, *indices: Concrete, axes: tuple[int, ...]) -> Concrete:
    # NumPy writes in memory order, so only contiguous operands make sure that the last write wins.
    ordered = tuple(np.array(index, order="C") for index in indices)
    _to_front(x, axes)[ordered] = np.array(part, order="C")
    return x


def _accumulate(x: Concrete, part: Concrete, *indices: Concrete, axes: tuple[int, ...]) -> Concrete:
    if part.size >= _MANY and x.ndim > 1 and x.flags.c_contiguous and axes == tuple(range(len(axes))):
        # `ufunc.at` is several times faster along one axis.
        width = math.prod(x.shape[len(axes) :])
        starts = np.ravel(np.ravel_multi_index(indices, x.shape[: len(axes)]) if axes[1:] else indices[0])
        _accumulate(
            x.reshape(-1), part.ravel(), (starts[:, None] * width + np.arange(width)).ravel(), axes=(0,)
        )
        return x
    target = _to_front(x, axes)
    if max(x.ndim, part.ndim) > MAX_DIMENSIONS:  # `ufunc.at` would crash
        places = np.arange(x.size).reshape(x.shape)
        totals = _accumulate(
            x.flatten(), part.ravel(), _gather(places, *indices, axes=axes).ravel(), axes=(0,)
        )
        x[...] = totals.reshape(x.shape)
        return x
    if x.dtype.char not in "eE" or part.size <= 1:
        np.add.at(target, indices, part)
        return x
    # A running sum in half precision would stall at 2048, so each entry's terms are first added in float32.
    sizes, rest = target.shape[: len(axes)], target.shape[len(axes) :]
    keys, which = np.unique(np.ravel(np.ravel_multi_index(indices, sizes)), return_inverse=True)
    touched = np.unravel_index(keys, sizes)
    totals = target[touched].astype(np.float32)
    np.add.at(totals, which, part.reshape(which.size, *rest))
    target[touched] = totals
    return x


def _last_occurrence(keys: Concrete) -> Concrete:
    order = np.argsort(keys, axis=-1, kind="stable")
    ranked = np.take_along_axis(keys, order, -1)
    last, result = np.ones(keys.shape, bool), np.empty(keys.shape, bool)
    last[..., :-1] = ranked[..., :-1] != ranked[..., 1:]
    np.put_along_axis(result, order, last, -1)
    return result


# Whether no later entry along the last axis is equal.
last_occurrence = Primitive(
    "last_occurrence",
    impl=_last_occurrence,
    type_rule=lambda keys: ArrayType(keys.shape, BOOL),
    jvp=no_derivative,
    batch=stacking,
)


def _scatter_transpose(
    ct: Value, x: Value | Linear, part: Value | Linear, *indices: Value, axes: tuple[int, ...]
) -> list[Tangent]:
    ct_part = None
    if isinstance(part, Linear):
        ct_part, shape = gather(ct, indices, axes), index_shape(indices)
        if math.prod(shape) > 1:
            keys = indices[0]
            for index, axis in zip(indices[1:], axes[1:], strict=True):
                keys = keys * x.shape[axis] + index
            survives = last_occurrence(reshape(keys, (math.prod(shape),)))
            ct_part = select(reshape(survives, shape + (1,) * (part.ndim - len(shape))), ct_part, 0)
    blank = zeros(part.shape, part.dtype)
    return [scatter(ct, blank, indices, axes) if isinstance(x, Linear) else None, ct_part]


scatter_p = _scatterer("scatter", _overwrite, _scatter_transpose)
scatter_add_p = _scatterer(
    "scatter_add", _accumulate, lambda ct, x, part, *indices, axes: (ct, gather(ct, indices, axes))
)


def gather(x: Value, indices: Sequence[Value], axes: Sequence[int]) -> Value:
    return bind(gather_p, (x, *indices), {"axes": tuple(axes)})


def scatter(x: Value, part: Value, indices: Sequence[Value], axes: Sequence[int]) -> Value:
    """`x` with `part` in the picked entries. Where an index repeats, the last write wins."""
    return bind(scatter_p, (x, part, *indices), {"axes": tuple(axes)})


def scatter_add(x: Value, part: Value, indices: Sequence[Value], axes: Sequence[int]) -> Value:
    """`x` with `part` added to the picked entries. Where an index repeats, all are added."""
    return bind(scatter_add_p, (x, part, *indices), {"axes": tuple(axes)})
