"""Pooling layers."""

import math

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.handle import Array
from functrans._src.array.promotion import stored_value
from functrans._src.array.validation import invalid
from functrans._src.core import Value
from functrans._src.ir import is_bfloat16
from functrans.nn._geometry import Geometry, Padding, PerAxis, integers, is_single
from functrans.nn._operands import finish, inexact, real_value, widened


def _geometry(
    x: Value, window: PerAxis, stride: PerAxis | None, padding: Padding, channels_last: bool
) -> Geometry:
    rank = x.ndim - 2 if is_single(window) else len(window)  # type: ignore[arg-type]
    if rank < 1:
        raise invalid(
            f"The window {window!r} leaves no spatial axis in an input of shape {x.shape}. Without a batch axis, "
            "give a tuple with one size for each spatial axis"
        )
    sizes = integers(window, rank, "window", 1)
    return Geometry.of(x.shape, sizes, sizes if stride is None else stride, 1, padding, channels_last)


def max_pool(
    x: Array,
    window: PerAxis,
    stride: PerAxis | None = None,
    *,
    padding: Padding = "valid",
    channels_last: bool = True,
) -> Array:
    """The largest entry of each window, for each channel. Ties share the derivative equally.

    `window` has one size for each spatial axis; a single integer means that `x` has exactly one batch axis.
    `stride` defaults to `window`, as in PyTorch. The layout and `padding` are as for `conv`, but pad with −inf.
    """
    value = real_value(x, "max_pool")
    dtype, value = value.dtype, widened(value) if is_bfloat16(value.dtype) else value
    kind = value.dtype.kind
    lowest = -np.inf if kind == "f" else False if kind == "b" else np.iinfo(value.dtype).min
    geometry = _geometry(value, window, stride, padding, channels_last)
    return finish(ops.reduce_max(geometry.patches(value, lowest), geometry.tap_axes), dtype)


def avg_pool(
    x: Array,
    window: PerAxis,
    stride: PerAxis | None = None,
    *,
    padding: Padding = "valid",
    channels_last: bool = True,
    count_include_pad: bool = True,
) -> Array:
    """The mean of each window, for each channel. The arguments are those of `max_pool`.

    Padding counts as zeros, as in PyTorch and Flax. With `count_include_pad=False` it does not count.
    """
    value = stored_value(x)
    dtype, value = inexact(value.dtype), widened(value)
    geometry = _geometry(value, window, stride, padding, channels_last)

    def window_sums(x: Value) -> Value:
        return ops.reduce_sum(geometry.patches(x, 0), geometry.tap_axes)

    if count_include_pad:
        return finish(window_sums(value) / math.prod(geometry.window), dtype)
    inside = np.ones(
        [size if axis in geometry.axes else 1 for axis, size in enumerate(value.shape)], np.float32
    )
    return finish(window_sums(value) / np.maximum(window_sums(inside), 1), dtype)
