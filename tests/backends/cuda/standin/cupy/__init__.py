"""A stand-in for the part of CuPy that functrans uses, on a CPU. It needs Linux, g++, NumPy and SciPy.

What it lacks raises AttributeError. Before adding something, read CuPy's source for it. Where a GPU would go on
silently, it is stricter: fresh memory holds NaN, threads run in reverse, kernels wait until their stream is
synchronised, and an access past an allocation is an error.

It cannot show speed, races between blocks, the rounding of CUDA's functions and libraries, or several devices.
"""

from cupy import cuda, fft, linalg, random
from cupy._array import FUNCTIONS, asarray, empty, ndarray
from cupy._device import STATISTICS

globals().update(FUNCTIONS)
__all__ = ["STATISTICS", "asarray", "cuda", "empty", "fft", "linalg", "ndarray", "random"]
