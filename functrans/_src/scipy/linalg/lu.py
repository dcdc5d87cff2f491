"""The LU factorisation of square matrices, with row pivoting."""

from collections.abc import Sequence

import numpy as np
import scipy.linalg

from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import to_value
from functrans._src.array.validation import invalid
from functrans._src.core import MultiPrimitive, Primitive, Tangent, Value, no_derivative
from functrans._src.ir import BOOL, ArrayType, Concrete
from functrans._src.primitives.linalg.matrices import product, square_type, transposed, triangle
from functrans._src.primitives.linalg.systems import solve_triangular
from functrans._src.primitives.rules import stacking
from functrans._src.scipy.linalg.operands import operands, solution, square
from functrans._src.scipy.linalg.systems import transformed
from functrans._src.scipy.namespace import provides
from functrans.errors import unsupported

_PIVOT = np.dtype(np.int32)


def _permutation(pivots: Concrete) -> Concrete:
    n = pivots.shape[-1]
    orders = np.empty(pivots.shape, np.intp)
    for index in np.ndindex(pivots.shape[:-1]):
        order = list(range(n))
        for row, other in enumerate(pivots[index].tolist()):
            order[row], order[other] = order[other], order[row]
        orders[index] = order
    return orders[..., None] == np.arange(n)  # type: ignore[no-any-return]


# The boolean matrix P with P·A = L·U, from LAPACK's list of row exchanges.
permutation = Primitive(
    "scipy_permutation",
    impl=_permutation,
    type_rule=lambda pivots: ArrayType((*pivots.shape, pivots.shape[-1]), BOOL),
    jvp=no_derivative,
    batch=stacking,
)


def _lu(a: Concrete) -> tuple[Concrete, Concrete]:
    factors, pivots = np.empty(a.shape, a.dtype), np.empty(a.shape[:-1], _PIVOT)
    for index in np.ndindex(a.shape[:-2]) if a.size else ():
        factors[index], pivots[index] = scipy.linalg.lu_factor(a[index], check_finite=False)
    return factors, pivots


def _lu_jvp(tangents: Sequence[Value], results: Sequence[Value], a: Value) -> list[Tangent]:
    """L⁻¹·P·dA·U⁻¹ = L⁻¹·dL + dU·U⁻¹, whose terms lie in different triangles."""
    factors, pivots = results
    moved = product(permutation(pivots), tangents[0])
    half = solve_triangular(factors, moved, lower=True, unit_diagonal=True, strong=True)
    whole = transposed(solve_triangular(transposed(factors), transposed(half), lower=True, strong=True))
    below = triangle(whole, lower=True, strict=True)
    lower = triangle(factors, lower=True, strict=True) + np.eye(a.shape[-1], dtype=a.dtype)
    # Written without the last column of `whole`, which does not exist if the last pivot is 0.
    upper = triangle(half - product(below, triangle(factors, lower=False)), lower=False)
    return [product(lower, below) + upper, None]


lu = MultiPrimitive(
    "scipy_lu",
    impl=_lu,
    type_rule=lambda a: (square_type(a), ArrayType(a.shape[:-1], _PIVOT)),
    jvp=_lu_jvp,
    batch=stacking,
)


@provides(scipy.linalg, note="square matrices")
def lu_factor(a: Array, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Array, ...]:
    (a,) = operands(a, check_finite=check_finite)
    if a.ndim > 1 and a.shape[-1] != a.shape[-2]:
        raise unsupported("scipy.linalg.lu_factor of a matrix that is not square", "Use qr.")
    return tuple(map(wrap, lu(square(a))))


@provides(scipy.linalg)
def lu_solve(
    lu_and_piv: tuple[Array, Array],
    b: Array,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    factors, b = operands(lu_and_piv[0], b, check_finite=check_finite)
    factors, swapped = transformed(square(factors), trans)
    pivots = to_value(lu_and_piv[1])
    if pivots.dtype.kind not in "iu":
        raise invalid(
            "lu_solve needs integer pivots: close over them, as a differentiated integer becomes a float"
        )
    exchange = permutation(pivots)

    def solver(x: Value) -> Value:
        x = x if swapped else product(exchange, x)
        x = solve_triangular(factors, x, lower=True, unit_diagonal=not swapped)
        x = solve_triangular(factors, x, lower=False, unit_diagonal=swapped)
        return product(transposed(exchange), x) if swapped else x

    return solution(solver, b)
