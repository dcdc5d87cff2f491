"""The running result of any binary elementwise primitive along axis 0: `y[i] = f(y[i - 1], x[i])`.

An optional second operand, a mask shaped like `x`, marks the entries at which the run starts afresh.
"""

import math
from collections.abc import Sequence

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import Primitive, Tangent, Value
from functrans._src.ir import Concrete
from functrans._src.primitives.recurrence import delayed, recurrence
from functrans._src.primitives.rules import same_type

_EXTREMES = (np.maximum, np.minimum, np.fmax, np.fmin)
LOG_OF_BASE = {np.logaddexp: 1.0, np.logaddexp2: math.log(2)}


def _accumulate(x: Concrete, restarts: Concrete | None = None, *, ufunc: np.ufunc) -> Concrete:
    if restarts is None or not x.size:
        return ufunc.accumulate(x, 0, x.dtype.type)
    flat, marks = x.T.flatten(), restarts.T.flatten()
    marks[:: len(x)] = True
    starts = np.flatnonzero(marks)
    lengths = np.diff(starts, append=flat.size)
    for length in np.unique(lengths[lengths > 1]):  # n entries make fewer than √(2n) different lengths
        runs = starts[lengths == length, None] + np.arange(length)
        flat[runs] = ufunc.accumulate(flat[runs], 1, x.dtype.type)
    return flat.reshape(x.shape[::-1]).T.copy()


def _weighted_mean(carried: Value, weights: Value, dx: Value) -> Value:
    """The running mean of `dx`, where each step scales all the earlier weights by `carried`."""
    totals = recurrence(carried, ops.strong_multiply(weights, dx))
    return ops.strong_multiply(1 / recurrence(carried, weights), totals)


def _extreme_jvp(dx: Value, y: Value, x: Value, fresh: Value) -> Value:
    """All the entries that tie for the extreme so far share equally."""
    dtype = np.promote_types(x.dtype, np.float32)
    hits = ops.select(ops.isnan(y), np.nan, ops.convert(x == y, dtype))
    carried = ops.convert((delayed(y) == y) & ~fresh, dtype)
    return ops.convert(_weighted_mean(carried, hits, ops.convert(dx, dtype)), x.dtype)


def _log_sum_jvp(dx: Value, x: Value, fresh: Value, log_of_base: float) -> Value:
    """A running softmax. It is taken from the running maximum, since far out the result has lost its digits."""
    peak = accumulate(ops.stop_gradient(x), fresh, ufunc=np.maximum)

    def weight(level: Value) -> Value:
        tied = ops.isinf(peak) & (level == peak)
        return ops.exp(log_of_base * (ops.select(tied, 0, level) - ops.select(tied, 0, peak)))

    carried = ops.select(fresh, 0, weight(ops.select(fresh, peak, delayed(peak))))
    return _weighted_mean(carried, weight(x), dx)


def _length_jvp(dx: Value, y: Value, x: Value, fresh: Value) -> Value:
    """`Σ x dx / y`, in units that avoid overflow. Leading zeros are no kink of the lengths that follow."""
    length = ops.absolute(y)
    size, is_zero = ops.stop_gradient(length), length == 0
    smallest = ops.reduce_min(ops.select(size > 0, size, 1), [0], keepdims=True)
    unit = ops.select(is_zero, smallest, size)

    def ratio(a: Value, b: Value) -> Value:
        return ops.select(ops.isinf(a), ops.sign(a), a / ops.select(ops.isinf(a), 1, b))

    carried = ratio(ops.select(fresh, 0, delayed(unit)), unit)
    totals = recurrence(carried, ops.strong_multiply(ratio(x, unit), dx))
    scale = ops.select(is_zero, 0, ratio(unit, ops.select(is_zero, unit, length)))
    return ops.select(fresh, dx, ops.strong_multiply(scale, totals))


def _chained_jvp(dx: Value, y: Value, x: Value, fresh: Value, step: Primitive) -> Value:
    """The chain rule through each step, with the slopes of the step's own rule."""
    ones, before = ops.full(x.shape, 1, x.dtype), ops.select(fresh, 1, delayed(y))
    carried = ops.instantiate(step.jvp([ones, None], y, before, x), x)
    added = ops.instantiate(step.jvp([None, dx], y, before, x), x)
    return recurrence(ops.select(fresh, 0, carried), ops.select(fresh, dx, added))


def _jvp(tangents: Sequence[Value], y: Value, x: Value, *restarts: Value, ufunc: np.ufunc) -> Tangent:
    if not x.size:
        return None
    is_first = ops.reshape(np.arange(x.shape[0]) == 0, (x.shape[0], *(1,) * (x.ndim - 1)))
    dx, fresh = tangents[0], ops.broadcast(is_first, x.shape)
    if restarts:
        fresh = fresh | restarts[0]
    if ufunc in _EXTREMES:
        return _extreme_jvp(dx, y, x, fresh)
    if ufunc in LOG_OF_BASE:
        return _log_sum_jvp(dx, x, fresh, LOG_OF_BASE[ufunc])
    if ufunc is np.hypot:
        return _length_jvp(dx, y, x, fresh)
    return _chained_jvp(dx, y, x, fresh, ops.BY_UFUNC[ufunc])


def _batch(batched: Sequence[bool], *operands: Value, ufunc: np.ufunc) -> Value:
    moved = [ops.moveaxis(x, 0, 1) for x in ops.batch_all(batched, operands)]
    return ops.moveaxis(accumulate(*moved, ufunc=ufunc), 1, 0)


accumulate: Primitive = Primitive("accumulate", impl=_accumulate, type_rule=same_type, jvp=_jvp, batch=_batch)
