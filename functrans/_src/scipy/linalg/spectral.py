"""Decompositions and norms, as NumPy's with SciPy's arguments and conventions."""

import operator
from typing import Any

import numpy as np
import scipy.linalg

from functrans._src import primitives as ops
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import asarray, to_value, without_derivative
from functrans._src.array.validation import invalid
from functrans._src.core import Value
from functrans._src.primitives.linalg.matrices import adjoint
from functrans._src.primitives.linalg.systems import cholesky, solve_triangular
from functrans._src.scipy.linalg.operands import common_stack, hermitian, operands, square
from functrans._src.scipy.namespace import provides
from functrans.errors import unsupported


def _standard_form(a: Value, factor: Value, type: int) -> Value:
    """The matrix with the eigenvalues of a generalised problem, given the Cholesky factor of its `b`."""
    if type == 1:
        return solve_triangular(factor, adjoint(solve_triangular(factor, a, lower=True)), lower=True)
    return ops.matmul(adjoint(factor), ops.matmul(a, factor))


@provides(scipy.linalg, note="without `subset_by_value`; the vectors have the signs of `driver='evd'`")
def eigh(
    a: Array,
    b: Array = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Any:
    if subset_by_value is not None:
        raise unsupported("scipy.linalg.eigh with `subset_by_value=`", "Use subset_by_index, or a mask.")
    problem = common_stack(*map(square, operands(*[a] if b is None else [a, b], check_finite=check_finite)))
    matrix, n = problem[0], problem[0].shape[-1]
    subset = None if subset_by_index is None else tuple(map(operator.index, subset_by_index))
    if type not in (1, 2, 3) or problem[-1].shape != matrix.shape:
        raise invalid("eigh needs matrices of one size, and a `type` of 1, 2 or 3")
    if subset is not None and not 0 <= subset[0] <= subset[1] < n:
        raise invalid(f"`subset_by_index={subset}` is not a range of the {n} eigenvalues")
    chosen = slice(None) if subset is None else slice(subset[0], subset[1] + 1)
    if b is not None:
        factor = cholesky(hermitian(problem[1], lower))
        matrix = _standard_form(hermitian(matrix, lower), factor, type)
    if eigvals_only:
        return wrap(to_value(np.linalg.eigvalsh(asarray(matrix), "L" if lower else "U"))[..., chosen])
    values, vectors = (
        to_value(x)[..., chosen] for x in np.linalg.eigh(asarray(matrix), "L" if lower else "U")
    )
    if b is not None:
        vectors = factor @ vectors if type == 3 else solve_triangular(adjoint(factor), vectors, lower=False)
    return wrap(values), wrap(vectors)


@provides(scipy.linalg, note="without `subset_by_value`")
def eigvalsh(a: Array, b: Array = None, **options: Any) -> Array:
    return eigh(a, b, eigvals_only=True, **options)


def _matrix(a: Array, check_finite: bool) -> Array:
    return asarray(*operands(a, check_finite=check_finite))


@provides(scipy.linalg)
def norm(
    a: Array, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Array:
    operands(a, check_finite=check_finite)
    a = asarray(a)
    if (
        a.ndim != 1
        or not a.size
        or ord not in (None, 2)
        or axis is not None
        or keepdims
        or a.dtype.char not in "fdFD"
    ):
        return np.linalg.norm(a, ord, axis, keepdims)
    largest = np.max(abs(without_derivative(a)))  # SciPy scales a vector, whose squares may leave the range
    unit = np.where((largest > 0) & np.isfinite(largest), largest, 1)[()]
    return unit * np.linalg.norm(a / unit)


@provides(scipy.linalg, note="with the default `lapack_driver`")
def svd(
    a: Array,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    if not compute_uv:
        return svdvals(a, check_finite=check_finite)
    if lapack_driver != "gesdd":
        raise unsupported(
            f"scipy.linalg.svd with `lapack_driver={lapack_driver!r}`", "Leave that keyword out."
        )
    return tuple(np.linalg.svd(_matrix(a, check_finite), full_matrices))


@provides(scipy.linalg)
def svdvals(a: Array, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return np.linalg.svdvals(_matrix(a, check_finite))


@provides(scipy.linalg, note="the modes 'full' and 'economic', without pivoting")
def qr(
    a: Array,
    overwrite_a: bool = False,
    lwork: int | None = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> Any:
    if pivoting or mode not in ("full", "economic"):
        raise unsupported(
            f"scipy.linalg.qr with `mode={mode!r}, pivoting={pivoting}`", "Use mode='economic'."
        )
    return tuple(np.linalg.qr(_matrix(a, check_finite), "complete" if mode == "full" else "reduced"))


@provides(scipy.linalg, note="without `atol`")
def pinv(a: Array, *, rtol: Array = None, return_rank: bool = False, check_finite: bool = True) -> Any:
    a = _matrix(a, check_finite)
    inverse = np.linalg.pinv(a, rtol=rtol)
    return (inverse, np.linalg.matrix_rank(a, rtol=rtol)) if return_rank else inverse


@provides(scipy.linalg, note="without `b` or `homogeneous_eigvals`")
def eigvals(a: Array, *, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    matrix = wrap(square(*operands(a, check_finite=check_finite)))
    return np.linalg.eigvals(asarray(matrix)).astype(np.promote_types(matrix.dtype, np.complex64))


@provides(scipy.linalg, note="without `b` or `left`")
def eig(a: Array, *, check_finite: bool = True) -> tuple[Array, Array]:
    values, vectors = np.linalg.eig(asarray(wrap(square(*operands(a, check_finite=check_finite)))))
    return values.astype(np.promote_types(values.dtype, np.complex64)), vectors


@provides(scipy.linalg, note="without `atol`")
def pinvh(
    a: Array, *, rtol: Array = None, lower: bool = True, return_rank: bool = False, check_finite: bool = True
) -> Any:
    matrix = hermitian(square(*operands(a, check_finite=check_finite)), lower)
    return pinv(wrap(matrix), rtol=rtol, return_rank=return_rank, check_finite=False)
