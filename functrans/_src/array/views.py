"""The steps that lead from an array to a view of it, and how a write travels back along each."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from functrans._src import primitives as ops
from functrans._src.core import Value
from functrans._src.ir import ArrayType, Shape
from functrans._src.ir.types import contiguous_strides, reshaped_strides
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


def strides_after(root: ArrayType, steps: Sequence[Step]) -> Shape | None:
    """The strides, in entries, that NumPy would give this view of a C-order array. None after a Computed step."""
    shape, strides = root.shape, contiguous_strides(root.shape)
    for step in steps:
        if isinstance(step, Sliced):
            axes = [
                (size, 1) if axis is None else axis
                for size, axis in zip(shape, step.where.window, strict=True)
            ]
            kept = [(size, stride * by) for (size, by), stride in zip(axes, strides, strict=True) if by]
            shape, strides = tuple(size for size, _ in kept), tuple(stride for _, stride in kept)
        elif isinstance(step, Transposed):
            shape, strides = (tuple(seq[axis] for axis in step.order) for seq in (shape, strides))
        elif isinstance(step, Reshaped):
            shape, strides = (
                step.shape,
                reshaped_strides(shape, strides, step.shape) or contiguous_strides(step.shape),
            )
        elif isinstance(step, Part):
            strides = tuple(2 * stride for stride in strides)
        elif isinstance(step, Computed):
            return None
        else:  # any other step lays out its own `shape` densely
            shape = step.shape  # type: ignore[attr-defined]
            strides = contiguous_strides(shape)
    return strides
