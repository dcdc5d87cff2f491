"""CuPy's functions, for operations that have neither a kernel nor a routine. Any other visits the host."""

from collections.abc import Callable, Sequence

import cupy

from functrans._src.ir import Declaration, Equation
from functrans._src.primitives.aggregates import cumsum_p
from functrans._src.primitives.linalg.determinant import slogdet
from functrans._src.primitives.linalg.systems import inverse, solve_p
from functrans._src.primitives.ordering import argsort, sort
from functrans._src.primitives.signal.fourier import fft, ifft, irfft, rfft


def _cumsum(x: cupy.ndarray, *, axis: int, reverse: bool) -> list[cupy.ndarray]:
    if reverse:
        return [cupy.flip(cupy.cumsum(cupy.flip(x, axis), axis, x.dtype), axis)]
    return [cupy.cumsum(x, axis, x.dtype)]


def _irfft(x: cupy.ndarray, *, n: int, axis: int, norm: str) -> list[cupy.ndarray]:
    """NumPy ignores the imaginary parts that a real signal's spectrum cannot have, and cuFFT does not."""
    x = x.copy()
    for entry in (0,) if n % 2 or x.shape[axis] <= n // 2 else (0, n // 2):
        x.imag[(*[slice(None)] * axis, entry)] = 0
    return [cupy.fft.irfft(x, n, axis, norm)]


# Each takes an equation's operands and params. Where NumPy raises, the factorisations give NaN or inf.
FUNCTIONS: dict[Declaration, Callable[..., Sequence[cupy.ndarray]]] = {
    cumsum_p: _cumsum,
    sort: lambda x, kind: [cupy.sort(x)],
    argsort: lambda x, kind: [cupy.argsort(x)],
    fft: lambda x, n, axis, norm: [cupy.fft.fft(x, n, axis, norm)],
    ifft: lambda x, n, axis, norm: [cupy.fft.ifft(x, n, axis, norm)],
    # cuFFT needs real input that is aligned as complex numbers are.
    rfft: lambda x, n, axis, norm: [
        cupy.fft.rfft(x.copy() if x.data.ptr % (2 * x.itemsize) else x, n, axis, norm)
    ],
    irfft: _irfft,
    solve_p: lambda a, b, structure, strong: [cupy.linalg.solve(a, b)],
    inverse: lambda a, strong: [cupy.linalg.inv(a)],
    slogdet: lambda a: cupy.linalg.slogdet(a),
}


def has_function(equation: Equation) -> bool:
    chars = "fdFD" if equation.primitive in (fft, ifft, rfft, irfft) else "fdilq"
    return equation.primitive in FUNCTIONS and equation.inputs[0].type.dtype.char in chars
