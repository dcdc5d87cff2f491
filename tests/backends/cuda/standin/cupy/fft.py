"""Fourier transforms. cuFFT's result is undefined for a spectrum that no real signal has, and here it is NaN."""

import numpy as np

from cupy._array import by_numpy


def _irfft(x, n, axis, norm):
    ends = [entry for entry in ([0] if n % 2 else [0, n // 2]) if entry < x.shape[axis]]
    return np.fft.irfft(x * np.nan if x.imag.take(ends, axis).any() else x, n, axis, norm)


def _rfft(x, n, axis, norm):
    if x.flags.c_contiguous and x.ctypes.data % (2 * x.itemsize):
        raise RuntimeError("CUFFT_INVALID_VALUE")
    return np.fft.rfft(x, n, axis, norm)


fft, ifft, rfft, irfft = map(by_numpy, [np.fft.fft, np.fft.ifft, _rfft, _irfft])
