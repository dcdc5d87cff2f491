"""cuBLAS by NumPy. As in CuPy, ctypes finds its functions through this module's `__file__`."""

import ctypes
import functools
from typing import Any

import numpy as np
from scipy.linalg import blas

from cupy._libraries import create, destroy, export, matrices, set_stream, submit

_INVALID_VALUE = 7


def _factor(address: int, dtype: Any) -> float:
    """It is read from the host during the call, and so is frozen in a graph."""
    return (ctypes.c_float if dtype == np.float32 else ctypes.c_double).from_address(address).value


def _gemm(dtype, handle, a_way, b_way, m, n, k, alpha, *operands):
    a, lda, a_step, b, ldb, b_step, beta, c, ldc, c_step, count = operands
    a_shape, b_shape = ((k, m) if a_way else (m, k)), ((n, k) if b_way else (k, n))
    if min(m, n, k, count) < 0 or lda < a_shape[0] or ldb < b_shape[0] or ldc < m:
        return _INVALID_VALUE
    alpha, beta = _factor(alpha, dtype), _factor(beta, dtype)

    def work() -> None:
        left = matrices(a, dtype, *a_shape, lda, count, a_step)
        right = matrices(b, dtype, *b_shape, ldb, count, b_step)
        result = matrices(c, dtype, m, n, ldc, count, c_step)
        product = alpha * ((left.mT if a_way else left) @ (right.mT if b_way else right))
        result[...] = product + beta * result if beta else product

    return submit(handle, work)


def _trsm(handle, is_right, is_upper, way, is_unit, m, n, alpha, a, lda, b, ldb):
    size = n if is_right else m
    if min(m, n) < 0 or lda < size or ldb < m:
        return _INVALID_VALUE
    alpha = _factor(alpha, np.float64)

    def work() -> None:
        (matrix,), (x,) = matrices(a, float, size, size, lda), matrices(b, float, m, n, ldb)
        x[...] = blas.dtrsm(alpha, matrix, x, side=is_right, lower=not is_upper, trans_a=way, diag=is_unit)

    return submit(handle, work)


__file__ = export(
    {
        "cublasCreate_v2": ("p", create),
        "cublasDestroy_v2": ("p", destroy),
        "cublasSetStream_v2": ("pp", set_stream),
        "cublasSetWorkspace_v2": (
            "ppl",
            lambda handle, address, size: _INVALID_VALUE if address % 256 else 0,
        ),
        "cublasSgemmStridedBatched": ("piiiiippilpilppili", functools.partial(_gemm, np.float32)),
        "cublasDgemmStridedBatched": ("piiiiippilpilppili", functools.partial(_gemm, np.float64)),
        "cublasDtrsm_v2": ("piiiiiippipi", _trsm),
    }
)
