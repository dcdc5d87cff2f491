"""Rules that many primitives share."""

from collections.abc import Sequence
from typing import Any

from functrans._src import primitives as ops
from functrans._src.core import Tangent, Value
from functrans._src.ir import ArrayType, Rule, is_inexact
from functrans._src.ir.declaration import REGISTRY


def same_type(x: ArrayType, *rest: ArrayType, **params: Any) -> ArrayType:
    """The type rule of a primitive whose result is like its first operand."""
    return x


def instantiate(tangent: Tangent, like: Any) -> Value:
    """`tangent`, with a symbolic zero turned into zeros of the shape and dtype of `like`."""
    return ops.zeros(like.shape, like.dtype) if tangent is None else tangent


def bilinear(name: str) -> Rule:
    """The product rule, for the primitive `name` of two operands, whose zeros a param makes `strong`."""

    def jvp(tangents: Sequence[Tangent], result: Value, a: Value, b: Value, **params: Any) -> Tangent:
        pairs = [(p, q) for p, q in ((tangents[0], b), (a, tangents[1])) if p is not None and q is not None]
        terms = [REGISTRY[name](*pair, **params | {"strong": True}) for pair in pairs]
        return terms[0] if len(terms) == 1 else ops.add(*terms)

    return jvp


def linear(name: str) -> Rule:
    """The jvp rule of the primitive `name`, which is linear in all its inexact operands together."""

    def jvp(tangents: Sequence[Tangent], result: Value, *operands: Value, **params: Any) -> Tangent:
        pairs = zip(tangents, operands, strict=True)
        return REGISTRY[name](*[instantiate(t, x) if is_inexact(x.dtype) else x for t, x in pairs], **params)

    return jvp


def batch_size(batched: Sequence[bool], operands: Sequence[Value]) -> int:
    return int(operands[list(batched).index(True)].shape[0])


def with_batch(x: Value, is_batched: bool, size: int) -> Value:
    return x if is_batched else ops.broadcast(x, (size, *x.shape))


def batch_all(batched: Sequence[bool], operands: Sequence[Value]) -> list[Value]:
    """The operands, each with the batch axis."""
    size = batch_size(batched, operands)
    return [with_batch(x, flag, size) for x, flag in zip(operands, batched, strict=True)]


def align_batch(batched: Sequence[bool], operands: Sequence[Value]) -> list[Value]:
    """Operands that broadcast together per example, reshaped so that they do with the batch axis in front."""
    pairs = list(zip(operands, batched, strict=True))
    rank = max(x.ndim - flag for x, flag in pairs)
    return [
        ops.reshape(x, (x.shape[0], *(1,) * (rank + 1 - x.ndim), *x.shape[1:])) if flag else x
        for x, flag in pairs
    ]
