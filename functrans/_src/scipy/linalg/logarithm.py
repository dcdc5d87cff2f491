"""The matrix logarithm. Its derivatives use no eigenvectors, so they are right at the identity."""

from typing import Any

import numpy as np
import scipy.linalg

from functrans._src.array.handle import Array, wrap
from functrans._src.scipy.linalg.directional import matrix_function
from functrans._src.scipy.linalg.operands import operands, real_like, square
from functrans._src.scipy.namespace import provides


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


logm_p = matrix_function("logm", _logm, _logm_derivative)


@provides(scipy.linalg, note="a real matrix must have a real logarithm")
def logm(A: Array) -> Array:
    return wrap(logm_p(square(*operands(A, check_finite=False))))
