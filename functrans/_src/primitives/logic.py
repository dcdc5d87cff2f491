"""Elementwise primitives without a derivative: comparisons, logic, bits and rounding."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from functrans._src.core import Value, no_derivative
from functrans._src.ir import BOOL, INDEX, Degree, DType, Rule
from functrans._src.primitives.pointwise import (
    Elementwise,
    at_zero,
    convert,
    elementwise,
    select,
    ufunc_signature,
)

_TOLERANCE = 1e-3
# Two numbers this close, relatively, may be the last steps of a search such as bisection.
CLOSE = 1e-7


def _constant(ufunc: np.ufunc, **fields: Any) -> Elementwise:
    return elementwise(ufunc, jvp=no_derivative, **fields)


def _truth(x: Value) -> Value:
    return convert(x, BOOL)


def are_tied(varies: Sequence[bool], y: Value, a: Value, b: Value) -> Value:
    return a == b


def _comparison_ties(varies: Sequence[bool], y: Value, a: Value, b: Value) -> Value:
    """A value within a small tolerance counts too, as in `abs(residual) > 1e-12`: that is a test for zero."""
    is_scalar = not y.shape and a.dtype.kind == "f"
    tied = (a == b) | (abs(a - b) < CLOSE * abs(b)) if is_scalar else a == b
    for x, bound, flag in (a, b, varies[0]), (b, a, varies[1]):
        if flag:
            tied = tied | (abs(x) <= select(abs(bound) <= _TOLERANCE, abs(bound), -1))
    return tied


def _comparison(ufunc: np.ufunc) -> Elementwise:
    """A Python int compares by its value, even with an array whose dtype cannot hold it."""
    usual = ufunc_signature(ufunc)

    def signature(kinds: tuple[Any, ...]) -> tuple[DType, ...]:
        dtypes = usual(kinds)
        if dtypes[0].kind in "iu" and dtypes[0].itemsize < 8 and (kinds[0] is int or kinds[1] is int):
            return usual(tuple([INDEX if kind is int else kind for kind in kinds]))
        return dtypes

    return _constant(ufunc, signature=signature, ties=_comparison_ties, jumps=True)


equal = _comparison(np.equal)
not_equal = _comparison(np.not_equal)
less = _comparison(np.less)
less_equal = _comparison(np.less_equal)
greater = _comparison(np.greater)
greater_equal = _comparison(np.greater_equal)


def _finiteness_test(ufunc: np.ufunc, expand: Rule) -> Elementwise:
    """Tangents are taken to be finite, so it gives the same for all of them."""
    return _constant(
        ufunc,
        expand=expand,
        linearity=lambda given: (Degree.CONSTANT,) if max(given) is Degree.LINEAR else None,
    )


isnan = _finiteness_test(np.isnan, lambda x: x != x)
isinf = _finiteness_test(np.isinf, lambda x: abs(x) == np.inf if x.dtype.kind == "f" else None)
isfinite = _finiteness_test(np.isfinite, lambda x: abs(x) < np.inf if x.dtype.kind == "f" else None)
signbit = _constant(np.signbit, ties=at_zero, jumps=True)

bitwise_and = _constant(np.bitwise_and)
bitwise_or = _constant(np.bitwise_or)
bitwise_xor = _constant(np.bitwise_xor)
invert = _constant(np.invert)
left_shift = _constant(np.left_shift)
right_shift = _constant(np.right_shift)
bitwise_count = _constant(np.bitwise_count)
logical_and = _constant(np.logical_and, expand=lambda a, b: _truth(a) & _truth(b))
logical_or = _constant(np.logical_or, expand=lambda a, b: _truth(a) | _truth(b))
logical_xor = _constant(np.logical_xor, expand=lambda a, b: _truth(a) != _truth(b))
logical_not = _constant(np.logical_not, expand=lambda x: ~_truth(x))

floor = _constant(np.floor)
ceil = _constant(np.ceil)
trunc = _constant(np.trunc)
rint = _constant(np.rint)
floor_divide = _constant(np.floor_divide)
spacing = _constant(np.spacing)
gcd = _constant(np.gcd)
lcm = _constant(np.lcm)


_real_loop = ufunc_signature(np.cbrt)
binary_exponent = elementwise(
    "binary_exponent",
    impl=lambda x: np.frexp(x)[1],
    signature=lambda kinds: (_real_loop(kinds)[0], np.dtype(np.intc)),
    jvp=no_derivative,
)
