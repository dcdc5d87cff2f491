"""The functions of `math` and `cmath`, for traced numbers."""

import cmath
import functools
import importlib
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.handle import Array, TracedArray, holds_tracer, read, wrap
from functrans._src.array.promotion import to_value
from functrans._src.core import Tracer, concretize, peek
from functrans._src.functions.calls import Function
from functrans._src.usercode import user_line
from functrans.errors import FunctransTypeError, missing_extra


def python_number(x: Array, kind: type | None = None) -> Any:
    """What `float(x)` or `x.item()` stands for, with its derivative."""
    value = to_value(x)
    if value.size != 1 or (kind is float and value.dtype.kind == "c"):
        raise FunctransTypeError(
            f"A {value.dtype.name} array of shape {value.shape} is no {(kind or float).__name__} (at {user_line()})."
        )
    dtype = np.dtype(kind or type(value.dtype.type(0).item()))
    return wrap(ops.convert(ops.reshape(value, ()), dtype), weak=True)


def _special(name: str) -> Function:
    def function(x: Array) -> Array:
        try:
            return getattr(importlib.import_module("scipy.special"), name)(x)
        except ModuleNotFoundError:
            raise missing_extra(f"math's {name} of a traced number", "scipy", "scipy") from None

    return function


def _is_close(a: Array, b: Array, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Array:
    allowed = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return (a == b) | (np.isfinite(a - b) & (abs(a - b) <= allowed))


def _length(parts: Iterable[Array]) -> Array:
    return functools.reduce(np.hypot, parts, 0.0)


_SAME_NAMES = (
    "cbrt copysign cos cosh degrees exp exp2 expm1 fabs fmod frexp isfinite isinf isnan ldexp log10 log1p log2 modf "
    "nextafter radians sin sinh sqrt tan tanh"
)
_FORMULAS: dict[str, Function] = {
    **{name: getattr(np, name) for name in _SAME_NAMES.split()},
    **{
        f"a{name}": getattr(np, f"arc{name}")
        for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
    },
    **{name: _special(name) for name in ("erf", "erfc", "gamma")},
    "lgamma": _special("gammaln"),
    "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    "pow": np.power,
    "remainder": lambda x, y: x - y * np.rint(x / y),
    "fma": lambda x, y, z: x * y + z,
    "isclose": _is_close,
    "hypot": lambda *parts: _length(parts),
    "dist": lambda p, q: _length([a - b for a, b in zip(p, q, strict=True)]),
    "fsum": sum,
}
_SAME_IN_CMATH = (
    "acos acosh asin asinh atan atanh cos cosh exp isclose isfinite isinf isnan log log10 sin sinh sqrt "
    "tan tanh"
)
_COMPLEX_FORMULAS: dict[str, Function] = {
    **{name: _FORMULAS[name] for name in _SAME_IN_CMATH.split()},
    "phase": np.angle,
    "polar": lambda z: (abs(z), np.angle(z)),
    "rect": lambda r, phi: r * np.exp(1j * phi),
}


def _is_traced(x: object) -> bool:
    return any(map(_is_traced, x)) if type(x) is list else type(x) is TracedArray and holds_tracer(x)


def check_domain(original: Function, numbers: list[Any], kwargs: dict[str, Any]) -> None:
    """Raise what `math` would, where the values are at hand. The function may catch that, so it takes a guard."""
    values = [read(x) if type(x) is TracedArray else x for x in numbers]
    if any(type(x) is list or (isinstance(x, Tracer) and not x.is_known()) for x in values):
        return
    try:
        original(*[peek(x).item() if isinstance(x, Tracer) else x for x in values], **kwargs)
    except (ValueError, OverflowError, ZeroDivisionError):
        for x in values:
            if isinstance(x, Tracer):
                concretize(ops.stop_gradient(x))
        raise


def adapt(name: str, original: Any) -> Any:
    """What `functrans.math` offers for this object of `math`."""
    formula = _FORMULAS.get(name.removeprefix("math."))
    return original if formula is None else _adapted(original, formula, float)


def adapt_complex(name: str) -> Any:
    """What stands in for this function of `cmath`."""
    original, formula = getattr(cmath, name), _COMPLEX_FORMULAS.get(name)
    return original if formula is None else _adapted(original, formula, float if name == "rect" else complex)


def _adapted(original: Function, formula: Function, kind: type) -> Function:
    def number(x: Any) -> Any:
        if type(x) is not TracedArray:
            return complex(x) if kind is complex else x
        return x if x.dtype.kind == "i" and kind is float else python_number(x, kind)

    @functools.wraps(original)
    def function(*args: Any, **kwargs: Any) -> Any:
        given = [list(x) for x in args] if original in (math.fsum, math.dist) else list(args)
        if not _is_traced(given):
            return original(*given, **kwargs)
        numbers = list(map(number, given))
        check_domain(original, numbers, kwargs)
        with np.errstate(all="ignore"):
            result = formula(*numbers, **kwargs)
        return tuple(map(python_number, result)) if type(result) is tuple else python_number(result)

    return function
