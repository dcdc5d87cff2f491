"""Everyday inputs give NumPy's result or an error that names the cause, and so do those past a limit."""

import array
import collections
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import functrans as ft
import functrans.numpy as fnp

X = np.array([0.5, 2.0])


def value(f):
    return ft.jvp(f, (X,), (X,))[0]


def assigned(x, k):
    x = x.copy()
    x[:] = k
    return x


@pytest.mark.parametrize(
    "k",
    [
        [10**20, 3],
        [Fraction(1, 3), 2],
        np.array([10**20, 1]),
        array.array("d", [1, 2]),
        collections.deque([1.0, 2.0]),
        collections.UserList([1.0, 2.0]),
        memoryview(np.array([1.0, 2.0])),
        range(1, 3),
    ],
    ids=lambda k: type(k).__name__,
)
def test_sequences_and_exact_numbers_are_operands(k):
    for f in (lambda x, k: x / k, lambda x, k: k - x, lambda x, k: x @ k, np.polyval, np.multiply, assigned):
        np.testing.assert_allclose(value(lambda x, f=f: f(x, k)), np.asarray(f(X, k), float))


def test_exact_numbers_and_deques_beside_traced_scalars():
    assert ft.grad(lambda x: x * Fraction(1, 4))(1.0) == 0.25
    assert ft.grad(lambda x: np.sum(x * [x, 10**20]))(1.0) == 1e20
    assert ft.grad(lambda x: np.sum(x * collections.deque([x, 1.0])))(1.0) == 3


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: value(lambda x: x * (x > Fraction(1, 10))), "Fraction"),
        (lambda: value(lambda x: x * (x == Decimal(2))), "Decimal"),
        (lambda: value(lambda x: x * np.ones(2, [("a", float)])), "field"),
        (lambda: value(lambda x: x * [1.0, pd.NA]), "pandas.NA"),
        (lambda: value(lambda x: x * pd.array([1.0, None], "Float64")), "pandas.NA"),
        (lambda: value(lambda x: np.ma.array(X, mask=[0, 1]) * x), "masked"),
        (lambda: ft.jit(lambda x: x[0] * scipy.sparse.eye_array(2).tocsr())(X), "build it outside"),
        (lambda: ft.jit(lambda n: n % [10**20 + 1])(np.arange(1)), "int beyond 64 bits"),
        (lambda: ft.scan(lambda c, _: (c / 2, None), 2**63, length=1), "int64"),
        (lambda: ft.scan(lambda c, x: (c + x, None), 0.0, range(3)), "asarray"),
        (lambda: ft.vmap(np.sin)(np.ones(2, [("a", float)])), "fields"),
        (lambda: ft.scan(lambda c, _: (c, None), 0.0, length=2**63), "int64"),
        (lambda: ft.fori_loop(-(2**62), 2**62, lambda i, c: c, 0), "int64"),
        (lambda: ft.jit(lambda n: ft.fori_loop(0, n, lambda i, c: c + 1, 0))(np.uint64(2**63)), "int64"),
        (lambda: ft.grad(np.sum)(np.ones((1,) * 33)), "32 dimensions"),
        (lambda: value(lambda x: x[(None,) * 32]), "32 dimensions"),
        (lambda: ft.vmap(np.sum)(np.ones((1,) * 33)), "32 dimensions"),
    ],
)
def test_a_refusal_names_the_cause(call, cause):
    with pytest.raises(ft.FunctransError, match=cause):
        call()


@pytest.mark.parametrize("index", [np.uint64(2**63), 10**20])
def test_a_huge_index_picks_the_last_branch(index):
    assert ft.switch(index, [lambda: 0, lambda: 1]) == 1


@pytest.mark.parametrize("use", [np.multiply, np.dot, lambda x, k: x * fnp.array([x, k])])
def test_endless_nesting_is_refused(use):
    twice, deep = [], 1.0
    twice += [twice, twice]
    for _ in range(3000):
        deep = [deep]
    for k in (twice, deep):
        with pytest.raises(ft.FunctransError, match="contains itself"):
            value(lambda x, k=k: use(x, k))


def test_a_rule_may_add_axes_to_32():
    hessian = ft.hessian(lambda x: np.sum(x[..., [0, 1, 1]] ** 2))(np.ones((1,) * 31 + (2,)))
    assert hessian.ravel().tolist() == [2, 0, 0, 4]


def test_an_error_in_an_installed_package_names_the_callers_line():
    package = {"__name__": "plots", "__file__": "/site-packages/plots.py", "np": np}
    exec("def plot(x): return np.asarray(x)", package)
    with pytest.raises(ft.FunctransError, match=r"test_inputs\.py"):
        value(lambda x: package["plot"](x))
