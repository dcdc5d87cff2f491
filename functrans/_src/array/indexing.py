"""`x[index]` and `x[index] = value`, for every kind of index."""

import functools
import math
import operator
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.foreign_errors import refuse_foreign_shuffle
from functrans._src.array.handle import (
    Array,
    TracedArray,
    holds_tracer,
    make_view,
    read,
    read_entries,
    root_of,
    wrap,
    write,
)
from functrans._src.array.hiding import hidden, may_hide
from functrans._src.array.layout import doubted, following
from functrans._src.array.promotion import SEQUENCES, cast, to_value
from functrans._src.array.selected import Selected
from functrans._src.array.shortcuts import Shortcut, by_shortcut
from functrans._src.array.views import Part, Reshaped, Sliced, Transposed, Update
from functrans._src.core import Primitive, Tracer, Value, concretize
from functrans._src.core.guards import is_flexible
from functrans._src.core.interpreter import operation
from functrans._src.interpreters import run
from functrans._src.ir import INDEX, ArrayType, Program, Shape, broadcast_shapes
from functrans._src.primitives.indexing.gathering import scatter_p
from functrans._src.primitives.indexing.masking import true_positions
from functrans._src.primitives.indexing.slicing import ENTRY, axes_of, slice_p, update_slice_p, window_shape
from functrans._src.primitives.shape import inverse_permutation
from functrans._src.usercode import user_line
from functrans.errors import FunctransIndexError, FunctransTypeError, FunctransValueError

_ALL = slice(None)
_INTEGERS = frozenset([int])
_BOUNDS = frozenset([int, type(None)])
# From this many entries that it does not pick, a selection skips the slice that it is made from.
_MANY_UNPICKED = 4096


class Selection(NamedTuple):
    """An index, as a view and then integer arrays on some of that view's axes."""

    view: TracedArray
    indices: list[Value]
    axes: list[int]
    order: list[int]  # takes the axes of a gather to those of NumPy's result
    is_entry: bool  # it names one entry, so the result is a scalar

    @property
    def gathered_shape(self) -> Shape:
        rest = [size for axis, size in enumerate(self.view.shape) if axis not in self.axes]
        return (*broadcast_shapes(*[index.shape for index in self.indices]), *rest)


def _index_error(message: str) -> FunctransIndexError:
    return FunctransIndexError(f"{message} (at {user_line()})")


def _normalise(item: Any) -> Any:
    """None, Ellipsis, a slice, an int, or an integer or boolean value."""
    if item is None or item is ... or type(item) in (int, slice):
        return item
    if not isinstance(item, TracedArray | np.ndarray | bool | np.bool_) and hasattr(type(item), "__index__"):
        return operator.index(item)
    is_sequence = isinstance(item, SEQUENCES)
    if not (is_sequence or hasattr(item, "__array__") or isinstance(item, bool)):
        raise _index_error(
            f"only integers, slices, `...`, None, and integer or boolean arrays are indices, not {item!r}"
        )
    value = to_value(item)
    if is_sequence and not value.size:
        return np.empty(value.shape, INDEX)
    if value.dtype.kind not in "biu":
        raise _index_error(f"arrays used as indices must be of integer or boolean type, not {value.dtype}")
    return value


def _is_mask(item: Any) -> bool:
    return hasattr(item, "dtype") and item.dtype.kind == "b"


def _is_array(item: Any) -> bool:
    return hasattr(item, "dtype") and (item.ndim > 0 or item.dtype.kind == "b")


def _width(item: Any) -> int:
    """How many of the array's axes an item uses up."""
    return 0 if item is None or item is ... else item.ndim if _is_mask(item) else 1


def _in_range(item: Any, size: int, axis: int) -> Value:
    return INDEX.type(_position(item, size, axis)) if type(item) is int else ops.check_index(item, size, axis)


def _position(item: int, size: int, axis: int) -> int:
    if not -size <= item < size:
        raise _index_error(f"index {item} is out of bounds for axis {axis} with size {size}")
    return item + size if item < 0 else item


