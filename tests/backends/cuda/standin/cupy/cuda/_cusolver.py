"""cuSOLVER by SciPy's LAPACK. As in CuPy, ctypes finds its functions through this module's `__file__`."""

import ctypes

import numpy as np
from scipy.linalg import lapack

from cupy._libraries import create, destroy, export, matrices, set_stream, submit

_INVALID_VALUE = 3


def _integers(address: int, count: int) -> np.ndarray:
    return matrices(address, np.int32, count, 1, count)[0, :, 0]


def _scratch_size(handle, first, n, a, lda, size):
    ctypes.c_int.from_address(size).value = n * n


def _getrf(handle, m, n, a, lda, scratch, pivots, info):
    def work() -> None:
        (matrix,) = matrices(a, float, m, n, lda)
        matrices(scratch, float, n, n, n)[...] = np.nan
        matrix[...], rows, _integers(info, 1)[0] = lapack.dgetrf(matrix)
        _integers(pivots, min(m, n))[...] = rows + 1

    return _INVALID_VALUE if lda < m else submit(handle, work)


def _getrs(handle, way, n, count, a, lda, pivots, b, ldb, info):
    def work() -> None:
        (factors,), (x,) = matrices(a, float, n, n, lda), matrices(b, float, n, count, ldb)
        x[...], _integers(info, 1)[0] = lapack.dgetrs(factors, _integers(pivots, n) - 1, x, trans=way)

    return _INVALID_VALUE if min(lda, ldb) < n else submit(handle, work)


def _potrf(handle, is_upper, n, a, lda, scratch, size, info):
    def work() -> None:
        (matrix,) = matrices(a, float, n, n, lda)
        matrices(scratch, float, n, n, n)[...] = np.nan
        matrix[...], _integers(info, 1)[0] = lapack.dpotrf(matrix, lower=not is_upper, clean=False)

    return _INVALID_VALUE if lda < n or size < n * n else submit(handle, work)


__file__ = export(
    {
        "cusolverDnCreate": ("p", create),
        "cusolverDnDestroy": ("p", destroy),
        "cusolverDnSetStream": ("pp", set_stream),
        "cusolverDnDgetrf_bufferSize": ("piipip", _scratch_size),
        "cusolverDnDgetrf": ("piipippp", _getrf),
        "cusolverDnDgetrs": ("piiipippip", _getrs),
        "cusolverDnDpotrf_bufferSize": ("piipip", _scratch_size),
        "cusolverDnDpotrf": ("piipipip", _potrf),
    }
)
