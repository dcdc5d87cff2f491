"""Traced Python numbers behave as Python's."""

import operator

import numpy as np
import pytest

import functrans as ft
from tests.laws import assert_close


@pytest.mark.parametrize(
    "f",
    [
        lambda n: [n // 2, -n % 3, n / 2, n**2, n**-1, n >> 1, (n > 1) + (n > 2)],
        lambda n: len([0.0] * n) + len(n * (1, 2)),
        lambda n: {5: 1.5, 7: 2.5}[n],
        lambda n: [n == (n,), n.bit_length(), (n / 5).is_integer()],
        lambda n: (n**40 + n) % 11,
        lambda n: sum([n * 2**59] * 4) % 11,
    ],
)
def test_a_traced_int_is_a_python_int(f):
    compiled = ft.jit(f)
    for n in (5, 7):
        assert compiled(n) == f(n)


@pytest.mark.parametrize("divide", [operator.floordiv, operator.mod, operator.truediv])
def test_dividing_ints_by_zero_raises(divide):
    compiled = ft.jit(lambda a, b: divide(a, b))
    assert compiled(7, 2) == divide(7, 2)
    with pytest.raises(ZeroDivisionError):
        compiled(7, 0)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "float16", "float32", "complex64"])
@pytest.mark.parametrize("other", [True, 3, 0.5, 1j, np.float64(3), np.int8([2, 3]), [1.5, 2.0]])
def test_promotion_equals_numpy(dtype, other):
    def f(x, y):
        return [x + y, y * x, x / y, x**y, x == y, np.where([True, False], x, y)]

    x = np.array([1, 2], dtype)
    assert_close(ft.trace(lambda x: f(x, other))(x)(x), f(x, other))
    assert_close(ft.trace(f)(x, other)(x, other), f(x, other))
