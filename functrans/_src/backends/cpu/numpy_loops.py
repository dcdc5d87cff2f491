"""NumPy's own inner loops, matmul's included, as functions that machine code can call.

The interface is one that NumPy calls experimental, so it is tried out on first use. If it misbehaves, the
operations that would need it go through Python instead.
"""

import ctypes
import functools
from typing import Any, NamedTuple

import numpy as np

from functrans._src.ir import DType

_CAPSULE_NAME = b"numpy_1.24_ufunc_call_info"
_POINTER = ctypes.c_void_p


class _CallInfo(ctypes.Structure):
    _fields_ = (
        ("loop", _POINTER),
        ("context", _POINTER),
        ("data", _POINTER),
        ("needs_python", ctypes.c_bool),
    )


class UfuncLoop(NamedTuple):
    """Called as `function(context, pointers, dimensions, strides, data)`, without the GIL."""

    function: int
    context: int
    data: int
    owner: object  # keeps the three alive


def _look_up(ufunc: Any, dtypes: tuple[DType, ...]) -> UfuncLoop | None:
    try:
        found, capsule = ufunc._resolve_dtypes_and_context(dtypes)
        ufunc._get_strided_loop(capsule)
        unwrap = ctypes.PYFUNCTYPE(_POINTER, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        info = _CallInfo.from_address(unwrap(capsule, _CAPSULE_NAME))
    except (AttributeError, TypeError, ValueError):
        return None
    is_usable = found == dtypes and not info.needs_python
    return UfuncLoop(info.loop, info.context, info.data or 0, capsule) if is_usable else None


@functools.cache
def _works() -> bool:
    a, b, product = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(3, 4), np.zeros((2, 4))
    loop = _look_up(np.matmul, (a.dtype,) * 3)
    if loop is None:
        return False
    pointers = np.array([x.ctypes.data for x in (a, b, product)], np.uintp)
    sizes, strides = (
        np.array([1, 2, 3, 4], np.intp),
        np.array([0, 0, 0, *a.strides, *b.strides, *product.strides], np.intp),
    )
    call = ctypes.CFUNCTYPE(ctypes.c_int, *[_POINTER] * 5)(loop.function)
    status = call(loop.context, pointers.ctypes.data, sizes.ctypes.data, strides.ctypes.data, loop.data)
    return bool(status == 0 and np.array_equal(product, a @ b))


@functools.cache
def numpy_loop(ufunc: np.ufunc, dtypes: tuple[DType, ...]) -> UfuncLoop | None:
    """The loop for these dtypes of the operands and the result, if it can be called natively."""
    if ufunc is np.power and dtypes[0].kind != "f":
        return None  # it raises a Python error for a negative exponent
    return _look_up(ufunc, dtypes) if _works() else None
