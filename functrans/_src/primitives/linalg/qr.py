"""QR factorisations by Householder reflections, for stacks of matrices of one LAPACK dtype."""

from collections.abc import Sequence

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import MultiPrimitive, Tangent, Value
from functrans._src.ir import ArrayType, Concrete
from functrans._src.primitives.linalg.matrices import (
    adjoint,
    check_matrices,
    halved_lower,
    product,
    transposed,
    triangle,
)
from functrans._src.primitives.linalg.systems import solve_triangular
from functrans._src.primitives.rules import stacking


def _diagonal(a: Value) -> Value:
    return ops.reduce_sum(ops.select(np.eye(*a.shape[-2:], dtype=bool), a, 0), [a.ndim - 2])


def _with_diagonal(a: Value, diagonal: Value) -> Value:
    return ops.select(np.eye(a.shape[-1], dtype=bool), diagonal[..., None, :], a)


def _over_upper(b: Value, upper: Value) -> Value:
    """`b @ inv(upper)`."""
    return transposed(solve_triangular(transposed(upper), transposed(b), lower=True, strong=True))


def _reduced_changes(q: Value, r: Value, da: Value) -> tuple[Value, Value]:
    """dq and dr. From a column that depends on those before it, if only to rounding, they are NaN."""
    m, k = q.shape[-2:]
    square = r[..., :k]
    pivots, sizes = _diagonal(square), ops.reduce_max(abs(square), [r.ndim - 2])
    independent = abs(pivots) > 8 * m**0.5 * float(np.finfo(r.dtype).eps) * sizes
    square = _with_diagonal(square, ops.select(independent, pivots, np.nan))

    inside = product(adjoint(q), da)
    relative = _over_upper(inside[..., :k], square)
    # The diagonal of R stays real, so Q takes up any imaginary change there.
    lower = halved_lower(relative) if r.dtype.kind == "c" else triangle(relative, lower=True, strict=True)
    turn = lower - adjoint(lower)
    dq = product(q, turn)
    if m > k:
        dq = dq + _over_upper(da - product(q, inside), square)
    return dq, triangle(inside - product(turn, r), lower=False)


def _reflections(q: Value, packed: Value, tau: Value) -> tuple[Value, Value]:
    """Y and U of the LU factorisation I - Q = YU, for a reduced Q. Y holds the reflections' vectors."""
    m, k = q.shape[-2:]
    identity = np.eye(m, k, dtype=q.dtype)
    vectors = triangle(packed[..., :k], lower=True, strict=True) + identity
    upper = solve_triangular(vectors[..., :k, :], (identity - q)[..., :k, :], lower=True, strong=True)
    # LAPACK skips the reflection of a column that needs none, and jumps there. Its tau is exactly 0.
    return vectors, _with_diagonal(upper, tau)


def _complement_change(a: Value, q: Value, dq: Value) -> Value:
    """The change of the further columns of a complete Q, which are I + (Q - I) Zᴴ for Z = Y₂ inv(Y₁)."""
    m, k = q.shape[-2:]
    vectors, upper = _reflections(q, *householder(a))

    def over_top(b: Value) -> Value:
        return adjoint(solve_triangular(adjoint(vectors[..., :k, :]), adjoint(b), lower=False, strong=True))

    z = over_top(vectors[..., k:, :])
    dz = over_top(_over_upper(product(z, dq[..., :k, :]) - dq[..., k:, :], upper))
    return product(dq, adjoint(z)) + product(q - np.eye(m, k, dtype=q.dtype), adjoint(dz))


def _qr_jvp(
    tangents: Sequence[Value], results: Sequence[Value], a: Value, *, complete: bool
) -> Sequence[Tangent] | None:
    if 0 in a.shape:
        return None
    *stack, m, n = a.shape
    k = min(m, n)
    q, r = results[0][..., :k], results[1][..., :k, :]
    dq, dr = _reduced_changes(q, r, tangents[0])
    if not complete or m == k:
        return dq, dr
    return (
        ops.concatenate([dq, _complement_change(a, q, dq)], a.ndim - 1),
        ops.concatenate([dr, ops.zeros((*stack, m - k, n), a.dtype)], a.ndim - 2),
    )


def _qr_type(a: ArrayType, *, complete: bool) -> tuple[ArrayType, ArrayType]:
    check_matrices(a)
    *stack, m, n = a.shape
    k = m if complete else min(m, n)
    return ArrayType((*stack, m, k), a.dtype), ArrayType((*stack, k, n), a.dtype)


qr = MultiPrimitive(
    "qr",
    impl=lambda a, complete: np.linalg.qr(a, "complete" if complete else "reduced"),
    type_rule=_qr_type,
    jvp=_qr_jvp,
    batch=stacking,
)


def _householder(a: Concrete) -> tuple[Concrete, Concrete]:
    packed, tau = np.linalg.qr(a, "raw")
    return packed.mT, tau


def _householder_jvp(
    tangents: Sequence[Value], results: Sequence[Value], a: Value
) -> Sequence[Tangent] | None:
    if 0 in a.shape:
        return None
    *stack, m, n = a.shape
    k = min(m, n)
    q, r = qr(a, complete=False)
    dq, dr = _reduced_changes(q, r, tangents[0])
    vectors, upper = _reflections(q, *results)
    inside = solve_triangular(vectors[..., :k, :], -dq[..., :k, :], lower=True, strong=True)
    turn = triangle(_over_upper(inside, upper), lower=True, strict=True)
    d_upper = triangle(inside - product(turn, upper), lower=False)
    d_vectors = triangle(_over_upper(-dq - product(vectors, d_upper), upper), lower=True, strict=True)
    padded_vectors = ops.concatenate([d_vectors, ops.zeros((*stack, m, n - k), a.dtype)], a.ndim - 1)
    padded_r = ops.concatenate([dr, ops.zeros((*stack, m - k, n), a.dtype)], a.ndim - 2)
    return padded_vectors + padded_r, _diagonal(d_upper)


# LAPACK's own form: R with the reflections' vectors below it, and their factors tau.
householder: MultiPrimitive = MultiPrimitive(
    "householder",
    impl=_householder,
    type_rule=lambda a: (a, ArrayType((*a.shape[:-2], min(a.shape[-2:])), a.dtype)),
    jvp=_householder_jvp,
    batch=stacking,
)
