"""The functions of `np.polynomial` on traced values. NumPy's own code runs, on arrays of traced scalars."""

import abc
import re
from typing import Any

import numpy as np

from functrans._src.array.dispatch import as_objects
from functrans._src.array.promotion import as_handle, asarray, is_traced
from functrans._src.functions.calls import Function, accepting, without_hook
from functrans._src.mirror.classes import StandInType
from functrans.errors import unsupported

# The others drop trailing coefficients that are zero, and their derivatives with them.
_KEEP_ALL_TERMS = re.compile(r"(val|grid|vander)(2d|3d)?$|der$")


def _entries(x: Any) -> Any:
    return as_objects(asarray(x)) if is_traced(x) else x


def call_polynomial(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if not is_traced((args, kwargs)):
        return without_hook(function, *args, **kwargs)
    if not _KEEP_ALL_TERMS.search(function.__name__):
        raise unsupported(
            f"{function.__module__}.{function.__name__}",
            "Use the matching Vandermonde matrix with `@` or np.linalg.lstsq, or np.convolve for products.",
        )
    if function.__name__.endswith("val") and len(args) == 2 and asarray(args[1]).ndim == 1:
        # One series is a recurrence on all the points at once.
        points = args[0] if np.isscalar(args[0]) else as_handle(args[0])
        return accepting(function(points, _entries(args[1]), **kwargs))
    result = function(*map(_entries, args), **{name: _entries(x) for name, x in kwargs.items()})
    return accepting(asarray(result))


class _SeriesStandInType(StandInType, abc.ABCMeta):
    """NumPy's series classes have ABCMeta for their metaclass."""

    def __subclasscheck__(cls, subclass: type) -> bool:
        # Not issubclass: ABCMeta puts the same question to each subclass, this one included.
        return cls.__base__ in subclass.__mro__


def series_class(original: Any) -> Any:
    """A stand-in for a class such as `Chebyshev`, whose instances can be evaluated at traced points."""

    def evaluate(self: Any, arg: Any) -> Any:
        if not is_traced(arg):
            return without_hook(original.__call__, self, arg)
        offset, scale = self.mapparms()
        return self._val(offset + scale * asarray(arg), self.coef)

    return _SeriesStandInType(
        original.__name__, (original,), {"__call__": evaluate, "__doc__": original.__doc__}
    )
