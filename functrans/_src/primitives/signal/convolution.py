"""A stretch of the convolution of two sequences: y[k] = Σ a[i] b[start + k - i], for k below `length`.

The sequences lie along the last axis, and the other axes broadcast. The stretch lies within NumPy's "full"
one and covers its "valid" one, and then so do those of the transposes. With `strong`, a term is 0 when either
of its factors is.
"""

import math
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import Linear, Primitive, Tangent, Value
from functrans._src.ir import ArrayType, broadcast_shapes
from functrans._src.primitives.rules import align_batch
from functrans._src.primitives.strong_zeros import has_nan
from functrans._src.primitives.tangents import bilinear
from functrans.errors import FunctransTypeError

# Below this many products in a row, a call of np.convolve for each costs more than the arithmetic.
_SHORT_ROW = 512
_TERMS_AT_ONCE = 2**18


def _padded(signal: Any, taps: int, start: int, length: int) -> Any:
    """`signal` between zeros, so that the stretch is the "valid" one."""
    before, size = taps - 1 - start, signal.shape[-1]
    if length + taps - 1 == size:
        return signal
    result = np.zeros((*signal.shape[:-1], length + taps - 1), signal.dtype)
    result[..., before : before + size] = signal
    return result


def _windows(signal: Any, taps: int, start: int, length: int) -> Any:
    """A view of the entries that each result reads."""
    return np.lib.stride_tricks.sliding_window_view(_padded(signal, taps, start, length), taps, axis=-1)


def _one_row(signal: Any, kernel: Any, start: int, length: int, strong: bool) -> Any:
    size, taps = len(signal), len(kernel)
    # Padding makes a short stretch cheap, but only a strong product may multiply its zeros by inf.
    if length == size - taps + 1 or (strong and length < size):
        return np.convolve(_padded(signal, taps, start, length), kernel, "valid")
    if (start, length) == ((taps - 1) // 2, size):
        return np.convolve(signal, kernel, "same")
    return np.convolve(signal, kernel)[start : start + length]


def _row_by_row(signal: Any, kernel: Any, start: int, length: int, strong: bool) -> Any:
    if signal.ndim == kernel.ndim == 1:
        return _one_row(signal, kernel, start, length, strong)
    stack = broadcast_shapes(signal.shape[:-1], kernel.shape[:-1])
    signal, kernel = (np.broadcast_to(x, (*stack, x.shape[-1])) for x in (signal, kernel))
    result = np.empty((*stack, length), signal.dtype)
    for row in np.ndindex(stack):
        result[row] = _one_row(signal[row], kernel[row], start, length, strong)
    return result


def _redo_strongly(result: Any, signal: Any, kernel: Any, start: int) -> None:
    """Sum the terms of the NaN results again, a bounded number at a time."""
    taps, shape = kernel.shape[-1], (*result.shape, kernel.shape[-1])
    windows = np.broadcast_to(_windows(signal, taps, start, result.shape[-1]), shape)
    weights = np.broadcast_to(kernel[..., None, ::-1], shape)
    places, step = np.nonzero(np.isnan(result)), max(_TERMS_AT_ONCE // taps, 1)
    with np.errstate(all="ignore"):
        for first in range(0, len(places[0]), step):
            block = tuple(index[first : first + step] for index in places)
            result[block] = ops.strong_multiply.impl(windows[block], weights[block]).sum(-1)


def _convolve(a: Any, b: Any, *, start: int, length: int, strong: bool) -> Any:
    signal, kernel = (a, b) if a.shape[-1] >= b.shape[-1] else (b, a)
    taps, inexact = kernel.shape[-1], a.dtype.kind in "fc"
    rows = max(math.prod(a.shape[:-1]), math.prod(b.shape[:-1]))
    if rows > 1 and length * taps < _SHORT_ROW:
        result = np.einsum("...ki,...i->...k", _windows(signal, taps, start, length), kernel[..., ::-1])
        if not strong and inexact and not np.isfinite(kernel).all():
            result = _row_by_row(signal, kernel, start, length, strong)
    else:
        result = _row_by_row(signal, kernel, start, length, strong)
    if strong and inexact and has_nan(result):
        _redo_strongly(result, signal, kernel, start)
    return result


def _type(a: ArrayType, b: ArrayType, *, start: int, length: int, strong: bool) -> ArrayType:
    short, long = sorted((a.shape[-1], b.shape[-1]))
    if a.dtype != b.dtype or not (0 <= start < short and long <= start + length < short + long):
        raise FunctransTypeError(f"{length} entries from {start} do not fit the convolution of {a} and {b}")
    return ArrayType((*broadcast_shapes(a.shape[:-1], b.shape[:-1]), length), a.dtype)


def _transpose(
    ct: Value, a: Any, b: Any, *, start: int, length: int, strong: bool
) -> tuple[Tangent, Tangent]:
    if isinstance(a, Linear) and isinstance(b, Linear):
        raise FunctransTypeError("A convolution of two tangents is not linear, so it has no transpose.")
    unknown, known = (a, b) if isinstance(a, Linear) else (b, a)
    mirrored = ops.conj(ops.slice_axis(known, -1, slice(None, None, -1)))
    spread = convolve(ct, mirrored, known.shape[-1] - 1 - start, unknown.shape[-1], strong=True)
    result = ops.sum_to(spread, unknown.shape)
    return (result, None) if unknown is a else (None, result)


convolve_p: Primitive = Primitive(
    "convolve",
    impl=_convolve,
    type_rule=_type,
    jvp=bilinear,
    transpose=_transpose,
    batch=lambda batched, *operands, **params: convolve_p(*align_batch(batched, operands), **params),
)


def convolve(a: Value, b: Value, start: int, length: int, *, strong: bool = False) -> Value:
    """`length` entries of the full convolution of two values of one dtype, from `start`."""
    return convolve_p(a, b, start=start, length=length, strong=strong)
