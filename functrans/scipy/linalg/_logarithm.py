"""The matrix logarithm. Its derivatives use no eigenvectors, so they are right at the identity."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg

from functrans.core import Linear, Primitive, Tangent, Value
from functrans.errors import FunctransTypeError
from functrans.numpy._handle import Array, wrap
from functrans.primitives.matrices import adjoint, square_type, stacking, total
from functrans.scipy._namespace import provides
from functrans.scipy.linalg._operands import each, operands, real_like, square


def _widened(a: Any) -> Any:
    """A copy in double precision, by which SciPy judges its result whatever the dtype."""
    return a.astype(np.promote_types(a.dtype, float))


def _logm(a: Any) -> Any:
    return real_like(a, scipy.linalg.logm(_widened(a)), "logm") if np.isfinite(a).all() else np.nan


def _logm_derivative(a: Any, *directions: Any) -> Any:
    """Each direction E doubles the matrix to [[A, E], [0, A]], and the corner of its logarithm differentiates."""
    sizes = [np.abs(e).max() for e in directions]
    if not all(sizes):
        return 0
    if not (np.isfinite(a).all() and np.isfinite(sizes).all() and np.linalg.slogdet(a).sign):
        return np.nan
    # Every block is scaled to about 1, which only adds a constant to the logarithm.
    n, scale = len(a), np.abs(a).max()
    doubled = _widened(a) / scale
    for e, size in zip(directions, sizes, strict=True):
        doubled = np.kron(np.eye(2), doubled) + np.kron(
            np.eye(2 * len(doubled) // n, k=len(doubled) // n), e / size
        )
    corner = real_like(a, scipy.linalg.logm(doubled), "logm")[:n, -n:]
    return corner * np.prod(np.divide(sizes, scale))


def _jvp(tangents: Sequence[Tangent], y: Value, a: Value, *directions: Value) -> Tangent:
    da, *moves = tangents
    terms = [
        logm_p(a, *directions[:i], e, *directions[i + 1 :]) for i, e in enumerate(moves) if e is not None
    ]
    return total(None if da is None else logm_p(a, *directions, da), *terms)


def _transpose(ct: Value, *matrices: Any) -> list[Tangent]:
    unknown = [isinstance(x, Linear) for x in matrices]
    if unknown[0] or sum(unknown) > 1:
        raise FunctransTypeError("A derivative of logm is linear only in one direction at a time.")
    # The matrix itself is not conjugated: that would move a negative eigenvalue across the branch cut.
    result = adjoint(logm_p(*[x for x in matrices if not isinstance(x, Linear)], adjoint(ct)))
    return [result if flag else None for flag in unknown]


# log(A), differentiated once along each further operand.
logm_p: Primitive = Primitive(
    "scipy_logm",
    impl=lambda a, *directions: each(_logm_derivative if directions else _logm, a, *directions),
    type_rule=square_type,
    jvp=_jvp,
    transpose=_transpose,
    batch=stacking("scipy_logm"),
)


@provides(scipy.linalg, note="a real matrix must have a real logarithm")
def logm(A: Array) -> Array:
    return wrap(logm_p(square(*operands(A, check_finite=False))))
