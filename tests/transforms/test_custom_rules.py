"""Custom rules hold in both modes, at higher orders, and under every transform."""

import math
import pickle

import numpy as np
import pytest

import functrans as ft
from tests.laws import BACKENDS, assert_close, check_function, normal


def opaque_sin(x):
    assert type(x) is np.ndarray or isinstance(x, float)
    return np.vectorize(math.sin, otypes=[float])(x)


@ft.custom_jvp
def by_jvp(x, scale=2.0):
    return opaque_sin(x) * scale


@by_jvp.defjvp
def by_jvp_rule(primals, tangents):
    (x, scale), (dx, dscale) = primals, tangents
    return by_jvp(x, scale), np.cos(x) * scale * dx + np.sin(x) * dscale


@ft.custom_vjp
def by_vjp(x, scale=2.0):
    return opaque_sin(x) * scale


by_vjp.defvjp(
    lambda x, scale: (by_vjp(x, scale), (x, scale)),
    lambda saved, g: (np.cos(saved[0]) * saved[1] * g, np.sum(np.sin(saved[0]) * g)),
)


@ft.custom_gradient
def by_gradient(x, scale=2.0):
    sine = np.sin(x)
    return sine * scale, lambda g: (np.cos(x) * scale * g, np.sum(sine * g))


CUSTOM = pytest.mark.parametrize("custom", [by_jvp, by_vjp, by_gradient], ids=lambda f: f.__name__)
WRAPPERS = {
    "alone": lambda f: f,
    "jit": ft.jit,
    "recompute": ft.recompute_grad,
    "vmap": lambda f: lambda x, s: ft.vmap(f, (0, None))(x, s),
    "scan": lambda f: lambda x, s: ft.scan(lambda c, row: (c, f(row, c)), s, x)[1],
    "cond": lambda f: lambda x, s: ft.cond(s > 0, f, lambda x, s: x, x, s),
    "while": lambda f: (
        lambda x, s: ft.while_loop(lambda c: c[0] < 1, lambda c: (c[0] + 1, f(c[1], s)), (0, x))[1]
    ),
}
WRAPPED = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)


@CUSTOM
@WRAPPED
def test_every_law(custom, wrap):
    check_function(wrap(custom), normal(3, 2), np.array(1.5))


@CUSTOM
def test_third_derivatives_in_every_mix_of_modes(custom):
    modes = [ft.grad, lambda f: lambda x: ft.jvp(f, (x,), (1.0,))[1]]
    for a, b, c in [(a, b, c) for a in modes for b in modes for c in modes]:
        assert_close(a(b(c(custom)))(0.3), -2 * np.cos(0.3))


@WRAPPED
def test_a_backward_rule_need_not_be_linear(wrap):
    @ft.custom_vjp
    def clipped(x, limit):
        return x

    clipped.defvjp(lambda x, limit: (x, limit), lambda limit, g: (np.clip(g, -limit, limit), None))
    gradient = ft.grad(lambda x: np.sum(wrap(clipped)(x, np.float64(2.0)) * np.array([1.0, 5.0])))
    for f in [gradient, *[ft.jit(gradient, backend=backend) for backend in BACKENDS]]:
        assert_close(f(np.ones((1, 2))), np.array([[1.0, 2.0]]))


def test_a_straight_through_output_has_its_custom_slope_at_second_order():
    rounded = ft.custom_gradient(lambda x: (np.round(x), lambda g: g))
    assert ft.grad(ft.grad(lambda x: rounded(x) ** 3))(2.2) == 12


def test_at_first_order_a_backward_rule_gets_plain_arrays():
    @ft.custom_vjp
    def f(x):
        return opaque_sin(x)

    f.defvjp(
        lambda x: (f(x), x),
        lambda x, g: (np.array([math.cos(a) * b for a, b in zip(x, g, strict=True)]),),
    )
    gradient, x = ft.grad(lambda x: f(x).sum()), normal(3)
    assert_close(gradient(x), np.cos(x))
    with pytest.raises(ft.FunctransError):
        ft.jvp(gradient, (x,), (x,))


@pytest.mark.parametrize("wrap", [lambda f: f, ft.jit, ft.recompute_grad])
def test_a_linear_function_may_be_its_own_rule(wrap):
    @ft.custom_jvp
    def running(x):
        return np.cumsum(x)

    running.defjvp(lambda primals, tangents: (running(*primals), running(*tangents)))
    assert_close(ft.grad(lambda x: wrap(running)(x).sum())(np.ones(3)), np.array([3.0, 2, 1]))


def test_nondiff_arguments_come_first_and_may_be_traced():
    @ft.custom_vjp(nondiff_argnums=(0, 2))
    def apply(g, x, k):
        return g(x) * k

    apply.defvjp(lambda g, x, k: (apply(g, x, k), x), lambda g, k, x, ct: (k * np.cos(x) * ct,))
    assert_close(ft.jit(ft.grad(lambda x, k: apply(math.sin, x, k)))(0.5, 3), 3 * np.cos(0.5))


@CUSTOM
def test_they_pickle_by_name(custom):
    assert pickle.loads(pickle.dumps(custom)) is custom


def test_closing_over_a_traced_value_raises():
    def f(x):
        inner = ft.custom_jvp(lambda y: x * y)
        inner.defjvp(lambda primals, tangents: (inner(*primals), tangents[0]))
        return inner(x)

    with pytest.raises(ft.FunctransError, match="closes over a traced value"):
        ft.grad(f)(1.0)


@pytest.mark.parametrize("wrap", [lambda f: f, ft.jit])
@pytest.mark.parametrize(
    ("returned", "words"),
    [(np.ones(3), "tuple of 1 cotangent"), ((np.ones(2),), "same shape"), (({},), "structure")],
)
def test_a_wrong_result_names_the_rule(returned, words, wrap):
    def my_backward(saved, g):
        return returned

    f = ft.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), my_backward)
    with pytest.raises(ft.FunctransError, match=words) as caught:
        ft.grad(lambda x: wrap(f)(x).sum())(np.ones(3))
    assert "my_backward" in str(caught.value)
