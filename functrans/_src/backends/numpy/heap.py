"""Keeping freed temporaries in the process, so that the next call does not fault their pages in again."""

import ctypes
import functools
import sys
from collections.abc import Iterable

from functrans._src.ir import ArrayType

_FIRST_THRESHOLD = 128 * 1024
_LAST_THRESHOLD = 32 * 1024 * 1024


def expect_arrays(types: Iterable[ArrayType]) -> None:
    """Prepare the allocator for arrays of these types to be made and freed many times."""
    if sys.platform == "linux" and any(t.nbytes >= _FIRST_THRESHOLD for t in types):
        _raise_thresholds()


@functools.cache
def _raise_thresholds() -> None:
    """glibc returns free memory to the system beyond twice the largest block that it has seen freed.

    A backward pass frees far more than that, and taking it back can cost twice the arithmetic. Freeing one
    untouched block does what any large array would: up to 64 MiB then stay. The user's own settings still win.
    """
    library = ctypes.CDLL(None)
    if hasattr(library, "gnu_get_libc_version"):
        library.malloc.restype = ctypes.c_void_p
        library.free(ctypes.c_void_p(library.malloc(ctypes.c_size_t(_LAST_THRESHOLD - 64 * 1024))))
