"""A box of the convolution of two arrays: y[k] = Σ a[i]·b[start + k − i], for k within `shape`.

It runs over the last `len(shape)` axes, and the others broadcast. With `strong`, a term is 0 when either of its
factors is. The param `method` is one of:

- SciPy's "direct", "fft" and "auto". They pad the larger operand with zeros, so the box may lie anywhere.
- "numpy", for one axis. As in `np.convolve`, an infinite entry meets no padding. The box lies within the "full"
  convolution and covers the "valid" one, and then so do those of the transposes.
"""

import functools
import math
from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import TypeAlias

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import Linear, Primitive, Tangent, Value
from functrans._src.ir import ArrayType, Concrete, Shape, broadcast_shapes
from functrans._src.primitives.rules import broadcasting
from functrans._src.primitives.strong_zeros import has_nan, strong_product
from functrans._src.primitives.tangents import bilinear
from functrans.errors import FunctransTypeError

Box: TypeAlias = tuple[EllipsisType | slice, ...]

# Below this many products in a row, a call of np.convolve for each costs more than the arithmetic.
_SHORT_ROW = 512
_TERMS_AT_ONCE = 2**18
# What the three transforms cost, in products of the direct sum: for each n·log₂ n, and to start.
_FFT_COST, _FFT_OVERHEAD = 8, 200_000


def _box(starts: Sequence[int], sizes: Sequence[int]) -> Box:
    return (..., *[slice(first, first + size) for first, size in zip(starts, sizes, strict=True)])


@functools.lru_cache(maxsize=256)
def padding(sizes: Shape, taps: Shape, start: Shape, shape: Shape) -> tuple[Shape, Box, Box]:
    """The sizes of the padded signal, the part of it that is not padding, and where the signal has that."""
    padded, offsets = np.add(shape, taps) - 1, np.subtract(start, taps) + 1
    low = np.maximum(offsets, 0)
    kept = np.maximum(np.minimum(offsets + padded, sizes) - low, 0).tolist()
    return tuple(padded.tolist()), _box((low - offsets).tolist(), kept), _box(low.tolist(), kept)


def _padded(signal: Concrete, kernel: Concrete, start: Shape, shape: Shape) -> Concrete:
    """The entries that the box reads, zeros included, so that the box is their "valid" convolution."""
    rank = len(shape)
    sizes, target, source = padding(signal.shape[-rank:], kernel.shape[-rank:], start, shape)
    result = np.zeros(signal.shape[:-rank] + sizes, signal.dtype)
    result[target] = signal[source]
    return result


def _windows(padded: Concrete, taps: Shape) -> Concrete:
    """A view of the entries that each result reads. `sliding_window_view` takes ten times as long to make it."""
    rank = len(taps)
    shape = [n - m + 1 for n, m in zip(padded.shape[-rank:], taps, strict=True)]
    strides = padded.strides + padded.strides[-rank:]
    return np.ndarray((*padded.shape[:-rank], *shape, *taps), padded.dtype, padded, 0, strides)


def _by_windows(padded: Concrete, kernel: Concrete, rank: int) -> Concrete:
    places, taps = range(rank), range(rank, 2 * rank)
    windows, weights = _windows(padded, kernel.shape[-rank:]), kernel[_reversal(rank)].copy()
    return np.einsum(windows, [..., *places, *taps], weights, [..., *taps], [..., *places])  # type: ignore[no-any-return]


def _by_taps(padded: Concrete, kernel: Concrete, shape: Shape, multiply: Callable[..., Concrete]) -> Concrete:
    """The direct sum, one entry of the kernel at a time."""
    taps = kernel.shape[-len(shape) :]

    def term(tap: Shape) -> Concrete:
        box = [slice(m - 1 - i, m - 1 - i + n) for i, m, n in zip(tap, taps, shape, strict=True)]
        return multiply(padded[..., *box], kernel[..., *[slice(i, i + 1) for i in tap]])  # type: ignore[arg-type]

    return functools.reduce(np.add, map(term, np.ndindex(taps)))


def _by_fft(padded: Concrete, kernel: Concrete, shape: Shape) -> Concrete:
    """A circular convolution wraps around only outside the valid part."""
    from scipy import fft  # SciPy is optional, and only its own functions come here

    is_real, rank = padded.dtype.kind == "f", len(shape)
    lengths = [fft.next_fast_len(n, is_real) for n in padded.shape[-rank:]]
    forward, back = (fft.rfftn, fft.irfftn) if is_real else (fft.fftn, fft.ifftn)
    circular: Concrete = back(forward(padded, lengths) * forward(kernel, lengths), lengths)
    return circular[_box([m - 1 for m in kernel.shape[-rank:]], shape)].astype(padded.dtype)


def _like_scipy(
    signal: Concrete, kernel: Concrete, start: Shape, shape: Shape, method: str, strong: bool
) -> Concrete:
    rank, inexact, padded = len(shape), signal.dtype.kind in "fc", _padded(signal, kernel, start, shape)
    size, places, taps = math.prod(padded.shape[-rank:]), math.prod(shape), math.prod(kernel.shape[-rank:])
    # NumPy's own loop for one row is several times faster for each product.
    is_long = places * taps / (4 if rank == 1 else 1) > _FFT_COST * size * math.log2(size) + _FFT_OVERHEAD
    if method == "auto" and inexact and is_long and np.isfinite(signal).all() and np.isfinite(kernel).all():
        method = "fft"  # which would spread a NaN everywhere
    with np.errstate(all="ignore"):
        if method == "fft":
            result = _by_fft(padded, kernel, shape)
        elif padded.ndim == kernel.ndim == 1:
            result = np.convolve(padded, kernel, "valid")
        elif rank > 1 and places > 64 * taps and signal.dtype.char in "fdFD":
            result = _by_taps(padded, kernel, shape, np.multiply)
        else:
            result = _by_windows(padded, kernel, rank)
        return (
            _by_taps(padded, kernel, shape, strong_product)
            if strong and inexact and has_nan(result)
            else result
        )


