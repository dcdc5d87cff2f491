"""Elementwise activations."""

import importlib
import math
from typing import Literal

from functrans._src import primitives as ops
from functrans._src.array.handle import Array
from functrans._src.array.promotion import to_value
from functrans._src.array.validation import invalid
from functrans._src.core import Value
from functrans._src.primitives.transcendental import logaddexp
from functrans.errors import missing_extra
from functrans.nn._operands import finish, real_value, working_value

# Beyond this, gelu's gate is exactly 0 or 1 in float64.
_SATURATED = 40


def relu(x: Array) -> Array:
    """`maximum(x, 0)`. As at any tie of `maximum`, the slope at 0 is ½; PyTorch and JAX take 0."""
    value = real_value(x, "relu")
    return finish(ops.maximum(value, 0), value.dtype)


def sigmoid(x: Array) -> Array:
    """`1 / (1 + exp(-x))`. The value and the slope are accurate in both tails."""
    value, dtype = working_value(x, "sigmoid")
    return finish(ops.logistic(value), dtype)


def softplus(x: Array) -> Array:
    """`log(1 + exp(x))`. The value and the slope are accurate in both tails."""
    value, dtype = working_value(x, "softplus")
    return finish(logaddexp(value, 0), dtype)


def _normal_cdf(x: Value) -> Value:
    try:
        special = importlib.import_module("scipy.special")
    except ImportError:
        raise missing_extra("nn.gelu with approximate=False", "scipy", "scipy") from None
    return to_value(special.ndtr(finish(x, x.dtype)))


def gelu(x: Array, approximate: bool | Literal["none", "tanh"] = True) -> Array:
    """`x Φ(x)`, where Φ is the normal distribution function.

    By default, as in JAX, Φ(x) is approximated by `(1 + tanh(√(2/π) (x + 0.044715 x³))) / 2`.
    `approximate=False` is PyTorch's default, and needs SciPy. Its words "tanh" and "none" work too.
    """
    if approximate not in (True, False, "tanh", "none"):
        raise invalid(f'approximate must be True, False, "tanh" or "none", not {approximate!r}')
    value, dtype = working_value(x, "gelu")
    value = ops.select(value < -_SATURATED, -_SATURATED, value)
    bounded = ops.select(value > _SATURATED, _SATURATED, value)
    if approximate in (True, "tanh"):
        # (1 + tanh(u)) / 2 is logistic(2u), which does not cancel on the left.
        gate = ops.logistic(math.sqrt(8 / math.pi) * bounded * (1 + 0.044715 * bounded * bounded))
    else:
        gate = _normal_cdf(bounded)
    return finish(value * gate, dtype)
