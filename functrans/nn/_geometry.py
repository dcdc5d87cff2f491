"""Where the windows of a convolution or a pooling lie: the arguments, checked and made explicit."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.validation import invalid
from functrans._src.core import Value
from functrans._src.ir import Shape
from functrans._src.primitives.signal.patches import unfold
from functrans._src.usercode import user_line
from functrans.errors import FunctransError, FunctransTypeError

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = str | int | Sequence[int | Sequence[int]]


def is_single(item: Any) -> bool:
    return not isinstance(item, tuple | list) and np.ndim(item) == 0


def integers(items: Any, count: int, name: str, least: int) -> Shape:
    """`count` integers, from as many or from one."""
    try:
        found = tuple(map(operator.index, [items] * count if is_single(items) else items))
    except FunctransError:
        raise
    except TypeError:
        raise FunctransTypeError(
            f"{name} must be made of integers, not {items!r} (at {user_line()})."
        ) from None
    if len(found) != count or min(found, default=least) < least:
        raise invalid(f"{name} must be an integer of at least {least}, or {count} of them, not {items!r}")
    return found


def _margins(padding: Any, sizes: Shape, spans: Shape, strides: Shape) -> list[Shape]:
    """How many entries go before and after each spatial axis."""
    if not isinstance(padding, str):
        entries = [padding] * len(sizes) if is_single(padding) else padding
        if len(entries) != len(sizes):
            raise invalid(
                f"padding needs an integer or a pair (before, after) for each of the {len(sizes)} spatial axes, "
                f"but is {padding!r}"
            )
        return [integers(entry, 2, "An axis's padding", 0) for entry in entries]
    if padding.lower() == "valid":
        return [(0, 0)] * len(sizes)
    if padding.lower() != "same":
        raise invalid(f'padding must be "valid", "same" or explicit numbers, not {padding!r}')
    totals = [
        max(span - 1 - (size - 1) % stride, 0)
        for size, span, stride in zip(sizes, spans, strides, strict=True)
    ]
    return [(total // 2, total - total // 2) for total in totals]


class Geometry(NamedTuple):
    """Each field has one entry for each spatial axis."""

    axes: Shape
    window: Shape
    strides: Shape
    dilations: Shape
    margins: tuple[Shape, ...]

    @staticmethod
    def of(
        shape: Shape, window: Shape, stride: PerAxis, dilation: PerAxis, padding: Padding, channels_last: bool
    ) -> "Geometry":
        rank = len(window)
        if len(shape) <= rank:
            raise invalid(
                f"A window of shape {window} needs an input with {rank} spatial axes and a channel axis, "
                f"but its shape is {shape}"
            )
        first = len(shape) - rank - bool(channels_last)
        sizes = shape[first : first + rank]
        strides, dilations = integers(stride, rank, "stride", 1), integers(dilation, rank, "dilation", 1)
        spans = tuple((taps - 1) * gap + 1 for taps, gap in zip(window, dilations, strict=True))
        margins = tuple(_margins(padding, sizes, spans, strides))
        padded = tuple(size + sum(margin) for size, margin in zip(sizes, margins, strict=True))
        if any(map(operator.gt, spans, padded)):
            raise invalid(
                f"A window that spans {spans} does not fit the spatial shape {padded}, padding included, of an "
                f"input of shape {shape} with channels_last={channels_last}"
            )
        return Geometry(tuple(range(first, first + rank)), window, strides, dilations, margins)

    def pad(self, x: Value, fill: Any) -> Value:
        shape, inside = list(x.shape), [slice(None)] * x.ndim
        for axis, (before, after) in zip(self.axes, self.margins, strict=True):
            inside[axis] = slice(before, before + shape[axis])
            shape[axis] += before + after
        if tuple(shape) == x.shape:
            return x
        return ops.update_slice(ops.full(shape, fill, x.dtype), x, ops.Slice.of(tuple(shape), inside))

    def patches(self, x: Value, fill: Any) -> Value:
        """Every window of the padded `x`. Each spatial axis becomes two: the window's place, then its taps."""
        x = self.pad(x, fill)
        # The transpose then adds up along the outermost axis first, where the contiguous runs are longest.
        for axis, taps, stride, dilation in reversed(
            list(zip(self.axes, self.window, self.strides, self.dilations, strict=True))
        ):
            x = unfold(x, axis=axis, taps=taps, stride=stride, dilation=dilation)
        return x

    @property
    def tap_axes(self) -> list[int]:
        """The axes of `patches` that run within a window."""
        return [axis + i + 1 for i, axis in enumerate(self.axes)]
