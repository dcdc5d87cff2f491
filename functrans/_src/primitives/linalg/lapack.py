"""Finding the routines of the LAPACK that NumPy itself uses, so that no second thread pool appears."""

import ctypes
import functools
import importlib
from typing import Any, NamedTuple

import numpy as np

from functrans._src.ir import DType

_SYMBOLS = {
    True: ("scipy_{}_64_", "{}_64_", "{}$NEWLAPACK$ILP64"),
    False: ("scipy_{}_", "{}_"),
}  # by 64-bit integers


class Lapack(NamedTuple):
    integer: DType
    addresses: dict[str, int]


@functools.cache
def _module() -> Any:
    try:
        return importlib.import_module("numpy.linalg._umath_linalg")
    except ImportError:
        return None


def gufunc(name: str) -> np.ufunc | None:
    """The generalised ufunc behind one of numpy.linalg's functions."""
    return getattr(_module(), name, None)


def _factorises(found: Lapack) -> bool:
    matrix, size = np.array([[2.0, 4.0], [1.0, 6.0]]), np.array([2, 0], found.integer)
    pivots, info = np.zeros(4, found.integer), np.ones(2, found.integer)
    getrf = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 6)(found.addresses["dgetrf"])
    getrf(*[x.ctypes.data for x in (size, size, matrix, size, pivots, info)])
    return (matrix.tolist(), pivots.tolist(), info[0]) == ([[4, 0.5], [6, -2]], [2, 2, 0, 0], 0)


@functools.cache
def lapack() -> Lapack | None:
    """The LU routines, if they can be found and give the right answer to a small question."""
    names = ("dgetrf", "dgetrs")
    try:
        library, is_wide = ctypes.CDLL(_module().__file__), bool(_module()._ilp64)
    except (AttributeError, OSError):
        return None
    for pattern in _SYMBOLS[is_wide]:
        if all(hasattr(library, pattern.format(name)) for name in names):
            addresses = {
                name: ctypes.cast(library[pattern.format(name)], ctypes.c_void_p).value or 0 for name in names
            }
            found = Lapack(np.dtype(np.int64 if is_wide else np.int32), addresses)
            return found if _factorises(found) else None
    return None
