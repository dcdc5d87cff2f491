"""Eigenvalues, singular values, QR, and what is computed from them."""

import functools
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import cast, to_value
from functrans._src.core import Value, concretize
from functrans._src.functions.linalg_systems import RESULTS, lapack_values, matrices
from functrans._src.functions.reductions import NO_VALUE
from functrans._src.ir import INDEX
from functrans._src.primitives.linalg import least_squares, spectral, systems as linalg
from functrans._src.primitives.linalg.matrices import adjoint, any_in_batch, hermitian_from_lower, transposed
from functrans._src.primitives.linalg.qr import householder, qr as qr_p
from functrans._src.usercode import user_line
from functrans.errors import ConcretizationError, FunctransValueError, LinAlgError, unsupported

_FLOAT = np.dtype(float)


def _triangle(uplo: str) -> str:
    if uplo.upper() not in ("L", "U"):
        raise FunctransValueError(f"UPLO must be 'L' or 'U', not {uplo!r} (at {user_line()}).")
    return "lower" if uplo.upper() == "L" else "upper"


@implements(np.linalg.eigh)
def eigh(a: Array, UPLO: str = "L") -> Any:
    results = spectral.eigh(matrices(a, square=True), form=_triangle(UPLO), tolerant=False)
    return RESULTS.EighResult(*map(wrap, results))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Array, UPLO: str = "L") -> Array:
    return wrap(spectral.eigvalsh(matrices(a, square=True), form=_triangle(UPLO))[0])


def _may_hold(condition: Value) -> bool:
    """A condition that widens a result's type, as a guard. In the body of a loop it cannot be ruled out."""
    try:
        return bool(concretize(any_in_batch(condition)[0]))
    except ConcretizationError:
        return True


@functools.cache
def _eig_can_be_real() -> bool:
    """Some releases of NumPy return real arrays for a real matrix whose eigenvalues are all real."""
    return bool(np.linalg.eigvals(np.eye(1)).dtype.kind == "f")


def _real_if_possible(a: Value, values: Value, *rest: Value) -> list[Array]:
    is_real = (
        a.dtype.kind == "f"
        and _eig_can_be_real()
        and not _may_hold(ops.reduce_any(ops.imag(values) != 0, range(values.ndim)))
    )
    return [wrap(ops.real(x) if is_real else x) for x in (values, *rest)]


@implements(np.linalg.eig)
def eig(a: Array) -> Any:
    x = matrices(a, square=True)
    return RESULTS.EigResult(*_real_if_possible(x, *spectral.eig(x)))


@implements(np.linalg.eigvals)
def eigvals(a: Array) -> Array:
    x = matrices(a, square=True)
    return _real_if_possible(x, *spectral.eigvals(x))[0]


def _hermitian_svd(a: Array) -> Any:
    w, v = eigh(a)
    signs = np.copysign(1, w)
    order = np.argsort(w * signs)[..., ::-1]
    signs, w = (np.take_along_axis(x, order, -1) for x in (signs, w))
    u = np.take_along_axis(v, order[..., None, :], -1)
    return RESULTS.SVDResult(u, w * signs, wrap(adjoint(to_value(u * signs[..., None, :]))))