def _basic_view(array: TracedArray, picks: list[Any], layout: list[bool]) -> TracedArray:
    """Slice by `picks`, then add an axis of length 1 wherever `layout` is false."""
    where = ops.Slice.of(array.shape, picks)
    view = make_view(array, Sliced(where), ArrayType(window_shape(array.shape, where.window), array.dtype))
    if all(layout):
        return view
    sizes = iter(view.shape)
    shape = tuple([next(sizes) if is_own else 1 for is_own in layout])
    return make_view(view, Reshaped(shape), ArrayType(shape, array.dtype))


def select(array: TracedArray, index: Any) -> Selection:
    items = [_normalise(item) for item in (index if isinstance(index, tuple) else (index,))]
    shape, used = array.shape, sum(map(_width, items))
    ellipses = sum(item is ... for item in items)
    if ellipses > 1:
        raise _index_error("an index can only have a single ellipsis ('...')")
    if used > len(shape):
        raise _index_error(
            f"too many indices for array: array is {len(shape)}-dimensional, but {used} were indexed"
        )
    is_advanced = any(map(_is_array, items))

    picks: list[Any] = []  # for each of the array's axes
    layout: list[bool] = []  # for each of the view's axes: whether it is one of the array's
    indices: list[Value] = []
    axes: list[int] = []
    places: list[int] = []  # of the advanced items, in the index as it was written
    for place, item in enumerate(items if ellipses else [*items, ...]):
        axis = len(picks)
        if item is None:
            layout.append(False)
        elif item is ... or type(item) is slice:
            count = len(shape) - used if item is ... else 1
            picks += [_ALL if item is ... else item] * count
            layout += [True] * count
        elif not is_advanced:
            picks.append(_in_range(item, shape[axis], axis))
        else:
            found = (
                _mask_indices(item, shape[axis:], axis)
                if _is_mask(item)
                else [_in_range(item, shape[axis], axis)]
            )
            places.append(place)
            indices += found
            axes += range(len(layout), len(layout) + len(found))
            picks += [_ALL] * _width(item)
            layout += [_width(item) > 0] * len(found)

    if not is_advanced:
        return Selection(_basic_view(array, picks, layout), [], [], [], not layout and not ellipses)
    is_whole = all(layout) and all(pick == _ALL for pick in picks)
    try:
        rank = len(broadcast_shapes(*[index.shape for index in indices]))
    except FunctransValueError:
        shapes = " ".join(str(index.shape) for index in indices)
        raise _index_error(
            f"shape mismatch: indexing arrays could not be broadcast together with shapes {shapes}"
        ) from None
    # Index arrays that stand side by side keep their place; otherwise their axes come first.
    before = axes[0] if places[-1] - places[0] == len(places) - 1 else 0
    order = [*range(rank, rank + before), *range(rank), *range(rank + before, rank + len(layout) - len(axes))]
    selection = Selection(
        array if is_whole else _basic_view(array, picks, layout), indices, axes, order, False
    )
    view = selection.view
    is_slice = view._root is not None and isinstance(view._step, Sliced) and not view._step.where.is_whole
    if is_slice and view.size - 8 * math.prod(selection.gathered_shape) >= _MANY_UNPICKED:
        return _from_parent(selection)
    return selection


def _from_parent(selection: Selection) -> Selection:
    """A selection from a slice, as one from the sliced array. It then costs only the entries that it picks."""
    view, indices, axes, order, _ = selection
    rank = len(order) - view.ndim + len(axes)
    window = axes_of(*view._step.where)
    kept = [i for i, (extent, _) in enumerate(window) if extent != ENTRY]  # the view's axes, in its parent
    given = {kept[axis]: index for axis, index in zip(axes, indices, strict=True)}
    rest = [i for i in kept if i not in given]
    ranged = [i for i in rest if window[i][0] is not None]  # each becomes an index along an axis of its own
    found = {i: ops.reshape(index, index.shape + (1,) * len(ranged)) for i, index in given.items()}
    for i, (extent, start) in enumerate(window):
        if extent == ENTRY:
            found[i] = start
        elif extent is not None:
            steps = (
                found[i]
                if i in given
                else np.arange(extent[0]).reshape([-1 if j == i else 1 for j in ranged])
            )
            found[i] = start + steps * extent[1]
    gathered = ranged + [i for i in rest if i not in ranged]
    order = [axis if axis < rank else rank + gathered.index(rest[axis - rank]) for axis in order]
    return Selection(view._parent, [found[i] for i in sorted(found)], sorted(found), order, False)