def _row_by_row(signal: Concrete, kernel: Concrete, start: int, length: int, strong: bool) -> Concrete:
    if signal.ndim > 1 or kernel.ndim > 1:
        stack = broadcast_shapes(signal.shape[:-1], kernel.shape[:-1])
        signal, kernel = (np.broadcast_to(x, (*stack, x.shape[-1])) for x in (signal, kernel))
        result = np.empty((*stack, length), signal.dtype)
        for row in np.ndindex(stack):
            result[row] = _row_by_row(signal[row], kernel[row], start, length, strong)
        return result
    size, taps = len(signal), len(kernel)
    if length == size - taps + 1:
        return np.convolve(signal, kernel, "valid")
    # Padding makes a short box cheap, but only a strong product may multiply its zeros by inf.
    if strong and length < size:
        return np.convolve(_padded(signal, kernel, (start,), (length,)), kernel, "valid")
    if (start, length) == ((taps - 1) // 2, size):
        return np.convolve(signal, kernel, "same")
    return np.convolve(signal, kernel)[start : start + length]


def _redo_strongly(result: Concrete, padded: Concrete, kernel: Concrete) -> None:
    """Sum the terms of the NaN results again, a bounded number at a time."""
    taps, shape = kernel.shape[-1], (*result.shape, kernel.shape[-1])
    windows = np.broadcast_to(_windows(padded, (taps,)), shape)
    weights = np.broadcast_to(kernel[..., None, ::-1], shape)
    places, step = np.nonzero(np.isnan(result)), max(_TERMS_AT_ONCE // taps, 1)
    with np.errstate(all="ignore"):
        for first in range(0, len(places[0]), step):
            block = tuple(index[first : first + step] for index in places)
            result[block] = strong_product(windows[block], weights[block]).sum(-1)


def _convolve(a: Concrete, b: Concrete, *, start: Shape, shape: Shape, method: str, strong: bool) -> Concrete:
    rank, inexact = len(shape), a.dtype.kind in "fc"
    signal, kernel = (a, b) if math.prod(a.shape[-rank:]) >= math.prod(b.shape[-rank:]) else (b, a)
    if method != "numpy":
        return _like_scipy(signal, kernel, start, shape, method, strong)
    has_short_rows = shape[0] * kernel.shape[-1] < _SHORT_ROW and (
        a.size > a.shape[-1] or b.size > b.shape[-1]
    )
    if has_short_rows and (strong or np.isfinite(kernel).all()):
        result = _by_windows(_padded(signal, kernel, start, shape), kernel, rank)
    else:
        result = _row_by_row(signal, kernel, start[0], shape[0], strong)
    if strong and inexact and has_nan(result):
        _redo_strongly(result, _padded(signal, kernel, start, shape), kernel)
    return result


def _type(a: ArrayType, b: ArrayType, *, start: Shape, shape: Shape, method: str, strong: bool) -> ArrayType:
    rank = len(shape)
    if a.dtype != b.dtype or min(a.ndim, b.ndim) < rank:
        raise FunctransTypeError(f"{a} and {b} cannot be convolved over {rank} axes")
    short, long = sorted((a.shape[-1], b.shape[-1]))
    if method == "numpy" and not (
        rank == 1 and 0 <= start[0] < short and 0 <= start[0] + shape[0] - long < short
    ):
        raise FunctransTypeError(f"{shape} entries from {start} do not fit the convolution of {a} and {b}")
    return ArrayType((*broadcast_shapes(a.shape[:-rank], b.shape[:-rank]), *shape), a.dtype)


def _reversal(rank: int) -> Box:
    return (..., *[slice(None, None, -1)] * rank)


def mirrored(x: Value, rank: int) -> Value:
    """The conjugate, reversed along the last `rank` axes."""
    return ops.conj(x[_reversal(rank)])


def _transpose(
    ct: Value, a: Value | Linear, b: Value | Linear, *, start: Shape, shape: Shape, method: str, strong: bool
) -> tuple[Tangent, Tangent]:
    rank, (unknown, known) = len(shape), (a, b) if isinstance(a, Linear) else (b, a)
    if isinstance(known, Linear):
        raise FunctransTypeError("A convolution of two tangents is not linear, so it has no transpose.")
    first = tuple(m - 1 - s for m, s in zip(known.shape[-rank:], start, strict=True))
    box = unknown.shape[-rank:]
    spread = convolve_p(ct, mirrored(known, rank), start=first, shape=box, method=method, strong=True)
    result = ops.sum_to(spread, unknown.shape)
    return (result, None) if unknown is a else (None, result)


convolve_p: Primitive = Primitive(
    "convolve", impl=_convolve, type_rule=_type, jvp=bilinear, transpose=_transpose, batch=broadcasting
)
