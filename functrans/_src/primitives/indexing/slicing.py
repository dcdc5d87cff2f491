"""Reading, overwriting and adding to a strided window of an array.

The window's starts are operands, so that `x[i]` is one operation whatever `i` is. They are never negative
and always in range. The rest is the param `window`, with one entry for each axis: None for the whole axis,
which has no start; `ENTRY` for one entry, which drops the axis; or `(length, step)`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from functrans._src.core import Linear, Primitive, Tangent, Value, bind
from functrans._src.ir import INDEX, ArrayType, Concrete, Role, Rule, Shape
from functrans._src.primitives.buffers import copy
from functrans._src.primitives.indexing.gathering import gather, scatter, scatter_add
from functrans._src.primitives.rules import batch_all
from functrans._src.primitives.shape import inverse_permutation, transpose
from functrans._src.primitives.tangents import linear, zeros
from functrans._src.usercode import define
from functrans.errors import FunctransTypeError

Window: TypeAlias = tuple[tuple[int, int] | None, ...]
ENTRY = (1, 0)


class Slice(NamedTuple):
    window: Window
    starts: tuple[Value, ...]

    @staticmethod
    def of(shape: Shape, index: Sequence[Any]) -> "Slice":
        """From one item for each leading axis: a Python slice, or an integer value that is in range."""
        window: list[tuple[int, int] | None] = []
        starts = []
        for size, item in zip(shape, index, strict=False):
            if not isinstance(item, slice):
                window.append(ENTRY)
                starts.append(INDEX.type(item) if isinstance(item, int) else item)
                continue
            picked = range(*item.indices(size))
            if picked == range(size):
                window.append(None)
            else:
                window.append((len(picked), picked.step if len(picked) > 1 else 1))
                starts.append(INDEX.type(picked.start if picked else 0))
        return Slice((*window, *[None] * (len(shape) - len(window))), tuple(starts))

    @property
    def is_whole(self) -> bool:
        return not self.starts

    def then(self, inner: "Slice") -> "Slice":
        """The one slice that equals this one followed by `inner`."""
        window: list[tuple[int, int] | None] = []
        starts = []
        inner_axes = iter(axes_of(*inner))
        for axis, start in axes_of(*self):
            if axis != ENTRY:
                inner_axis, offset = next(inner_axes)
                if axis is None:
                    axis, start = inner_axis, offset
                elif inner_axis is not None:
                    axis, start = (inner_axis[0], inner_axis[1] * axis[1]), start + offset * axis[1]
            window.append(axis)
            starts += [] if axis is None else [start]
        return Slice(tuple(window), tuple(starts))


def axes_of(window: Window, starts: Sequence[Any]) -> list[tuple[tuple[int, int] | None, Any]]:
    """Each axis's entry in the window, with its start or None."""
    remaining = iter(starts)
    return [(axis, None if axis is None else next(remaining)) for axis in window]


def window_shape(shape: Shape, window: Window) -> Shape:
    return tuple(
        [size if axis is None else axis[0] for size, axis in zip(shape, window, strict=True) if axis != ENTRY]
    )


@functools.lru_cache(maxsize=1024)
def _on_window(window: Window, statement: str) -> Callable[..., Concrete]:
    """The function `(x, *operands, *starts)` that runs a statement, with the window's index for its {}."""
    items = [":" if axis is None else f"s{i}" for i, axis in enumerate(window)]
    starts = [item for item in items if item != ":"]
    for i, axis in enumerate(window):
        if axis == ENTRY:
            items[i] = f"int(s{i})"
        elif axis is not None:
            stop = f"i + {axis[0] * axis[1]}"
            items[i] = (
                f"(i := int(s{i})):{stop if axis[1] > 0 else f'({stop} if {stop} >= 0 else None)'}:{axis[1]}"
            )
    names = ", ".join(["x", *["part"] * ("part" in statement), *starts])
    return define("act", f"def act({names}): {statement.format(', '.join(items) or '()')}", {})


def _slice_type(x: ArrayType, *starts: ArrayType, window: Window) -> ArrayType:
    if len(window) != x.ndim or list(starts) != [((), INDEX) for axis in window if axis is not None]:
        raise FunctransTypeError(f"the window {window} does not fit {x} and {len(starts)} starts")
    return ArrayType(window_shape(x.shape, window), x.dtype)


def _write_type(x: ArrayType, part: ArrayType, *starts: ArrayType, window: Window) -> ArrayType:
    if part != _slice_type(x, *starts, window=window):
        raise FunctransTypeError(f"{part} does not fill the window {window} of {x}")
    return x


