"""The functions of `np.polynomial` on traced values. NumPy's own code runs, on arrays of traced scalars."""

import re
from typing import Any

import numpy as np

from functrans.errors import unsupported
from functrans.numpy._convert import as_handle, asarray, is_traced
from functrans.numpy._dispatch import as_objects
from functrans.numpy._drop_in.calls import Function, accepting, without_hook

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
