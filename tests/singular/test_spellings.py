"""Smooth functions spelled with kinks, patches and overflows, against closed forms, in every mode."""

import numpy as np
import pytest

import functrans as ft
from functrans import curvature
from tests.laws import BACKENDS, assert_close, assert_right_or_nan, normal

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X, ZERO, EYE = normal(7, 3), np.zeros(3), np.eye(3)


def relu(x):
    return np.maximum(x, 0)


def softplus_loss(w):
    z = X @ w
    return np.sum(relu(z) + np.log1p(np.exp(-abs(z))))


def one_row_at_a_time(w):
    return ft.scan(lambda total, row: (total + np.hypot(row @ w, 0) ** 2, None), 0.0, X)[0]


def overwritten(x):
    y = 1 / x
    y[0] = 0
    return y.sum()


def until_three(x):
    return ft.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] + abs(x) ** 2), (0, 0.0))[1]


# name: (order, function, point, derivative)
TRUE = {
    "squared root": (1, lambda x: np.sqrt(3 * x) ** 2, 0.0, 3.0),
    "exp of log": (1, lambda x: np.exp(np.log(x) + 1), 0.0, np.e),
    "signed root of a square": (1, lambda x: np.sign(x) * np.arcsinh(abs(x)), 0.0, 1.0),
    "halves": (1, lambda x: np.where(x > 0, np.sin(x), 0) + np.where(x < 0, x, 0), 0.0, 1.0),
    "softplus that overflows": (1, lambda x: np.log1p(np.exp(x)), np.float32(200), np.float32(1)),
    "squared abs": (2, lambda x: abs(2 * x) ** 2, 0.0, 8.0),
    "squared norm": (2, lambda w: np.linalg.norm(X @ w) ** 2, ZERO, 2 * X.T @ X),
    "squared deviation": (2, lambda w: np.std(w) ** 2, ZERO + 2, 2 * (EYE - 1 / 3) / 3),
    "softplus": (2, softplus_loss, ZERO, X.T @ X / 4),
    "largest times smallest": (2, lambda v: v.max() * v.min(), np.ones(2), 1 - np.eye(2)),
    "scan": (2, one_row_at_a_time, ZERO, 2 * X.T @ X),
    "cond": (2, lambda x: ft.cond(x < 1, lambda: abs(x) ** 2, lambda: x), 0.0, 2.0),
    "compiled call": (2, ft.jit(softplus_loss), ZERO, X.T @ X / 4),
    "recomputed call": (2, ft.recompute_grad(softplus_loss), ZERO, X.T @ X / 4),
    "cosine of abs": (4, lambda x: np.cos(abs(x)), 0.0, 1.0),
}
TRUE_OR_NAN = {
    "patched ratio": (1, lambda x: np.where(x == 0, 1, np.log1p(x) / x), 0.0, -0.5),
    "overflow in every dtype": (1, lambda x: np.log1p(np.exp(x)), 1e6, 1.0),
    "underflow": (1, lambda x: np.log(np.exp(-x * x)), 40.0, -80.0),
    "saturation": (1, lambda x: np.arctanh(np.tanh(x)), 25.0, 1.0),
    "square that overflows": (1, lambda x: np.sqrt(1 + x * x), 1e200, 1.0),
    "steep length": (2, lambda w: np.tanh(1e14 * np.sqrt(w @ w)) ** 2 / 1e28, ZERO, 2 * EYE),
    "bessel-like": (2, lambda w: np.cos(np.sqrt(w @ w)), ZERO, -EYE),
}
UNHARMED = {
    "masked root": (1, lambda x: np.where(x > 0, np.sqrt(x), 0).sum(), np.array([-1.0, 4]), [0, 0.25]),
    "unused entry": (1, lambda x: np.log(x)[1], np.array([0.0, 2]), [0, 0.5]),
    "overwritten entry": (1, overwritten, np.array([0.0, 2]), [0, -0.25]),
    "true kinks": (1, lambda x: abs(x[0]) + relu(x[1]) + np.where(x[2] > 0, x[2], 0), ZERO, [0, 0.5, 0]),
    "step of Adam": (1, lambda g: 1e-7 * g / (np.sqrt(g * g) + 1e-7), 0.0, 1.0),
    "lasso": (2, lambda w: np.sum((X @ w) ** 2) + abs(w).sum(), ZERO, 2 * X.T @ X),
    "padding": (2, lambda w: np.sum(relu(np.outer([0, 2], w)) ** 2), ZERO + 1, 8 * EYE),
}


