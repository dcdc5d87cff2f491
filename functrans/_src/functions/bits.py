"""Packing bits into bytes, and back."""

import operator
from typing import Any

import numpy as np

from functrans._src.array.axes import as_axis
from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array
from functrans._src.array.promotion import asarray
from functrans._src.array.validation import ask_numpy, invalid
from functrans._src.functions.positions import with_an_axis


def _lanes(function: Any, a: Array, axis: int | None, bitorder: str) -> tuple[Array, int, Any]:
    """`a` with the axis last, where that axis was, and the value of each bit of a byte."""
    a = asarray(a)
    ask_numpy(function, np.zeros(1, a.dtype), bitorder=bitorder)
    a = np.ravel(a) if axis is None else with_an_axis(a)
    axis = as_axis(axis or 0, a.ndim)
    worth = 1 << np.arange(8, dtype=np.uint8)
    return np.moveaxis(a, axis, -1), axis, worth if bitorder.startswith("l") else worth[::-1]


def _with_length(lanes: Array, length: int) -> Array:
    """Cut, or filled up with zeros, along the last axis."""
    return np.pad(lanes[..., :length], [(0, 0)] * (lanes.ndim - 1) + [(0, max(length - lanes.shape[-1], 0))])


@implements(np.packbits)
def packbits(a: Array, /, axis: int | None = None, bitorder: str = "big") -> Array:
    lanes, axis, worth = _lanes(np.packbits, a, axis, bitorder)
    count = -(-lanes.shape[-1] // 8)
    bits = _with_length(lanes != 0, 8 * count).reshape(*lanes.shape[:-1], count, 8)
    return np.moveaxis((bits * worth).sum(-1, np.uint8), -1, axis)


@implements(np.unpackbits)
def unpackbits(
    a: Array, /, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> Array:
    lanes, axis, worth = _lanes(np.unpackbits, a, axis, bitorder)
    total = 8 * lanes.shape[-1]
    count = total if count is None else operator.index(count)
    if count < -total:
        raise invalid(f"np.unpackbits cannot drop {-count} of {total} bits")
    bits = (lanes[..., None] & worth != 0).astype(np.uint8).reshape(*lanes.shape[:-1], total)
    return np.moveaxis(_with_length(bits, total + count if count < 0 else count), -1, axis)
