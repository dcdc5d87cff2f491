"""How simple eigenpairs move with their matrix, and how repeated ones turn into NaN.

An eigenpair (w, v) of H changes by the solution of the bordered system

    (w - H) dv + v dw = dH v,    vᴴ dv = 0.

Each pair has a system of its own, so a repeated value never spoils a simple one, at any order.
The param `form` says what H is: the "general" matrix `a`, the Hermitian one in its "lower" or "upper"
triangle, or the "gram" matrix aᴴa, whose values are then given by their roots.
"""

from collections.abc import Sequence

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import Linear, MultiPrimitive, Tangent, Value, known
from functrans._src.ir import Concrete, DType
from functrans._src.primitives.linalg.matrices import (
    adjoint,
    column_inner,
    entrywise_inner,
    hermitian_from_lower,
    product,
    replaced_when_differentiated,
    scale_columns,
)
from functrans._src.primitives.linalg.systems import inverse_or_nan, solve_p
from functrans._src.primitives.rules import stacking
from functrans._src.primitives.tangents import linear, total


def resolution(dtype: DType) -> float:
    """Values closer than this, relative to the largest, count as repeated: dividing by their gap gives noise."""
    return max(16 * float(np.finfo(dtype).eps), 2.0**-40)


def change_of(form: str, a: Value, da: Value) -> Value:
    """dH."""
    if form == "gram":
        half = product(adjoint(a), da)
        return half + adjoint(half)
    return da if form == "general" else hermitian_from_lower(da if form == "lower" else adjoint(da))


def _solve_each(a: Concrete, w: Concrete, v: Concrete, y: Concrete, c: Concrete, adjoined: bool) -> Concrete:
    """One bordered system as it stands, for a matrix whose eigenvectors are no basis."""
    system = np.block([[w * np.eye(len(a), dtype=a.dtype) - a, v[:, None]], [v.conj(), np.zeros(1, a.dtype)]])
    right = np.append(y, c)[:, None]
    return solve_p.impl(system.conj().T if adjoined else system, right, structure="general", strong=True)[  # type: ignore[no-any-return]
        :, 0
    ]


def _bordered(
    a: Concrete, w: Concrete, v: Concrete, y: Concrete, c: Concrete, *, form: str, adjoined: bool
) -> tuple[Concrete, Concrete]:
    with np.errstate(all="ignore"):
        left = inverse_or_nan(v) if form == "general" else v.conj().mT
        gaps = w[..., None, :] - w[..., None]
        blur = abs(w).max(-1)[..., None, None]
        if form == "general":  # how far rounding the entries of `a` can move each value
            spread = np.nan_to_num(((abs(left) @ abs(a)) * abs(v).mT).sum(-1), posinf=np.inf)
            blur = blur + np.minimum(spread[..., None], spread[..., None, :])
        close = ~(abs(gaps) > resolution(v.dtype) * blur)
        repeated = close.sum(-2) > 1
        weights = np.where(
            close, 0, 1 / (gaps * (w[..., None, :] + w[..., None]) if form == "gram" else gaps)
        )

        if adjoined:
            mu = (v.conj() * y).sum(-2)
            inside = weights.conj() * (v.conj().mT @ (y - v * mu[..., None, :]))
            z = left.conj().mT @ inside + left.conj().mT * c[..., None, :]
        else:
            inside = left @ y
            mu = inside.diagonal(0, -2, -1).copy()
            z = v @ (weights * inside)
            z += v * (c - (v.conj() * z).sum(-2))[..., None, :]

        moved, bordering = y.any(-2), c != 0
        undefined = repeated & moved
        if form == "general":
            defective = repeated & ~(np.linalg.norm(left, axis=-1) < np.finfo(v.dtype).eps ** (-1 / 3))
            for *member, i in np.argwhere(defective.any(-1)[..., None] & ~repeated & (moved | bordering)):
                column, entry = (*member, slice(None), i), (*member, i)
                solution = _solve_each(a[tuple(member)], w[entry], v[column], y[column], c[entry], adjoined)
                z[column], mu[entry] = solution[:-1], solution[-1]
            if adjoined:
                undefined |= defective & bordering
            else:
                mu[defective] = _nan(mu.dtype)
        z = np.where(undefined[..., None, :], _nan(z.dtype), z)
        used = moved | bordering  # zeros are strong
        return np.where(used[..., None, :], z, 0), np.where(used, mu, 0)


def _nan(dtype: DType) -> Concrete:
    return ops.full((), complex(np.nan, np.nan) if dtype.kind == "c" else np.nan, dtype)


