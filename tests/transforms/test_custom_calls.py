"""Custom rules as they are used: opaque solvers, trees and methods, and rules that cannot be right."""

import math
import pickle

import numpy as np
import pytest

import functrans as ft
from tests.laws import assert_close, check_function, normal, refuses


def forward(f):
    return lambda x: ft.jvp(f, (x,), (1.0,))[1]


def in_loop(f):
    return lambda x: ft.fori_loop(0, 1, lambda i, x: f(x), x)


SETTINGS = {"alone": lambda f: f, "jit": ft.jit, "recompute": ft.recompute_grad, "loop": in_loop}
EVERYWHERE = pytest.mark.parametrize("wrap", SETTINGS.values(), ids=SETTINGS)


def cube_root(calls):
    @ft.custom_jvp
    def root(a):
        calls.append(a)
        return math.cbrt(a) + 0 * math.log(a - 1)  # it fails on the first made-up value

    @root.defjvp
    def rule(primals, tangents):
        y = root(*primals)
        return y, tangents[0] / ft.grad(lambda y: y**3)(y)

    return root


@EVERYWHERE
def test_an_implicit_rule_that_uses_a_transform(wrap):
    assert_close(ft.grad(ft.grad(wrap(cube_root([]))))(8.0), -2 / 9 / 32)


@pytest.mark.parametrize(
    ("transform", "count"),
    [
        (ft.grad, 1),
        (lambda f: ft.grad(ft.grad(f)), 1),
        (lambda f: ft.jit(ft.grad(f)), 1),
        (lambda f: ft.grad(ft.jit(f)), 1),
        (lambda f: ft.grad(ft.recompute_grad(f)), 2),
        (lambda f: lambda x: ft.vmap(f)(np.full(3, x)), 3),
    ],
)
def test_the_body_runs_no_more_often_than_needed_and_on_real_values(transform, count):
    calls = []
    transform(cube_root(calls))(8.0)
    assert calls == [8.0] * count


@ft.custom_jvp
def solve(a, b):
    return np.linalg.solve(np.asarray(a), np.asarray(b))


@solve.defjvp
def solve_rule(primals, tangents):
    x = solve(*primals)
    return x, solve(primals[0], tangents[1] - tangents[0] @ x)


@pytest.mark.parametrize("dtype", [float, complex])
def test_a_rule_may_apply_its_opaque_function_to_a_tangent(dtype):
    check_function(solve, normal(3, 3, dtype=dtype) + 3 * np.eye(3), normal(3, dtype=dtype))


def test_too_many_calls_for_that_are_refused():
    scale = ft.custom_jvp(lambda x: 2 * np.asarray(x))
    scale.defjvp(lambda primals, tangents: (scale(*primals), scale(*tangents)))
    with refuses(TypeError, "custom_vjp"):
        ft.grad(lambda x: scale(x).sum())(np.ones(2000))


def doubled_by_iteration(t):
    return ft.while_loop(lambda u: abs(t - u / 2) > 1e-13, lambda u: t + u / 2, t)


@EVERYWHERE
@pytest.mark.parametrize("doubled", [doubled_by_iteration, lambda t: np.where(t != 0, 2 * t, 0.0)])
def test_a_rule_that_decides_by_its_tangent_serves_its_own_mode_only(doubled, wrap):
    by_jvp, by_vjp = ft.custom_jvp(lambda x: 2 * x), ft.custom_vjp(lambda x: 2 * x)
    by_jvp.defjvp(lambda primals, tangents: (by_jvp(*primals), doubled(*tangents)))
    by_vjp.defvjp(lambda x: (by_vjp(x), None), lambda _, g: (doubled(g),))
    for f, own, other in [(by_jvp, forward, ft.grad), (by_vjp, ft.grad, forward)]:
        assert_close(own(wrap(f))(1.0), 2.0)
        with refuses(TypeError, "not linear"):
            other(wrap(f))(1.0)


