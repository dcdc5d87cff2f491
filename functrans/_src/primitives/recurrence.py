"""The linear recurrence `h[i] = a[i] * h[i - 1] + b[i]`, which is the derivative of every running operation.

It runs along axis 0, from a zero before the first entry. Its products are strong, and it never divides.
"""

from collections.abc import Sequence

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import Linear, Primitive, Tangent, Value, known
from functrans._src.ir import ArrayType, Concrete
from functrans.errors import FunctransTypeError

# With this few rows, or this many entries in a row, a Python loop over the rows is the fastest way.
_FEW_ROWS, _WIDE_ROW = 8, 512


def _row_by_row(a: Concrete, b: Concrete) -> Concrete:
    h = np.array(b, order="C")
    for i in range(1, len(h)):
        h[i] += ops.strong_multiply.impl(a[i], h[i - 1])
    return h


def _by_halving(a: Concrete, b: Concrete) -> Concrete:
    """Two steps make one step of a recurrence half as long, which gives the odd entries."""
    if len(b) <= _FEW_ROWS:
        return _row_by_row(a, b)
    times, h = ops.strong_multiply.impl, np.array(b, order="C")
    h[1::2] = _by_halving(times(a[1::2], a[:-1:2]), times(a[1::2], b[:-1:2]) + b[1::2])
    h[2::2] += times(a[2::2], h[1:-1:2])
    return h


def _solve(a: Concrete, b: Concrete) -> Concrete:
    if b.dtype.char == "e":
        return _solve(a.astype(np.float32), b.astype(np.float32)).astype(b.dtype)
    with np.errstate(invalid="ignore"):
        if b.size >= _WIDE_ROW * len(b):
            return _row_by_row(a, b)
        try:
            with np.errstate(over="raise"):
                return _by_halving(a, b)
        except FloatingPointError:  # a product of many factors may overflow though no result does
            return _row_by_row(a, b)


def delayed(x: Value, first: complex = 0) -> Value:
    """`x[i - 1]` at each `i`."""
    if not x.shape[0]:
        return x
    return ops.concatenate([ops.full((1, *x.shape[1:]), first, x.dtype), x[:-1]], 0)


def _type(a: ArrayType, b: ArrayType) -> ArrayType:
    if a != b:
        raise FunctransTypeError(f"a recurrence needs operands of one type, not {a} and {b}")
    return b


def _jvp(tangents: Sequence[Tangent], h: Value, a: Value, b: Value) -> Tangent:
    da, db = tangents
    if da is None:
        return recurrence(a, ops.instantiate(db, b))
    through_a = ops.strong_multiply(delayed(h), da)
    return recurrence(a, through_a if db is None else through_a + db)


def _transpose(ct: Value, a: Value | Linear, b: Value | Linear) -> tuple[Tangent, Tangent]:
    return None, recurrence(delayed(ops.conj(known(a))[::-1]), ct[::-1])[::-1]


def _batch(batched: Sequence[bool], a: Value, b: Value) -> Value:
    return ops.moveaxis(recurrence(*[ops.moveaxis(x, 0, 1) for x in ops.batch_all(batched, (a, b))]), 1, 0)


recurrence: Primitive = Primitive(
    "recurrence", impl=_solve, type_rule=_type, jvp=_jvp, transpose=_transpose, batch=_batch, strong=True
)