def _bordered_jvp(
    tangents: Sequence[Tangent], results: Sequence[Value], *operands: Value, form: str, adjoined: bool
) -> Sequence[Tangent] | None:
    (da, dw, dv, dy, dc), (z, mu), (a, w, v, y, c) = tangents, results, operands
    if da is not None:
        change = change_of(form, a, da)
        dy = total(dy, product(adjoint(change) if adjoined else change, z))
    if dw is not None:
        dw = ops.strong_multiply(2 * w, dw) if form == "gram" else dw
        dy = total(dy, scale_columns(-z, ops.conj(dw) if adjoined else dw))
    if dv is not None:
        dy, dc = total(dy, scale_columns(dv, -mu)), total(dc, column_inner(dv, -z))
    return bordered(a, w, v, ops.instantiate(dy, y), ops.instantiate(dc, c), form=form, adjoined=adjoined)


def _bordered_transpose(
    cts: Sequence[Tangent], *operands: Value | Linear, form: str, adjoined: bool
) -> list[Tangent]:
    right = map(ops.instantiate, cts, operands[3:])
    adjoined = form == "general" and not adjoined
    return [None, None, None, *bordered(*map(known, operands[:3]), *right, form=form, adjoined=adjoined)]


# For `a` with values `w` and unit vectors `v`: z and mu with (w - H) z + v mu = y and vᴴz = c, column by
# column, or the solution of the `adjoined` systems. A column of a repeated value is NaN unless `y` is 0 there.
bordered: MultiPrimitive = MultiPrimitive(
    "bordered_solve",
    impl=_bordered,
    type_rule=lambda a, w, v, y, c, **params: (y, c),
    jvp=_bordered_jvp,
    transpose=_bordered_transpose,
    strong=True,
    batch=stacking,
)


def eigenpair_changes(form: str, a: Value, w: Value, v: Value, image: Value) -> tuple[Value, Value]:
    """dv and dw, from the `image` dH v."""
    dv, dw = bordered(a, w, v, image, ops.zeros(w.shape, v.dtype), form=form, adjoined=False)
    return dv, dw


def keeping_real(v: Value, dv: Value, entries: Value, changes: Value) -> Value:
    """`dv` with the turn of phase that keeps one real entry of each vector real.

    Where that entry is nearly 0 the turn is so fast that it would drown what does not depend on the phase.
    """
    size = ops.real(entries)
    usable = abs(size) > float(np.finfo(v.dtype).eps) ** (1 / 3)
    turn = ops.strong_multiply(ops.select(usable, -1 / ops.select(usable, size, 1), 0), ops.imag(changes))
    return dv + scale_columns(1j * v, turn)


# Strong zeros could hide the NaN of a repeated value's vectors: `(v * f(w)) @ v.T` multiplies it by f(w),
# and a second derivative of f(w) by f'(w), either of which may be 0. For values that differ at all, one of
# those factors is not 0. For exact ties, the two primitives below put the NaN into the values' change too.
# What remains is a cotangent of exactly 0 for the tied values and their vectors, which counts as masking them.


def exact_ties(w: Value) -> Value:
    equal = (w[..., None, :] == w[..., None]) & ~np.eye(w.shape[-1], dtype=bool)
    return ops.reduce_any(equal, [w.ndim])


# The vectors `v`. Under a further derivative, the `tied` columns are NaN.
first_order_only = replaced_when_differentiated(
    "first_order_only",
    impl=lambda v, tied: v.copy(),
    type_rule=ops.same_type,
    jvp=lambda tangents, v, tied: (v + ops.select(tied[..., None, :], _nan(v.dtype), 0), tangents[0]),
)


def _beside_vectors_transpose(cts: Sequence[Tangent], *operands: Value | Linear) -> list[Tangent]:
    return [None if all(ct is None for ct in cts[1:]) else cts[0], *cts]


# (poison, dw, *dv) -> (dw + poison, *dv), for a poison of 0 or NaN. Reverse mode sees when no vector is used,
# and then leaves the poison out.
beside_vectors = MultiPrimitive(
    "beside_vectors",
    impl=lambda poison, dw, *dv: [dw + poison, *[x.copy() for x in dv]],
    type_rule=lambda poison, *types: types,
    jvp=linear,
    transpose=_beside_vectors_transpose,
    batch=stacking,
)


def with_ties_marked(tied: Value, image: Value, dw: Value, *dv: Value) -> list[Value]:
    """The changes of values and vectors. The `tied` values get NaN unless their columns of `image` are all 0."""
    marks = entrywise_inner(image, ops.select(tied, _nan(image.dtype), 0)[..., None, :])
    return list(beside_vectors(ops.select(tied, ops.convert(marks, dw.dtype)[..., None], 0), dw, *dv))
