"""LU factors of a plain matrix, shared by its solves, its inverse and its determinant.

NumPy factorises anew for each of these, and a derivative needs several. The factors of the last two
matrices are kept for as long as those live, each with a copy that shows whether the matrix has changed.
Factors as residuals would not do: uncompiled, a solve and a determinant of one matrix are separate operations,
and each would factorise it.
"""

import ctypes
import functools
import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from functrans._src.core import BoundedCache
from functrans._src.ir import ArrayType, Concrete
from functrans._src.primitives.linalg.lapack import lapack

# Smaller matrices are factorised faster than they are looked up, and larger ones hold too much memory.
_SIZES = range(64, 2049)


def is_shareable(a: ArrayType) -> bool:
    """NumPy works in float64 whatever it is given, so only then are the results the same."""
    return len(a.shape) == 2 and a.shape[0] in _SIZES and a.dtype == np.float64 and lapack() is not None


@functools.cache
def _routine(name: str, pointers: int, letters: int) -> tuple[Callable[..., None], type]:
    library = lapack()
    assert library is not None
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * pointers, *[ctypes.c_size_t] * letters)
    return prototype(library.addresses[name]), np.ctypeslib.as_ctypes_type(library.integer)


def _call(name: str, *arguments: Concrete | int | bytes) -> None:
    """Fortran takes everything by address, then a status, then the length of each string."""
    letters = [len(x) for x in arguments if isinstance(x, bytes)]
    routine, integer = _routine(name, len(arguments) + 1, len(letters))
    addresses = [
        ctypes.byref(integer(x)) if isinstance(x, int) else x if isinstance(x, bytes) else x.ctypes.data
        for x in (*arguments, 0)
    ]
    routine(*addresses, *letters)


class Factors(NamedTuple):
    lu: Concrete  # in Fortran order
    pivots: Concrete

    def solve(self, b: Concrete, *, transposed: bool = False) -> Concrete:
        return self._solve_in_place(np.array(b, order="F"), transposed)

    def inverse(self) -> Concrete:
        return self._solve_in_place(np.eye(len(self.lu), order="F"), False)

    def _solve_in_place(self, x: Concrete, transposed: bool) -> Concrete:
        n, columns = x.shape
        _call("dgetrs", b"T" if transposed else b"N", n, columns, self.lu, n, self.pivots, x, n)
        return x

    def slogdet(self) -> tuple[np.float64, np.float64]:
        diagonal = self.lu.diagonal()
        flips = np.count_nonzero((self.pivots != np.arange(1, len(diagonal) + 1)) ^ (diagonal < 0))
        return np.float64(-1 if flips % 2 else 1), np.log(abs(diagonal)).sum()


class _Known(NamedTuple):
    bits: Concrete
    factors: Factors | None
    watcher: object  # a weak reference to the matrix's buffer, which drops this entry


_KNOWN: BoundedCache[int, _Known] = BoundedCache(2)  # by the id of the buffer


def factors_of(a: Concrete) -> Factors | None:
    """The factors, or None if a pivot is 0 or not finite. NumPy then knows what to return or raise."""
    buffer = a.base if isinstance(a.base, np.ndarray) else a
    key, bits = id(buffer), a.view(np.uint64)
    known = _KNOWN.get(key)
    if known is None or not np.array_equal(known.bits, bits):
        library, n = lapack(), len(a)
        assert library is not None
        factors = Factors(np.array(a, order="F"), np.empty(n, library.integer))
        _call("dgetrf", n, n, factors.lu, n, factors.pivots)
        diagonal = factors.lu.diagonal()
        is_regular = diagonal.all() and np.isfinite(diagonal).all()
        watcher = weakref.ref(buffer, functools.partial(_KNOWN.pop, key))
        _KNOWN.pop(key, None)
        known = _KNOWN.remember(key, _Known(bits.copy(), factors if is_regular else None, watcher))
    return known.factors