def _mask_indices(mask: Value, sizes: Shape, axis: int) -> list[Value]:
    if mask.shape != sizes[: mask.ndim]:
        raise _index_error(
            f"boolean index of shape {mask.shape} did not match the indexed array along axis {axis}: {sizes}"
        )
    return nonzero(mask if mask.ndim else ops.reshape(mask, (1,)))


def nonzero(mask: Value) -> list[Value]:
    """The indices of a boolean value's true entries. Their number becomes a guard."""
    if not isinstance(mask, Tracer):
        return list(np.nonzero(mask))
    count = concretize(ops.reduce_sum(ops.convert(mask, INDEX), range(mask.ndim)))
    rest, indices = true_positions(ops.reshape(mask, (mask.size,)), count=int(count)), []
    for size in mask.shape[:0:-1]:
        indices.append(rest % max(size, 1))
        rest = rest // max(size, 1)
    return [rest, *indices[::-1]]


def _find_entry(primitive: Primitive, operands: Sequence[Any]) -> Shortcut:
    array, rank = operands[0], len(operands) - 1
    return Shortcut(_entry_read(ArrayType(*array)), [(i + 1, INDEX.type) for i in range(rank)], True)


@functools.lru_cache(maxsize=256)
def _entry_read(array: ArrayType) -> Program:
    return operation(slice_p, [array, *[((), INDEX)] * array.ndim], {"window": (ENTRY,) * array.ndim})


@functools.lru_cache(maxsize=1024)
def _view_steps(array: ArrayType, items: tuple[Any, ...]) -> list[tuple[Sliced | Reshaped, ArrayType]]:
    """The steps to the view that a basic index gives, with each slice written as a tuple."""
    stand_in = TracedArray(ops.zeros(*array))
    view = select(stand_in, tuple([slice(*item) if type(item) is tuple else item for item in items])).view
    steps = []
    while view is not stand_in:
        steps.append((view._step, view._type))
        view = view._parent
    return steps[::-1]


def _by_basic_index(array: TracedArray, items: tuple[Any, ...]) -> Array | None:
    """The result of an index that is made of Python's integers, slices, None and `...`; otherwise None."""
    key, integers = [], 0
    for item in items:
        if type(item) is int:
            integers += 1
        elif type(item) is slice:
            item = (item.start, item.stop, item.step)
            if not _BOUNDS.issuperset(map(type, item)):
                return None
        elif item is not None and item is not ...:
            return None
        key.append(item)
    shape = array._type.shape
    if integers == len(items) == len(shape):
        return _entry(array, *map(_position, items, shape, range(integers))) if shape else None
    for step, view_type in _view_steps(array._type, tuple(key)):
        array = make_view(array, step, view_type)
    return array


def _entry(array: TracedArray, *starts: int) -> Array | None:
    if array._root is not None:
        return None
    if not array._exclusive:
        return by_shortcut(_find_entry, slice_p, (array, *starts))
    if not isinstance(array._value, Tracer):
        return array._value[starts]
    (entry,) = run(_entry_read(array._type), (read_entries(array), *map(INDEX.type, starts)))
    return wrap(ops.copy(entry))  # under vmap it is a view, of a buffer that may be written in place


def _is_leading_mask(index: Any, array: TracedArray) -> bool:
    return type(index) is TracedArray and index.dtype == bool and index.shape == array.shape[: index.ndim]


def getitem(array: TracedArray, index: Any) -> Array:
    if sys.getprofile() and may_hide(index):
        return hidden(getitem, array, index)
    shape = array._type.shape
    if type(index) is int and len(shape) == 1:
        found = _entry(array, _position(index, shape[0], 0))
    elif type(index) is np.ndarray and index.dtype == INDEX and index.ndim and shape and array._root is None:
        rows = wrap(ops.gather(read_entries(array), [ops.check_index(index, shape[0])], [0]))
        return following(rows, (array, index))
    else:
        found = None if array._scalar else _by_basic_index(array, index if type(index) is tuple else (index,))
    if found is not None:
        return found
    if _is_leading_mask(index, array) and index.size and index.ndim and holds_tracer(index) and is_flexible():
        return Selected.of(array, index)
    view, indices, axes, order, is_entry = select(array, index)
    if indices:
        result = wrap(ops.transpose(ops.gather(read_entries(view), indices, axes), order))
        # NumPy gathers with the indices' axes first, and transposes that.
        return following(result, [view]) if order == sorted(order) else doubted(result)
    return wrap(read(view)) if is_entry else view