def modes(order, f):
    reverse = forward = f
    for _ in range(order):
        mixed, reverse, forward = ft.jacfwd(reverse), ft.jacrev(reverse), ft.jacfwd(forward)
    return [reverse, forward, mixed, *[ft.jit(reverse, backend=backend) for backend in BACKENDS]]


@pytest.mark.parametrize("name", TRUE | UNHARMED)
def test_the_derivative_is_right(name):
    order, f, x, want = (TRUE | UNHARMED)[name]
    for derivative in modes(order, f):
        np.testing.assert_allclose(derivative(x), want, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("name", TRUE_OR_NAN)
def test_the_derivative_is_right_or_nan(name):
    order, f, x, want = TRUE_OR_NAN[name]
    assert_right_or_nan([derivative(x) for derivative in modes(order, f)], np.array(want), finite=False)


def test_a_while_loop_in_forward_mode():
    assert_close(ft.jacfwd(ft.jacfwd(until_three))(0.0), np.float64(6))


def test_linear_maps_that_are_applied_later():
    v, point = normal(3), ZERO.copy()
    pull, push = ft.vjp(ft.grad(softplus_loss), point)[1], ft.linearize(ft.grad(softplus_loss), point)[1]
    point += 1
    for product in pull(v)[0], push(v), ft.hvp(softplus_loss)(ZERO, v):
        assert_close(product, X.T @ X @ v / 4)


def test_each_example_of_a_batch_is_settled_alone():
    second = ft.vmap(ft.grad(ft.grad(lambda x, power: abs(x) ** 2 + power * relu(x) ** 2)))
    found = second(np.array([0.0, 0.0, 1.0]), np.array([0.0, 1.0, 1.0]))
    alone = ft.grad(ft.grad(lambda x: abs(x) ** 2 + relu(x) ** 2))(0.0)
    assert_close(found, np.array([2, alone, 4]))


def test_a_compiled_function_goes_to_the_point_and_leaves_it():
    second = ft.jit(ft.hessian(lambda w: np.linalg.norm(w) ** 2))
    for w in ZERO + 1, ZERO, ZERO, ZERO + 2, ZERO + 3:
        assert_close(second(w), 2 * EYE)


def test_curvature_operators():
    assert_close(curvature.hessian(softplus_loss, ZERO) @ EYE[0], (X.T @ X / 4)[0])


def test_the_function_runs_once():
    calls = []
    ft.hessian(lambda w: calls.append(0) or softplus_loss(w))(ZERO)
    assert len(calls) == 1


def test_a_custom_rule_beside_the_tie_is_used():
    @ft.custom_jvp
    def doubled_slope(x):
        return x

    doubled_slope.defjvp(lambda xs, dxs: (xs[0], 2 * dxs[0]))
    assert ft.grad(lambda x: np.sign(x) * abs(doubled_slope(x)))(0.0) == 2


def test_a_mask_from_a_tie_is_an_ordinary_mask():
    def f(x):
        mask = x > 0
        assert np.asarray(mask).tolist() == [False, True] and int(mask.sum()) == 1
        return np.array([3.0, 5.0])[mask].sum() * x[1]

    assert ft.grad(f)(np.array([0.0, 1.0])).tolist() == [0, 5]


def test_a_large_constant_that_was_refilled_is_refused_at_a_tie():
    buffer = np.ones(100_000)

    def f(x):
        y = x + buffer
        buffer[:] = 0
        return np.sum(np.sqrt(y - 1) ** 2)

    with pytest.raises(ft.FunctransError, match="in place"):
        ft.grad(f)(0.0)
