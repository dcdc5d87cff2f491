"""Fourier transforms, by NumPy's own loops. Those take rows of signals, and a factor for the result."""

import math

import numpy as np

from functrans._src import primitives as ops
from functrans._src.backends.cpu.matrices.routines import LoopCall
from functrans._src.backends.cpu.numpy_loops import numpy_loop
from functrans._src.backends.cpu.tasks import Task
from functrans._src.backends.fuser.fusion import ExternalCall
from functrans._src.core import Value, bind
from functrans._src.ir import Declaration, DType, Equation, Literal, Program, real_dtype
from functrans._src.primitives.signal.fourier import fft, ifft, irfft, rfft
from functrans._src.staging import stage

# The names of the loops for an even and for an odd length, and the norm that divides by the length.
_LOOPS: dict[Declaration, tuple[str, str, str]] = {
    fft: ("fft", "fft", "forward"),
    ifft: ("ifft", "ifft", "backward"),
    rfft: ("rfft_n_even", "rfft_n_odd", "forward"),
    irfft: ("irfft", "irfft", "backward"),
}
_CHUNK_WORK = 100_000


def _dtypes(equation: Equation) -> tuple[DType, ...]:
    given, made = equation.inputs[0].type.dtype, equation.outputs[0].type.dtype
    return given, real_dtype(given), made


def loop_for(equation: Equation) -> np.ufunc | None:
    """The generalised ufunc that native code can call for this equation."""
    if equation.primitive not in _LOOPS:
        return None
    loops = getattr(np.fft, "_pocketfft_umath", None)
    ufunc: np.ufunc | None = getattr(loops, _LOOPS[equation.primitive][equation.params["n"] % 2], None)
    is_known = ufunc is not None and ufunc.signature in ("(n),()->(m)", "(m),()->(n)")
    return ufunc if ufunc and is_known and numpy_loop(ufunc, _dtypes(equation)) else None


def as_rows(equation: Equation) -> Program:
    primitive, (signal,), _, params = equation

    def function(x: Value) -> list[Value]:
        x = ops.moveaxis(x, params["axis"], x.ndim - 1)
        y = bind(primitive, [ops.reshape(x, (x.size // x.shape[-1], x.shape[-1]))], params | {"axis": 1})
        return [ops.moveaxis(ops.reshape(y, (*x.shape[:-1], y.shape[1])), x.ndim - 1, params["axis"])]

    return stage(function, [signal.type])


def task(call: ExternalCall) -> Task:
    (equation,) = call.equations
    (primitive, (x,), (y,), params), dtypes = equation, _dtypes(equation)
    n, (rows, length), view, ufunc = params["n"], y.type.shape, call.operands[x], loop_for(equation)
    assert ufunc is not None
    factor = {"ortho": n**-0.5, _LOOPS[primitive][2]: 1 / n}.get(params["norm"], 1)
    work = 4 * rows * n * math.ceil(math.log2(n + 1))
    chunks = max(k for k in range(1, 65) if k == 1 or (rows % (4 * k) == 0 and k * _CHUNK_WORK <= work))
    between, along = (stride * dtypes[0].itemsize for stride in view.strides)
    strides = between, 0, length * dtypes[2].itemsize, along, dtypes[2].itemsize
    code = LoopCall(ufunc, dtypes, (rows // chunks, x.type.shape[1], length), strides, work, chunks)
    return Task(code, [(view.base, view.offset), (Literal(dtypes[1].type(factor)), 0), (y, 0)])
