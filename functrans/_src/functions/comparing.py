"""Closeness, equality of whole arrays, and signed infinities."""

from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import asarray, kind_of, result_type, to_value
from functrans._src.usercode import user_line
from functrans.errors import FunctransTypeError


def _constant(x: Array) -> Array:
    """`x` without a derivative. A Python number stays one."""
    return wrap(ops.stop_gradient(to_value(x)), weak=isinstance(kind_of(x), type))


def _all(conditions: Array) -> Any:
    """Whether all hold, as a Python bool or the traced stand-in for one."""
    return wrap(to_value(np.all(conditions)), weak=True)


@implements(np.isclose)
def isclose(a: Array, b: Array, rtol: Array = 1e-5, atol: Array = 1e-8, equal_nan: bool = False) -> Array:
    a, b, rtol, atol = map(_constant, (a, b, rtol, atol))
    if result_type(b).kind in "biu":
        b = b * 1.0
    finite = np.isfinite(b)
    target = b if type(b) in (float, complex) and finite else np.where(finite, b, 0)  # inf - inf would warn
    close = ((abs(a - target) <= atol + rtol * abs(target)) & finite) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@implements(np.allclose)
def allclose(a: Array, b: Array, rtol: Array = 1e-5, atol: Array = 1e-8, equal_nan: bool = False) -> Any:
    return _all(isclose(a, b, rtol, atol, equal_nan))


@implements(np.array_equal)
def array_equal(a1: Array, a2: Array, equal_nan: bool = False) -> Any:
    if a1 is None or a2 is None:
        return False
    a1, a2 = asarray(a1), asarray(a2)
    if a1.shape != a2.shape:
        return False
    return _all((a1 == a2) | (np.isnan(a1) & np.isnan(a2)) if equal_nan else a1 == a2)


@implements(np.array_equiv)
def array_equiv(a1: Array, a2: Array) -> Any:
    a1, a2 = asarray(a1), asarray(a2)
    sizes = zip(a1.shape[::-1], a2.shape[::-1], strict=False)
    return all(m == n or 1 in (m, n) for m, n in sizes) and _all(a1 == a2)


def _is_infinity(infinity: float) -> Any:
    def function(x: Array, out: Array = None) -> Array:
        x = asarray(x)
        if x.dtype.kind == "c":
            raise FunctransTypeError(f"A complex infinity has no sign (at {user_line()}). Use np.isinf.")
        return x == infinity

    return function


implements(np.isposinf)(_is_infinity(np.inf))
implements(np.isneginf)(_is_infinity(-np.inf))
