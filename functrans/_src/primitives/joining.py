"""Joining arrays along an existing axis or a new one."""

import itertools
from collections.abc import Sequence

import numpy as np

from functrans._src.core import Linear, Primitive, Tangent, Value, bind
from functrans._src.ir import ALL_KINDS, ArrayType
from functrans._src.primitives.indexing.slicing import slice_axis
from functrans._src.primitives.rules import along_axis
from functrans._src.primitives.shape import reshape
from functrans._src.primitives.tangents import linear
from functrans._src.usercode import user_line
from functrans.errors import FunctransValueError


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


def _concatenate_transpose(ct: Value, *parts: Value | Linear, axis: int) -> list[Tangent]:
    bounds = itertools.pairwise([0, *itertools.accumulate(p.shape[axis] for p in parts)])
    return [
        slice_axis(ct, axis, slice(*bound)) if isinstance(part, Linear) else None
        for part, bound in zip(parts, bounds, strict=True)
    ]


concatenate_p = Primitive(
    "concatenate",
    impl=lambda *parts, axis: np.concatenate(parts, axis),
    total=ALL_KINDS,
    type_rule=_concatenate_type,
    jvp=linear,
    transpose=_concatenate_transpose,
    batch=along_axis,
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
    jvp=linear,
    transpose=lambda ct, *parts, axis: [
        slice_axis(ct, axis, i) if isinstance(part, Linear) else None for i, part in enumerate(parts)
    ],
    batch=along_axis,
    expand=lambda *parts, axis: concatenate(
        [reshape(p, (*p.shape[:axis], 1, *p.shape[axis:])) for p in parts], axis
    ),
)


def stack(parts: Sequence[Value], axis: int) -> Value:
    """Join parts of one shape and dtype along a new axis."""
    return bind(stack_p, parts, {"axis": axis})
