"""Discrete Fourier transforms along one axis. Each is linear, and its adjoint is another of them.

The params are NumPy's: `n` is the length of the signal, to which the operand is cut or padded with zeros.
"""

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import Linear, Primitive, Tangent, Value
from functrans._src.ir import ArrayType, Concrete, Rule, real_dtype
from functrans._src.primitives.rules import along_axis
from functrans._src.primitives.tangents import linear
from functrans.errors import FunctransTypeError

# The norm under which the transform in the other direction has the same scale.
OPPOSITE_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _resize(x: Value, axis: int, size: int) -> Value:
    missing = size - x.shape[axis]
    if missing <= 0:
        return ops.slice_axis(x, axis, slice(size))
    return ops.concatenate([x, ops.zeros((*x.shape[:axis], missing, *x.shape[axis + 1 :]), x.dtype)], axis)


def _multiplicities(like: Concrete, n: int, axis: int) -> Concrete:
    """How often each entry of a half spectrum is in the whole one, shaped to broadcast along `axis`."""
    counts = np.ones(n // 2 + 1, real_dtype(like.dtype))
    counts[1 : (n + 1) // 2] = 2
    return counts.reshape(-1, *(1,) * (like.ndim - 1 - axis))


def _transform(function: Rule, adjoint: Rule) -> Primitive:
    from_real, to_real = function is np.fft.rfft, function is np.fft.irfft

    def type_rule(x: ArrayType, *, n: int, axis: int, norm: str) -> ArrayType:
        if x.dtype.char not in ("fd" if from_real else "FD"):
            raise FunctransTypeError(f"{function.__name__} cannot take {x}")
        shape = (*x.shape[:axis], n // 2 + 1 if from_real else n, *x.shape[axis + 1 :])
        return ArrayType(shape, real_dtype(x.dtype) if to_real else np.dtype(x.dtype.char.upper()))

    def transpose(ct: Value, x: Linear, *, n: int, axis: int, norm: str) -> tuple[Tangent]:
        return (_resize(adjoint(ct, n=n, axis=axis, norm=OPPOSITE_NORM[norm]), axis, x.shape[axis]),)

    return Primitive(
        function.__name__,
        impl=function,
        type_rule=type_rule,
        jvp=linear,
        transpose=transpose,
        batch=along_axis,
    )


fft: Primitive = _transform(np.fft.fft, lambda ct, **params: ifft(ct, **params))
ifft: Primitive = _transform(np.fft.ifft, fft)
rfft: Primitive = _transform(
    np.fft.rfft,
    lambda ct, n, axis, norm: irfft(ct * (1 / _multiplicities(ct, n, axis)), n=n, axis=axis, norm=norm),
)
irfft: Primitive = _transform(
    np.fft.irfft, lambda ct, n, axis, norm: rfft(ct, n=n, axis=axis, norm=norm) * _multiplicities(ct, n, axis)
)
