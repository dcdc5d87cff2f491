"""The conventions at the edges: the same in both modes, uncompiled and compiled, and without a warning."""

import math

import numpy as np
import pytest
from numpy import inf, nan

import functrans as ft
from tests.laws import EVERY_BACKEND, assert_close


def quietly(f):
    """`f` without the warnings of its own arithmetic. The backward pass runs outside this."""

    def call(x):
        with np.errstate(all="ignore"):
            return np.sum(f(x))

    return call


def gradients(f, x):
    yield ft.grad(f)(x)
    yield ft.jacfwd(f)(x).astype(x.dtype)
    yield ft.vmap(ft.grad(f))(x[None])[0]
    yield ft.grad(quietly(ft.recompute_grad(f)))(x)
    for backend in EVERY_BACKEND:
        yield ft.jit(ft.grad(f), backend=backend)(x)


GAPS = np.array([[1.0, 2.0], [nan, inf], [3.0, -1.0]])
CASES = {
    "unselected sqrt": (lambda x: np.where(x > 0, np.sqrt(x), -x), [4, 0, -1], [0.25, -1, -1]),
    "unselected quotient": (lambda x: np.where(x != 0, 1 / x, 0), [0, 2], [0, -0.25]),
    "unselected overflow": (lambda x: np.where(x < 9, np.exp(x) * x, x), [0, 999], [1, 1]),
    "unselected power": (lambda x: np.where(x > 0, x**x, 0), [-0.5, 1], [0, 1]),
    "unread entry": (lambda x: np.log(x)[1:], [0, 2], [0, 0.5]),
    "loser of a maximum": (lambda x: np.maximum(np.log(x), 0) + np.max(np.log(x)), [0, 2], [0, 1.5]),
    "unselected row": (lambda w: np.where([True, False, True], GAPS @ w, 0), [1, 2], [4, 1]),
    "unselected column": (lambda w: (w @ GAPS.T)[::2], [1, 2], [4, 1]),
    "zero weight": (lambda x: np.array([0.0, 2]) @ np.sqrt(x), [0, 1], [0, 1]),
    "real infinity": (lambda x: np.array([-3.0, 2]) @ np.sqrt(x), [0, 1], [-inf, 1]),
    "real nan": (lambda x: x * np.array([nan, 2]), [1, 1], [nan, 2]),
    "through complex": (lambda x: np.where(x > 0, np.log(x + 0j), 0).real, [0, 2], [0, 0.5]),
    "abs": (np.abs, [0, -0.0, -2, inf], [0, 0, -1, 1]),
    "complex abs": (lambda x: abs(x * (3 + 4j)), [0, -1], [0, -5]),
    "ties": (lambda x: np.maximum(x, 1) + 4 * np.minimum(1, x), [0, 1, 2], [4, 2.5, 1]),
    "tie with itself": (lambda x: np.maximum(x, x), [1, inf], [1, 1]),
    "ties in min": (np.min, [1, 1, 2, 1, 1], [0.25, 0.25, 0, 0.25, 0.25]),
    "infinite ties": (np.max, [-inf, -inf], [0.5, 0.5]),
    "fmax skips nan": (lambda x: np.fmax(x, np.array([nan, 1, 5])), [1, 1, 1], [1, 0.5, 0]),
    "hypot": (lambda x: np.hypot(x[::2], x[1::2]), [0, 0, 3e200, -4e200], [0, 0, 0.6, -0.8]),
    "powers at zero": (lambda x: x ** np.array([0, 1, 2, 0.5, 1.5]), [0] * 5, [0, 1, 0, inf, 0]),
    "negative base": (lambda x: x ** np.array([3.0, -2]), [-2, -2], [12, 0.25]),
    "zero base": (lambda n: 0.0**n, [0.5, 2], [0, 0]),
    "root of minus zero": (np.sqrt, [-0.0], [inf]),
    "one zero factor": (np.prod, [2, 0, 3], [0, 6, 0]),
    "two zero factors": (np.prod, [0, 5, 0], [0, 0, 0]),
    "logaddexp": (lambda x: np.logaddexp(x, 0), [-700, 800, -inf, inf], [math.exp(-700), 1, 0, 1]),
    "logaddexp2": (lambda x: np.logaddexp2(x, 0), [-1000, 5000], [2.0**-1000, 1]),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), [-900, 900], [0, 0]),
    "arctan": (np.arctan, [1e150, inf], [1e-300, 0]),
    "arctan2": (lambda x: np.arctan2(x[0], x[1]), [3e-200, 4e-200], [0.16e200, -0.12e200]),
    "arcsinh": (np.arcsinh, [-1e200], [1e-200]),
    "arccosh": (np.arccosh, [1e200, 1], [1e-200, inf]),
    "arcsin": (np.arcsin, [1 - 2.0**-53, 1], [2.0**26, inf]),
    "expm1": (np.expm1, [-700], [math.exp(-700)]),
    "log10": (np.log10, [1e307], [1e-307 / math.log(10)]),
    "quotient": (lambda x: x[0] / x[1], [1e200, 1e200], [1e-200, -1e-200]),
    "remainder": (lambda x: x[0] % x[1], [1, 0.1], [1, -9]),
    "empty": (lambda x: np.prod(x) + np.sum(x @ x + np.sin(x)), [], []),
    "empty slice": (lambda x: np.prod(x[:0]) * x + x[:0] @ x[:0], [2], [1]),
    "no axes": (lambda x: x[()] * x[None] + np.max(x) + np.mean(x) + x.T, 3, 9),
}


