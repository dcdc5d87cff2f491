"""The methods and attributes of a traced array. Most are the NumPy function of the same name."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._src.array.conversions import CONVERSIONS
from functrans._src.array.dispatch import array_function, array_ufunc, ufunc_implementation
from functrans._src.array.handle import TracedArray, export, holds_tracer
from functrans._src.array.indexing import getitem, setitem
from functrans._src.array.operators import OPERATORS
from functrans._src.array.promotion import copy_of
from functrans._src.usercode import user_line
from functrans.errors import UnsupportedAttributeError

_SAME_AS_FUNCTION = """
    all any argmax argmin argpartition argsort choose clip conj conjugate cumprod cumsum diagonal dot max mean
    min nonzero prod put ravel repeat round searchsorted squeeze std sum swapaxes take trace var
"""


def _function(name: str) -> Callable[..., Any]:
    function = getattr(np, name)
    return lambda self, *args, **kwargs: function(self, *args, **kwargs)


def _sequence(items: tuple[Any, ...]) -> Any:
    """Both `x.reshape(2, 3)` and `x.reshape((2, 3))`."""
    return items[0] if len(items) == 1 else items


def _copy(self: TracedArray, order: str = "C") -> Any:
    return self if self._scalar else np.copy(self, order)  # type: ignore[call-overload]


def _missing_attribute(self: TracedArray, name: str) -> Any:
    ufunc = getattr(np, name, None)
    if isinstance(ufunc, np.ufunc) and self._scalar and ufunc_implementation(ufunc):
        return functools.partial(ufunc, self)  # on an object array, np.sin calls each entry's `sin`
    if name == "is_integer" and self._scalar and self.dtype.kind != "c":
        return lambda: bool(np.isfinite(self) & (np.floor(self) == self))
    if name in ("bit_length", "bit_count") and self._weak and self.dtype.kind == "i":
        return getattr(int(self), name)
    if not hasattr(np.ndarray, name):
        raise AttributeError(f"'numpy.ndarray' object has no attribute '{name}'")
    if not holds_tracer(self):
        return getattr(export(self), name)
    raise UnsupportedAttributeError(
        f"ndarray.{name} does not work on traced values (at {user_line()}).\n"
        "Use it on stop_gradient(x) if it needs no derivative."
    )


def _assign_part(name: str) -> Callable[[Any, Any], None]:
    return lambda self, value: getattr(self, name).__setitem__(..., value)


METHODS: dict[str, Any] = {
    **OPERATORS,
    **CONVERSIONS,
    **{name: _function(name) for name in _SAME_AS_FUNCTION.split()},
    "__array_ufunc__": array_ufunc,
    "__array_function__": array_function,
    "__getitem__": getitem,
    "__setitem__": setitem,
    "__copy__": _copy,
    "__deepcopy__": lambda self, memo: _copy(self),
    "T": property(np.transpose),
    "mT": property(np.matrix_transpose),
    "real": property(np.real, _assign_part("real")),
    "imag": property(np.imag, _assign_part("imag")),
    "itemsize": property(lambda self: self.dtype.itemsize),
    "nbytes": property(lambda self: self._type.nbytes),
    "copy": _copy,
    "fill": lambda self, value: setitem(self, ..., value),
    "flatten": lambda self, order="C": copy_of(np.ravel(self, order)),
    "reshape": lambda self, *shape, **options: np.reshape(self, _sequence(shape), **options),
    "transpose": lambda self, *axes: np.transpose(self, _sequence(axes) if axes else None),
}


def install(methods: dict[str, Any]) -> None:
    """Give traced arrays these methods and properties."""
    for name, method in methods.items():
        setattr(TracedArray, name, method)


class Fallback(property):
    """An attribute that few traced arrays have. A `__getattr__` would slow down reading all the others."""


def _fallbacks() -> dict[str, Fallback]:
    ufuncs = [name for name, item in vars(np).items() if isinstance(item, np.ufunc)]
    names = {*ufuncs, *dir(np.ndarray), "is_integer", "bit_length", "bit_count"} - set(dir(TracedArray))
    return {n: Fallback(functools.partial(_missing_attribute, name=n)) for n in names if n[0] != "_"}


install(METHODS)
install(_fallbacks())
