"""Factorisations of small matrices, written out entry by entry, so that a stack of them is elementwise arithmetic.

A check fails where a matrix is singular to rounding, or a result is not finite. A back end then leaves the call to
NumPy, which alone decides whether that is an error. As there, the work is done in double precision.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import Value
from functrans._src.ir import Declaration, Equation, Program
from functrans._src.primitives.linalg.determinant import det, slogdet
from functrans._src.primitives.linalg.systems import cholesky, inverse, solve_p
from functrans._src.primitives.requirement import require_p
from functrans._src.staging import stage

# An entry has the shape (1, stack). All the columns of a wide right-hand side are one entry, (columns, stack).
Rows: TypeAlias = list[list[Value]]

# The largest size that is written out: alone, and in a stack that is long enough to repay the compiling.
_ALONE, _STACKED, _LONG_STACK = 3, 6, 16
_LOST = 32 * np.finfo(float).eps  # a pivot this small, beside what it was made from, is rounding


def _rows(x: Value) -> Rows:
    *stack, rows, columns = x.shape
    x = ops.convert(ops.reshape(x, (math.prod(stack), rows, columns)), np.promote_types(x.dtype, float))
    x = ops.transpose(x, (1, 2, 0))
    return [[x[i, j : j + 1] for j in range(columns)] if columns <= _STACKED else [x[i]] for i in range(rows)]


def _joined(rows: Rows) -> Value:
    entries = [entry for row in rows for entry in row]
    _insist([ops.isfinite(functools.reduce(operator.add, entries))])
    return ops.transpose(ops.concatenate(entries, 0), (1, 0))


def _insist(conditions: Sequence[Value]) -> None:
    require_p(functools.reduce(operator.and_, conditions), error=np.linalg.LinAlgError, message="")


def _size(x: Value) -> Value:
    return abs(ops.real(x)) + abs(ops.imag(x)) if x.dtype.kind == "c" else abs(x)


def _eliminated(given: Rows) -> tuple[Rows, Value]:
    """Gaussian elimination with the largest pivot of each column, and the sign of its exchanges."""
    rows = [list(row) for row in given]
    is_odd: Value = np.zeros(given[0][0].shape, bool)
    for k, top in enumerate(rows):
        for row in rows[k + 1 :]:
            is_larger = _size(row[k]) > _size(top[k])
            is_odd = ops.bitwise_xor(is_odd, is_larger)
            for j in range(k, len(top)):
                top[j], row[j] = ops.select(is_larger, row[j], top[j]), ops.select(is_larger, top[j], row[j])
        for row in rows[k + 1 :]:
            factor = row[k] / ops.select(top[k] == 0, 1, top[k])
            row[k + 1 :] = [x - factor * y for x, y in zip(row[k + 1 :], top[k + 1 :], strict=True)]
    return rows, ops.select(is_odd, -1.0, 1.0)


def _insist_on_pivots(a: Rows, upper: Rows) -> None:
    columns = [functools.reduce(operator.add, map(_size, column)) for column in zip(*a, strict=True)]
    _insist([_size(upper[k][k]) > _LOST * total for k, total in enumerate(columns)])


def _solve(a: Rows, b: Rows, structure: str) -> Value:
    n, rows = len(a), [left + right for left, right in zip(a, b, strict=True)]
    if structure == "general":
        rows, _ = _eliminated(rows)
        _insist_on_pivots(a, rows)
    solved: dict[int, list[Value]] = {}
    for i in range(n)[:: 1 if structure == "lower" else -1]:
        rest = rows[i][n:]
        for j, known in solved.items():
            rest = [x - rows[i][j] * y for x, y in zip(rest, known, strict=True)]
        solved[i] = [x / rows[i][i] for x in rest]
    return _joined([solved[i] for i in range(n)])


def _inverse(a: Rows, **params: object) -> list[Value]:
    shape, dtype = a[0][0].shape, a[0][0].dtype
    return [_solve(a, [[ops.full(shape, x, dtype) for x in row] for row in np.eye(len(a))], "general")]


def _cholesky(a: Rows) -> list[Value]:
    factor = [[ops.zeros(x.shape, x.dtype) for x in row] for row in a]
    for i, row in enumerate(factor):
        for j in range(i + 1):
            rest = a[i][j]
            for x, y in zip(row[:j], factor[j], strict=False):
                rest = rest - x * ops.conj(y)
            row[j] = rest / factor[j][j] if j < i else ops.convert(ops.sqrt(ops.real(rest)), rest.dtype)
        _insist([ops.real(rest) > _LOST * abs(ops.real(a[i][i]))])
    return [_joined(factor)]


def _det(a: Rows) -> list[Value]:
    upper, result = _eliminated(a)
    for k, row in enumerate(upper):
        before, result = result, result * row[k]
        _insist([(_size(result) >= np.finfo(float).tiny) | (before == 0) | (row[k] == 0)])
    return [_joined([[result + 0]])]


def _slogdet(a: Rows) -> list[Value]:
    upper, sign = _eliminated(a)
    _insist_on_pivots(a, upper)
    pivots = [row[k] for k, row in enumerate(upper)]
    logs = [ops.log(abs(pivot)) for pivot in pivots]
    return [functools.reduce(operator.mul, map(ops.sign, pivots), sign), functools.reduce(operator.add, logs)]


_RULES: dict[Declaration, Callable[..., list[Value]]] = {
    solve_p: lambda a, b, structure, strong: [_solve(a, b, structure)],
    inverse: _inverse,
    cholesky: _cholesky,
    det: _det,
    slogdet: _slogdet,
}


def written_out(equation: Equation) -> Program | None:
    """The equation in elementwise operations, if it factorises small matrices."""
    primitive, inputs, outputs, params = equation
    if primitive not in _RULES:
        return None
    *stack, size, _ = inputs[0].type.shape
    if size > (_STACKED if math.prod(stack) >= _LONG_STACK else _ALONE):
        return None

    def function(*operands: Value) -> list[Value]:
        results = zip(_RULES[primitive](*map(_rows, operands), **params), outputs, strict=True)
        return [ops.reshape(ops.convert(y, v.type.dtype), v.type.shape) for y, v in results]

    return stage(function, [atom.type for atom in inputs])
