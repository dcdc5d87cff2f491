"""Norms of vectors and matrices."""

from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.axes import as_axes
from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import cast, is_traced, kind_of, to_value
from functrans._src.core import Value
from functrans._src.functions.linalg_systems import matrices
from functrans._src.primitives.linalg.norm import Axes, p_norm
from functrans._src.primitives.linalg.spectral import svdvals
from functrans._src.primitives.reduction import reduced_shape
from functrans._src.usercode import user_line
from functrans.errors import FunctransValueError


def _inexact(x: Array) -> Value:
    value = to_value(x)
    return value if value.dtype.kind in "fc" else ops.convert(value, np.dtype(float))


def _largest(sizes: Value, axes: Axes) -> Value:
    """The largest of no sizes is 0."""
    is_empty = any(sizes.shape[axis] == 0 for axis in axes)
    return (ops.reduce_sum if is_empty else ops.reduce_max)(sizes, axes, keepdims=True)


def _smallest(sizes: Value, axes: Axes) -> Value:
    return ops.reduce_min(sizes, axes, keepdims=True)


def _norm_of_traced_order(sizes: Value, order: Array, axes: Axes) -> Value:
    p = cast(order, sizes.dtype)
    scale = ops.stop_gradient(_largest(sizes, axes) if order > 0 else _smallest(sizes, axes))
    ratios = ops.select(scale == 0, 1, sizes / ops.select((scale == 0) | ops.isinf(scale), 1, scale))
    return scale * ops.power(ops.reduce_sum(ops.power(ratios, p), axes, keepdims=True), 1 / p)


def _vector_norm(x: Value, order: Any, axes: Axes) -> Value:
    if isinstance(order, str):
        raise FunctransValueError(
            f"{order!r} is not the order of a vector norm (at {user_line()}). Give a number, or two axes."
        )
    if order == np.inf:
        return _largest(ops.absolute(x), axes)
    if order == -np.inf:
        return _smallest(ops.absolute(x), axes)
    if order == 0:
        return ops.reduce_sum(ops.convert(x != 0, ops.real(x).dtype), axes, keepdims=True)
    if is_traced(order):
        if np.dtype(kind_of(order)).kind == "f":
            return _norm_of_traced_order(ops.absolute(x), order, axes)
        order = int(order)
    if order == 1 or not axes:
        return ops.reduce_sum(ops.absolute(x), axes, keepdims=True)
    return p_norm(x, axes=tuple(sorted(axes)), p=float(order))


def _nuclear_norm(values: Value) -> Value:
    """A value that is 0 to rounding is at the kink, and its vectors are noise."""
    at_kink = values <= 4 * np.finfo(values.dtype).eps * values[..., :1]
    return ops.reduce_sum(ops.select(at_kink, ops.stop_gradient(values), values), [values.ndim - 1])


def _matrix_norm(x: Value, order: Any, axes: Axes) -> Value:
    if order is None or (isinstance(order, str) and order in ("fro", "f")):
        return _vector_norm(x, 2, axes)
    is_nuclear = isinstance(order, str) and order == "nuc"
    if not is_nuclear and (isinstance(order, str) or abs(order) not in (1, 2, np.inf)):
        raise FunctransValueError(
            f"{order!r} is not the order of a matrix norm (at {user_line()}).\n"
            "Use 'fro', 'nuc', 1, 2 or np.inf, or the negative of one of these numbers."
        )
    extreme = _largest if is_nuclear or order > 0 else _smallest
    if is_nuclear or abs(order) == 2:
        stack = [axis for axis in range(x.ndim) if axis not in axes]
        (values,) = svdvals(matrices(ops.transpose(x, [*stack, *axes])))
        return _nuclear_norm(values) if is_nuclear else extreme(values, (len(stack),))
    summed, compared = axes if abs(order) == 1 else axes[::-1]
    return extreme(ops.reduce_sum(ops.absolute(x), [summed], keepdims=True), (compared,))


def _shaped(result: Value, x: Value, axes: Axes, keepdims: Any) -> Array:
    return wrap(ops.reshape(result, reduced_shape(x.shape, axes, bool(keepdims))))


@implements(np.linalg.norm)
def norm(x: Array, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Array:
    x = _inexact(x)
    axes = as_axes(axis, x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        return _shaped(_vector_norm(x, 2 if ord is None else ord, axes), x, axes, keepdims)
    if len(axes) != 2:
        raise FunctransValueError(
            f"This norm is over one axis or two, not {len(axes)} (at {user_line()}).\n"
            "Pass `axis`, or use np.linalg.vector_norm, which takes any number of axes."
        )
    return _shaped(_matrix_norm(x, ord, axes), x, axes, keepdims)


@implements(np.linalg.vector_norm)
def vector_norm(x: Array, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Array:
    x = _inexact(x)
    axes = as_axes(axis, x.ndim)
    return _shaped(_vector_norm(x, 2 if ord is None else ord, axes), x, axes, keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Array, /, *, keepdims: Any = False, ord: Any = "fro") -> Array:
    return norm(x, ord, (-2, -1), keepdims)
