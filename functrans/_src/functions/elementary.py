"""Elementwise functions that are short compositions, and `numpy.emath`."""

from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import asarray, cast, kind_of, to_value, without_derivative
from functrans._src.array.validation import ask_numpy
from functrans._src.primitives import sinc_bessel
from functrans._src.primitives.logic import binary_exponent
from functrans._src.usercode import user_line
from functrans.errors import FunctransTypeError


def _in_loop(ufunc: np.ufunc, *inputs: Array) -> list[Array]:
    """The inputs, in the dtypes that NumPy would compute this ufunc in."""
    kinds = [kind_of(x) for x in inputs]
    if all(isinstance(kind, type) for kind in kinds):
        kinds = [np.dtype(kind) for kind in kinds]
    loop = ask_numpy(ufunc.resolve_dtypes, (*kinds, *[None] * ufunc.nout))
    return [wrap(cast(x, dtype)) for x, dtype in zip(inputs, loop, strict=False)]


def _alias(ufunc: np.ufunc, same: np.ufunc) -> None:
    implements(ufunc)(lambda *inputs: same(*_in_loop(ufunc, *inputs)))


_alias(np.fabs, np.absolute)
_alias(np.degrees, np.rad2deg)
_alias(np.radians, np.deg2rad)
_alias(np.float_power, np.power)


@implements(np.divmod)
def quotient_and_remainder(x1: Array, x2: Array) -> tuple[Array, Array]:
    x1, x2 = _in_loop(np.divmod, x1, x2)
    return np.floor_divide(x1, x2), np.remainder(x1, x2)


@implements(np.modf)
def modf(x: Array) -> tuple[Array, Array]:
    (x,) = _in_loop(np.modf, x)
    finite = np.where(np.isinf(x), 0, x)
    whole = np.trunc(finite)
    # The two forms differ only in the sign of a zero, which is that of `x`.
    return np.where(np.signbit(x), -(whole - finite), finite - whole)[()], np.trunc(x)


@implements(np.frexp)
def frexp(x: Array) -> tuple[Array, Array]:
    (x,) = _in_loop(np.frexp, x)
    exponent = wrap(binary_exponent(to_value(x)))
    return np.ldexp(x, -exponent), exponent


@implements(np.angle)
def angle(z: Array, deg: bool = False) -> Array:
    z = asarray(z)
    parts = (z.imag, z.real) if z.dtype.kind == "c" else (0, without_derivative(z))
    radians = np.arctan2(*parts)
    return radians * (180 / np.pi) if deg else radians


def _inexact(x: Array) -> Any:
    value = to_value(x)
    return value if value.dtype.kind in "fc" else ops.convert(value, np.dtype(float))


@implements(np.sinc)
def sinc(x: Array) -> Array:
    return wrap(sinc_bessel.sinc(_inexact(x), order=0))


@implements(np.i0)
def i0(x: Array) -> Array:
    value = _inexact(x)
    if value.dtype.kind == "c":
        raise FunctransTypeError(f"np.i0 needs real numbers, not {value.dtype} (at {user_line()}).")
    return wrap(sinc_bessel.i0(value, order=0))


# In `numpy.emath` the result's dtype depends on the values, so each of these is a guard.


def _complex_if(x: Array, is_outside: Any) -> Array:
    x = asarray(x)
    if x.dtype.kind == "c" or not np.any(is_outside(x)):
        return x
    return x.astype(np.complex64 if x.dtype.char in "bBhHf" else np.complex128)


def _is_negative(x: Array) -> Array:
    return x < 0


def _extended(name: str, is_outside: Any) -> None:
    implements(f"emath.{name}")(lambda x: getattr(np, name)(_complex_if(x, is_outside)))


for _name in ("sqrt", "log", "log2", "log10"):
    _extended(_name, _is_negative)
for _name in ("arcsin", "arccos", "arctanh"):
    _extended(_name, lambda x: abs(x) > 1)


@implements(np.emath.logn)
def logn(n: Array, x: Array) -> Array:
    return np.log(_complex_if(x, _is_negative)) / np.log(_complex_if(n, _is_negative))


@implements(np.emath.power)
def power(x: Array, p: Array) -> Array:
    p = asarray(p)
    if p.dtype.kind == "i" and np.any(p < 0):
        p = p * 1.0
    return np.power(_complex_if(x, _is_negative), p)
