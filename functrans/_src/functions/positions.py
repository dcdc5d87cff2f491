"""Checking arguments, above all positions in an array, and reading the entries at flat positions."""

from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.handle import Array, read_entries, wrap
from functrans._src.array.promotion import as_handle, to_value
from functrans._src.array.validation import invalid, require
from functrans._src.core import Value
from functrans._src.ir import INDEX, Shape
from functrans._src.usercode import user_line
from functrans.errors import FunctransIndexError, FunctransTypeError


def check_device(device: Any) -> None:
    if device not in (None, "cpu"):
        raise invalid(f"The only device is 'cpu', not {device!r}")


def as_positions(items: Array, name: str = "Indices") -> Value:
    """Integers or bools, in the dtype of an index. An empty list counts as integers."""
    value = to_value(items)
    if value.dtype.kind not in "biu" and (value.size or hasattr(items, "dtype")):
        raise FunctransTypeError(
            f"{name} must be integers, not {value.dtype} (at {user_line()}).\nConvert them with astype(int)."
        )
    return ops.convert(value, INDEX)


def in_range(positions: Value, size: int, mode: Any = "raise", axis: int = 0) -> Value:
    """The positions counted from the front, where `mode` says what becomes of those outside."""
    if mode in ("raise", None):
        return ops.check_index(positions, size, axis)
    if mode not in ("wrap", "clip"):
        raise invalid(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    if not positions.size:
        return positions
    if not size:
        raise FunctransIndexError(f"An empty axis has no entries to pick (at {user_line()}).")
    return positions % size if mode == "wrap" else ops.minimum(ops.maximum(positions, 0), size - 1)


def from_zero(positions: Value, size: int, mode: Any, name: str) -> Value:
    """Like `in_range`, for the functions in which a negative position does not count from the back."""
    if mode != "raise":
        return in_range(positions, size, mode)
    require((positions >= 0) & (positions < size), f"{name} got an index outside range({size})")
    return positions


def coordinates(positions: Value, shape: Shape) -> list[Value]:
    """One index for each axis, from flat C-order positions that are in range."""
    found = []
    for size in shape[:0:-1]:
        found.append(positions % max(size, 1))
        positions = positions // max(size, 1)
    return [positions, *found[::-1]]


def with_an_axis(a: Array) -> Array:
    return a if a.ndim else np.reshape(a, 1)


def flat_entries(a: Array, positions: Value) -> Array:
    """`a.ravel()[positions]` for positions in range, at the cost of those entries whatever the layout of `a`."""
    a = as_handle(with_an_axis(a))
    return wrap(ops.gather(read_entries(a), coordinates(positions, a.shape), range(a.ndim)))
