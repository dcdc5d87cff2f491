"""Branches that hold only in a sliver around the point are refused, and no others."""

import numpy as np
import pytest

import functrans as ft
from functrans.errors import SliverError
from tests.laws import assert_close


def annuity(rate):
    return 10.0 if rate == 0 else (1 - (1 + rate) ** -10) / rate


def by_python(a, start=None):
    x = a if start is None else start
    while abs(x * x - a) > 1e-12:
        x = (x + a / x) / 2
    return x


def by_while_loop(a):
    return ft.while_loop(lambda x: abs(x * x - a) > 1e-12, lambda x: (x + a / x) / 2, a)


def by_cond(x):
    return ft.cond(x == 0, lambda: 1.0, lambda: np.expm1(x) / x)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("f", "x"), [(annuity, 0.0), (by_python, 1.0), (by_while_loop, 1.0), (by_cond, 0.0)])
def test_a_sliver_is_refused_with_its_line(f, x):
    for derivative in ft.grad(f), ft.jacfwd(f), ft.jit(ft.grad(f)):
        with pytest.raises(SliverError, match=r"(?s)test_slivers.py:\d+.*series.*stop_gradient"):
            derivative(x)


def test_a_compiled_function_is_refused_only_at_the_sliver():
    slope = ft.jit(ft.jacfwd(by_while_loop))
    assert_close(slope(4.0), np.float64(0.25))
    with pytest.raises(SliverError):
        slope(1.0)
    assert_close(slope(9.0), np.float64(1 / 6))


def test_a_cold_start_is_not_refused():
    for a in np.random.default_rng(0).uniform(0.1, 9, 20):
        assert_close(ft.grad(by_python)(a, 1 + a), 0.5 / np.sqrt(a), 1e-8)


def test_a_branch_at_a_true_kink_keeps_its_side():
    assert ft.grad(lambda x: 3 * x if x <= 0 else x)(0.0) == 3


def test_stop_gradient_says_that_the_branch_is_meant():
    assert ft.grad(lambda x: x if ft.stop_gradient(x) == 0 else np.sin(x))(0.0) == 1
