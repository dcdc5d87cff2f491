"""Sliding windows."""

from typing import Any

import numpy as np

from functrans.core import Value
from functrans.errors import unsupported
from functrans.numpy._axes import as_axis, as_integers
from functrans.numpy._checks import invalid
from functrans.numpy._convert import as_handle
from functrans.numpy._dispatch import implements
from functrans.numpy._functions.views import read_only_view
from functrans.numpy._handle import Array
from functrans.primitives.windowing import windows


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
