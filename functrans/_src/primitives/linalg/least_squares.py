"""Pseudoinverses and least squares, for stacks of matrices of one LAPACK dtype.

Both drop the singular values below a cutoff, however large that is. The derivative is that of the truncated
matrix `a - a @ Z`, where Z projects on the dropped right vectors. Z depends on no single vector, so values
that are repeated on either side of the cutoff do no harm.
"""

from collections.abc import Sequence

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import Linear, MultiPrimitive, Primitive, Tangent, Value, known
from functrans._src.ir import INDEX, ArrayType, Concrete, Degree, Degrees, Shaped, real_dtype
from functrans._src.primitives.linalg.matrices import adjoint, check_matrices, not_finite, product, transposed
from functrans._src.primitives.linalg.perturbation import change_of
from functrans._src.primitives.linalg.spectral import svdvals
from functrans._src.primitives.rules import stacking
from functrans._src.primitives.tangents import total


def _split_spectrum(a: Concrete, rank: Concrete) -> tuple[Concrete, Concrete, Concrete]:
    """The singular values and right vectors of tall matrices, and which are dropped."""
    _, s, vh = np.linalg.svd(np.where(not_finite(a)[..., None, None], 0, a), full_matrices=False)
    return s, vh.conj().mT, np.arange(a.shape[-1]) >= rank[..., None]


def _gram_type(a: ArrayType, rank: ArrayType, *rest: ArrayType) -> ArrayType:
    return ArrayType((*a.shape[:-2], a.shape[-1], a.shape[-1]), a.dtype)


def _null_projector(a: Concrete, rank: Concrete) -> Concrete:
    if (rank == a.shape[-1]).all():
        return np.zeros((*a.shape[:-2], a.shape[-1], a.shape[-1]), a.dtype)
    _, v, dropped = _split_spectrum(a, rank)
    return (v * dropped[..., None, :]) @ v.conj().mT  # type: ignore[no-any-return]


def _rescaled(a: Value, da: Value) -> tuple[Value, Value, Value]:
    """A factor that brings the matrix near 1, where its square cannot overflow; and both times that factor."""
    largest = ops.reduce_max(abs(ops.stop_gradient(a)), [a.ndim - 2, a.ndim - 1], keepdims=True)
    factor = 1 / ops.select(largest == 0, 1, largest)
    return factor, a * factor, ops.strong_multiply(factor, da)


def _projector_change(a: Value, da: Value, rank: Value) -> Value:
    return -across_cutoff(a, rank, change_of("gram", a, da))


# Z for a tall matrix, of which `rank` values are kept.
null_projector = Primitive(
    "null_projector",
    impl=_null_projector,
    type_rule=_gram_type,
    jvp=lambda tangents, z, a, rank: _projector_change(a, tangents[0], rank),
    batch=stacking,
)


def _across_cutoff(a: Concrete, rank: Concrete, c: Concrete) -> Concrete:
    result = np.zeros(c.shape, c.dtype)
    needed = (rank > 0) & (rank < a.shape[-1]) & c.any((-2, -1))
    if needed.any():
        s, v, dropped = _split_spectrum(a[needed], np.asarray(rank)[needed])
        gaps = abs(s[..., None] - s[..., None, :])
        with np.errstate(all="ignore"):
            gaps = np.where(gaps > np.finfo(s.dtype).eps * s[..., :1, None], gaps, np.nan)
            crossing = dropped[..., None] != dropped[..., None, :]
            weights = np.where(crossing, 1 / (gaps * (s[..., None] + s[..., None, :])), 0)
            result[needed] = v @ (weights * (v.conj().mT @ c[needed] @ v)) @ v.conj().mT
    return result


def _commutator(a: Value, b: Value) -> Value:
    return product(a, b) - product(b, a)


def _across_cutoff_jvp(tangents: Sequence[Tangent], x: Value, a: Value, rank: Value, c: Value) -> Tangent:
    """From the equations that define X, for G = aᴴa: [G, X] = [C, Z] and ZX + XZ = X."""
    da, _, dc = tangents
    if da is None:
        return across_cutoff(a, rank, ops.instantiate(dc, c))
    z, dz = null_projector(a, rank), _projector_change(a, da, rank)
    rest = _commutator(c, dz) - _commutator(change_of("gram", a, da), x)
    within = product(dz, x) + product(x, dz)
    return (
        across_cutoff(a, rank, ops.instantiate(total(dc, _commutator(rest, z)), c))
        + within
        - 2 * product(z, within)
    )


def _across_cutoff_transpose(
    ct: Value, a: Value | Linear, rank: Value | Linear, c: Value | Linear
) -> list[Tangent]:
    return [None, None, across_cutoff(known(a), known(rank), ct)]


# In the basis of the right vectors of `a`: the entries of `c` between a kept and a dropped vector, each
# divided by the gap of the two squared values. At full rank it is 0, and costs nothing.
across_cutoff: Primitive = Primitive(
    "across_cutoff",
    impl=_across_cutoff,
    type_rule=_gram_type,
    jvp=_across_cutoff_jvp,
    transpose=_across_cutoff_transpose,
    batch=stacking,
)