def fit(value: Value, shape: Shape) -> Value:
    """An assignment's value, broadcast to its destination."""
    extra = value.ndim - len(shape)
    if extra > 0 and value.shape[:extra] == (1,) * extra:
        value = ops.reshape(value, value.shape[extra:])
    return ops.broadcast(value, shape)


def scatter(selection: Selection, primitive: Primitive, value: Value) -> None:
    """Write or add `value`, which has the array's dtype, to the entries of an advanced selection."""
    view, indices, axes, order, _ = selection
    shape = selection.gathered_shape
    part = ops.transpose(fit(value, tuple(shape[axis] for axis in order)), inverse_permutation(order))
    if view._root is not None and isinstance(
        view._step, Part
    ):  # only the picked entries are put together anew
        step, view = view._step, view._parent
        is_set = primitive is scatter_p
        others = ops.gather(read_entries(view), indices, axes) if is_set else ops.zeros(shape, view.dtype)
        part = step.write(others, part)
    write(view, Update(primitive, (part, *indices), {"axes": tuple(axes)}))


def _same_view(a: TracedArray, b: Any) -> bool:
    """Whether `b` is known to show the same entries of the same array as `a`."""
    while type(b) is TracedArray and a is not b and a._root is not None and a._root is b._root:
        step, other = a._step, b._step
        if isinstance(step, Sliced) and isinstance(other, Sliced):
            pairs = zip(step.where.starts, other.where.starts, strict=False)
            if step.where.window != other.where.window or not all(_same_start(i, j) for i, j in pairs):
                return False
        elif not (isinstance(step, Reshaped | Transposed) and type(other) is type(step) and step == other):
            return False
        a, b = a._parent, b._parent
    return a is b


def _same_start(i: Value, j: Value) -> bool:
    return i is j or (not isinstance(i, Tracer) and not isinstance(j, Tracer) and bool(i == j))


def setitem(array: TracedArray, index: Any, new: Array) -> None:
    if array._scalar:
        raise FunctransTypeError(
            f"The assignment's destination is a scalar (at {user_line()}).\nWrite to a copy: `np.copy(x)`."
        )
    if new is None and array.dtype.kind in "fc":
        new = np.array(None, array.dtype)  # NaN
    if _is_leading_mask(index, array):
        if type(new) is Selected and new.rows.shape[1:] == array.shape[index.ndim :]:
            whole = cast(new.rows_under(index).reshape(array.shape), array.dtype)
            where = ops.reshape(read(index), index.shape + (1,) * (array.ndim - index.ndim))
            return write(array, ops.select(where, whole, read(array)))
        # Where the value does not depend on the position, no size does, so jit needs no guard and vmap works.
        value, rest = cast(new, array.dtype), array.shape[index.ndim :]
        if value.ndim <= len(rest) and isinstance(mask := read(index), Tracer):
            mask = ops.reshape(mask, index.shape + (1,) * len(rest))
            return write(array, ops.select(mask, fit(value, rest), read(array)))
    if type(index) is int and type(new) is TracedArray and new._root is root_of(array):
        refuse_foreign_shuffle(sys._getframe(1))
    items = index if type(index) is tuple else (index,)
    if array._root is None and len(items) == array.ndim > 0 and _INTEGERS.issuperset(map(type, items)):
        starts = map(INDEX.type, map(_position, items, array.shape, range(len(items))))
        operands = (fit(cast(new, array.dtype), ()), *starts)
        return write(array, Update(update_slice_p, operands, {"window": (ENTRY,) * len(items)}))
    selection = select(array, index)
    if selection.indices:
        scatter(selection, scatter_p, cast(new, array.dtype))
    elif not _same_view(selection.view, new):  # `x[a:b] += v` has already written through that view
        write(selection.view, fit(cast(new, array.dtype), selection.view.shape))
