"""Clipping, rounding, and replacing what is not finite."""

import operator
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.dispatch import implements, store
from functrans._src.array.handle import Array, is_scalar, wrap
from functrans._src.array.promotion import as_python_ints, asarray, cast, copy_of, promote, to_value
from functrans._src.array.validation import invalid
from functrans._src.functions.reductions import NO_VALUE
from functrans._src.usercode import user_line
from functrans.errors import FunctransTypeError

# A plain array's `clip` method calls this ufunc, which NumPy does not export.
_CLIP: Any = np._core.umath.clip  # type: ignore[attr-defined]


@implements(_CLIP)
def _between(a: Array, low: Array, high: Array) -> Array:
    a, low, high = promote([a, low, high])
    return wrap(ops.minimum(ops.maximum(a, low), high))


def clip_method(a: Array, min: Array = None, max: Array = None, out: Array = None, **kwargs: Any) -> Array:
    a = asarray(a)
    if a.dtype.kind in "iu":  # a Python integer beyond the dtype's range bounds nothing
        limits = np.iinfo(a.dtype)
        min, max = (bound if bound is None else as_python_ints([a, bound])[1] for bound in (min, max))
        min = None if type(min) is int and min <= limits.min else min
        max = None if type(max) is int and max >= limits.max else max
    bounds = [asarray(x) if isinstance(x, list | tuple) else x for x in (min, max) if x is not None]
    ufunc: Any = (np.positive, np.minimum if min is None else np.maximum, _CLIP)[len(bounds)]
    return ufunc(a, *bounds, **kwargs) if out is None else ufunc(a, *bounds, out=out, **kwargs)


@implements(np.clip)
def clip(
    a: Array,
    a_min: Array = NO_VALUE,
    a_max: Array = NO_VALUE,
    out: Array = None,
    *,
    min: Array = NO_VALUE,
    max: Array = NO_VALUE,
    **kwargs: Any,
) -> Array:
    if a_min is NO_VALUE and a_max is NO_VALUE:
        a_min, a_max = (None if bound is NO_VALUE else bound for bound in (min, max))
    elif a_min is NO_VALUE or a_max is NO_VALUE:
        raise FunctransTypeError(f"np.clip needs both bounds (at {user_line()}). Pass None for an open side.")
    elif min is not NO_VALUE or max is not NO_VALUE:
        raise invalid("Give np.clip `a_min` and `a_max`, or `min` and `max`, not both")
    return clip_method(a, a_min, a_max, out, **kwargs)


def from_parts(real: Array, imag: Array) -> Array:
    """A complex array. Unlike `real + 1j * imag`, it keeps an inf or NaN to its own part."""
    return wrap(ops.make_complex(to_value(real), to_value(imag)))


@implements(np.round, np.around)
def around(a: Array, decimals: int = 0, out: Array = None) -> Array:
    a, decimals = asarray(a), operator.index(decimals)
    if a.dtype.kind == "c":
        return from_parts(around(a.real, decimals), around(a.imag, decimals))
    if a.dtype.kind in "iu":
        return wrap(to_value(a) if decimals >= 0 else cast(around(a.astype(float), decimals), a.dtype))
    if not decimals:
        return np.rint(a)
    scale = 10.0 ** abs(decimals)
    return np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale


@implements("fix")
def fix(x: Array, out: Array = None) -> Array:
    return np.trunc(asarray(x))


def _finite(x: Array, nan: Array, posinf: Array, neginf: Array) -> Array:
    largest = np.finfo(x.dtype).max
    result = x
    for found, given, default in (
        (np.isnan(x), nan, 0),
        (x == np.inf, posinf, largest),
        (x == -np.inf, neginf, -largest),
    ):
        result = np.where(found, wrap(cast(default if given is None else given, x.dtype)), result)
    return result


@implements(np.nan_to_num)
def nan_to_num(
    x: Array, copy: bool = True, nan: Array = 0.0, posinf: Array = None, neginf: Array = None
) -> Array:
    x = asarray(x)
    if x.dtype.kind == "c":
        result = from_parts(_finite(x.real, nan, posinf, neginf), _finite(x.imag, nan, posinf, neginf))
    else:
        result = _finite(x, nan, posinf, neginf) if x.dtype.kind == "f" else copy_of(x)
    if not copy and not is_scalar(x):
        result = store(x, result)
    return result if result.ndim else result[()]
