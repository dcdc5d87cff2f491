"""The steps that lead from an array to a view of it, and how a write travels back along each."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import Tracer, Value
from functrans._src.ir import INDEX, ArrayType, Shape
from functrans._src.ir.types import contiguous_strides, reshaped_strides
from functrans._src.primitives.indexing.gathering import scatter_p
from functrans._src.primitives.indexing.slicing import ENTRY, axes_of, update_slice_p
from functrans._src.primitives.shape import inverse_permutation


class Update(NamedTuple):
    """A write that is still to be applied: `primitive(array, *operands, **params)`."""

    primitive: Any
    operands: Sequence[Value]
    params: dict[str, Any]


class Step(Protocol):
    def read(self, parent: Value) -> Value:
        """The view's value. For a plain parent, this is NumPy's own view."""

    def write(self, parent: Any, value: Value) -> "Value | Update":
        """The parent's value once the view holds `value`, or an Update that gives it."""


class Sliced(NamedTuple):
    where: ops.Slice

    def read(self, parent: Value) -> Value:
        return ops.take_slice(parent, self.where)

    def write(self, parent: Value, value: Value) -> "Value | Update":
        if self.where.is_whole:
            return value
        return Update(update_slice_p, (value, *self.where.starts), {"window": self.where.window})


class Reshaped(NamedTuple):
    shape: Shape

    def read(self, parent: Value) -> Value:
        return ops.reshape(parent, self.shape)

    def write(self, parent: Value, value: Value) -> Value:
        return ops.reshape(value, parent.shape)


class Transposed(NamedTuple):
    order: tuple[int, ...]

    def read(self, parent: Value) -> Value:
        return ops.transpose(parent, self.order)

    def write(self, parent: Value, value: Value) -> Value:
        return ops.transpose(value, inverse_permutation(self.order))

    def sliced_first(self, step: Sliced) -> tuple[Sliced, "Transposed"]:
        """The slice and then the transpose that equal this transpose and then `step`."""
        axes = axes_of(*step.where)
        own = [axes[i] for i in inverse_permutation(self.order)]
        kept = [axis for axis in self.order if own[axis][0] != ENTRY]
        starts = tuple([start for extent, start in own if extent is not None])
        where = ops.Slice(tuple([extent for extent, _ in own]), starts)
        return Sliced(where), Transposed(tuple(map(sorted(kept).index, kept)))


class Strided(NamedTuple):
    """Evenly spaced entries of a vector, along several axes: what is left of a long chain of other steps."""

    start: Value
    shape: Shape
    strides: Shape

    def positions(self) -> Value:
        grid = np.indices(self.shape, INDEX, sparse=True)
        return self.start + sum(along * stride for along, stride in zip(grid, self.strides, strict=True))

    def read(self, parent: Value) -> Value:
        if not isinstance(parent, np.ndarray) or isinstance(self.start, Tracer):
            return ops.gather(parent, [self.positions()], [0])
        strides = [stride * parent.strides[0] for stride in self.strides]
        return np.lib.stride_tricks.as_strided(parent[int(self.start) :], self.shape, strides)

    def write(self, parent: Value, value: Value) -> Update:
        return Update(scatter_p, (value, self.positions()), {"axes": (0,)})


class Part(NamedTuple):
    """The real or the imaginary part of a complex array."""

    imaginary: bool

    def read(self, parent: Value) -> Value:
        return ops.imag(parent) if self.imaginary else ops.real(parent)

    def write(self, parent: Value, value: Value) -> Value:
        return (
            ops.make_complex(ops.real(parent), value)
            if self.imaginary
            else ops.make_complex(value, ops.imag(parent))
        )


class Computed(NamedTuple):
    """A read-only view, such as a broadcast or a diagonal: it follows its parent, and is never written."""

    function: Callable[[Value], Value]  # from the parent's value

    def read(self, parent: Value) -> Value:
        return self.function(parent)

    def write(self, parent: Value, value: Value) -> Value:
        raise AssertionError("a read-only view is refused before any write")


