"""What cuBLAS and cuSOLVER share: a real shared library for ctypes, whose functions call back into Python."""

import ctypes
import itertools
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from cupy._build import build
from cupy._device import STREAMS, pages_at

_TYPES = {"p": (ctypes.c_void_p, "void*"), "i": (ctypes.c_int, "int"), "l": (ctypes.c_longlong, "long long")}
_STREAM_OF: dict[int, int] = {}  # by handle
_HANDLES = itertools.count(1 << 40)  # so that one that was cut to 32 bits is noticed
_KEPT: list[Any] = []
_NOT_INITIALIZED, _INTERNAL_ERROR = 1, 14


def export(functions: dict[str, tuple[str, Callable[..., int | None]]]) -> str:
    """The path of a library with these functions. In a signature, p is a pointer, i an int, and l has 64 bits."""
    lines = []
    for name, (signature, _) in functions.items():
        parameters = ", ".join(f"{_TYPES[letter][1]} a{i}" for i, letter in enumerate(signature))
        call = f"{name}_target({', '.join(f'a{i}' for i in range(len(signature)))})"
        lines.append(f"int (*{name}_target)({parameters}); int {name}({parameters}) {{ return {call}; }}")
    path = str(build("\n".join(['extern "C" {', *lines, "}"])))
    library = ctypes.CDLL(path)
    for name, (signature, function) in functions.items():
        prototype = ctypes.CFUNCTYPE(ctypes.c_int, *[_TYPES[letter][0] for letter in signature])
        _KEPT.append(prototype(_with_status(function)))
        ctypes.c_void_p.in_dll(library, f"{name}_target").value = ctypes.cast(
            _KEPT[-1], ctypes.c_void_p
        ).value
    return path


def _with_status(function: Callable[..., int | None]) -> Callable[..., int]:
    def call(handle: int, *args: Any) -> int:
        if function is not create and handle not in _STREAM_OF:
            return _NOT_INITIALIZED
        try:
            return function(handle, *args) or 0
        except Exception:  # ctypes would swallow it
            traceback.print_exc()
            return _INTERNAL_ERROR

    return call


def create(address: int) -> None:
    handle = ctypes.c_void_p.from_address(address).value = next(_HANDLES)
    _STREAM_OF[handle] = 0


def destroy(handle: int) -> None:
    del _STREAM_OF[handle]


def set_stream(handle: int, stream: int | None) -> None:
    _STREAM_OF[handle] = stream or 0


def submit(handle: int, work: Callable[[], None]) -> None:
    STREAMS[_STREAM_OF[handle]].submit(np.errstate(all="ignore")(work))


def matrices(
    address: int, dtype: Any, rows: int, columns: int, leading: int, count: int = 1, step: int = 0
) -> Any:
    """A stack of matrices in device memory, each stored by columns."""
    size = np.dtype(dtype).itemsize
    pages = pages_at(address, address + size * ((count - 1) * step + (columns - 1) * leading + rows))
    strides = (step * size, size, leading * size)
    return np.ndarray((count, rows, columns), dtype, pages.buffer, address - pages.base, strides)
