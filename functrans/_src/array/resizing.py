"""Changing an array's shape in place: `x.shape = ...` and `x.resize(...)`."""

import gc
import math
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.axes import as_integers
from functrans._src.array.handle import TracedArray, is_contiguous, make_view, read, root_of
from functrans._src.array.validation import invalid
from functrans._src.array.views import Reshaped
from functrans._src.core import Value, current_staging, type_of
from functrans._src.usercode import user_line
from functrans.errors import UnsupportedAttributeError


def _views_of(array: TracedArray) -> list[TracedArray]:
    """The views that start from `array`. It does not list them, which would slow all indexing for this rare need."""
    handles = [x for x in gc.get_referrers(array) if type(x) is TracedArray]
    return [x for x in handles if x._root is not None and x._parent is array]


def _check_changeable(array: TracedArray) -> None:
    if array._scalar:
        raise invalid("The shape of a scalar cannot be changed in place; use np.reshape")
    if array._scope is not current_staging():
        raise invalid("A traced array from outside this body cannot change its shape here; use np.reshape")


def _replace(root: TracedArray, value: Value) -> None:
    root._value, root._type = value, type_of(value)
    root._exclusive = root._exclusive and isinstance(value, np.ndarray)


def set_shape(self: TracedArray, shape: Any) -> None:
    _check_changeable(self)
    reshaped: Any = np.reshape(self, shape)
    if root_of(reshaped) is not root_of(self):
        raise UnsupportedAttributeError(
            f"Setting ndarray.shape to {shape} needs a copy of this view (at {user_line()}). Use np.reshape."
        )
    if reshaped.shape == self.shape:
        return
    # Earlier views keep the shape that they started from.
    views = _views_of(self)
    if self._root is None:
        before = make_view(self, Reshaped(self.shape), self._type)
        _replace(self, ops.reshape(read(self), reshaped.shape))
    else:
        before = make_view(self._parent, self._step, self._type)
        after = make_view(before, Reshaped(reshaped.shape), reshaped._type)
        self._parent, self._step, self._type = after._parent, after._step, after._type
        self._version = -1
    for view in views:
        view._parent = before


def resize(self: TracedArray, *new_shape: Any, refcheck: bool = True) -> None:
    given = new_shape[0] if len(new_shape) == 1 else new_shape or None
    shape = self.shape if given is None else as_integers(given)
    if min(shape, default=0) < 0:
        raise invalid(f"ndarray.resize cannot make the shape {shape}")
    if not is_contiguous(self):
        raise invalid("ndarray.resize needs an array that is contiguous in C order; np.resize takes any")
    size = math.prod(shape)
    if size == self.size:
        return set_shape(self, shape)
    _check_changeable(self)
    if self._root is not None or _views_of(self):
        raise invalid("ndarray.resize cannot change the size of a view, or of an array that has views")
    kept = ops.slice_axis(ops.reshape(read(self), (self.size,)), 0, slice(size))
    _replace(self, ops.reshape(ops.concatenate([kept, ops.zeros((size - kept.size,), self.dtype)], 0), shape))