# The steps that only pick and order entries.
MOVES = (Sliced, Reshaped, Transposed, Strided)
# The steps from an array to a view, each with the type that it gives.
ViewPath: TypeAlias = list[tuple[Step, ArrayType]]


def starts_of(step: Step) -> Sequence[Value]:
    return (
        step.where.starts if isinstance(step, Sliced) else [step.start] if isinstance(step, Strided) else []
    )


def is_identity(step: Step, shape: Shape) -> bool:
    if isinstance(step, Transposed):
        return step.order == tuple(range(len(shape)))
    return (
        step.where.is_whole
        if isinstance(step, Sliced)
        else isinstance(step, Reshaped) and step.shape == shape
    )


def merged(first: Step, second: Step) -> Step | None:
    """One step for two of a kind."""
    if isinstance(first, Sliced) and isinstance(second, Sliced):
        return Sliced(first.where.then(second.where))
    if isinstance(first, Transposed) and isinstance(second, Transposed):
        return Transposed(tuple([first.order[axis] for axis in second.order]))
    return second if isinstance(first, Reshaped) and isinstance(second, Reshaped) else None


def shortened(base: ArrayType, moves: Sequence[Step]) -> ViewPath | None:
    """At most three steps that equal any number of moves. None if a reshape among those is no true view."""
    start: Value = INDEX.type(0)
    shape, strides = base.shape, contiguous_strides(base.shape)
    for step in moves:
        if isinstance(step, Reshaped) and reshaped_strides(shape, strides, step.shape) is None:
            return None
        if isinstance(step, Sliced):
            for (extent, first), stride in zip(axes_of(*step.where), strides, strict=True):
                start = start if extent is None else start + first * stride
        elif isinstance(step, Strided):
            start = start + step.start * strides[0]
        shape, strides = _layout_after(step, shape, strides)
    flat, view = ArrayType((base.size,), base.dtype), ArrayType(shape, base.dtype)
    path: ViewPath = [(Reshaped(flat.shape), flat)]
    if (run := reshaped_strides(shape, strides, (view.size,))) is None:
        return [*path, (Strided(start, shape, strides), view)]
    if (view.size, *run) != (base.size, 1):
        where = ops.Slice(((view.size, run[0]),), (start if view.size else INDEX.type(0),))
        path.append((Sliced(where), ArrayType((view.size,), base.dtype)))
    return [*path, (Reshaped(shape), view)]


def _layout_after(step: Step, shape: Shape, strides: Shape) -> tuple[Shape, Shape]:
    if isinstance(step, Sliced):
        axes = [
            (size, 1) if axis is None else axis for size, axis in zip(shape, step.where.window, strict=True)
        ]
        kept = [(size, stride * by) for (size, by), stride in zip(axes, strides, strict=True) if by]
        return tuple(size for size, _ in kept), tuple(stride for _, stride in kept)
    if isinstance(step, Transposed):
        return tuple(shape[axis] for axis in step.order), tuple(strides[axis] for axis in step.order)
    if isinstance(step, Reshaped):
        return step.shape, reshaped_strides(shape, strides, step.shape) or contiguous_strides(step.shape)
    if isinstance(step, Strided):
        return step.shape, tuple(strides[0] * stride for stride in step.strides)
    if isinstance(step, Part):
        return shape, tuple(2 * stride for stride in strides)
    shape = step.shape  # type: ignore[attr-defined]
    return shape, contiguous_strides(shape)  # any other step lays out its own `shape` densely


def strides_after(root: ArrayType, steps: Sequence[Step]) -> Shape:
    """The strides, in entries, that NumPy would give this view of a C-order array. No step may be Computed."""
    shape, strides = root.shape, contiguous_strides(root.shape)
    for step in steps:
        shape, strides = _layout_after(step, shape, strides)
    return strides
