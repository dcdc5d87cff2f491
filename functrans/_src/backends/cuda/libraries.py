"""cuBLAS and cuSOLVER through ctypes, because CuPy's own wrappers refuse to run while a stream is captured.

Opening CuPy's extension module finds the symbols of exactly the library that CuPy is linked to.
"""

import ctypes
import functools
import os
import weakref
from collections.abc import Callable, Sequence

import cupy
import numpy as np

from functrans.errors import DeviceError, FunctransImportError

# The parameters after the handle: p is a pointer, i an int, and l has 64 bits. Without these, ctypes would
# cut every pointer to 32 bits.
_SIGNATURES = {
    "cublasCreate_v2": "",
    "cublasDestroy_v2": "",
    "cublasSetStream_v2": "p",
    "cublasSetWorkspace_v2": "pl",
    "cublasSgemmStridedBatched": "iiiiippilpilppili",
    "cublasDgemmStridedBatched": "iiiiippilpilppili",
    "cublasDtrsm_v2": "iiiiiippipi",
    "cusolverDnCreate": "",
    "cusolverDnDestroy": "",
    "cusolverDnSetStream": "p",
    "cusolverDnDgetrf_bufferSize": "iipip",
    "cusolverDnDgetrf": "iipippp",
    "cusolverDnDgetrs": "iiipippip",
    "cusolverDnDpotrf_bufferSize": "iipip",
    "cusolverDnDpotrf": "iipipip",
}
_TYPES: dict[str, type[ctypes.c_void_p | ctypes.c_int | ctypes.c_longlong]] = {
    "p": ctypes.c_void_p,
    "i": ctypes.c_int,
    "l": ctypes.c_longlong,
}
_WORKSPACE_BYTES = 32 * 2**20  # NVIDIA's advice for the H100

PLAIN, TRANSPOSED = 0, 1
LOWER, UPPER = 0, 1
RIGHT = 1
# The addresses of 0 and 1 on the host, by dtype. cuBLAS reads its factors there during the call.
_FACTORS = {char: np.array([0, 1], char) for char in "fd"}
ZERO = {char: pair.ctypes.data for char, pair in _FACTORS.items()}
ONE = {char: pair[1:].ctypes.data for char, pair in _FACTORS.items()}


def missing_library(error: Exception) -> FunctransImportError:
    return FunctransImportError(
        f"CuPy cannot load one of CUDA's libraries: {error}\n"
        'Run `pip install "cupy-cuda13x[ctk]"`, which brings NVRTC, cuBLAS and cuSOLVER.'
    )


@functools.cache
def _function(name: str) -> Callable[..., int]:
    try:
        module = cupy.cuda.cublas if name.startswith("cublas") else cupy.cuda.cusolver
        function = ctypes.CDLL(module.__file__)[name]
    except (AttributeError, ImportError, OSError, RuntimeError) as error:
        raise missing_library(error) from error
    function.argtypes = [_TYPES[letter] for letter in "p" + _SIGNATURES[name]]
    return function


def _call(name: str, *args: object) -> None:
    if status := _function(name)(*args):
        raise DeviceError(
            f"{name} failed with status {status}.\nThe usual cause is too little free memory on the GPU: drop CuPy "
            "arrays that you no longer need, and call cupy.get_default_memory_pool().free_all_blocks()."
        )


def _destroy(is_blas: bool, handle: ctypes.c_void_p, process: int) -> None:
    if os.getpid() == process:
        _function("cublasDestroy_v2" if is_blas else "cusolverDnDestroy")(handle)


class Libraries:
    """The handles for the work of one stream. Each is made when it is first needed, which takes a while."""

    def __init__(self) -> None:
        self._handles: dict[bool, ctypes.c_void_p] = {}
        self._streams: dict[bool, int] = {}
        self._workspace: cupy.ndarray = None

    def prepare(self, name: str) -> ctypes.c_void_p:
        """The handle for this routine. The first call must come before a capture."""
        is_blas = name.startswith("cublas")
        if is_blas not in self._handles:
            _call(
                "cublasCreate_v2" if is_blas else "cusolverDnCreate",
                ctypes.byref(handle := ctypes.c_void_p()),
            )
            weakref.finalize(self, _destroy, is_blas, handle, os.getpid()).atexit = False
            if is_blas:
                self._workspace = cupy.empty(_WORKSPACE_BYTES, "u1")
            self._handles[is_blas] = handle
        return self._handles[is_blas]

    def call(self, name: str, args: Sequence[int], stream: cupy.cuda.Stream) -> None:
        is_blas, handle = name.startswith("cublas"), self.prepare(name)
        if self._streams.get(is_blas) != stream.ptr:
            _call("cublasSetStream_v2" if is_blas else "cusolverDnSetStream", handle, stream.ptr)
            if is_blas:  # setting the stream has made it forget the workspace
                _call("cublasSetWorkspace_v2", handle, self._workspace.data.ptr, _WORKSPACE_BYTES)
            self._streams[is_blas] = stream.ptr
        _call(name, handle, *args)

    def scratch_size(self, name: str, *args: int) -> int:
        """How many entries of scratch a cuSOLVER routine needs."""
        _call(f"{name}_bufferSize", self.prepare(name), *args, ctypes.byref(size := ctypes.c_int()))
        return max(size.value, 1)
