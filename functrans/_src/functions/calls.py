"""Calling NumPy's functions so that they take lists of traced values and return handles."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from functrans._src.array.dispatch import FUNCTIONS, array_function
from functrans._src.array.handle import TracedArray, export, holds_tracer, is_scalar, is_weak, read
from functrans._src.array.promotion import (
    NESTING,
    as_handle,
    handles_in,
    has_handle,
    is_supported,
    nesting_error,
    to_value,
)
from functrans._src.core import concretize
from functrans._src.ir.types import MAX_DIMENSIONS

Function: TypeAlias = Callable[..., Any]

# Their first argument is a sequence of arrays, which must not be stacked into one.
_TAKE_SEQUENCES = frozenset(
    {"block", "column_stack", "concatenate", "dstack", "hstack", "stack", "vstack"}
    | {"histogramdd", "lexsort", "multi_dot", "ravel_multi_index", "select"}
)
_WRITE_TO_FIRST = frozenset(["copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"])
_FIRST_NAMES = frozenset(["a", "arr", "array", "ary", "m", "prototype", "val", "x"])
# The function that they are given may close over traced values, though no argument is traced.
_CALL_BACK = frozenset(["apply_along_axis", "apply_over_axes", "piecewise"])


def accepting(result: Any) -> Any:
    """A result of NumPy's, with arrays that accept traced values. Until they get one, they share its memory."""
    if type(result) is np.ndarray:
        if not is_supported(result.dtype):
            return result
        if not result.ndim or not result.dtype.isnative:
            return TracedArray(to_value(result))
        if result.flags.fnc:  # a handle's root is in C order
            return accepting(result.T).T
        return TracedArray(result, exclusive=result.flags.writeable)
    if isinstance(result, tuple) and hasattr(result, "_make"):
        return result._make(map(accepting, result))
    return type(result)(map(accepting, result)) if type(result) in (list, tuple) else result


def lowered(item: Any, depth: int = 0) -> Any:
    """`item` with plain values for the handles that hold no tracer, and for traced integers, such as sizes."""
    if type(item) is TracedArray:
        if holds_tracer(item) and (item.shape or item.dtype.kind not in "biu"):
            return item
        if not is_scalar(item) and not holds_tracer(item):
            return export(item)
        value = concretize(read(item))
        return value.item() if is_weak(item) else value
    if depth > 2 * MAX_DIMENSIONS:
        raise nesting_error()
    if type(item) in (list, tuple):
        return type(item)([lowered(entry, depth + 1) for entry in item])
    return {key: lowered(value, depth + 1) for key, value in item.items()} if type(item) is dict else item


def is_nested(item: Any) -> bool:
    """Whether `item` holds handles where NumPy does not look for them."""
    may_hold = item.dtype.hasobject if isinstance(item, np.ndarray) else isinstance(item, NESTING)
    return may_hold and has_handle(item)


def without_hook(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that NumPy does not hand over to its arguments."""
    if has_handle((args, kwargs)):
        args, kwargs = lowered((args, kwargs))
    return accepting(function(*args, **kwargs))


def _leading(first: Any, is_traced: bool) -> Any:
    """A function's main argument, as a handle if it holds any, or if it is an array in a traced call."""
    if is_nested(first):
        return as_handle(first)
    if is_traced and (type(first) is np.ndarray or isinstance(first, list | tuple)):
        return accepting(np.asarray(first))
    return first


def with_hook(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that NumPy hands over, though only for some arguments and never for a list's items."""
    name = function.__name__
    if args and type(args[0]) is TracedArray:  # the usual case, which NumPy hands over by itself
        result = function(*args, **kwargs)
        return result if result is kwargs.get("out") else accepting(result)
    handles = list(handles_in((args, kwargs)))
    if handles and name not in _TAKE_SEQUENCES and name not in _WRITE_TO_FIRST:
        is_traced = any(map(holds_tracer, handles))
        if args:
            args = (_leading(args[0], is_traced), *args[1:])
        else:
            kwargs |= {key: _leading(kwargs[key], is_traced) for key in _FIRST_NAMES.intersection(kwargs)}
    hidden = any(x.dtype.kind in "fc" and holds_tracer(x) for x in handles)
    if hidden or (name in _CALL_BACK and function in FUNCTIONS):
        result = array_function(handles[0] if handles else as_handle(0), function, (), args, kwargs)
    else:
        result = function(*args, **kwargs)
    return result if result is kwargs.get("out") else accepting(result)