@pytest.mark.parametrize("wrap", [lambda f: f, ft.jit], ids=["alone", "jit"])
@pytest.mark.parametrize(
    "linear",
    [
        lambda t: np.linalg.lstsq(normal(3, 3), t)[0],
        lambda t: np.nansum(t) + t,
        lambda t: ft.fori_loop(0, 3, lambda i, u: t[::-1] + u / 2, t),
        lambda t: ft.hvp(lambda x: np.prod(np.sin(x)))(normal(3), t),
    ],
)
def test_a_linear_rule_serves_both_modes_however_it_is_written(linear, wrap):
    by_jvp, by_vjp = ft.custom_jvp(lambda x: x), ft.custom_vjp(lambda x: x)
    by_jvp.defjvp(lambda primals, tangents: (primals[0], linear(*tangents)))
    by_vjp.defvjp(lambda x: (x, None), lambda _, g: (linear(g),))
    rows = np.stack([linear(unit) for unit in np.eye(3)])
    assert_close(ft.jacrev(wrap(by_jvp))(np.ones(3)), rows.T)
    assert_close(ft.jacfwd(wrap(by_vjp))(np.ones(3)), rows)


def test_a_python_if_may_look_at_the_primal_but_not_at_the_tangent():
    f = ft.custom_jvp(abs)
    f.defjvp(lambda primals, tangents: (f(*primals), tangents[0] if primals[0] > 0 else -tangents[0]))
    gradient = ft.jit(ft.grad(f))
    assert (gradient(2.0), gradient(-2.0)) == (1, -1)
    f.defjvp(lambda primals, tangents: (f(*primals), tangents[0] if tangents[0] else 0.0))
    with refuses(TypeError, "not linear"):
        ft.grad(f)(2.0)


@EVERYWHERE
def test_trees_integers_keywords_and_defaults(wrap):
    @ft.custom_vjp
    def power(given, n, scale=2.0):
        return {"y": given["x"] ** n * scale, "n": n + 1}

    def backward(saved, g):
        x, n, scale = saved
        return {"label": None, "x": g["y"] * n * x ** (n - 1) * scale}, None, None

    power.defvjp(lambda given, n, scale: (power(given, n, scale), (given["x"], n, scale)), backward)

    def f(x):
        result = power({"x": x, "label": "a"}, n=3)
        return result["y"] * result["n"]

    assert (ft.grad(wrap(f))(1.0), forward(ft.grad(wrap(f)))(1.0)) == (24, 48)


@EVERYWHERE
def test_a_custom_gradient_may_be_a_method_with_keywords(wrap):
    class Layer:
        gain = 3.0

        @ft.custom_gradient
        def apply(self, x, *, boost=1):
            return x, lambda g: g * self.gain * boost

    assert ft.grad(wrap(lambda x: Layer().apply(x, boost=2)))(1.0) == 6


@EVERYWHERE
def test_a_nondiff_array_counts_as_it_was_at_the_call(wrap):
    weigh = ft.custom_vjp(lambda w, x: w[0] * x, nondiff_argnums=(0,))
    weigh.defvjp(lambda w, x: (weigh(w, x), None), lambda w, _, g: (w[0] * g,))

    def f(x):
        w = np.array([2.0])
        y = weigh(w, x)
        w[0] = 5
        return y

    assert ft.value_and_grad(wrap(f))(1.0) == (2, 2)


def test_a_variable_that_changes_before_the_body_runs_raises():
    def f(x):
        factor = 2.0
        y = ft.custom_jvp(lambda x: x * factor)(x)
        factor = 3.0
        return y

    with refuses(ValueError, "closes over `factor`"):
        ft.jit(f)(1.0)


@EVERYWHERE
def test_a_backward_rule_that_closes_over_a_traced_value_raises(wrap):
    def f(x):
        inner = ft.custom_vjp(lambda y: y)
        inner.defvjp(lambda y: (y, None), lambda _, g: (g * x,))
        return inner(x)

    with refuses(TypeError, "closes over a traced value"):
        ft.grad(wrap(f))(1.0)


def test_jit_notices_what_a_body_or_a_rule_reaches():
    gain, slope = 1.0, [2.0]
    f = ft.custom_vjp(lambda x: x * gain)
    f.defvjp(lambda x: (f(x), None), lambda _, g: (g * slope[0],))
    compiled = ft.jit(ft.value_and_grad(f))
    assert compiled(1.0) == (1, 2)
    slope[0] = 5.0
    assert compiled(1.0) == (1, 5)
    gain = 3.0
    assert compiled(1.0) == (3, 5)


def steep_rule(primals, tangents):
    return math.erf(*primals), 7 * tangents[0]


def test_it_pickles_when_its_function_and_rule_do():
    f = ft.custom_jvp(math.erf)
    f.defjvp(steep_rule)
    assert ft.grad(pickle.loads(pickle.dumps(f)))(0.5) == 7
