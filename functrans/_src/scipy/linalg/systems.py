"""Dense linear systems, Cholesky factors, inverses and determinants."""

from typing import Any

import numpy as np
import scipy.linalg

from functrans._src import primitives as ops
from functrans._src.array.handle import Array, wrap
from functrans._src.array.validation import invalid
from functrans._src.core import Value
from functrans._src.primitives.linalg import determinant, systems as linalg
from functrans._src.primitives.linalg.matrices import adjoint, transposed
from functrans._src.scipy.linalg.operands import hermitian, operands, solution, square
from functrans._src.scipy.namespace import provides

_SHORT_NAMES = {"gen": "general", "sym": "symmetric", "her": "hermitian", "pos": "positive definite"}


def transformed(a: Value, trans: Any) -> tuple[Value, bool]:
    """`a` as LAPACK's code `trans` asks for it, and whether its triangles have changed places."""
    if trans in (0, "N"):
        return a, False
    if trans not in (1, "T", 2, "C"):
        raise invalid(f"`trans` must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    return transposed(a) if trans in (1, "T") else adjoint(a), True


def _factor(a: Value, lower: bool) -> Value:
    return linalg.cholesky(a) if lower else transposed(linalg.cholesky(transposed(a)))


def _solve_factored(factor: Value, b: Value, lower: bool) -> Value:
    left = factor if lower else adjoint(factor)
    return linalg.solve_triangular(adjoint(left), linalg.solve_triangular(left, b, lower=True), lower=False)


def _solve_assuming(a: Value, b: Value, assume_a: str | None, lower: bool) -> Value:
    """Reads only the entries of `a` that the assumed structure leaves free."""
    offsets = np.subtract.outer(*[np.arange(a.shape[-1])] * 2) if assume_a else np.zeros(0)
    match _SHORT_NAMES.get(assume_a or "gen", assume_a):
        case "general" | "banded":
            return linalg.solve(a, b)
        case "symmetric":
            return linalg.solve(ops.select(offsets >= 0 if lower else offsets <= 0, a, transposed(a)), b)
        case "hermitian":
            return linalg.solve(hermitian(a, lower), b)
        case "positive definite":
            return _solve_factored(_factor(a, lower), b, lower)
        case "lower triangular" | "upper triangular":
            return linalg.solve_triangular(a, b, lower=assume_a == "lower triangular")
        case "diagonal":
            return linalg.solve_triangular(ops.select(offsets == 0, a, 0), b, lower=False)
        case "tridiagonal":
            return linalg.solve(ops.select(abs(offsets) <= 1, a, 0), b)
    raise invalid(f"`assume_a={assume_a!r}` is not a structure that SciPy knows")


@provides(scipy.linalg)
def solve(
    a: Array,
    b: Array,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Array:
    a, b = operands(a, b, check_finite=check_finite)
    a = square(a)
    if transposed:
        if a.dtype.kind == "c":
            raise invalid("SciPy's solve does not take `transposed=True` for complex matrices")
        mirrored: dict[Any, str] = {
            "lower triangular": "upper triangular",
            "upper triangular": "lower triangular",
        }
        a, lower, assume_a = adjoint(a), not lower, mirrored.get(assume_a, assume_a)
    return solution(lambda columns: _solve_assuming(a, columns, assume_a, lower), b)


@provides(scipy.linalg)
def solve_triangular(
    a: Array,
    b: Array,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    a, b = operands(a, b, check_finite=check_finite)
    a, swapped = transformed(square(a), trans)
    return solution(
        lambda columns: linalg.solve_triangular(
            a, columns, lower=bool(lower) != swapped, unit_diagonal=unit_diagonal
        ),
        b,
    )


@provides(scipy.linalg)
def cholesky(a: Array, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    (a,) = operands(a, check_finite=check_finite)
    return wrap(_factor(square(a), lower))


@provides(scipy.linalg)
def cho_factor(
    a: Array, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    """The other triangle is as the installed SciPy leaves it: the entries of `a`, or from 1.18 on, zeros."""
    a = square(*operands(a, check_finite=check_finite))
    if scipy.linalg.cho_factor(np.eye(2) + 1, lower)[0].all():
        below = np.tri(a.shape[-1], dtype=bool)
        return wrap(ops.select(below if lower else below.T, _factor(a, lower), a)), lower
    return wrap(_factor(a, lower)), lower


@provides(scipy.linalg)
def cho_solve(
    c_and_lower: tuple[Array, bool], b: Array, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    c, lower = c_and_lower
    if np.any(lower) != np.all(lower):  # SciPy gives a flag for each member of a stack
        raise invalid("cho_solve needs the same `lower` for each member of a traced stack")
    c, b = operands(c, b, check_finite=check_finite)
    return solution(lambda columns: _solve_factored(square(c), columns, bool(np.all(lower))), b)


@provides(scipy.linalg)
def inv(
    a: Array,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
) -> Array:
    a = square(*operands(a, check_finite=check_finite))
    if assume_a is None:
        return wrap(linalg.inverse(a, strong=False))
    return wrap(_solve_assuming(a, np.eye(a.shape[-1], dtype=a.dtype), assume_a, lower))


@provides(scipy.linalg)
def det(a: Array, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    a = square(*operands(a, check_finite=check_finite))
    return wrap(determinant.det(ops.convert(a, np.promote_types(a.dtype, float))))
