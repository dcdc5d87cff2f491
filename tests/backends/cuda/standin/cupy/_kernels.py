"""Compiling CUDA C for the CPU, and launching it within a GPU's limits."""

import ctypes
import functools
import json
import math
import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cupy._array import ndarray
from cupy._build import HERE, BuildError, build
from cupy._device import (
    STATISTICS,
    CUDADriverError,
    CUDARuntimeError,
    Device,
    Stream,
    get_current_stream,
    initialise,
)

_MAX_PARAMETER_BYTES = 32764
_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_SLOT = 16  # bytes for each argument
_KERNEL = re.compile(r'extern "C" __global__ void (?:__launch_bounds__\((\d+)\) )?(\w+)\s*\(([^)]*)\)')
_CONVERSION = re.compile(r'asm\("cvt(?:\.rn)?\.(f16|f32)\.f\d+ %0, %1;" : "=\w"\((\w+)\) : "\w"\((\w+)\)\);')
_OPTION = re.compile(r"--?(?:(arch|std|fmad|ftz)=(\S+)|minimal)")
_FAILURES = {
    1: "cudaErrorIllegalAddress: an illegal memory access was encountered",
    2: "cudaErrorLaunchFailure: some threads wait at a barrier that others never reach",
}


_FIRST_BUILD = threading.Lock()


@functools.cache
def _threads_path() -> Path:
    with (
        _FIRST_BUILD
    ):  # threads that compile at once must all link to one copy, which holds the launch's state
        return build((HERE / "threads.cpp").read_text(), "-O2", "-U_FORTIFY_SOURCE")


@functools.cache
def _launcher() -> Any:
    launch = ctypes.PyDLL(_threads_path()).standin_launch  # it keeps the GIL, so launches never overlap
    launch.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int]
    return launch


def compile_module(source: str, options: Sequence[str]) -> bytes:
    """What stands for a cubin: a description of the library that g++ has made."""
    matches = [_OPTION.fullmatch(option) for option in options]
    if not all(matches):
        raise BuildError(f"The stand-in does not know all of the options {options}.")
    settings = {"fmad": "true", "ftz": "false"} | {match[1]: match[2] for match in matches}
    source = _CONVERSION.sub(r"standin::cvt_\1(\2, \3);", source)
    lines, kernels = [(HERE / "device.h").read_text(), '#line 1 "kernel.cu"', source], {}
    for bound, name, parameters in _KERNEL.findall(source):
        count = parameters.count(",") + 1 if parameters.strip() else 0
        arguments = ", ".join(f"standin::Argument{{bytes + {_SLOT * i}}}" for i in range(count))
        lines.append(
            f'static_assert(standin::size_of({name}) <= {_MAX_PARAMETER_BYTES}, "too many parameters");'
        )
        lines.append(f'extern "C" void {name}_entry(const char* bytes) {{ {name}({arguments}); }}')
        kernels[name] = count, int(bound or 1024)
    fusing = (
        ("-O2", "-march=native", "-ffp-contract=fast")
        if settings["fmad"] == "true"
        else ("-O1", "-ffp-contract=off")
    )
    flags = (
        "-nostdinc",
        "-nodefaultlibs",
        "-fno-strict-aliasing",
        "-fno-math-errno",
        "-fno-exceptions",
        *fusing,
    )
    path = build("\n".join(lines), *flags, "-Wl,-Bsymbolic", str(_threads_path()), "-lm", "-lc", "-lgcc")
    return json.dumps({"path": str(path), "kernels": kernels, **settings}).encode()


def _packed(argument: Any) -> bytes:
    """A Python number has 64 bits, whatever the parameter is."""
    if isinstance(argument, ndarray):
        argument = argument.data.ptr
    if not isinstance(argument, int | float | complex | np.generic | np.ndarray) or np.size(argument) != 1:
        raise TypeError(f"Unsupported type {type(argument)}")
    return np.asarray(argument).tobytes().ljust(_SLOT, b"\0")


class Function:
    def __init__(self, entry: Any, parameters: int, max_threads: int, flushes: bool) -> None:
        self._entry, self._parameters, self._max_threads, self._flushes = (
            entry,
            parameters,
            max_threads,
            flushes,
        )

    def __call__(
        self,
        grid: tuple,
        block: tuple,
        args: Sequence[Any],
        shared_mem: int = 0,
        stream: Stream | None = None,
    ) -> None:
        if not isinstance(grid, tuple) or not isinstance(block, tuple):
            raise TypeError("grid and block must be tuples")
        if len(args) != self._parameters or shared_mem:  # a GPU would not notice the first
            raise TypeError(f"The kernel takes {self._parameters} arguments, and no dynamic shared memory.")
        sizes = [max(size, 1) for shape in (grid, block) for size in (*shape, 1, 1)[:3]]
        is_too_large = any(size > most for size, most in zip(sizes, _MAX_GRID + _MAX_BLOCK, strict=True))
        if is_too_large or math.prod(sizes[3:]) > self._max_threads:
            raise CUDADriverError("CUDA_ERROR_INVALID_VALUE: invalid argument")
        launch = (self._entry, b"".join(map(_packed, args)), (ctypes.c_uint * 6)(*sizes), self._flushes)

        def work() -> None:
            if status := _launcher()(*launch):
                raise CUDARuntimeError(_FAILURES[status])

        STATISTICS["kernels"] += 1
        (stream or get_current_stream()).submit(work)


class Module:
    def load(self, cubin: bytes) -> None:
        initialise()
        self._description = json.loads(cubin)
        if self._description.get("arch") != f"sm_{Device.compute_capability}":
            raise CUDADriverError("CUDA_ERROR_NO_BINARY_FOR_GPU: no kernel image is available for the device")
        self._library = ctypes.CDLL(self._description["path"])

    def get_function(self, name: str) -> Function:
        if name not in (kernels := self._description["kernels"]):
            raise CUDADriverError("CUDA_ERROR_NOT_FOUND: named symbol not found")
        return Function(self._library[f"{name}_entry"], *kernels[name], self._description["ftz"] == "true")