@pytest.mark.parametrize("name", CASES)
def test_gradient(name):
    f, x, expected = CASES[name]
    for gradient in gradients(quietly(f), np.array(x, float)):
        np.testing.assert_allclose(gradient, np.array(expected, float), rtol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (np.sqrt, 0.0),
        (np.cbrt, 0.0),
        (np.arcsin, 1.0),
        (lambda x: x**1.5, 0.0),
        (lambda x: x * np.sqrt(x), 0.0),
    ],
)
def test_an_infinite_slope_gives_no_warning(f, x):
    forward, reverse = ft.jacfwd(ft.jacfwd(f))(x), ft.grad(ft.grad(f))(x)
    recomputed, linearized = ft.hvp(ft.recompute_grad(f))(x, 1.0), ft.linearize(ft.grad(f), x)[1](1.0)
    assert not np.isfinite([forward, reverse, recomputed, linearized]).any()


def test_the_users_own_arithmetic_still_warns():
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        ft.grad(np.log)(0.0)


@pytest.mark.parametrize("exponent", [0, 1, 2, 3.0, 4, 9])
def test_powers_at_zero_to_high_order(exponent):
    def f(x, n):
        return x**n

    for order in range(1, 6):
        f = ft.grad(f)
        expected = math.factorial(order) if order == exponent else 0
        assert f(0.0, exponent) == ft.jit(f)(0.0, exponent) == expected


def test_the_hessian_of_a_product_with_zeros():
    assert_close(ft.hessian(np.prod)(np.array([0.0, 0, 3])), np.array([[0.0, 3, 0], [3, 0, 0], [0, 0, 0]]))


@pytest.mark.parametrize(
    "spread",
    [
        lambda x: x + np.zeros((3000, 2), np.float16),
        lambda x: x[np.arange(6000) % 2],
        lambda x: np.ones((3000, 2), np.float16) @ x,
        lambda x: np.cumsum(np.concatenate([x, np.zeros(2999, np.float16)]))[1:],
    ],
)
def test_float16_sums_do_not_stall(spread):
    for gradient in gradients(quietly(spread), np.float16([0.25, 0.5])):
        assert gradient.dtype == np.float16
        assert gradient.tolist() == [3000, 3000]


def test_a_python_int_compares_by_value():
    small = np.uint8([0, 44, 255])
    for n in (-1, 300):
        assert_close(
            ft.jit(lambda x, n: [x < n, x == n, x >= 300])(small, n), [small < n, small == n, small >= 300]
        )
