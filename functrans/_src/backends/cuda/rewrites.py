"""Operations that NumPy does well on a CPU, and that a GPU does as maps and reductions."""

import math
from collections.abc import Callable

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import Value, bind
from functrans._src.ir import INDEX, Declaration, DType, Equation, Program, Shape, is_inexact
from functrans._src.primitives.aggregates import argmax, argmin
from functrans._src.primitives.contraction import contract_p
from functrans._src.primitives.indexing.gathering import scatter_add_p
from functrans._src.primitives.ordering import searchsorted
from functrans._src.primitives.reduction import Reduction
from functrans._src.primitives.signal.convolution import convolve_p, mirrored, padding
from functrans._src.primitives.signal.windowing import overlap_add, windows
from functrans._src.staging import stage

# Beyond this many products, a direct convolution loses even to a Fourier transform on the host.
_MAX_CONVOLUTION = 2**38


def _first_extreme(reduction: Reduction) -> Callable[..., Value]:
    def position(x: Value, *, axis: int) -> Value:
        size = x.shape[axis]
        counts = np.arange(size, dtype=INDEX).reshape(size, *(1,) * (x.ndim - 1 - axis))
        is_best = (x == reduction(x, [axis], True)) | (x != x)
        return ops.reduce_min(ops.select(is_best, counts, size), [axis])

    return position


def _bisection(table: Value, queries: Value, *, side: str) -> Value | None:
    """The count of entries before each query, found a bit at a time. A NaN sorts last."""
    if table.ndim != 1:
        return None

    def precedes(a: Value, b: Value) -> Value:
        return (a < b) | ((a == a) & (b != b))

    found = ops.zeros(queries.shape, INDEX)
    for bit in reversed(range(table.size.bit_length())):
        further = found + 2**bit
        entry = ops.gather(table, [ops.minimum(further, table.size) - 1], [0])
        is_before = precedes(entry, queries) if side == "left" else ~precedes(queries, entry)
        found = ops.select(is_before & (further <= table.size), further, found)
    return found


def _convolution(
    a: Value, b: Value, *, start: Shape, shape: Shape, method: str, strong: bool
) -> Value | None:
    rank = len(shape)
    signal, kernel = (a, b) if math.prod(a.shape[-rank:]) >= math.prod(b.shape[-rank:]) else (b, a)
    taps = kernel.shape[-rank:]
    if math.prod(shape + taps + np.broadcast_shapes(a.shape[:-rank], b.shape[:-rank])) > _MAX_CONVOLUTION:
        return None
    sizes, target, source = padding(signal.shape[-rank:], taps, start, shape)

    def runs(x: Value) -> Value:
        padded = ops.zeros(x.shape[:-rank] + sizes, x.dtype)
        where = ops.Slice.of(padded.shape, [*[slice(None)] * (x.ndim - rank), *target[1:]])
        padded = ops.update_slice(padded, x[source], where)
        for axis, size in enumerate(taps, x.ndim - rank):
            padded = windows(padded, axis=axis, size=size)
        return padded

    weights = ops.reshape(mirrored(kernel, rank), (*kernel.shape[:-rank], *(1,) * rank, *taps))
    terms = (ops.strong_multiply if strong and is_inexact(a.dtype) else ops.multiply)(runs(signal), weights)
    if method == "numpy" and not strong:  # an infinite weight meets no padding
        terms = ops.select(runs(np.ones(signal.shape[-1], bool)), terms, terms.dtype.type(0))
    return ops.reduce_sum(terms, range(terms.ndim - rank, terms.ndim))


def _skewed_sum(runs: Value, *, axis: int) -> Value:
    """Rows that are read back one entry shorter than they were written are each shifted by one more."""
    rows = ops.moveaxis(runs, axis, runs.ndim - 1)
    *stack, count, length = rows.shape
    if count > length:  # the two axes play the same part
        rows, count, length = rows.mT, length, count
    padded = ops.concatenate([rows, ops.zeros((*stack, count, count), rows.dtype)], rows.ndim - 1)
    flat = ops.reshape(padded, (*stack, count * (length + count)))[..., :-count]
    total = ops.reduce_sum(ops.reshape(flat, (*stack, count, length + count - 1)), [len(stack)])
    return ops.moveaxis(total, len(stack), axis)


_RULES: dict[Declaration, Callable[..., Value | None]] = {
    argmax: _first_extreme(ops.reduce_max),
    argmin: _first_extreme(ops.reduce_min),
    searchsorted: _bisection,
    convolve_p: _convolution,
    overlap_add: _skewed_sum,
}


def _summing_dtype(equation: Equation) -> DType | None:
    """Half precision is summed in float32, as in NumPy. CUDA has no atomic sum of fewer than 32 bits."""
    primitive, dtype = equation.primitive, equation.outputs[0].type.dtype
    is_sum = isinstance(primitive, Reduction) or primitive in (contract_p, convolve_p)
    if dtype.itemsize < 4 and (primitive is scatter_add_p or (is_sum and is_inexact(dtype))):
        return np.dtype(np.float32 if is_inexact(dtype) else np.int32)
    return None


def rewritten(equation: Equation) -> Program | None:
    primitive, inputs, outputs, params = equation
    if len(outputs) != 1:
        return None
    dtype, wide = outputs[0].type.dtype, _summing_dtype(equation)

    def function(*operands: Value) -> list[Value]:
        if wide is None:
            return [y for y in [_RULES[primitive](*operands, **params)] if y is not None]
        widened = [ops.convert(x, wide) if x.dtype == dtype else x for x in operands]
        return [ops.convert(bind(primitive, widened, params), dtype)]

    if wide is None and (primitive not in _RULES or inputs[0].type.dtype.kind == "c"):
        return None
    program = stage(function, [atom.type for atom in inputs])
    return program if program.outputs else None
