"""Primitives that rearrange entries: reshape, transpose, broadcast, and joining."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import Linear, Primitive, Tangent, Value, bind
from functrans._src.ir import ALL_KINDS, ArrayType, DType, Role, Shape, broadcast_shapes
from functrans._src.primitives.rules import batch_all, linear
from functrans._src.usercode import user_line
from functrans.errors import FunctransValueError

_MAX_FILLED = 1024


def _reshape_type(x: ArrayType, *, shape: Shape) -> ArrayType:
    if math.prod(shape) != x.size or min(shape, default=0) < 0:
        raise FunctransValueError(
            f"Cannot reshape an array of shape {x.shape} into {shape} (at {user_line()})."
        )
    return ArrayType(shape, x.dtype)


reshape_p = Primitive(
    "reshape",
    impl=lambda x, shape: x.reshape(shape),
    specialize=lambda x, shape: operator.methodcaller("reshape", shape),
    role=Role.MOVE,
    view=True,
    type_rule=_reshape_type,
    jvp=linear("reshape"),
    transpose=lambda ct, x, shape: (reshape(ct, x.shape),),
    batch=lambda batched, x, shape: reshape(x, (x.shape[0], *shape)),
)


def reshape(x: Value, shape: Sequence[int]) -> Value:
    shape = tuple(shape)
    return x if x.shape == shape else bind(reshape_p, (x,), {"shape": shape})


def inverse_permutation(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def _transpose_type(x: ArrayType, *, order: tuple[int, ...]) -> ArrayType:
    if sorted(order) != list(range(x.ndim)):
        raise FunctransValueError(
            f"The axes {order} do not match an array of shape {x.shape} (at {user_line()})."
        )
    return ArrayType(tuple(x.shape[axis] for axis in order), x.dtype)


transpose_p = Primitive(
    "transpose",
    impl=lambda x, order: x.transpose(order),
    specialize=lambda x, order: operator.methodcaller("transpose", order),
    role=Role.MOVE,
    view=True,
    type_rule=_transpose_type,
    jvp=linear("transpose"),
    transpose=lambda ct, x, order: (transpose(ct, inverse_permutation(order)),),
    batch=lambda batched, x, order: transpose(x, (0, *[axis + 1 for axis in order])),
)


def transpose(x: Value, order: Sequence[int]) -> Value:
    order = tuple(order)
    return x if order == tuple(range(x.ndim)) else bind(transpose_p, (x,), {"order": order})


def moveaxis(x: Value, source: int, destination: int) -> Value:
    order = list(range(x.ndim))
    order.insert(destination % x.ndim, order.pop(source))
    return transpose(x, order)


def _broadcast(x: Any, *, shape: Shape) -> Any:
    if not x.ndim:
        return full(shape, x, x.dtype)
    if math.prod(shape) > _MAX_FILLED:
        return np.broadcast_to(x, shape)
    filled = np.empty(shape, x.dtype)  # at this size, filling is several times faster than making a view
    filled[...] = x
    return filled


def _specialize_broadcast(x: ArrayType, *, shape: Shape) -> Any:
    def fill(x: Any) -> Any:
        filled = np.empty(shape, x.dtype)
        filled[...] = x
        return filled

    return fill if shape and math.prod(shape) <= _MAX_FILLED else lambda x: _broadcast(x, shape=shape)


def _broadcast_type(x: ArrayType, *, shape: Shape) -> ArrayType:
    if broadcast_shapes(x.shape, shape) != shape:
        raise FunctransValueError(
            f"Cannot broadcast an array of shape {x.shape} to {shape} (at {user_line()})."
        )
    return ArrayType(shape, x.dtype)


def _broadcast_batch(batched: Sequence[bool], x: Value, *, shape: Shape) -> Value:
    aligned = reshape(x, (x.shape[0], *(1,) * (len(shape) + 1 - x.ndim), *x.shape[1:]))
    return broadcast(aligned, (x.shape[0], *shape))


broadcast_p = Primitive(
    "broadcast",
    impl=_broadcast,
    specialize=_specialize_broadcast,
    role=Role.REPEAT,
    view=True,
    type_rule=_broadcast_type,
    jvp=linear("broadcast"),
    transpose=lambda ct, x, shape: (ops.sum_to(ct, x.shape),),
    batch=_broadcast_batch,
)


def broadcast(x: Value, shape: Sequence[int]) -> Value:
    shape = tuple(shape)
    if x.shape == shape:
        return x
    _broadcast_type(x, shape=shape)
    return bind(broadcast_p, (x,), {"shape": shape})


def full(shape: Sequence[int], value: Any, dtype: DType) -> Value:
    """One number everywhere. A plain result is read-only and takes no memory, and is staged as a broadcast."""
    scalar = dtype.type(value)
    return np.ndarray(tuple(shape), dtype, scalar.tobytes(), 0, (0,) * len(shape)) if shape else scalar


def zeros(shape: Sequence[int], dtype: DType) -> Value:
    return full(shape, 0, dtype)


def _concatenate_type(*parts: ArrayType, axis: int) -> ArrayType:
    first = parts[0]
    others = {(p.shape[:axis], p.shape[axis + 1 :], p.ndim, p.dtype) for p in parts}
    if len(others) > 1:
        raise FunctransValueError(
            f"Cannot concatenate {', '.join(map(str, dict.fromkeys(parts)))} along axis {axis} (at {user_line()}): "
            "the other axes must match exactly."
        )
    length = sum(p.shape[axis] for p in parts)
    return ArrayType((*first.shape[:axis], length, *first.shape[axis + 1 :]), first.dtype)


def _concatenate_transpose(ct: Value, *parts: Any, axis: int) -> list[Tangent]:
    bounds = itertools.pairwise([0, *itertools.accumulate(p.shape[axis] for p in parts)])
    return [
        ops.slice_axis(ct, axis, slice(*bound)) if isinstance(part, Linear) else None
        for part, bound in zip(parts, bounds, strict=True)
    ]


concatenate_p = Primitive(
    "concatenate",
    impl=lambda *parts, axis: np.concatenate(parts, axis),
    total=ALL_KINDS,
    type_rule=_concatenate_type,
    jvp=linear("concatenate"),
    transpose=_concatenate_transpose,
    batch=lambda batched, *parts, axis: concatenate(batch_all(batched, parts), axis + 1),
)


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    """Join parts of one dtype along an existing axis."""
    return bind(concatenate_p, parts, {"axis": axis})


def _stack_type(*parts: ArrayType, axis: int) -> ArrayType:
    if len(set(parts)) > 1:
        raise FunctransValueError(
            f"Cannot stack {', '.join(map(str, dict.fromkeys(parts)))} (at {user_line()}): "
            "all arrays must have the same shape."
        )
    shape = parts[0].shape
    return ArrayType((*shape[:axis], len(parts), *shape[axis:]), parts[0].dtype)


stack_p = Primitive(
    "stack",
    impl=lambda *parts, axis: np.stack(parts, axis) if parts[0].ndim else np.array(parts),
    total=ALL_KINDS,
    type_rule=_stack_type,
    jvp=linear("stack"),
    transpose=lambda ct, *parts, axis: [
        ops.slice_axis(ct, axis, i) if isinstance(part, Linear) else None for i, part in enumerate(parts)
    ],
    batch=lambda batched, *parts, axis: stack(batch_all(batched, parts), axis + 1),
    expand=lambda *parts, axis: concatenate(
        [reshape(p, (*p.shape[:axis], 1, *p.shape[axis:])) for p in parts], axis
    ),
)


def stack(parts: Sequence[Value], axis: int) -> Value:
    """Join parts of one shape and dtype along a new axis."""
    return bind(stack_p, parts, {"axis": axis})
