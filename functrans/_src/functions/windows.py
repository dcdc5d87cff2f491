"""Sliding windows."""

from typing import Any

import numpy as np

from functrans._src.array.axes import as_axis, as_integers
from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array
from functrans._src.array.promotion import as_handle
from functrans._src.array.validation import invalid
from functrans._src.core import Value
from functrans._src.functions.views import read_only_view
from functrans._src.primitives.signal.windowing import windows
from functrans.errors import unsupported


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Array, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Array:
    if writeable:
        raise unsupported("sliding_window_view with `writeable=True`", "Write to slices of the array itself.")
    x, sizes = as_handle(x), as_integers(window_shape)
    axes = range(x.ndim) if axis is None else [as_axis(i, x.ndim) for i in as_integers(axis)]
    if len(sizes) != len(axes):
        raise invalid(f"The window {sizes} needs one length for each of the axes {tuple(axes)}")
    pairs, counts = list(zip(axes, sizes, strict=True)), list(x.shape)
    for along, size in pairs:
        if not 0 <= size <= counts[along]:
            raise invalid(f"The window {sizes} does not fit in an array of shape {x.shape}")
        counts[along] -= size - 1

    def slide(value: Value) -> Value:
        for along, size in pairs:
            value = windows(value, axis=along, size=size)
        return value

    return read_only_view(x, slide, (*counts, *sizes))
