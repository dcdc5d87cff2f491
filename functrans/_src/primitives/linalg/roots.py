"""The roots of polynomials whose coefficients lie along the last axis, the highest power first."""

from collections.abc import Sequence

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import Primitive, Tangent, Value
from functrans._src.ir import ArrayType, Concrete, Shaped
from functrans._src.primitives.rules import stacking
from functrans.errors import FunctransTypeError


def _roots(p: Concrete) -> Concrete:
    """NumPy's roots, then a 0 in place of each root that a leading zero has sent to infinity."""
    result = np.zeros(*_type(p))
    for row in np.ndindex(p.shape[:-1]):
        found = np.roots(p[row])
        result[row][: len(found)] = found
    return result


def _type(p: Shaped) -> ArrayType:
    if p.dtype.char not in "fdFD" or p.shape[-1] < 2:
        raise FunctransTypeError(f"roots cannot take {p}")
    return ArrayType((*p.shape[:-1], p.shape[-1] - 1), np.dtype(p.dtype.char.upper()))


def _horner(p: Value, x: Value) -> Value:
    p = ops.convert(p, x.dtype)
    total = p[..., :1]
    for i in range(1, p.shape[-1]):
        total = ops.strong_multiply(x, total) + p[..., i : i + 1]
    return total


def _jvp(tangents: Sequence[Value], y: Value, p: Value) -> Tangent:
    """From p(y) = 0. Unlike the rule for eigenvalues, it holds for a simple root whatever the others are."""
    powers = np.arange(y.shape[-1], 0, -1).astype(p.dtype)
    slopes = ops.broadcast(_horner(p[..., :-1] * powers, y), y.shape)
    return ops.strong_multiply(-1 / slopes, _horner(tangents[0], y))


roots = Primitive("roots", impl=_roots, type_rule=_type, jvp=_jvp, batch=stacking)
