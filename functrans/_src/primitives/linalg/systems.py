"""Linear systems, inverses and Cholesky factors, for stacks of matrices of one LAPACK dtype.

With `strong`, an operation is part of a derivative. It then never raises: a singular member of the stack
gives NaN, except where a zero on the right-hand side meets it.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import Linear, Primitive, Tangent, Value, known
from functrans._src.ir import ArrayType, Concrete, Rule, broadcast_shapes
from functrans._src.primitives.contraction import contract_p
from functrans._src.primitives.linalg.lu import factors_of, is_shareable
from functrans._src.primitives.linalg.matrices import (
    adjoint,
    check_matrices,
    halved_lower,
    hermitian_from_lower,
    product,
    square_type,
    triangle,
    with_identity,
)
from functrans._src.primitives.rules import stacking
from functrans._src.primitives.strong_zeros import has_nan
from functrans._src.primitives.tangents import total
from functrans._src.usercode import user_line
from functrans.errors import FunctransTypeError, FunctransValueError, LinAlgError

# NumPy has no triangular solver. Up to this size, its general one wastes less than splitting costs.
_BLOCK = 32


def _strong_matmul(a: Concrete, b: Concrete) -> Concrete:
    *stack, row, inner, column = range(a.ndim + 1)
    labels = (*stack, row, inner), (*stack, inner, column), (*stack, row, column)
    return contract_p.impl(a, b, labels=labels, strong=True)  # type: ignore[no-any-return]


def inverse_or_nan(a: Concrete) -> Concrete:
    """The inverses of a plain stack, with NaN for each singular member."""
    try:
        return np.linalg.inv(a)
    except np.linalg.LinAlgError:
        with np.errstate(all="ignore"):
            singular = ~(np.linalg.slogdet(a).logabsdet > -np.inf)
        return np.where(singular[..., None, None], np.nan, np.linalg.inv(with_identity(a, singular)))


def _inverse_jvp(tangents: Sequence[Value], y: Value, a: Value, *, strong: bool) -> Tangent:
    return -product(y, tangents[0], y)


def _inverse(a: Concrete, *, strong: bool) -> Concrete:
    return inverse_or_nan(a) if strong else np.linalg.inv(a)


def _specialize_inverse(a: ArrayType, *, strong: bool) -> Rule:
    def by_factors(a: Concrete) -> Concrete:
        factors = factors_of(a)
        return _inverse(a, strong=strong) if factors is None else factors.inverse()

    return by_factors if is_shareable(a) else functools.partial(_inverse, strong=strong)


inverse = Primitive(
    "inverse",
    impl=_inverse,
    specialize=_specialize_inverse,
    type_rule=square_type,
    jvp=_inverse_jvp,
    batch=stacking,
)


def _solve_general(a: Concrete, b: Concrete, *, strong: bool) -> Concrete:
    if not strong:
        return np.linalg.solve(a, b)
    try:
        x = np.linalg.solve(a, b)
    except np.linalg.LinAlgError:
        return _strong_matmul(inverse_or_nan(a), b)
    return np.where(np.isfinite(x), x, _strong_matmul(inverse_or_nan(a), b)) if has_nan(x) else x


def _substitute_blocks(upper: Concrete, x: Concrete) -> None:
    """Back substitution in place. An upper triangular block is never pivoted, so its zeros stay exact."""
    n = upper.shape[-1]
    if n <= _BLOCK:
        x[...] = np.linalg.solve(np.triu(upper), x)
        return
    head, tail = slice(n // 2), slice(n // 2, n)
    _substitute_blocks(upper[..., tail, tail], x[..., tail, :])
    x[..., head, :] -= upper[..., head, tail] @ x[..., tail, :]
    _substitute_blocks(upper[..., head, head], x[..., head, :])


def _substitute_strongly(upper: Concrete, x: Concrete) -> None:
    """Back substitution in place, a row at a time, so that a NaN reaches only what depends on it."""
    for i in reversed(range(upper.shape[-1])):
        row, later = slice(i, i + 1), slice(i + 1, None)
        rest = x[..., row, :] - _strong_matmul(upper[..., row, later], x[..., later, :])
        x[..., row, :] = np.where(rest == 0, 0, rest / upper[..., row, row])


def _solve_triangular(a: Concrete, b: Concrete, *, lower: bool, strong: bool) -> Concrete:
    if lower:  # reversing the unknowns and the equations makes it upper triangular
        upper = np.ascontiguousarray(a[..., ::-1, ::-1])
        return _solve_triangular(upper, b[..., ::-1, :], lower=False, strong=strong)[..., ::-1, :].copy()
    singular = not a.diagonal(0, -2, -1).all()
    if singular and not strong:
        raise LinAlgError(f"The triangular matrix is singular: its diagonal has a zero (at {user_line()}).")
    x = np.array(b, order="C")
    with np.errstate(all="ignore"):
        if not singular and not has_nan(a.diagonal(0, -2, -1)):
            try:
                _substitute_blocks(a, x)
            except np.linalg.LinAlgError:  # an infinite entry can make a pivot look like 0
                x[...] = np.nan
            if not has_nan(x):
                return x
            x[...] = b
        _substitute_strongly(a, x)
    return x


def _solve(a: Concrete, b: Concrete, *, structure: str, strong: bool) -> Concrete:
    if structure == "general":
        return _solve_general(a, b, strong=strong)
    return _solve_triangular(a, b, lower=structure == "lower", strong=strong)


def _specialize_solve(a: ArrayType, b: ArrayType, *, structure: str, strong: bool) -> Rule:
    alone = functools.partial(_solve, structure=structure, strong=strong)

    def by_factors(a: Concrete, b: Concrete) -> Concrete:
        transposed = strong and a.flags.f_contiguous  # a backward pass solves with a transposed view
        factors = factors_of(a.T if transposed else a)
        x = None if factors is None else factors.solve(b, transposed=transposed)
        return alone(a, b) if x is None or has_nan(x) else x

    return by_factors if structure == "general" and is_shareable(a) else alone


def _solve_type(a: ArrayType, b: ArrayType, *, structure: str, strong: bool) -> ArrayType:
    check_matrices(a, square=True)
    if a.dtype != b.dtype or a.shape[:-1] != b.shape[:-1]:
        raise FunctransTypeError(f"the matrices {a} do not fit the right-hand sides {b}")
    return b


def _solve_jvp(
    tangents: Sequence[Tangent], x: Value, a: Value, b: Value, *, structure: str, strong: bool
) -> Tangent:
    da, db = tangents
    if da is not None and structure != "general":
        da = triangle(da, lower=structure == "lower")
    right = ops.instantiate(total(db, None if da is None else product(da, -x)), b)
    return solve_p(a, right, structure=structure, strong=True)


def _solve_transpose(
    ct: Value, a: Value | Linear, b: Value | Linear, *, structure: str, strong: bool
) -> tuple[Tangent, Tangent]:
    mirrored = {"lower": "upper", "upper": "lower"}.get(structure, structure)
    return None, solve_p(adjoint(known(a)), ct, structure=mirrored, strong=True)


# `a` is (*stack, n, n) and `b` is (*stack, n, k). `structure` is "general", or the triangle that is read.
solve_p: Primitive = Primitive(
    "solve",
    impl=_solve,
    specialize=_specialize_solve,
    type_rule=_solve_type,
    jvp=_solve_jvp,
    transpose=_solve_transpose,
    batch=lambda batched, a, b, **params: _solve_broadcasting(a, b, **params),
)


def _solve_broadcasting(a: Value, b: Value, **params: Any) -> Value:
    """Stack axes that `a` lacks become more columns of `b`, so that no matrix is factorised twice."""
    check_matrices(a, square=True)
    if b.ndim < 2 or b.shape[-2] != a.shape[-1]:
        raise FunctransValueError(
            f"Cannot solve with a matrix of shape {a.shape} and right-hand sides of shape {b.shape} "
            f"(at {user_line()}): they must have the same number of rows."
        )
    if a.shape[:-2] == b.shape[:-2]:
        return solve_p(a, b, **params)
    stack = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rank, n = len(stack), a.shape[-1]
    sizes = (1,) * (rank + 2 - a.ndim) + a.shape[:-2]
    own = [axis for axis in range(rank) if sizes[axis] == stack[axis]]
    order = [*own, rank, *[axis for axis in range(rank) if axis not in own], rank + 1]
    b = ops.transpose(ops.broadcast(b, (*stack, *b.shape[-2:])), order)
    rows = b.shape[: len(own) + 1]
    x = solve_p(
        ops.reshape(a, (*rows, n)), ops.reshape(b, (*rows, math.prod(b.shape[len(rows) :]))), **params
    )
    return ops.transpose(ops.reshape(x, b.shape), [order.index(axis) for axis in range(rank + 2)])


def solve(a: Value, b: Value, *, strong: bool = False) -> Value:
    """`x` with `a @ x == b`, for matrices `b` of the dtype of `a`. Stack axes broadcast."""
    return _solve_broadcasting(a, b, structure="general", strong=strong)


def solve_triangular(
    a: Value, b: Value, *, lower: bool, unit_diagonal: bool = False, strong: bool = False
) -> Value:
    """Like `solve`, but it reads one triangle of `a`, and costs O(n²) for each column of `b`."""
    if unit_diagonal:
        a = ops.select(np.eye(a.shape[-1], dtype=bool), 1, a)
    return _solve_broadcasting(a, b, structure="lower" if lower else "upper", strong=strong)


def _cholesky_jvp(tangents: Sequence[Value], factor: Value, a: Value) -> Tangent:
    half = solve_triangular(factor, hermitian_from_lower(tangents[0]), lower=True, strong=True)
    whitened = solve_triangular(factor, adjoint(half), lower=True, strong=True)
    return product(factor, halved_lower(whitened))


# The lower factor, from the lower triangle. Programs call it just to see whether it raises.
cholesky = Primitive(
    "cholesky",
    impl=np.linalg.cholesky,
    type_rule=square_type,
    jvp=_cholesky_jvp,
    batch=stacking,
    effect=True,
)
