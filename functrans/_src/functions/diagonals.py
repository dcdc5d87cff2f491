"""Diagonals and triangles."""

import operator
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.axes import as_axes
from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array, TracedArray, new_array
from functrans._src.array.promotion import asarray, to_value
from functrans._src.array.validation import invalid
from functrans._src.core import Value
from functrans._src.functions.views import read_only_view


@implements(np.diagonal)
def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    a, offset = asarray(a), operator.index(offset)
    if a.ndim < 2:
        raise invalid(f"A diagonal needs at least two axes, but got shape {a.shape}")
    axes = as_axes((axis1, axis2), a.ndim)
    if type(a) is not TracedArray:
        return a.diagonal(offset, *axes)
    row, column = max(-offset, 0), max(offset, 0)
    steps = np.arange(min(a.shape[axes[0]] - row, a.shape[axes[1]] - column))

    def entries(x: Value) -> Value:
        return ops.moveaxis(ops.gather(x, [row + steps, column + steps], axes), 0, -1)

    return read_only_view(a, entries, (*[n for i, n in enumerate(a.shape) if i not in axes], len(steps)))


@implements(np.linalg.diagonal)
def matrix_diagonal(x: Array, /, *, offset: int = 0) -> Array:
    return diagonal(x, offset, -2, -1)


@implements(np.trace)
def trace(
    a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Array = None
) -> Array:
    return np.sum(diagonal(a, offset, axis1, axis2), -1, dtype)


@implements(np.linalg.trace)
def matrix_trace(x: Array, /, *, offset: int = 0, dtype: Any = None) -> Array:
    return trace(x, offset, -2, -1, dtype)


@implements(np.diagflat)
def diagflat(v: Array, k: int = 0) -> Array:
    x, k = to_value(v), operator.index(k)
    n = x.size + abs(k)
    start = k if k >= 0 else -k * n
    where = ops.Slice.of((n * n,), [slice(start, start + x.size * (n + 1), n + 1)])
    flat = ops.update_slice(ops.zeros((n * n,), x.dtype), ops.reshape(x, (x.size,)), where)
    return new_array(ops.reshape(flat, (n, n)))


@implements(np.diag)
def diag(v: Array, k: int = 0) -> Array:
    v = asarray(v)
    if v.ndim not in (1, 2):
        raise invalid(f"np.diag takes a vector or a matrix, but got shape {v.shape}")
    return diagflat(v, k) if v.ndim == 1 else diagonal(v, k)


def _triangle(m: Array, k: Any, keeps: np.ufunc) -> Array:
    """The entries where `keeps(column, row + k)`. A vector counts as every row of a square matrix."""
    m = asarray(m)
    if not m.ndim:
        raise invalid("A triangle needs an array with at least one axis")
    rows, columns = m.shape[-2:] if m.ndim > 1 else m.shape * 2
    return np.where(keeps(np.arange(columns), np.arange(rows)[:, None] + k), m, m.dtype.type(0))


@implements(np.tril)
def tril(m: Array, k: int = 0) -> Array:
    return _triangle(m, k, np.less_equal)


@implements(np.triu)
def triu(m: Array, k: int = 0) -> Array:
    return _triangle(m, k, np.greater_equal)
