"""What the primitives on stacks of matrices share. The last two axes are the matrix."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import JointPrimitive, Value
from functrans._src.ir import ArrayType, Concrete, Rule, Shaped, SharedRule
from functrans._src.usercode import user_line
from functrans.errors import LinAlgError


def check_matrices(a: Shaped, *, square: bool = False) -> None:
    if len(a.shape) < 2 or (square and a.shape[-1] != a.shape[-2]):
        kind = "square matrix" if square else "matrix"
        raise LinAlgError(
            f"An array of shape {a.shape} is not a {kind} or a stack of them (at {user_line()}).\n"
            "The last two axes must be the rows and the columns."
        )


def square_type(a: ArrayType, *rest: ArrayType, **params: Any) -> ArrayType:
    check_matrices(a, square=True)
    return a


@SharedRule
def _stacking_jointly(
    primitive: JointPrimitive, batched: Sequence[bool], *operands: Value, **params: Any
) -> tuple[Sequence[Value], tuple[bool]]:
    return primitive(*ops.batch_all(batched, operands), **params), (True,)


def replaced_when_differentiated(name: str, *, impl: Rule, type_rule: Rule, jvp: Rule) -> JointPrimitive:
    """A primitive with one result, which its rule `jvp(tangents, *operands)` computes anew, with the tangent."""
    return JointPrimitive(
        name,
        impl=lambda *operands, **params: [impl(*operands, **params)],
        type_rule=lambda *types, **params: [type_rule(*types, **params)],
        jvp=lambda *args, **params: [[x] for x in jvp(*args, **params)],
        batch=_stacking_jointly,
    )


# Whether a bool is true in any member of every enclosing vmap. It decides a type that they all must share.
any_in_batch: JointPrimitive = JointPrimitive(
    "any_in_batch",
    impl=lambda flag: [np.bool_(flag)],
    type_rule=lambda flag: [flag],
    jvp=lambda tangents, flag: (any_in_batch(flag), [None]),
    batch=lambda batched, flags: (any_in_batch(ops.reduce_any(flags, [0])), (False,)),
)


def transposed(a: Value) -> Value:
    return ops.moveaxis(a, -1, -2)


def adjoint(a: Value) -> Value:
    return transposed(ops.conj(a))


def product(*factors: Value) -> Value:
    """The matrix product of the chain rule, from left to right."""
    return functools.reduce(lambda a, b: ops.matmul(a, b, strong=True), factors)


def entrywise_inner(a: Value, b: Value, axes: Sequence[int] = (-2, -1)) -> Value:
    """The sum of the strong products of entries, with no conjugate."""
    return ops.reduce_sum(ops.strong_multiply(a, b), [axis % a.ndim for axis in axes])


def column_inner(a: Value, b: Value) -> Value:
    """The inner product of each column of `a` with the same column of `b`."""
    return entrywise_inner(ops.conj(a), b, [-2])


def scale_columns(a: Value, factors: Value) -> Value:
    return ops.strong_multiply(a, factors[..., None, :])


def triangle(a: Value, *, lower: bool, strict: bool = False) -> Value:
    rows, columns = a.shape[-2:]
    mask = np.tri(rows, columns, -strict, bool) if lower else ~np.tri(rows, columns, strict - 1, bool)
    return ops.select(mask, a, 0)


def hermitian_from_lower(a: Value) -> Value:
    """The matrix that LAPACK sees: the lower triangle mirrored, with a real diagonal."""
    mirrored = ops.select(np.tri(a.shape[-1], dtype=bool), a, adjoint(a))
    return (
        ops.select(np.eye(a.shape[-1], dtype=bool), ops.real(a), mirrored)
        if a.dtype.kind == "c"
        else mirrored
    )


def halved_lower(a: Value) -> Value:
    """The lower triangle with half of the diagonal, which with its adjoint sums to a Hermitian `a`."""
    n = a.shape[-1]
    return ops.strong_multiply((np.tri(n) - np.eye(n) / 2).astype(a.dtype), a)


def with_identity(a: Concrete, members: Concrete) -> Concrete:
    """A plain stack with the identity in place of the flagged members, which LAPACK would refuse."""
    return np.where(members[..., None, None], np.eye(*a.shape[-2:], dtype=a.dtype), a)


def not_finite(a: Concrete) -> Concrete:
    """Which members of a plain stack hold an infinity or a NaN."""
    return np.logical_not(np.isfinite(a).all((-2, -1)))
