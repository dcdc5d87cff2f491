"""logsumexp, softmax and log_softmax."""

import math

import numpy as np
import pytest
from scipy import special

import functrans as ft
from functrans.scipy import special as ours
from tests.laws import assert_close, check_function, normal

inf, nan = np.inf, np.nan


@pytest.mark.parametrize("name", ["logsumexp", "softmax", "log_softmax"])
def test_the_laws(name):
    check_function(lambda x: [getattr(ours, name)(x, axis) for axis in (None, -1, (2, 0))], normal(2, 3, 2))
    check_function(
        lambda z: ours.logsumexp(z, 0) if name == "logsumexp" else ours.softmax(z), normal(3, dtype=complex)
    )


def test_weights_and_signs():
    a, b = normal(2, 3), np.array([1.5, -4.0, 0.7])
    check_function(lambda a, b: ours.logsumexp(a, 1, b, keepdims=True, return_sign=True), a, b)
    assert_close(ft.grad(lambda b: ours.logsumexp([0.0, 1.0], b=b))(np.array([2.0, 0.0])), np.exp([0, 1]) / 2)
    assert_close(
        ft.grad(lambda a: ours.logsumexp(a, b=[2, 0]))(np.array([0.0, 5000.0])), np.array([1.0, 0.0])
    )


ROWS = [[0, -40, -inf], [-inf, -inf, -inf], [inf, 0, 1], [inf, inf, -inf], [nan, 0, 1], [1e3, 1e3, -1e3]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "f",
    [
        lambda m, x: m.logsumexp(x, 1, return_sign=False),
        lambda m, x: m.logsumexp(x[[0, 1, 5]], 1, return_sign=True)[0],
        lambda m, x: m.logsumexp(x[[0, 5]], 1, b=-x[5]),
        lambda m, x: m.logsumexp(x[0, 0]),
        lambda m, x: m.logsumexp(x[:1, :1], keepdims=True),
        lambda m, x: m.softmax(x, 1),
        lambda m, x: m.log_softmax(x, 1),
    ],
)
def test_values_at_the_edges_equal_scipys(f, dtype):
    x = np.array(ROWS, dtype)
    with np.errstate(all="ignore"):
        want = f(special, x)
    assert_close(ft.vjp(lambda x: f(ours, x), x)[0], want)


def test_masked_entries_and_rows():
    x = np.array([[1000, -inf, 1000], [-inf, -inf, -inf], [inf, 0, 1]])
    for jacobian in (ft.jacfwd, ft.jacrev):
        got = jacobian(lambda x: ours.logsumexp(x, axis=1))(x).sum(0)
        assert_close(got, np.array([[0.5, 0, 0.5], [0, 0, 0], [1, 0, 0]]))
    assert_close(ft.hessian(ours.logsumexp)(x[1]), np.zeros((3, 3)))
    assert ft.value_and_grad(ours.logsumexp)(np.zeros(0))[0] == -inf


def test_ties_are_smooth_to_third_order():
    def along(t):
        return ours.logsumexp([t, 0.0, 0.0, -inf])

    first = ft.grad(along)
    got = [first(0.0), ft.grad(first)(0.0), ft.grad(ft.grad(first))(0.0)]
    np.testing.assert_allclose(got, [1 / 3, 2 / 9, 2 / 27])


def test_saturated_derivatives_keep_their_digits():
    x, tiny = np.array([0.0, -60.0]), math.exp(-60)
    want = tiny * np.array([[1, -1], [-1, 1]])
    for jacobian in (ft.jacfwd, ft.jacrev):
        np.testing.assert_allclose(jacobian(ft.grad(ours.logsumexp))(x), want)
        np.testing.assert_allclose(jacobian(ours.softmax)(x), want)
        np.testing.assert_allclose(jacobian(ours.log_softmax)(x)[0], want[0])
