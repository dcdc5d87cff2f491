"""numpy.fft. A transform over several axes is one along each, in NumPy's order."""

import operator
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.axes import as_axis, as_integers
from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array, new_array, wrap
from functrans._src.array.promotion import to_value
from functrans._src.core import Primitive, Value
from functrans._src.ir import real_dtype
from functrans._src.primitives.signal.fourier import OPPOSITE_NORM, fft, ifft, irfft, rfft
from functrans._src.usercode import user_frame, user_line
from functrans.errors import FunctransTypeError, FunctransValueError


def _as_norm(norm: str | None) -> str:
    if norm is not None and norm not in OPPOSITE_NORM:
        raise FunctransValueError(
            f"norm must be 'backward', 'ortho' or 'forward', not {norm!r} (at {user_line()})."
        )
    return norm or "backward"


def _along(primitive: Primitive, x: Value, n: Any, axis: Any, norm: str | None) -> Value:
    axis = as_axis(axis, x.ndim)
    default = 2 * (x.shape[axis] - 1) if primitive is irfft else x.shape[axis]
    n = default if n is None else operator.index(n)
    if n < 1:
        raise FunctransValueError(
            f"A Fourier transform needs at least one point, not {n} (at {user_line()})."
        )
    if primitive is rfft and x.dtype.kind == "c":
        raise FunctransTypeError(
            f"This Fourier transform needs real input, not {x.dtype} (at {user_line()}).\n"
            "Use np.fft.fft, or take the real part."
        )
    working = np.result_type(x.dtype, 1j)
    operand = ops.convert(x, real_dtype(working) if primitive is rfft else working)
    result = primitive(operand, n=n, axis=axis, norm=_as_norm(norm))
    return ops.convert(result, x.dtype) if primitive is irfft and x.dtype == np.float16 else result


def _over_one_axis(primitive: Primitive) -> Callable[..., Array]:
    def function(
        a: Array, n: Any = None, axis: int = -1, norm: str | None = None, out: Array = None
    ) -> Array:
        return wrap(_along(primitive, to_value(a), n, axis, norm))

    return function


@implements(np.fft.hfft)
def hfft(a: Array, n: Any = None, axis: int = -1, norm: str | None = None, out: Array = None) -> Array:
    return wrap(_along(irfft, ops.conj(to_value(a)), n, axis, OPPOSITE_NORM[_as_norm(norm)]))


@implements(np.fft.ihfft)
def ihfft(a: Array, n: Any = None, axis: int = -1, norm: str | None = None, out: Array = None) -> Array:
    return wrap(ops.conj(_along(rfft, to_value(a), n, axis, OPPOSITE_NORM[_as_norm(norm)])))


def _lengths_and_axes(x: Value, s: Any, axes: Any, to_real: bool) -> list[tuple[Any, int]]:
    if s is not None and (axes is None or any(n is None for n in s)):
        message = "NumPy 2 deprecates `s` without `axes`, and None in `s`."
        warnings.warn(message, DeprecationWarning, stacklevel=user_frame()[1])
    if axes is None:
        axes = range(-(x.ndim if s is None else len(s)), 0)
    axes = [as_axis(axis, x.ndim) for axis in axes]
    if s is None:
        s = [-1] * len(axes)
        if to_real and axes:
            s[-1] = 2 * (x.shape[axes[-1]] - 1)
    if len(s) != len(axes):
        raise FunctransValueError(f"`s` needs one length for each of the axes {axes} (at {user_line()}).")
    return [(x.shape[axis] if n == -1 else n, axis) for n, axis in zip(s, axes, strict=True)]


def _over_axes(primitive: Primitive, default_axes: Any) -> Callable[..., Array]:
    """`primitive` along the last of the axes, and the complex transform of its direction along the others."""
    other = fft if primitive in (fft, rfft) else ifft

    def function(
        a: Array, s: Any = None, axes: Any = default_axes, norm: str | None = None, out: Array = None
    ) -> Array:
        x = to_value(a)
        pairs = _lengths_and_axes(x, s, axes, to_real=primitive is irfft)
        if not pairs:
            if primitive is not other:
                raise FunctransValueError(f"A real Fourier transform needs an axis (at {user_line()}).")
            return a
        steps = [*[(other, *pair) for pair in pairs[:-1]], (primitive, *pairs[-1])]
        for step, n, axis in steps if primitive is irfft else steps[::-1]:
            x = _along(step, x, n, axis, norm)
        return wrap(x)

    return function


for _name, _primitive in {"fft": fft, "ifft": ifft, "rfft": rfft, "irfft": irfft}.items():
    implements(f"fft.{_name}")(_over_one_axis(_primitive))
    implements(f"fft.{_name}2")(_over_axes(_primitive, (-2, -1)))
    implements(f"fft.{_name}n")(_over_axes(_primitive, None))


def _shift(x: Array, axes: Any, direction: int) -> Array:
    value = to_value(x)
    for axis in range(value.ndim) if axes is None else as_integers(axes):
        axis = as_axis(axis, value.ndim)
        cut = -direction * (value.shape[axis] // 2)
        halves = [ops.slice_axis(value, axis, part) for part in (slice(cut, None), slice(cut))]
        value = ops.concatenate(halves, axis)
    return new_array(value)


@implements(np.fft.fftshift)
def fftshift(x: Array, axes: Any = None) -> Array:
    return _shift(x, axes, 1)


@implements(np.fft.ifftshift)
def ifftshift(x: Array, axes: Any = None) -> Array:
    return _shift(x, axes, -1)
