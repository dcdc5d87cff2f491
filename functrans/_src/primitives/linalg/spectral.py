"""Eigenvalues, singular values and their vectors, for stacks of matrices of one LAPACK dtype.

Each has a cheaper primitive for the values alone, which gives way to the whole decomposition when it is
differentiated. That one is then `tolerant`: it raises only where the values alone would.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import MultiPrimitive, Tangent, Value
from functrans._src.ir import ArrayType, Concrete, real_dtype
from functrans._src.primitives.linalg.matrices import (
    adjoint,
    check_matrices,
    column_inner,
    entrywise_inner,
    not_finite,
    product,
    replaced_when_differentiated,
    scale_columns,
    with_identity,
)
from functrans._src.primitives.linalg.perturbation import (
    change_of,
    eigenpair_changes,
    exact_ties,
    first_order_only,
    keeping_real,
    resolution,
    with_ties_marked,
)
from functrans._src.primitives.rules import stacking


def _sparing(
    decompose: Callable[[Concrete], Sequence[Concrete]],
    values: Callable[[Concrete], Concrete],
    a: Concrete,
    broken: Concrete,
) -> Sequence[Concrete]:
    """The decomposition, where each `broken` member has NaN for vectors and whatever NumPy gives for values."""
    if not broken.any():
        return decompose(a)
    parts = decompose(with_identity(a, broken))
    for part in parts:
        part[broken] = values(a[broken]) if part.ndim < a.ndim else np.nan
    return parts


def _value_changes(vectors: Value, image: Value, tied: Value) -> Value:
    return ops.real(column_inner(first_order_only(vectors, tied)[0], image))


# Hermitian matrices. `form` is the triangle that is read, "lower" or "upper".


def _eigvalsh(a: Concrete, *, form: str) -> Concrete:
    return np.linalg.eigvalsh(a, "L" if form == "lower" else "U")


def _eigh(a: Concrete, *, form: str, tolerant: bool) -> Sequence[Concrete]:
    def decompose(a: Concrete) -> Sequence[Concrete]:
        return np.linalg.eigh(a, "L" if form == "lower" else "U")

    if not tolerant or np.isfinite(a).all():
        return decompose(a)
    broken = not_finite(np.tril(a) if form == "lower" else np.triu(a))
    return _sparing(decompose, lambda a: _eigvalsh(a, form=form), a, broken)


def _eigvalsh_type(a: ArrayType, **params: Any) -> ArrayType:
    check_matrices(a, square=True)
    return ArrayType(a.shape[:-1], real_dtype(a.dtype))


def _eigh_jvp(
    tangents: Sequence[Value], results: Sequence[Value], a: Value, *, form: str, tolerant: bool
) -> Sequence[Tangent] | None:
    if 0 in a.shape:
        return None
    w, v = results
    image, tied = product(change_of(form, a, tangents[0]), v), exact_ties(w)
    dv, _ = eigenpair_changes(form, a, w, v, image)
    if a.dtype.kind == "c":  # LAPACK's reduction to a real matrix leaves this row real
        row = 0 if form == "lower" else -1
        dv = keeping_real(v, dv, v[..., row, :], dv[..., row, :])
    return with_ties_marked(tied, image, _value_changes(v, image, tied), dv)


def _eigvalsh_jvp(tangents: Sequence[Value], a: Value, *, form: str) -> tuple[Value, Tangent]:
    w, v = eigh(a, form=form, tolerant=True)
    return w, _value_changes(v, product(change_of(form, a, tangents[0]), v), exact_ties(w))


eigh = MultiPrimitive(
    "eigh",
    impl=_eigh,
    type_rule=lambda a, **params: (_eigvalsh_type(a), a),
    jvp=_eigh_jvp,
    ties=lambda varies, results, a, **params: exact_ties(results[0]),
    batch=stacking,
)
eigvalsh = replaced_when_differentiated(
    "eigvalsh", impl=_eigvalsh, type_rule=_eigvalsh_type, jvp=_eigvalsh_jvp
)

# General matrices. The results are always complex. NumPy refuses what is not finite, with or without vectors.


def _eigvals_type(a: ArrayType) -> ArrayType:
    check_matrices(a, square=True)
    return ArrayType(a.shape[:-1], np.promote_types(a.dtype, np.complex64))


def _complex(x: Concrete) -> Concrete:
    return x.astype(np.promote_types(x.dtype, np.complex64), copy=False)


def _general_changes(a: Value, da: Value, w: Value, v: Value) -> tuple[Value, Value, Value]:
    image = product(da, first_order_only(v, exact_ties(w))[0])
    return image, *eigenpair_changes("general", ops.convert(a, v.dtype), w, v, image)


def _eig_jvp(tangents: Sequence[Value], results: Sequence[Value], a: Value) -> Sequence[Tangent] | None:
    if 0 in a.shape:
        return None
    w, v = results
    image, dv, dw = _general_changes(a, tangents[0], w, v)
    # LAPACK makes each vector's largest entry real.
    largest = ops.argmax(abs(ops.real(v)) - abs(ops.imag(v)), axis=a.ndim - 2)
    chosen = ops.equal(np.arange(a.shape[-1])[:, None], largest[..., None, :])
    entries, changes = (ops.reduce_sum(ops.select(chosen, x, 0), [a.ndim - 2]) for x in (v, dv))
    return with_ties_marked(exact_ties(w), image, dw, keeping_real(v, dv, entries, changes))


def _eigvals_jvp(tangents: Sequence[Value], a: Value) -> tuple[Value, Tangent]:
    w, v = eig(a)
    return w, None if 0 in a.shape else _general_changes(a, tangents[0], w, v)[2]


eig = MultiPrimitive(
    "eig",
    impl=lambda a: [*map(_complex, np.linalg.eig(a))],
    type_rule=lambda a: (_eigvals_type(a), ArrayType(a.shape, _eigvals_type(a).dtype)),
    jvp=_eig_jvp,
    ties=lambda varies, results, a: exact_ties(results[0]),
    batch=stacking,
)
eigvals = replaced_when_differentiated(
    "eigvals", impl=lambda a: _complex(np.linalg.eigvals(a)), type_rule=_eigvals_type, jvp=_eigvals_jvp
)

# Singular values


def _svd(a: Concrete, *, full: bool, tolerant: bool) -> Sequence[Concrete]:
    if not tolerant:
        return np.linalg.svd(a, full)
    return _sparing(lambda a: np.linalg.svd(a, full), np.linalg.svdvals, a, not_finite(a))


def _svdvals_type(a: ArrayType) -> ArrayType:
    check_matrices(a)
    return ArrayType((*a.shape[:-2], min(a.shape[-2:])), real_dtype(a.dtype))


def _svd_type(a: ArrayType, *, full: bool, tolerant: bool) -> tuple[ArrayType, ...]:
    values = _svdvals_type(a)
    *stack, m, n = a.shape
    k = min(m, n)
    return (
        ArrayType((*stack, m, m if full else k), a.dtype),
        values,
        ArrayType((*stack, n if full else k, n), a.dtype),
    )


def _singular_value_changes(u: Value, s: Value, image: Value) -> tuple[Value, Value]:
    """ds, and which values are tied. A value of 0 is tied with its negative, and has the slope of abs(0)."""
    tied = exact_ties(s) | (s == 0)
    return _value_changes(ops.select((s == 0)[..., None, :], 0, u), image, tied), tied


def _right_vector_changes(a: Value, da: Value, s: Value, v: Value) -> Value:
    """dv, as for eigenvectors of aᴴa. The matrix is scaled first, so that its square cannot overflow."""
    largest = ops.stop_gradient(s[..., :1])
    factor = 1 / ops.select(largest == 0, 1, largest)
    a, da = a * factor[..., None], ops.strong_multiply(factor[..., None], da)
    return eigenpair_changes("gram", a, s * factor, v, product(change_of("gram", a, da), v))[0]


def _spare_vector_changes(spare: Value, da: Value, u: Value, reciprocals: Value, v: Value) -> Value:
    """The change of the further columns of a full U, which are vectors of the value 0."""
    if spare.shape[-1] == 1:
        return -product(scale_columns(u, reciprocals), product(adjoint(v), product(adjoint(da), spare)))
    unknown = entrywise_inner(ops.full(da.shape, np.nan, da.dtype), da)
    return ops.strong_multiply(ops.full(spare.shape, np.nan, da.dtype), unknown[..., None, None])


def _tall_svd_changes(a: Value, da: Value, every_u: Value, s: Value, v: Value) -> list[Value]:
    """ds, du and dv."""
    m, n = a.shape[-2:]
    u, image = every_u[..., :n], product(da, v)
    reciprocals = ops.select(s > resolution(s.dtype) * s[..., :1], 1 / s, np.nan)
    dv = _right_vector_changes(a, da, s, v)
    if a.dtype.kind == "c":  # LAPACK's reduction to a real matrix leaves this row real
        dv = keeping_real(v, dv, v[..., 0, :], dv[..., 0, :])
    if m > n:
        along = scale_columns(u, ops.real(column_inner(u, image)))
        du = scale_columns(image + product(a, dv) - along, reciprocals)
    else:  # without the division, so that it holds for a singular matrix too
        du = _right_vector_changes(adjoint(a), adjoint(da), s, u)
        if a.dtype.kind == "c":
            turn = ops.strong_multiply(reciprocals, column_inner(u, image)) + column_inner(v, dv)
            du = du + scale_columns(1j * u, ops.imag(turn))
    if every_u.shape[-1] > n:
        du = ops.concatenate([du, _spare_vector_changes(every_u[..., n:], da, u, reciprocals, v)], a.ndim - 1)
    ds, tied = _singular_value_changes(u, s, image)
    return with_ties_marked(tied, image, ds, du, dv)


def _svd_jvp(
    tangents: Sequence[Value], results: Sequence[Value], a: Value, *, full: bool, tolerant: bool
) -> Sequence[Tangent] | None:
    if 0 in a.shape:
        return None
    u, s, vh = results
    if a.shape[-2] >= a.shape[-1]:
        ds, du, dv = _tall_svd_changes(a, tangents[0], u, s, adjoint(vh))
    else:
        ds, dv, du = _tall_svd_changes(adjoint(a), adjoint(tangents[0]), adjoint(vh), s, u)
    return du, ds, adjoint(dv)


def _svdvals_jvp(tangents: Sequence[Value], a: Value) -> tuple[Value, Tangent]:
    u, s, vh = svd(a, full=False, tolerant=True)
    return s, _singular_value_changes(u, s, product(tangents[0], adjoint(vh)))[0]


svd = MultiPrimitive(
    "svd",
    impl=_svd,
    type_rule=_svd_type,
    jvp=_svd_jvp,
    ties=lambda varies, results, a, **params: exact_ties(results[1]) | (results[1] == 0),
    batch=stacking,
)
svdvals = replaced_when_differentiated(
    "svdvals", impl=np.linalg.svdvals, type_rule=_svdvals_type, jvp=_svdvals_jvp
)
