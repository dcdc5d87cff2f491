"""SciPy's convolutions and correlations, each as a box of the full convolution."""

from typing import Any

import numpy as np
import scipy.signal

from functrans._src import primitives as ops
from functrans._src.array.axes import as_axes
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import asarray, cast, is_traced, promote, to_value
from functrans._src.array.validation import invalid
from functrans._src.core import Value
from functrans._src.ir import Shape, is_inexact
from functrans._src.primitives.shape import inverse_permutation
from functrans._src.primitives.signal.convolution import convolve_p, mirrored
from functrans._src.scipy.namespace import provides

_PAD_MODES = {"wrap": "wrap", "circular": "wrap", "symm": "symmetric", "symmetric": "symmetric"}


def _pair(in1: Array, in2: Array) -> list[Value]:
    a, b = promote([to_value(in1), to_value(in2)])
    if a.ndim != b.ndim:
        raise invalid(
            f"Arrays of shapes {a.shape} and {b.shape} need the same number of axes to be convolved"
        )
    return [a, b]


def _box(first: Shape, second: Shape, mode: str) -> tuple[Shape, Shape]:
    """Where the result of a mode starts in the full convolution, and its shape."""
    pairs = list(zip(first, second, strict=True))
    if 0 in (*first, *second):
        raise invalid("An empty array cannot be convolved")
    if mode == "full":
        return (0,) * len(pairs), tuple(n + m - 1 for n, m in pairs)
    if mode == "same":
        return tuple((m - 1) // 2 for m in second), first
    if mode != "valid":
        raise invalid(f"`mode` must be 'full', 'same' or 'valid', not {mode!r}")
    if any(n < m for n, m in pairs) and any(n > m for n, m in pairs):
        raise invalid(f"For mode 'valid', one of the shapes {first} and {second} must cover the other")
    return tuple(min(pair) - 1 for pair in pairs), tuple(abs(n - m) + 1 for n, m in pairs)


def _convolved(a: Value, b: Value, start: Shape, shape: Shape, method: str) -> Value:
    if method not in ("auto", "direct", "fft"):
        raise invalid(f"`method` must be 'auto', 'direct' or 'fft', not {method!r}")
    if not shape:
        return ops.multiply(a, b)
    method = method if is_inexact(a.dtype) else "direct"
    return convolve_p(a, b, start=start, shape=shape, method=method, strong=False)


@provides(scipy.signal)
def convolve(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    a, b = _pair(in1, in2)
    return wrap(_convolved(a, b, *_box(a.shape, b.shape, mode), method))


@provides(scipy.signal)
def correlate(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    b = to_value(in2)
    return convolve(in1, mirrored(b, b.ndim) if b.ndim else ops.conj(b), mode, method)


@provides(scipy.signal, "fftconvolve", "oaconvolve")
def fftconvolve(in1: Array, in2: Array, mode: str = "full", axes: Any = None) -> Array:
    values = [to_value(in1), to_value(in2)]
    dtypes = [
        np.promote_types(x.dtype, np.float32) if is_inexact(x.dtype) else np.dtype(float) for x in values
    ]
    a, b = _pair(*map(ops.convert, values, dtypes))
    if not (a.size and b.size):
        return wrap(np.zeros(0))
    # Along an axis where either has one entry, convolving is broadcasting.
    inner = [axis for axis in as_axes(axes, a.ndim) if 1 not in (a.shape[axis], b.shape[axis])]
    order = [*[axis for axis in range(a.ndim) if axis not in inner], *inner]
    first, second = (tuple(x.shape[axis] for axis in inner) for x in (a, b))
    box = _box(first, second, mode)
    result = _convolved(ops.transpose(a, order), ops.transpose(b, order), *box, "fft")
    result = ops.transpose(result, inverse_permutation(order))
    if mode == "same" and result.shape != a.shape:
        result = result[
            tuple(slice((m - n) // 2, (m + n) // 2) for m, n in zip(result.shape, a.shape, strict=True))
        ]
    return wrap(result)


def _planar(
    a: Value, b: Value, mode: str, start: Shape, shape: Shape, boundary: str, fillvalue: Array
) -> Array:
    """A box of the convolution, with `a` continued beyond its edges."""
    if a.ndim != 2:
        raise invalid(f"convolve2d and correlate2d need arrays with two axes, not {a.ndim}")
    if boundary not in ("fill", "pad", *_PAD_MODES):
        raise invalid(f"`boundary` must be 'fill', 'wrap' or 'symm', not {boundary!r}")
    if mode != "valid" and (boundary in _PAD_MODES or is_traced(fillvalue) or np.any(fillvalue)):
        widths = [(m - 1, m - 1) for m in b.shape]
        if boundary in _PAD_MODES:
            a = to_value(np.pad(asarray(a), widths, _PAD_MODES[boundary]))  # type: ignore[call-overload]
        else:
            fill = ops.reshape(cast(fillvalue, a.dtype), ())
            a = ops.select(np.pad(np.ones(a.shape, bool), widths), to_value(np.pad(asarray(a), widths)), fill)
        start = tuple(s + m - 1 for s, m in zip(start, b.shape, strict=True))
    return wrap(_convolved(a, b, start, shape, "direct"))


@provides(scipy.signal)
def convolve2d(
    in1: Array, in2: Array, mode: str = "full", boundary: str = "fill", fillvalue: Array = 0
) -> Array:
    a, b = _pair(in1, in2)
    return _planar(a, b, mode, *_box(a.shape, b.shape, mode), boundary, fillvalue)


@provides(scipy.signal)
def correlate2d(
    in1: Array, in2: Array, mode: str = "full", boundary: str = "fill", fillvalue: Array = 0
) -> Array:
    a, b = _pair(in1, in2)
    start, shape = _box(a.shape, b.shape, mode)
    if mode == "same":  # an even kernel is centred the other way than by `correlate`
        start = tuple(m // 2 for m in b.shape)
    b = mirrored(b, b.ndim)
    if mode == "valid" and a.size < b.size:  # SciPy swaps the two before it conjugates the second
        a, b = ops.conj(a), ops.conj(b)
    return _planar(a, b, mode, start, shape, boundary, fillvalue)
