"""Reshape, transpose and broadcast, and the sum over axes, which is the transpose of broadcast."""

import math
import operator
from collections.abc import Sequence

import numpy as np

from functrans._src.core import Primitive, Value, bind
from functrans._src.ir import ArrayType, Concrete, Role, Rule, Shape, Shaped, broadcast_shapes
from functrans._src.primitives.reduction import Reduction, reduced_shape, reduction
from functrans._src.primitives.tangents import full, linear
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
    jvp=linear,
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
    jvp=linear,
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


def _broadcast(x: Concrete, *, shape: Shape) -> Concrete:
    if not x.ndim:
        return full(shape, x, x.dtype)
    if math.prod(shape) > _MAX_FILLED:
        return np.broadcast_to(x, shape)
    filled = np.empty(shape, x.dtype)  # at this size, filling is several times faster than making a view
    filled[...] = x
    return filled


def _specialize_broadcast(x: ArrayType, *, shape: Shape) -> Rule:
    def fill(x: Concrete) -> Concrete:
        filled = np.empty(shape, x.dtype)
        filled[...] = x
        return filled

    return fill if shape and math.prod(shape) <= _MAX_FILLED else lambda x: _broadcast(x, shape=shape)


def _broadcast_type(x: Shaped, *, shape: Shape) -> ArrayType:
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
    jvp=linear,
    transpose=lambda ct, x, shape: (sum_to(ct, x.shape),),
    batch=_broadcast_batch,
)


def broadcast(x: Value, shape: Sequence[int]) -> Value:
    shape = tuple(shape)
    if x.shape == shape:
        return x
    _broadcast_type(x, shape=shape)
    return bind(broadcast_p, (x,), {"shape": shape})


def restore_axes(y: Value, x: Shaped, axes: Sequence[int]) -> Value:
    """A reduction's result, shaped to broadcast against its operand."""
    return reshape(y, reduced_shape(x.shape, axes, keepdims=True)) if y.ndim else y


reduce_sum: Reduction = reduction(
    "reduce_sum",
    np.add,
    jvp=lambda tangents, y, x, axes, keepdims: reduce_sum(tangents[0], axes, keepdims),
    transpose=lambda ct, x, axes, keepdims: (broadcast(restore_axes(ct, x, axes), x.shape),),
)


def sum_to(x: Value, shape: Shape) -> Value:
    """The transpose of broadcasting from `shape`."""
    if x.shape == shape:
        return x
    lead = x.ndim - len(shape)
    inner = [lead + i for i, size in enumerate(shape) if size != x.shape[lead + i]]
    return reshape(reduce_sum(x, [*range(lead), *inner], keepdims=not lead), shape)
