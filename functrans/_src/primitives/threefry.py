"""Threefry-2x32 with 20 rounds, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3"."""

from typing import Any

import numpy as np

from functrans._src.core import Value, no_derivative
from functrans._src.ir import Concrete, DType
from functrans._src.primitives.logic import bitwise_xor, left_shift, right_shift
from functrans._src.primitives.pointwise import convert, elementwise

WORD: DType = np.dtype(np.uint32)
PAIR: DType = np.dtype(np.uint64)
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def words(pair: Value) -> tuple[Value, Value]:
    """The low half, and the high one."""
    return convert(pair, WORD), convert(right_shift(pair, 32), WORD)


def paired(low: Value, high: Value) -> Value:
    return convert(low, PAIR) | left_shift(convert(high, PAIR), 32)


def _rounds(key: Value, counter: Value) -> Value:
    (a, b), (first, second) = words(counter), words(key)
    keys = [first, second, bitwise_xor(bitwise_xor(first, second), _PARITY)]
    a, b = a + first, b + second
    for group in range(5):
        for by in _ROTATIONS[group % 2]:
            a = a + b
            b = bitwise_xor(left_shift(b, by) | right_shift(b, 32 - by), a)
        a, b = a + keys[(group + 1) % 3], b + (keys[(group + 2) % 3] + (group + 1))
    return paired(a, b)


def _wrapping_rounds(key: Concrete, counter: Concrete) -> Any:
    with np.errstate(over="ignore"):
        return _rounds(key, counter)


# 64 random bits for each key and counter. Each is a pair of words, with the first in its low half.
threefry = elementwise(
    "threefry", impl=_wrapping_rounds, signature=lambda kinds: (PAIR,) * 3, jvp=no_derivative, expand=_rounds
)
