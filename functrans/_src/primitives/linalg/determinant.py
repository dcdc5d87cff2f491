"""Determinants, whose derivatives of every order are right at singular matrices too."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import Linear, MultiPrimitive, Primitive, Tangent, Value, known
from functrans._src.ir import ArrayType, Concrete, real_dtype
from functrans._src.primitives.linalg.lu import factors_of, is_shareable
from functrans._src.primitives.linalg.matrices import (
    check_matrices,
    entrywise_inner,
    not_finite,
    square_type,
    transposed,
    with_identity,
)
from functrans._src.primitives.linalg.systems import inverse, inverse_or_nan
from functrans._src.primitives.pointwise import OUT_OF_RANGE
from functrans._src.primitives.rules import stacking
from functrans._src.primitives.tangents import total
from functrans.errors import FunctransTypeError

# The factor by which the formula with the inverse may magnify rounding errors before the SVD takes over.
_MAX_LOSS = 1e3


def _adjugate_at_identity(directions: Sequence[Concrete]) -> Concrete:
    """The mixed derivative of the adjugate at the identity, along one or more directions.

    It follows from `m @ adj(m) == det(m) * I` and Jacobi's formula, for one subset of them after another.
    """
    identity = np.eye(directions[0].shape[-1])
    mixed: dict[tuple[int, ...], Concrete] = {}
    for size in range(1, len(directions) + 1):
        for subset in itertools.combinations(range(len(directions)), size):
            terms = [
                directions[j] @ mixed[tuple(i for i in subset if i != j)] if size > 1 else directions[j]
                for j in subset
            ]
            mixed[subset] = np.trace(terms[0], 0, -2, -1)[..., None, None] * identity - sum(terms)
    return mixed[tuple(range(len(directions)))]


def _adjugate_by_inverse(a: Concrete, directions: Sequence[Concrete]) -> tuple[Concrete, Concrete]:
    """The derivative of `det(a) * inv(a)`, and for which members it is accurate.

    Without directions, the errors of the two factors cancel, however ill conditioned `a` is.
    """
    determinant, inverted = np.linalg.det(a), inverse_or_nan(a)
    accurate = abs(determinant) >= np.finfo(float).tiny
    if directions:
        condition = abs(a).max((-2, -1)) * abs(inverted).max((-2, -1))
        accurate &= condition ** len(directions) <= _MAX_LOSS
        inverted = _adjugate_at_identity([inverted @ e for e in directions]) @ inverted
    adjugate = determinant[..., None, None] * inverted
    return adjugate, accurate & ~not_finite(adjugate)


def _adjugate_by_svd(a: Concrete, directions: Sequence[Concrete]) -> Concrete:
    """The same for any rank, from the diagonal matrix of singular values.

    With k directions, only the k smallest values make the formula with the inverse cancel. Shifted
    together by z, they give a polynomial of degree k, which at 0 is its mean over k + 1 points on a circle.
    The next value is the circle's scale, and drops out of the formula, so it may be 0 too.
    """
    u, s, vh = np.linalg.svd(a)
    uh, v = u.conj().mT, vh.conj().mT
    k = len(directions)
    large, pivot, small = np.split(s, [s.shape[-1] - k - 1, s.shape[-1] - k], axis=-1)
    reciprocals = np.concatenate([np.where(large > 0, pivot / large, 1), np.ones_like(pivot)], -1)
    rotated = [uh @ e @ v for e in directions]
    mean: Any = 0
    for z in 2 * np.exp(2j * np.pi * np.arange(k + 1) / (k + 1)):
        shifted = np.where(pivot > 0, small / pivot, 0) + z
        diagonal = np.concatenate([reciprocals, 1 / shifted], -1)
        inner = (
            _adjugate_at_identity([diagonal[..., None] * e for e in rotated]) if k else np.eye(s.shape[-1])
        )
        mean += inner * diagonal[..., None, :] * shifted.prod(-1)[..., None, None] / (k + 1)
    size = np.linalg.slogdet(u @ vh).sign * np.exp(np.log(large).sum(-1))
    return size[..., None, None] * (v @ (mean if a.dtype.kind == "c" else mean.real) @ uh)  # type: ignore[no-any-return]


def _cofactors(a: Concrete, *directions: Concrete) -> Concrete:
    wide, *along = (x.astype(np.promote_types(a.dtype, float), copy=False) for x in (a, *directions))
    with np.errstate(all="ignore"):
        adjugate, accurate = _adjugate_by_inverse(wide, along)
        if not accurate.all():
            hard = wide[~accurate]
            broken = not_finite(hard)
            careful = _adjugate_by_svd(with_identity(hard, broken), [e[~accurate] for e in along])
            careful[broken] = np.nan
            adjugate[~accurate] = careful
            for e in along:  # zeros are strong
                adjugate[~e.any((-2, -1))] = 0
        return adjugate.mT.astype(a.dtype, order="C")


def _cofactors_jvp(tangents: Sequence[Tangent], y: Value, a: Value, *directions: Value) -> Tangent:
    da, *changes = tangents
    return total(
        cofactors(a, *directions, da) if da is not None and len(directions) + 1 < a.shape[-1] else None,
        *[
            cofactors(a, *directions[:i], d, *directions[i + 1 :])
            for i, d in enumerate(changes)
            if d is not None
        ],
    )


def _cofactors_transpose(ct: Value, *operands: Value | Linear) -> list[Tangent]:
    """Derivatives of the determinant are symmetric, so the cotangent takes the place of the direction."""
    flags = [isinstance(x, Linear) for x in operands]
    if flags[0] or sum(flags) > 1:
        raise FunctransTypeError("Cofactors are linear in one direction at a time, so this has no transpose.")
    result = cofactors(*[ct if flag else ops.conj(known(x)) for x, flag in zip(operands, flags, strict=True)])
    return [result if flag else None for flag in flags]


# The matrix of cofactors of the first operand, differentiated along the others: fewer than it has rows.
cofactors: Primitive = Primitive(
    "cofactors",
    impl=_cofactors,
    type_rule=square_type,
    jvp=_cofactors_jvp,
    transpose=_cofactors_transpose,
    limits=OUT_OF_RANGE,
    batch=stacking,
)


def _det_slope(a: Value) -> Value:
    """The cofactors. Those of a small matrix are written out, which is exact and can be fused."""
    n = a.shape[-1]
    if n < 2:
        return ops.full(a.shape, 1, a.dtype)
    if n == 2:
        return ops.strong_multiply(np.array([[1, -1], [-1, 1]], a.dtype), a[..., ::-1, ::-1])
    if n > 3:
        return cofactors(a)
    rows = ops.concatenate([a[..., 1:, :], a[..., :2, :]], a.ndim - 2)
    cycled = ops.concatenate([rows[..., 1:], rows[..., :2]], a.ndim - 1)
    falling = ops.strong_multiply(cycled[..., :3, :3], cycled[..., 1:, 1:])
    return falling - ops.strong_multiply(cycled[..., :3, 1:], cycled[..., 1:, :3])


def _det_type(a: ArrayType) -> ArrayType:
    check_matrices(a, square=True)
    return ArrayType(a.shape[:-2], a.dtype)


det = Primitive(
    "det",
    impl=np.linalg.det,
    type_rule=_det_type,
    jvp=lambda tangents, y, a: entrywise_inner(_det_slope(a), tangents[0]),
    limits=OUT_OF_RANGE,
    batch=stacking,
)


def _slogdet_jvp(tangents: Sequence[Value], results: Sequence[Value], a: Value) -> list[Tangent]:
    change = entrywise_inner(transposed(inverse(a, strong=True)), tangents[0])
    turn = ops.strong_multiply(1j * results[0], ops.imag(change)) if a.dtype.kind == "c" else None
    return [turn, ops.real(change)]


def _slogdet_by_factors(a: Concrete) -> tuple[np.float64, np.float64]:
    factors = factors_of(a)
    return np.linalg.slogdet(a) if factors is None else factors.slogdet()


slogdet = MultiPrimitive(
    "slogdet",
    impl=np.linalg.slogdet,
    specialize=lambda a: _slogdet_by_factors if is_shareable(a) else np.linalg.slogdet,
    type_rule=lambda a: (_det_type(a), ArrayType(a.shape[:-2], real_dtype(a.dtype))),
    jvp=_slogdet_jvp,
    batch=stacking,
)
