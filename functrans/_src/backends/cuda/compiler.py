"""Compiling kernels with NVRTC. `compile_source` needs no GPU and no driver."""

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import cupy
from cupy.cuda import nvrtc

from functrans._src.backends.cuda.emit import Source
from functrans._src.backends.cuda.libraries import missing_library
from functrans._src.backends.cuda.operations import PRELUDE
from functrans._src.core import BoundedCache
from functrans.errors import DeviceError

# A value may be computed again in another kernel, and must then have the same bits, or `sqrt(x - min(x))` is NaN.
# So no product may be fused into a sum. RawModule is no use here: it forces `-ftz=true`.
_OPTIONS = ("--fmad=false", "--ftz=false", "--std=c++17", "--minimal")
_MAX_WORKERS = 8

_FUNCTIONS: BoundedCache[tuple[int, str, int], cupy.cuda.Function] = BoundedCache(1024)


def _module_text(sources: Sequence[Source]) -> str:
    head = 'extern "C" __global__ void __launch_bounds__({}) k{}'
    return "\n".join([PRELUDE, *[head.format(s.threads, i) + s.text for i, s in enumerate(sources)]])


def compile_source(text: str, capability: str) -> bytes:
    """Machine code for a compute capability such as "90". PTX would need a driver as new as NVRTC."""
    try:
        program = nvrtc.createProgram(text, "functrans.cu", (), ())
    except (ImportError, OSError, RuntimeError) as error:
        raise missing_library(error) from error
    try:
        nvrtc.compileProgram(program, (f"-arch=sm_{capability}", *_OPTIONS))
        return bytes(nvrtc.getCUBIN(program))
    except nvrtc.NVRTCError as error:
        raise DeviceError(
            f"NVRTC cannot compile for this GPU, of compute capability {capability}: {nvrtc.getProgramLog(program)}\n"
            'Install the CuPy whose version of CUDA supports the card, or use backend="native".'
        ) from error
    finally:
        nvrtc.destroyProgram(program)


def compile_kernels(sources: Iterable[Source]) -> dict[Source, cupy.cuda.Function]:
    """Each kernel, loaded on the current device. New ones are shared among threads, with one module for each."""
    device = cupy.cuda.Device()
    functions = {source: _FUNCTIONS.get((device.id, source.text, source.threads)) for source in sources}
    missing = sorted((s for s, found in functions.items() if found is None), key=lambda s: -len(s.text))
    if not missing:
        return functions
    workers = min(len(missing), _MAX_WORKERS, os.cpu_count() or 1)
    groups = [missing[first::workers] for first in range(workers)]
    with ThreadPoolExecutor(workers) as pool:
        binaries = list(
            pool.map(compile_source, map(_module_text, groups), [device.compute_capability] * workers)
        )
    for group, binary in zip(groups, binaries, strict=True):
        module = cupy.cuda.Module()
        module.load(binary)
        for i, source in enumerate(group):
            key = (device.id, source.text, source.threads)
            functions[source] = _FUNCTIONS.remember(key, module.get_function(f"k{i}"))
    return functions