def _pinv(a: Concrete, cutoff: Concrete, limit: Concrete) -> tuple[Concrete, Concrete]:
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    kept = (s > cutoff[..., None] * s[..., :1]) & (np.arange(s.shape[-1]) < limit[..., None])
    reciprocals = np.divide(1, s, out=np.zeros_like(s), where=kept)
    return (vh.conj().mT * reciprocals[..., None, :]) @ u.conj().mT, kept.sum(-1, INDEX)


def _pinv_type(a: ArrayType, cutoff: ArrayType, limit: ArrayType) -> tuple[ArrayType, ArrayType]:
    check_matrices(a)
    *stack, m, n = a.shape
    return ArrayType((*stack, n, m), a.dtype), ArrayType(tuple(stack), INDEX)


def _tall_pinv_change(a: Value, da: Value, p: Value, rank: Value) -> Value:
    factor, a, da = _rescaled(a, da)
    p, dz = p / factor, _projector_change(a, da, rank)
    truncated = adjoint(da - product(a, dz))
    outside = truncated - product(truncated, a, p)
    change = product(p, product(adjoint(p), outside)) - product(product(p, da) + dz, p)
    return ops.strong_multiply(factor, change)


def _pinv_jvp(
    tangents: Sequence[Tangent], results: Sequence[Value], a: Value, *cutoffs: Value
) -> Sequence[Tangent] | None:
    (p, rank), da = results, tangents[0]
    if da is None or 0 in a.shape:
        return None
    if a.shape[-2] >= a.shape[-1]:
        return _tall_pinv_change(a, da, p, rank), None
    return transposed(_tall_pinv_change(transposed(a), transposed(da), transposed(p), rank)), None


# The pseudoinverse and its rank: at most `limit` values are kept, those above `cutoff` times the largest.
# Both have the shape of the stack.
pinv = MultiPrimitive("pinv", impl=_pinv, type_rule=_pinv_type, jvp=_pinv_jvp, batch=stacking)


def _lstsq_type(a: Shaped, b: Shaped, cutoff: Shaped) -> tuple[ArrayType, ...]:
    *stack, m, n = a.shape
    values = ArrayType((*stack, min(m, n)), real_dtype(a.dtype))
    return ArrayType((*stack, n, b.shape[-1]), a.dtype), ArrayType(tuple(stack), INDEX), values


def _lstsq(a: Concrete, b: Concrete, cutoff: Concrete) -> tuple[Concrete, Concrete, Concrete]:
    x, rank, s = (np.empty(*t) for t in _lstsq_type(a, b, cutoff))
    for i in np.ndindex(rank.shape):
        x[i], _, rank[i], s[i] = np.linalg.lstsq(a[i], b[i], float(cutoff[i]))
    return x, rank[()], s


def _solution_change(a: Value, da: Value, b: Value, x: Value, p: Value, rank: Value) -> Value:
    """dP @ b, from products with the few columns of `b`."""
    factor, a, da = _rescaled(a, da)
    b, p = b * factor, p / factor
    if a.shape[-2] >= a.shape[-1]:
        dz, residual = _projector_change(a, da, rank), b - product(a, x)
        pull = product(adjoint(da), residual) - product(dz, product(adjoint(a), residual))
        return product(p, product(adjoint(p), pull) - product(da, x)) - product(dz, x)
    dz, dual = _projector_change(adjoint(a), adjoint(da), rank), product(adjoint(p), x)
    pull = product(adjoint(da), dual) - product(adjoint(a), product(dz, dual))
    return pull - product(p, product(a, pull) + product(da, x) + product(dz, b))


def _lstsq_jvp(
    tangents: Sequence[Tangent], results: Sequence[Value], a: Value, b: Value, cutoff: Value
) -> Sequence[Tangent] | None:
    (da, db, _), (x, rank, _) = tangents, results
    if (da is None and db is None) or 0 in a.shape:
        return None
    p, _ = pinv(a, ops.zeros(cutoff.shape, cutoff.dtype), rank)
    through_b = None if db is None else product(p, db)
    if da is None:
        return through_b, None, None
    _, (ds,) = svdvals.jvp([da], a)
    return total(through_b, _solution_change(a, da, b, x, p, rank)), None, ds


def _lstsq_linearity(given: Degrees) -> Degrees | None:
    """The rank and the singular values come from the matrix alone."""
    in_b_alone = given == (Degree.CONSTANT, Degree.LINEAR, Degree.CONSTANT)
    return (Degree.LINEAR, Degree.CONSTANT, Degree.CONSTANT) if in_b_alone else None


# The solution, the rank and the singular values, for `b` of shape (*stack, m, k).
lstsq = MultiPrimitive(
    "lstsq",
    impl=_lstsq,
    type_rule=_lstsq_type,
    jvp=_lstsq_jvp,
    batch=stacking,
    linearity=_lstsq_linearity,
)
