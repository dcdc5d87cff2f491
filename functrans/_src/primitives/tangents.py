"""Symbolic zeros, and the jvp rules of linear and bilinear primitives. Nothing here needs a primitive."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from functrans._src.core import Primitive, Tangent, Value
from functrans._src.ir import Concrete, DType, Shaped, SharedRule, is_inexact


def full(shape: Sequence[int], value: Concrete | complex, dtype: DType) -> Concrete:
    """One number everywhere. A plain result is read-only and takes no memory, and is staged as a broadcast."""
    scalar = dtype.type(value)
    return np.ndarray(tuple(shape), dtype, scalar.tobytes(), 0, (0,) * len(shape)) if shape else scalar


def zeros(shape: Sequence[int], dtype: DType) -> Value:
    return full(shape, 0, dtype)


def instantiate(tangent: Tangent, like: Shaped) -> Value:
    """`tangent`, with a symbolic zero turned into zeros of the shape and dtype of `like`."""
    return zeros(like.shape, like.dtype) if tangent is None else tangent


def total(*terms: Tangent) -> Tangent:
    """The sum of the terms that are not symbolic zeros."""
    present = [term for term in terms if term is not None]
    return functools.reduce(operator.add, present) if present else None


@SharedRule
def linear(
    primitive: Primitive, tangents: Sequence[Tangent], result: Value, *operands: Value, **params: Any
) -> Value:
    """The jvp rule of a primitive that is linear in all its inexact operands together."""
    pairs = zip(tangents, operands, strict=True)
    return primitive(*[instantiate(t, x) if is_inexact(x.dtype) else x for t, x in pairs], **params)


@SharedRule
def bilinear(
    primitive: Primitive, tangents: Sequence[Tangent], result: Value, a: Value, b: Value, **params: Any
) -> Tangent:
    """The product rule, for a primitive of two operands whose zeros a param makes `strong`."""
    pairs = [(p, q) for p, q in ((tangents[0], b), (a, tangents[1])) if p is not None and q is not None]
    return total(*[primitive(*pair, **params | {"strong": True}) for pair in pairs])
