"""The ufuncs behind `**` and unary `+`, which are not one elementwise primitive each."""

from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.dispatch import apply_elementwise, implements
from functrans._src.array.handle import Array, TracedArray, wrap
from functrans._src.array.promotion import operands_of, to_value

_MAX_BY_SQUARING = 8


@implements(np.power)
def power(base: Array, exponent: Array) -> Array:
    """Common constant exponents take cheaper operations, as in NumPy's own `**`."""
    if type(exponent) is int and exponent == 2 and type(base) is TracedArray and base.dtype.kind == "f":
        return apply_elementwise(ops.square, (base,))
    x, n = ops.power.promote(*operands_of((base, exponent)))
    if isinstance(n, np.generic) and x.dtype.kind in "fc" and not n.imag:
        number: Any = n.real
        if 1 <= number <= _MAX_BY_SQUARING and number == int(number):
            return wrap(ops.integer_power(x, int(number)))
        if number == 0.5:
            return wrap(ops.sqrt(x))
        if number == -1 and x.dtype.kind == "f":
            return wrap(ops.divide(1, x))
    return wrap(ops.power(x, n))


@implements(np.positive)
def positive(x: Array) -> Array:
    return wrap(to_value(x))
