"""Random numbers that are a pure function of a key, for use under `jit`, `vmap` and rolled loops.

A key is an array of two uint32. Use each once: `split` and `fold_in` make new ones. The same key gives the same bits
under every transform and on every back end, since only integer and correctly rounded operations are used.
"""

import functools
import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from functrans._src import primitives as ops
from functrans._src.array.axes import as_axis, as_integers
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import asarray, to_value
from functrans._src.array.validation import invalid, require
from functrans._src.core import Value
from functrans._src.ir import INDEX, DType
from functrans._src.primitives.logic import right_shift
from functrans._src.primitives.ordering import stable_order
from functrans._src.primitives.threefry import PAIR, WORD, paired, threefry, words
from functrans._src.usercode import user_line
from functrans.errors import FunctransTypeError

__all__ = [
    "bernoulli",
    "categorical",
    "fold_in",
    "integers",
    "key",
    "normal",
    "permutation",
    "split",
    "uniform",
]

Shape: TypeAlias = int | Sequence[int]

_DOUBLE: DType = np.dtype(np.float64)
# Counters from these on make new keys, so that no key repeats the bits of a draw or of the other way to make one.
_SPLIT, _FOLD = to_value(np.uint64(2**63)), to_value(np.uint64(2**64 - 1))
# Beyond this many values, the remainder of 64 bits would favour some of them by more than one part in 2**24.
_WIDEST_RANGE = 2**40


def _integer(x: Array, name: str) -> Value:
    value: Value | None = (
        np.asarray(x % 2**64, PAIR)[()] if type(x) is int and -(2**63) <= x < 2**64 else None
    )
    if value is None and type(x) is not int and (found := to_value(x)).dtype.kind in "iu":
        value = ops.convert(found, PAIR)
    if value is None or value.shape:
        raise FunctransTypeError(
            f"{name} must be one integer of at most 64 bits, not {x!r} (at {user_line()})."
        )
    return value


def _pair(key: Array) -> Value:
    value = to_value(key) if hasattr(key, "shape") else None
    if value is None or value.shape != (2,) or value.dtype != WORD:
        found = f"a {type(key).__name__}" if value is None else f"{value.dtype}{list(value.shape)}"
        raise FunctransTypeError(
            f"The key must be a uint32[2], but is {found} (at {user_line()}).\n"
            "Make one with functrans.random.key(seed). For several keys, use vmap."
        )
    return paired(value[0], value[1])


def _as_keys(pairs: Value) -> Array:
    return wrap(ops.stack(words(pairs), pairs.ndim))


def _counters(shape: Shape) -> Value:
    sizes = as_integers(shape)
    if min(sizes, default=0) < 0:
        raise invalid(f"A shape cannot be negative, but is {sizes}")
    return np.arange(math.prod(sizes), dtype=PAIR).reshape(sizes)[()]


def _top_bits(bits: Value, count: int) -> Value:
    """The first `count`, as a whole float64."""
    return ops.convert(ops.convert(right_shift(bits, 64 - count), INDEX), _DOUBLE)


def _open_unit(bits: Value) -> Value:
    """Strictly between 0 and 1."""
    return (_top_bits(bits, 52) + 0.5) * 2.0**-52


def _polynomial(coefficients: Sequence[float], x: Value) -> Value:
    start: Value = to_value(coefficients[-1])
    return functools.reduce(lambda total, c: total * x + c, coefficients[-2::-1], start)


def _log(u: Value) -> Value:
    """For 2**-63 < u <= 1. The last digit of a library's logarithm differs from one machine to the next."""
    halvings = to_value(0.0)
    for count in (32, 16, 8, 4, 2, 1):
        is_small = u < 2.0 ** (0.5 - count)
        u, halvings = (
            ops.select(is_small, u * 2.0**count, u),
            ops.select(is_small, halvings + count, halvings),
        )
    s = (u - 1) / (u + 1)
    return s * _polynomial([2 / (2 * k + 1) for k in range(11)], s * s) - halvings * math.log(2)


def _float(dtype: DTypeLike) -> DType:
    if (found := np.dtype(dtype)).char not in "efd":
        raise FunctransTypeError(
            f"dtype must be float16, float32 or float64, not {found} (at {user_line()})."
        )
    return found


def key(seed: Array) -> Array:
    """The key for an integer seed."""
    return _as_keys(_integer(seed, "seed"))


