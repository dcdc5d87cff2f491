"""The functions that the others are built on: attributes, copies, `where`, and joining."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.axes import as_axes, as_axis, as_integers
from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array, export, holds_tracer, is_scalar, is_weak, new_array, wrap
from functrans._src.array.indexing import fit, nonzero as true_indices
from functrans._src.array.layout import following
from functrans._src.array.promotion import as_dtype, cast, is_supported, promote, to_value, without_derivative
from functrans._src.array.validation import require
from functrans._src.core import Value
from functrans._src.ir import BOOL, is_bfloat16
from functrans._src.usercode import user_line
from functrans.errors import FunctransTypeError, FunctransValueError

_ABSENT: Any = object()


@implements(np.shape)
def shape(a: Array) -> Any:
    return a.shape


@implements(np.ndim)
def ndim(a: Array) -> Any:
    return a.ndim


@implements(np.size)
def size(a: Array, axis: Any = None) -> int:
    return int(np.prod([a.shape[i] for i in as_axes(axis, a.ndim)], dtype=int))


def _laid_out(value: Value, order: str | None) -> Array:
    """A new array in C order, or in Fortran's if that is asked for by name."""
    if order not in (None, *"CFAKcfak"):
        raise FunctransValueError(f"order must be 'C', 'F', 'A' or 'K', not {order!r} (at {user_line()}).")
    if order in ("F", "f") and value.ndim > 1:
        return new_array(ops.transpose(value, range(value.ndim)[::-1])).T
    return new_array(value)


@implements(np.copy)
def copy(a: Array, order: str = "K", subok: bool = False) -> Array:
    return _laid_out(to_value(a), order)


def astype_method(
    self: Array, dtype: Any, order: str = "K", casting: str = "unsafe", subok: bool = True, copy: bool = True
) -> Array:
    if not is_bfloat16(dtype := np.dtype(dtype)):
        if not is_supported(dtype) and not holds_tracer(self):
            return export(self).astype(dtype, order, casting)
        dtype = as_dtype(dtype)
    if not copy and dtype == self.dtype and not is_weak(self):
        return self
    value = cast(self, dtype, "unsafe" if casting == "same_value" else casting)
    if casting == "same_value":
        before, after = without_derivative(self), without_derivative(wrap(value))
        require(
            (after == before) | ((after != after) & (before != before)),
            f"A value does not fit {dtype} exactly",
        )
    return (
        wrap(value)
        if is_scalar(self)
        else following(_laid_out(value, order), [self] if order in "KA" else [])
    )


@implements(np.astype)
def astype(x: Array, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    return astype_method(x, dtype, copy=copy)


@implements(np.full_like)
def full_like(
    a: Array,
    fill_value: Array,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Array:
    shape = a.shape if shape is None else as_integers(shape)
    value = cast(fill_value, a.dtype if dtype is None else as_dtype(dtype))
    return _laid_out(
        ops.full(shape, value, value.dtype) if isinstance(value, np.generic) else fit(value, shape), order
    )


@implements(np.zeros_like)
def zeros_like(
    a: Array,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Array:
    return full_like(a, 0, dtype, order, shape=shape)


@implements(np.empty_like)
def empty_like(prototype: Array, *args: Any, **kwargs: Any) -> Array:
    return zeros_like(prototype, *args, **kwargs)


@implements(np.ones_like)
def ones_like(
    a: Array,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Array:
    return full_like(a, 1, dtype, order, shape=shape)


@implements(np.nonzero)
def nonzero(a: Array) -> tuple[Array, ...]:
    if not a.ndim:
        raise FunctransValueError(f"nonzero needs an array with at least one axis (at {user_line()}).")
    return tuple(map(wrap, true_indices(cast(a, BOOL))))


@implements(np.where)
def where(condition: Array, x: Array = _ABSENT, y: Array = _ABSENT, /) -> Any:
    if x is _ABSENT and y is _ABSENT:
        return nonzero(condition)
    if x is _ABSENT or y is _ABSENT:
        raise FunctransValueError(f"np.where takes both x and y, or neither (at {user_line()}).")
    return new_array(ops.select(cast(condition, BOOL), *promote([x, y])))


def _parts(arrays: Iterable[Array], dtype: Any, casting: str) -> list[Value]:
    """What is to be joined, in one dtype."""
    if not hasattr(arrays, "__getitem__"):
        raise FunctransTypeError(f"The arrays to join must be a list or a tuple (at {user_line()}).")
    if dtype is not None:
        return [cast(a, as_dtype(dtype), casting) for a in arrays]
    return promote([to_value(a) for a in arrays])


@implements(np.concatenate)
def concatenate(
    arrays: Iterable[Array],
    /,
    axis: int | None = 0,
    out: Array = None,
    *,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Array:
    parts = _parts(arrays, dtype, casting)
    if axis is None:
        parts, axis = [ops.reshape(part, (part.size,)) for part in parts], 0
    if not all(part.ndim for part in parts):
        raise FunctransValueError(
            f"Arrays without axes cannot be concatenated (at {user_line()}). Use np.stack."
        )
    return wrap(ops.concatenate(parts, as_axis(axis, parts[0].ndim)))


@implements(np.stack)
def stack(
    arrays: Iterable[Array],
    axis: int = 0,
    out: Array = None,
    *,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Array:
    parts = _parts(arrays, dtype, casting)
    return wrap(ops.stack(parts, as_axis(axis, parts[0].ndim + 1)))