@implements(np.linalg.svd)
def svd(a: Array, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Any:
    if hermitian:
        return _hermitian_svd(a) if compute_uv else svdvals(hermitian_from_lower(matrices(a, square=True)))
    if not compute_uv:
        return svdvals(a)
    return RESULTS.SVDResult(*map(wrap, spectral.svd(matrices(a), full=bool(full_matrices), tolerant=False)))


@implements(np.linalg.svdvals)
def svdvals(x: Array, /) -> Array:
    return wrap(spectral.svdvals(matrices(x))[0])


@implements(np.linalg.qr)
def qr(a: Array, mode: str = "reduced") -> Any:
    if mode in ("full", "f", "economic", "e"):
        raise unsupported(f"np.linalg.qr with the deprecated `mode={mode!r}`", "Use 'reduced' or 'raw'.")
    if mode not in ("reduced", "complete", "r", "raw"):
        raise FunctransValueError(
            f"The mode of qr is 'reduced', 'complete', 'r' or 'raw', not {mode!r} (at {user_line()})."
        )
    if mode == "raw":
        packed, tau = householder(matrices(a))
        return wrap(transposed(packed)), wrap(tau)
    q, r = qr_p(matrices(a), complete=mode == "complete")
    return wrap(r) if mode == "r" else RESULTS.QRResult(wrap(q), wrap(r))


def _default_cutoff(x: Value) -> float:
    return float(np.finfo(x.dtype).eps * max(x.shape[-2:]))


@implements(np.linalg.pinv)
def pinv(a: Array, rcond: Array = None, hermitian: Any = False, *, rtol: Array = NO_VALUE) -> Array:
    x = hermitian_from_lower(matrices(a, square=True)) if hermitian else matrices(a)
    if rcond is None:
        rcond = 1e-15 if rtol is NO_VALUE else _default_cutoff(x) if rtol is None else rtol
    elif rtol is not NO_VALUE:
        raise FunctransValueError(f"pinv takes `rcond` or `rtol`, not both (at {user_line()}).")
    cutoff = cast(rcond, _FLOAT)
    stack = np.broadcast_shapes(x.shape[:-2], cutoff.shape)
    x, limit = ops.broadcast(x, (*stack, *x.shape[-2:])), ops.full(stack, x.shape[-1], INDEX)
    return wrap(least_squares.pinv(x, ops.broadcast(cutoff, stack), limit)[0])


@implements(np.linalg.lstsq)
def lstsq(a: Array, b: Array, rcond: Array = None) -> tuple[Array, Array, Array, Array]:
    a, b = lapack_values(a, b)
    if a.ndim != 2 or b.ndim not in (1, 2) or a.shape[0] != b.shape[0]:
        raise LinAlgError(
            f"lstsq cannot take the shapes {a.shape} and {b.shape} (at {user_line()}).\n"
            "It needs one matrix, and a vector or matrix with as many rows. Use vmap for a stack."
        )
    m, n = a.shape
    columns = ops.reshape(b, (m, 1)) if b.ndim == 1 else b
    cutoff = cast(_default_cutoff(a) if rcond is None else rcond, _FLOAT)
    x, rank, s = least_squares.lstsq(a, columns, cutoff)
    residuals = ops.zeros((0,), s.dtype)
    if m > n and _may_hold(rank == n):
        misfit = columns - ops.matmul(a, x)
        residuals = ops.select(rank == n, ops.reduce_sum(ops.real(ops.conj(misfit) * misfit), [0]), np.nan)
    x = ops.reshape(x, (n, *b.shape[1:]))
    return wrap(x), wrap(residuals), wrap(ops.convert(rank, np.dtype(np.intc))), wrap(s)


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Array, tol: Array = None, hermitian: Any = False, *, rtol: Array = None) -> Array:
    if tol is not None and rtol is not None:
        raise FunctransValueError(f"matrix_rank takes `tol` or `rtol`, not both (at {user_line()}).")
    x = ops.stop_gradient(to_value(A))
    if x.ndim < 2:
        return wrap(ops.convert(ops.reduce_any(x != 0, range(x.ndim)), INDEX))
    s = abs(eigvalsh(x)) if hermitian else svdvals(x)
    if tol is None:
        relative = _default_cutoff(matrices(x)) if rtol is None else wrap(to_value(rtol))
        tol = np.max(s, axis=-1, initial=0) * relative
    return np.sum(s > wrap(to_value(tol)[..., None]), axis=-1)


@implements(np.linalg.cond)
def cond(x: Array, p: Any = None) -> Array:
    a = matrices(x)
    if 0 in a.shape[-2:]:
        raise LinAlgError(f"An empty matrix has no condition number (at {user_line()}).")
    if p is None or (not isinstance(p, str) and abs(p) == 2):
        (s,) = spectral.svdvals(a)
        top, bottom = (s[..., 0], s[..., -1]) if p is None or p > 0 else (s[..., -1], s[..., 0])
        ratio = top / ops.select(bottom == 0, np.nan, bottom)
    else:
        inverse = linalg.inverse(matrices(a, square=True), strong=True)
        is_singular = ops.reduce_any(ops.isnan(inverse), [a.ndim - 2, a.ndim - 1])
        usable = ops.select(is_singular[..., None, None], 0, inverse)
        sizes = [to_value(np.linalg.matrix_norm(wrap(m), ord=p)) for m in (a, usable)]
        ratio = sizes[0] * ops.select(is_singular, np.nan, sizes[1])
    # A NaN that the matrix did not hold means that it is singular.
    has_nan = ops.reduce_any(ops.isnan(a), [a.ndim - 2, a.ndim - 1])
    return wrap(ops.select(ops.isnan(ratio) & ~has_nan, np.inf, ratio))
