"""Functions of matrices, and Sylvester's equation. No rule uses eigenvectors, so eigenvalues may repeat."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg

from functrans._src import primitives as ops
from functrans._src.array.handle import Array, wrap
from functrans._src.array.validation import invalid
from functrans._src.core import Linear, Primitive, Tangent, Value, known
from functrans._src.ir import ArrayType
from functrans._src.primitives.linalg.matrices import adjoint, check_matrices, product, square_type
from functrans._src.primitives.rules import stacking
from functrans._src.primitives.tangents import total
from functrans._src.scipy.linalg.directional import matrix_function
from functrans._src.scipy.linalg.operands import common_stack, each, operands, real_like, square
from functrans._src.scipy.namespace import provides


def _by_schur_forms(a: Any, b: Any, q: Any) -> tuple[Any, bool]:
    """Bartels and Stewart's method, and whether the equation is singular, which SciPy's does not tell."""
    left, u = scipy.linalg.schur(a, check_finite=False)
    right, v = (left, u) if np.array_equal(a, b) else scipy.linalg.schur(b, check_finite=False)
    (trsyl,) = scipy.linalg.get_lapack_funcs(("trsyl",), (q,))
    scaled, scale, status = trsyl(left, right, u.conj().T @ q @ v)
    return u @ (scaled / scale) @ v.conj().T, status != 0


def _sylvester(a: Any, b: Any, q: Any) -> Any:
    if not q.any():
        return 0
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        return np.nan
    solution, is_singular = _by_schur_forms(a, b, q)
    if not is_singular:
        return solution
    # LAPACK has replaced a zero divisor by a tiny one. That is harmless only if it divided a zero.
    (left, u), (right, v) = scipy.linalg.schur(a, "complex"), scipy.linalg.schur(b, "complex")
    divisors = np.abs(np.add.outer(left.diagonal(), right.diagonal()))
    lost = divisors <= 4 * np.finfo(q.dtype).eps * max(np.abs(left).max(), np.abs(right).max())
    return solution if lost.any() and not (u.conj().T @ solution @ v)[lost].any() else np.nan


def _sylvester_type(a: ArrayType, b: ArrayType, q: ArrayType) -> ArrayType:
    if q.shape != (*square_type(a).shape[:-1], square_type(b).shape[-1]):
        raise invalid(f"Sylvester's equation cannot have the shapes {a.shape}, {b.shape} and {q.shape}")
    return q


def _sylvester_jvp(tangents: Sequence[Tangent], x: Value, a: Value, b: Value, q: Value) -> Tangent:
    da, db, dq = tangents
    left, right = None if da is None else product(da, -x), None if db is None else product(-x, db)
    return sylvester(a, b, ops.instantiate(total(dq, left, right), q))


def _sylvester_transpose(ct: Value, a: Value | Linear, b: Value | Linear, q: Linear) -> tuple[Tangent, ...]:
    return None, None, sylvester(adjoint(known(a)), adjoint(known(b)), ct)


# X with A·X + X·B = Q.
sylvester: Primitive = Primitive(
    "scipy_sylvester",
    impl=lambda a, b, q: each(_sylvester, a, b, q),
    type_rule=_sylvester_type,
    jvp=_sylvester_jvp,
    transpose=_sylvester_transpose,
    batch=stacking,
)


def _sqrtm(a: Any) -> Any:
    # SciPy 1.13 refuses a read-only triangular matrix.
    return real_like(a, scipy.linalg.sqrtm(a.copy()), "sqrtm") if np.isfinite(a).all() else np.nan


sqrtm_p = Primitive(
    "scipy_sqrtm",
    impl=lambda a: each(_sqrtm, a),
    type_rule=square_type,
    jvp=lambda tangents, root, a: sylvester(root, root, tangents[0]),
    batch=stacking,
)


def _expm_derivative(a: Any, *directions: Any) -> Any:
    """Each direction E but the last doubles the matrix to [[A, E], [0, A]], whose corner differentiates."""
    sizes = [np.abs(e).max() for e in directions]
    if not all(sizes):
        return 0
    if not (np.isfinite(a).all() and np.isfinite(sizes).all()):
        return np.nan
    n, units = len(a), [e / size for e, size in zip(directions, sizes, strict=True)]
    for unit in units[:-1]:
        a = np.block([[a, np.kron(np.eye(len(a) // n), unit)], [np.zeros_like(a), a]])
    last = np.kron(np.eye(len(a) // n), units[-1])
    return scipy.linalg.expm_frechet(a, last, compute_expm=False, check_finite=False)[:n, -n:] * np.prod(
        sizes
    )


expm_p = matrix_function("expm", scipy.linalg.expm, _expm_derivative)


@provides(scipy.linalg)
def expm(A: Array) -> Array:
    return wrap(expm_p(square(*operands(A, check_finite=False))))


@provides(scipy.linalg, note="a real matrix must have a real root")
def sqrtm(A: Array) -> Array:
    return wrap(sqrtm_p(square(*operands(A, check_finite=False))))


@provides(scipy.linalg)
def solve_sylvester(a: Array, b: Array, q: Array) -> Array:
    a, b, q = operands(a, b, q, check_finite=True)
    check_matrices(q)
    return wrap(sylvester(*common_stack(square(a), square(b), q)))


@provides(scipy.linalg)
def solve_continuous_lyapunov(a: Array, q: Array) -> Array:
    a, q = common_stack(*map(square, operands(a, q, check_finite=True)))
    return wrap(sylvester(a, adjoint(a), q))


@provides(scipy.linalg)
def coshm(A: Array) -> Array:
    a = square(*operands(A, check_finite=False))
    return wrap((expm_p(a) + expm_p(-a)) / 2)


@provides(scipy.linalg)
def sinhm(A: Array) -> Array:
    a = square(*operands(A, check_finite=False))
    return wrap((expm_p(a) - expm_p(-a)) / 2)


@provides(scipy.linalg)
def cosm(A: Array) -> Array:
    a = square(*operands(A, check_finite=False))
    return coshm(1j * a) if a.dtype.kind == "c" else wrap(ops.real(expm_p(1j * a)))


@provides(scipy.linalg)
def sinm(A: Array) -> Array:
    a = square(*operands(A, check_finite=False))
    return -1j * sinhm(1j * a) if a.dtype.kind == "c" else wrap(ops.imag(expm_p(1j * a)))