def split(key: Array, n: int = 2) -> Array:
    """`n` independent keys, one in each row."""
    return _as_keys(threefry(_pair(key), _counters(n) | _SPLIT))


def fold_in(key: Array, i: Array) -> Array:
    """An independent key for each integer `i`, such as the number of a step."""
    return _as_keys(threefry(threefry(_pair(key), _FOLD), _integer(i, "i")))


def uniform(key: Array, shape: Shape = (), dtype: DTypeLike = float) -> Array:
    """Uniform on [0, 1)."""
    digits = np.finfo(kind := _float(dtype)).nmant + 1
    return wrap(ops.convert(_top_bits(threefry(_pair(key), _counters(shape)), digits) * 2.0**-digits, kind))


def normal(key: Array, shape: Shape = (), dtype: DTypeLike = float) -> Array:
    """Standard normal, by the method of Box and Muller."""
    pair, counters = _pair(key), 2 * _counters(shape)
    radius = ops.sqrt(-2 * _log(_open_unit(threefry(pair, counters))))
    angle = math.pi * (_open_unit(threefry(pair, counters + 1)) - 0.5)
    sine = angle * _polynomial([(-1) ** k / math.factorial(2 * k + 1) for k in range(11)], angle * angle)
    return wrap(ops.convert(radius * sine, _float(dtype)))


def _shape_for(shape: Shape | None, *parameters: Sequence[int]) -> tuple[int, ...]:
    least = np.broadcast_shapes(*map(tuple, parameters))
    sizes = least if shape is None else as_integers(shape)
    if len(least) > len(sizes) or any(
        n not in (1, m) for n, m in zip(least[::-1], sizes[::-1], strict=False)
    ):
        raise invalid(f"Parameters of shape {least} do not broadcast to the shape {sizes}")
    return sizes


def bernoulli(key: Array, p: Array = 0.5, shape: Shape | None = None) -> Array:
    """True with probability `p`. The shape is by default that of `p`."""
    chance = ops.stop_gradient(to_value(p))
    require((chance >= 0) & (chance <= 1), "p must be between 0 and 1")
    return wrap(to_value(uniform(key, _shape_for(shape, chance.shape))) < chance)


def integers(key: Array, low: Array, high: Array, shape: Shape | None = None) -> Array:
    """Uniform int64 from `low` up to `high`, which is left out. There may be up to 2**40 values."""
    bounds = [to_value(low), to_value(high)]
    if any(bound.dtype.kind not in "iu" for bound in bounds):
        raise FunctransTypeError(f"low and high must be integers (at {user_line()}).")
    first, stop = (ops.convert(bound, INDEX) for bound in bounds)
    span = ops.convert(ops.subtract(stop[None], first[None])[0], PAIR)
    require((first < stop) & (span <= _WIDEST_RANGE), "high must be above low, by at most 2**40")
    bits = threefry(_pair(key), _counters(_shape_for(shape, span.shape)))
    return wrap(first + ops.convert(bits % span, INDEX))


def categorical(key: Array, logits: Array, shape: Shape | None = None, *, axis: int = -1) -> Array:
    """The index of a class along `axis`, with the probabilities `softmax(logits)`.

    The shape is by default that of `logits` without `axis`.
    """
    scores = ops.convert(ops.stop_gradient(to_value(logits)), _DOUBLE)
    scores = ops.moveaxis(scores, as_axis(axis, scores.ndim), scores.ndim - 1)
    require(
        ops.isfinite(ops.reduce_max(scores, [scores.ndim - 1])),
        "Each row of logits needs a finite largest entry",
    )
    sizes = _shape_for(shape, scores.shape[:-1])
    waits = -_log(_open_unit(threefry(_pair(key), _counters((*sizes, scores.shape[-1])))))
    return wrap(ops.argmax(scores - _log(waits * 2.0**-6), axis=len(sizes)))  # Gumbel's trick


def permutation(key: Array, x: Array) -> Array:
    """The rows of an array in random order, or for an integer `n` the numbers `range(n)`."""
    rows = asarray(x) if np.ndim(x) else None
    order = stable_order(threefry(_pair(key), _counters(x if rows is None else len(rows))))
    if rows is None:
        return wrap(order)
    return wrap(ops.gather(to_value(rows), [order], [0]))
