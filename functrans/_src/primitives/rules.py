"""Type rules and batch rules that many primitives share."""

from collections.abc import Sequence
from typing import Any

from functrans._src.core import Primitive, Value
from functrans._src.ir import ArrayType, SharedRule
from functrans._src.primitives.shape import broadcast, reshape


def same_type(x: ArrayType, *rest: ArrayType, **params: Any) -> ArrayType:
    """The type rule of a primitive whose result is like its first operand."""
    return x


def batch_size(batched: Sequence[bool], operands: Sequence[Value]) -> int:
    return int(operands[list(batched).index(True)].shape[0])


def with_batch(x: Value, is_batched: bool, size: int) -> Value:
    return x if is_batched else broadcast(x, (size, *x.shape))


def batch_all(batched: Sequence[bool], operands: Sequence[Value]) -> list[Value]:
    """The operands, each with the batch axis."""
    size = batch_size(batched, operands)
    return [with_batch(x, flag, size) for x, flag in zip(operands, batched, strict=True)]


def align_batch(batched: Sequence[bool], operands: Sequence[Value]) -> list[Value]:
    """Operands that broadcast together per example, reshaped so that they do with the batch axis in front."""
    pairs = list(zip(operands, batched, strict=True))
    rank = max(x.ndim - flag for x, flag in pairs)
    return [
        reshape(x, (x.shape[0], *(1,) * (rank + 1 - x.ndim), *x.shape[1:])) if flag else x
        for x, flag in pairs
    ]


@SharedRule
def stacking(primitive: Primitive, batched: Sequence[bool], *operands: Value, **params: Any) -> Value:
    """The batch rule of a primitive that maps over any leading axes, which all its operands have."""
    return primitive(*batch_all(batched, operands), **params)


@SharedRule
def broadcasting(primitive: Primitive, batched: Sequence[bool], *operands: Value, **params: Any) -> Value:
    """The batch rule of a primitive whose operands' leading axes broadcast."""
    return primitive(*align_batch(batched, operands), **params)


@SharedRule
def along_axis(
    primitive: Primitive, batched: Sequence[bool], *operands: Value, axis: int, **params: Any
) -> Value:
    """The batch rule of a primitive that works along the param `axis`, and maps over the other axes."""
    return primitive(*batch_all(batched, operands), axis=axis + 1, **params)
