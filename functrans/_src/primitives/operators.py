"""The operators of a Tracer, so that rules read like their mathematics."""

from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._src.core import Tracer, Value
from functrans._src.ir import is_inexact
from functrans._src.primitives.arithmetic import integer_power
from functrans._src.primitives.buffers import stop_gradient
from functrans._src.primitives.contraction import matmul
from functrans._src.primitives.indexing.slicing import Slice, take_slice
from functrans._src.primitives.pointwise import BY_UFUNC
from functrans._src.primitives.shape import moveaxis, reshape
from functrans._src.primitives.transcendental import power

BINARY: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}
COMPARISONS: dict[str, np.ufunc] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
UNARY: dict[str, np.ufunc] = {"neg": np.negative, "abs": np.absolute, "invert": np.invert}


def _method(ufunc: np.ufunc, order: int = 1) -> Callable[..., Value]:
    return lambda *operands: BY_UFUNC[ufunc](*operands[::order])


def _comparison(ufunc: np.ufunc) -> Callable[..., Value]:
    """Our own code means its special cases, so they are no ties. For one that is, call the primitive."""
    return lambda *pair: BY_UFUNC[ufunc](
        *[stop_gradient(x) if isinstance(x, Tracer) and is_inexact(x.dtype) else x for x in pair]
    )


def _power(x: Value, exponent: Value | complex) -> Value:
    return integer_power(x, exponent) if type(exponent) is int and exponent > 0 else power(x, exponent)


def _getitem(x: Value, index: object) -> Value:
    """Static integers, slices, None and one Ellipsis."""
    items = list(index) if isinstance(index, tuple) else [index]
    at = items.index(...) if ... in items else len(items)
    items[at : at + 1] = [slice(None)] * (
        x.ndim - sum(item is not None and item is not ... for item in items)
    )
    picks = [item for item in items if item is not None]
    picks = [
        item % size if isinstance(item, int) else item for item, size in zip(picks, x.shape, strict=True)
    ]
    part = take_slice(x, Slice.of(x.shape, picks))
    sizes = iter(part.shape)
    return reshape(part, [1 if item is None else next(sizes) for item in items if not isinstance(item, int)])


_METHODS: dict[str, Any] = {
    **{f"__{name}__": _method(ufunc) for name, ufunc in (BINARY | UNARY).items()},
    **{f"__{name}__": _comparison(ufunc) for name, ufunc in COMPARISONS.items()},
    **{f"__r{name}__": _method(ufunc, -1) for name, ufunc in BINARY.items()},
    "__pow__": _power,
    "__rpow__": _method(np.power, -1),
    "__matmul__": lambda a, b: matmul(a, b),
    "__rmatmul__": lambda b, a: matmul(a, b),
    "__getitem__": _getitem,
    "__iter__": None,
    "mT": property(lambda x: moveaxis(x, -1, -2)),
}
for _name, _function in _METHODS.items():
    setattr(Tracer, _name, _function)