def _as_indices(window: Window, starts: Sequence[Value]) -> tuple[list[Value], list[int], list[int]]:
    """The window as index arrays, their axes, and the order that takes a gather's axes to the slice's."""
    kept = [i for i, axis in enumerate(window) if axis != ENTRY]
    ranged = [i for i in kept if window[i] is not None]
    indices, axes = [], []
    for i, (axis, start) in enumerate(axes_of(window, starts)):
        if axis is not None:
            offsets = (np.arange(axis[0]) * axis[1]).reshape([axis[0] if j == i else 1 for j in ranged])
            indices.append(start + offsets)
            axes.append(i)
    gathered = ranged + [i for i in kept if window[i] is None]
    return indices, axes, [gathered.index(i) for i in kept]


def _slice_by_gather(x: Value, *starts: Value, window: Window) -> Value:
    indices, axes, order = _as_indices(window, starts)
    return transpose(gather(x, indices, axes), order)


def _slice_batch(batched: Sequence[bool], x: Value, *starts: Value, window: Window) -> Value | None:
    return None if any(batched[1:]) else slice_p(x, *starts, window=(None, *window))


_READ = "return x[{}]"

slice_p = Primitive(
    "slice",
    impl=lambda *operands, window: _on_window(window, _READ)(*operands),
    specialize=lambda *types, window: _on_window(window, _READ),
    role=Role.READ,
    view=True,
    type_rule=_slice_type,
    jvp=linear,
    transpose=lambda ct, x, *starts, window: (add_slice_p(zeros(*x), ct, *starts, window=window),),
    batch=_slice_batch,
    expand=_slice_by_gather,
)


def _writer(name: str, in_place: Rule, scatter: Callable[..., Value], transpose_rule: Rule) -> Primitive:
    def batch(batched: Sequence[bool], x: Value, part: Value, *starts: Value, window: Window) -> Value | None:
        if any(batched[2:]):
            return None
        return primitive(*batch_all(batched[:2], (x, part)), *starts, window=(None, *window))

    def by_scatter(x: Value, part: Value, *starts: Value, window: Window) -> Value:
        indices, axes, order = _as_indices(window, starts)
        return scatter(x, transpose(part, inverse_permutation(order)), indices, axes)

    primitive: Primitive = Primitive(
        name,
        impl=lambda x, *rest, window: in_place(np.array(x, order="C"), *rest, window=window),
        role=Role.WRITE,
        in_place=in_place,
        type_rule=_write_type,
        jvp=linear,
        transpose=transpose_rule,
        batch=batch,
        expand=by_scatter,
    )
    return primitive


def _overwrite(x: Concrete, part: Concrete, *starts: Concrete, window: Window) -> Concrete:
    # NumPy misses an overlap between vectors whose strides differ, such as a row and a column.
    part = part.copy() if part.ndim and np.may_share_memory(x, part) else part
    return _on_window(window, "x[{}] = part; return x")(x, part, *starts)


def _accumulate(x: Concrete, part: Concrete, *starts: Concrete, window: Window) -> Concrete:
    return _on_window(window, "x[{}] += part; return x")(x, part, *starts)


def _update_transpose(
    ct: Value, x: Value | Linear, part: Value | Linear, *starts: Value, window: Window
) -> tuple[Tangent, Tangent]:
    ct_part = slice_p(ct, *starts, window=window) if isinstance(part, Linear) else None
    blank = zeros(part.shape, part.dtype)
    return update_slice_p(ct, blank, *starts, window=window) if isinstance(x, Linear) else None, ct_part


update_slice_p = _writer("update_slice", _overwrite, scatter, _update_transpose)
add_slice_p: Primitive = _writer(
    "add_slice",
    _accumulate,
    scatter_add,
    lambda ct, x, part, *starts, window: (ct, copy(slice_p(ct, *starts, window=window))),
)


def take_slice(x: Value, where: Slice) -> Value:
    return x if where.is_whole else bind(slice_p, (x, *where.starts), {"window": where.window})


def update_slice(x: Value, part: Value, where: Slice) -> Value:
    """`x` with `part` in the window."""
    return bind(update_slice_p, (x, part, *where.starts), {"window": where.window})


def add_slice(x: Value, part: Value, where: Slice) -> Value:
    """`x` with `part` added to the window."""
    return bind(add_slice_p, (x, part, *where.starts), {"window": where.window})


def slice_axis(x: Value, axis: int, item: int | slice) -> Value:
    """`x[:, ..., item]`, with `item` at `axis`."""
    axis %= x.ndim
    item = item % x.shape[axis] if isinstance(item, int) else item
    return take_slice(x, Slice.of(x.shape, [*[slice(None)] * axis, item]))
