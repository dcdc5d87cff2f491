"""The functions that give views. Other views are composed from these and from basic indexing."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.axes import as_axes, as_axis, as_integers
from functrans._src.array.dispatch import implements
from functrans._src.array.handle import (
    Array,
    TracedArray,
    array_type,
    is_contiguous,
    is_scalar,
    is_weak,
    is_writable,
    make_view,
    new_array,
    read,
    strides_of,
    wrap,
)
from functrans._src.array.layout import is_doubted, require_known_order, twin_of
from functrans._src.array.views import Computed, Part, Reshaped, Step, Transposed
from functrans._src.core import Value
from functrans._src.ir import ArrayType, Shape, real_dtype
from functrans._src.ir.types import contiguous_strides, reshaped_strides
from functrans._src.primitives.shape import broadcast_p, reshape_p, transpose_p
from functrans._src.usercode import user_line
from functrans.errors import FunctransValueError


def _view(a: TracedArray, step: Step, type: ArrayType) -> Array:
    return wrap(step.read(read(a))) if is_scalar(a) and not type.shape else make_view(a, step, type)


def read_only_view(a: TracedArray, function: Callable[[Value], Value], shape: Shape) -> Array:
    """A view of this shape that shows `function` of the current value of `a`."""
    return make_view(a, Computed(function), ArrayType(shape, a.dtype))


def _is_fortran(a: Array, order: str | None) -> bool:
    order = (order or "C").upper()
    if order not in ("C", "F", "A"):
        raise FunctransValueError(f"order must be 'C', 'F' or 'A' here, not {order!r} (at {user_line()}).")
    if order == "A":
        require_known_order(a, order)
    return order == "F" or (order == "A" and is_contiguous(a.T) and not is_contiguous(a))


def _resolve_shape(shape: Any, size: int) -> Shape:
    sizes = as_integers(shape)
    known = math.prod(n for n in sizes if n >= 0)
    if sum(n < 0 for n in sizes) == 1 and known and size % known == 0:
        return tuple([size // known if n < 0 else n for n in sizes])
    return sizes


@implements(np.reshape)
def reshape(
    a: Array, shape: Any = None, order: str = "C", *, newshape: Any = None, copy: bool | None = None
) -> Array:
    shape = _resolve_shape(newshape if shape is None else shape, a.size)
    type = reshape_p.type_rule(array_type(a), shape=shape)
    if order != "C" and _is_fortran(a, order):
        return reshape(a.T, shape[::-1], copy=copy).T
    strides = strides_of(a)
    only_ones = [n for n in a.shape if n != 1] == [n for n in shape if n != 1]
    if not copy and not only_ones and is_doubted(a):
        return twin_of(a, ops.reshape(read(a), shape))
    if not copy and (
        only_ones or (strides is not None and reshaped_strides(a.shape, strides, shape) is not None)
    ):
        return _view(a, Reshaped(shape), type)
    if copy is False:
        raise FunctransValueError(f"This reshape needs a copy, but copy=False was given (at {user_line()}).")
    return new_array(ops.reshape(read(a), shape))


@implements(np.ravel)
def ravel(a: Array, order: str = "C") -> Array:
    if order in ("K", "k"):
        require_known_order(a, order)
        strides = strides_of(a) or contiguous_strides(a.shape)
        a = transpose(a, sorted(range(a.ndim), key=lambda axis: -abs(strides[axis])))
    elif _is_fortran(a, order):
        a = a.T
    if is_doubted(a):
        return twin_of(a, ops.reshape(read(a), (a.size,)))
    return reshape(a, -1 if a.size else 0, copy=None if is_contiguous(a) else True)


@implements(np.transpose)
def transpose(a: Array, axes: Any = None) -> Array:
    order = tuple(range(a.ndim))[::-1] if axes is None else as_axes(axes, a.ndim)
    return _view(a, Transposed(order), transpose_p.type_rule(array_type(a), order=order))


@implements(np.swapaxes)
def swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    order, first, second = list(range(a.ndim)), as_axis(axis1, a.ndim), as_axis(axis2, a.ndim)
    order[first], order[second] = second, first
    return transpose(a, order)


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Array, /) -> Array:
    return swapaxes(x, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: Array, source: Any, destination: Any) -> Array:
    sources, destinations = as_axes(source, a.ndim), as_axes(destination, a.ndim)
    if len(sources) != len(destinations):
        raise FunctransValueError(f"moveaxis needs as many destinations as sources (at {user_line()}).")
    moved = dict(zip(destinations, sources, strict=True))
    others = (axis for axis in range(a.ndim) if axis not in sources)
    return transpose(a, [moved[place] if place in moved else next(others) for place in range(a.ndim)])


@implements(np.expand_dims)
def expand_dims(a: Array, axis: Any) -> Array:
    ndim = a.ndim + len(as_integers(axis))
    added, sizes = as_axes(axis, ndim), iter(a.shape)
    return reshape(a, [1 if place in added else next(sizes) for place in range(ndim)])


@implements(np.squeeze)
def squeeze(a: Array, axis: Any = None) -> Array:
    dropped = [i for i, size in enumerate(a.shape) if size == 1] if axis is None else as_axes(axis, a.ndim)
    if any(a.shape[i] != 1 for i in dropped):
        raise FunctransValueError(
            f"Cannot squeeze axis {axis} of shape {a.shape}: its size is not 1 (at {user_line()})."
        )
    return reshape(a, [size for i, size in enumerate(a.shape) if i not in dropped])


@implements(np.broadcast_to)
def broadcast_to(array: Array, shape: Any, subok: bool = False) -> Array:
    shape = broadcast_p.type_rule(array_type(array), shape=as_integers(shape)).shape
    if shape and shape == array.shape and not is_writable(array):
        return array[...]
    return read_only_view(array, lambda value: ops.broadcast(value, shape), shape)


def _part(val: Array, imaginary: bool) -> Array:
    if is_scalar(val):
        return wrap(Part(imaginary).read(read(val)), weak=is_weak(val))
    if val.dtype.kind == "c":
        return make_view(val, Part(imaginary), ArrayType(val.shape, real_dtype(val.dtype)))
    return read_only_view(val, ops.imag, val.shape) if imaginary else val


@implements(np.real)
def real(val: Array) -> Array:
    return _part(val, imaginary=False)


@implements(np.imag)
def imag(val: Array) -> Array:
    return _part(val, imaginary=True)
