"""A box of the convolution of two arrays: y[k] = Σ a[i]·b[start + k − i], for k within `shape`.

It runs over the last `len(shape)` axes, and the others broadcast. The box may reach beyond the "full"
convolution, where it is 0. With `strong`, a term is 0 when either of its factors is.
"""

import math
from typing import Any

import numpy as np
import scipy.fft

from functrans._src import primitives as ops
from functrans._src.core import Linear, Primitive, Tangent, Value
from functrans._src.ir import ArrayType, Shape, broadcast_shapes
from functrans._src.primitives.rules import align_batch
from functrans._src.primitives.strong_zeros import has_nan
from functrans._src.primitives.tangents import bilinear
from functrans.errors import FunctransTypeError

# What the three transforms cost, in products of the direct sum: for each n·log₂ n, and to start.
_FFT_COST, _FFT_OVERHEAD = 8, 200_000


def _reach(signal: Any, taps: Shape, start: Shape, shape: Shape) -> Any:
    """The entries that the box reads, zeros included, so that the box is their "valid" convolution."""
    rank = len(shape)
    sizes = [length + m - 1 for length, m in zip(shape, taps, strict=True)]
    result = np.zeros((*signal.shape[:-rank], *sizes), signal.dtype)
    source: list[Any] = [...]
    target: list[Any] = [...]
    for n, size, first, m in zip(signal.shape[-rank:], sizes, start, taps, strict=True):
        offset = first - m + 1
        low = max(offset, 0)
        high = max(min(offset + size, n), low)
        source.append(slice(low, high))
        target.append(slice(low - offset, high - offset))
    result[tuple(target)] = signal[tuple(source)]
    return result


def _direct(signal: Any, kernel: Any, rank: int) -> Any:
    if signal.ndim == kernel.ndim == 1:
        return np.convolve(signal, kernel, "valid")
    axes = tuple(range(-rank, 0))
    windows = np.lib.stride_tricks.sliding_window_view(signal, kernel.shape[-rank:], axes)  # type: ignore[call-overload,unused-ignore]
    places, taps = range(rank), range(rank, 2 * rank)
    return np.einsum(
        windows, [..., *places, *taps], np.flip(kernel, axes).copy(), [..., *taps], [..., *places]
    )


def _by_taps(signal: Any, kernel: Any, shape: Shape, multiply: Any) -> Any:
    """The direct sum, one entry of the kernel at a time."""
    taps, result = kernel.shape[-len(shape) :], 0
    for tap in np.ndindex(taps):
        box = [slice(m - 1 - i, m - 1 - i + n) for i, m, n in zip(tap, taps, shape, strict=True)]
        result = result + multiply(signal[(..., *box)], kernel[(..., *[slice(i, i + 1) for i in tap])])
    return result


def _by_fft(signal: Any, kernel: Any, rank: int) -> Any:
    """A circular convolution wraps around only outside the valid part."""
    is_real, sizes = signal.dtype.kind == "f", signal.shape[-rank:]
    lengths = [scipy.fft.next_fast_len(n, is_real) for n in sizes]
    forward, back = (scipy.fft.rfftn, scipy.fft.irfftn) if is_real else (scipy.fft.fftn, scipy.fft.ifftn)
    circular = back(forward(signal, lengths) * forward(kernel, lengths), lengths)
    valid = [slice(m - 1, n) for m, n in zip(kernel.shape[-rank:], sizes, strict=True)]
    return circular[(..., *valid)].astype(signal.dtype)


def _convolve(a: Any, b: Any, *, start: Shape, shape: Shape, method: str, strong: bool) -> Any:
    rank, inexact = len(shape), a.dtype.kind in "fc"
    signal, kernel = sorted((a, b), key=lambda x: -math.prod(x.shape[-rank:]))
    taps = kernel.shape[-rank:]
    signal = _reach(signal, taps, start, shape)
    size, terms = math.prod(signal.shape[-rank:]), math.prod(shape) * math.prod(taps)
    # NumPy's own loop for one row is several times faster for each product.
    is_long = terms / (4 if rank == 1 else 1) > _FFT_COST * size * math.log2(size) + _FFT_OVERHEAD
    if method == "auto" and inexact and is_long and np.isfinite(a).all() and np.isfinite(b).all():
        method = "fft"  # which would spread a NaN everywhere
    with np.errstate(all="ignore"):
        if method == "fft":
            result = _by_fft(signal, kernel, rank)
        elif rank > 1 and math.prod(shape) > 64 * math.prod(taps) and a.dtype.char in "fdFD":
            result = _by_taps(signal, kernel, shape, np.multiply)
        else:
            result = _direct(signal, kernel, rank)
        if strong and inexact and has_nan(result):
            return _by_taps(signal, kernel, shape, ops.strong_multiply.impl)
    return result


def _type(a: ArrayType, b: ArrayType, *, shape: Shape, **params: Any) -> ArrayType:
    rank = len(shape)
    if a.dtype != b.dtype or min(a.ndim, b.ndim) < rank:
        raise FunctransTypeError(f"{a} and {b} cannot be convolved over {rank} axes")
    return ArrayType((*broadcast_shapes(a.shape[:-rank], b.shape[:-rank]), *shape), a.dtype)


def mirrored(x: Value, rank: int) -> Value:
    """The conjugate, reversed along the last `rank` axes."""
    return ops.conj(x[(..., *[slice(None, None, -1)] * rank)])


def _transpose(
    ct: Value, a: Any, b: Any, *, start: Shape, shape: Shape, method: str, strong: bool
) -> tuple[Tangent, Tangent]:
    if isinstance(a, Linear) and isinstance(b, Linear):
        raise FunctransTypeError("A convolution of two tangents is not linear, so it has no transpose.")
    rank, (unknown, known) = len(shape), (a, b) if isinstance(a, Linear) else (b, a)
    first = tuple(m - 1 - s for m, s in zip(known.shape[-rank:], start, strict=True))
    box = unknown.shape[-rank:]
    spread = convolve_p(ct, mirrored(known, rank), start=first, shape=box, method=method, strong=True)
    result = ops.sum_to(spread, unknown.shape)
    return (result, None) if unknown is a else (None, result)


convolve_p: Primitive = Primitive(
    "scipy_convolve",
    impl=_convolve,
    type_rule=_type,
    jvp=bilinear,
    transpose=_transpose,
    batch=lambda batched, *operands, **params: convolve_p(*align_batch(batched, operands), **params),
)
