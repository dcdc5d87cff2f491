"""grad, value_and_grad, vjp, jvp, linearize, hvp, elementwise_grad and stop_gradient."""

import itertools
import types

import numpy as np
import pytest

import functrans as ft
from tests.laws import assert_close, normal, refuses

X, V = normal(3), normal(3, seed=1)


def cubes(x):
    return np.sum(x**3)


def test_a_gradient_is_like_its_argument():
    params = {"w": np.float32([1, 2]), "b": [3, np.float16(2), None], "n": np.array([1, 2]), "z": 1 + 2j}
    gradient = ft.grad(lambda p: np.sum(p["w"] * p["n"]) + p["b"][0] * p["b"][1] + abs(p["z"]) ** 2)(params)
    assert ft.tree.flatten(gradient)[1] == ft.tree.flatten(params)[1]
    want = {"w": np.float32([1, 2]), "b": [2.0, np.float16(3), None], "n": np.array([1.0, 2.0]), "z": 2 + 4j}
    assert_close(gradient, want)


def test_argnums_and_other_arguments():
    def f(a, b, c, *, label):
        assert label == "passed"
        return a * b**2 * c

    assert ft.grad(f, 1)(2.0, 3.0, 5, label="passed") == 60
    assert ft.value_and_grad(f, (-1, 0))(2.0, 3.0, 5, label="passed") == (90, (18, 45))


def test_unconnected_leaves():
    def f(p):
        return p["used"] * 0 + ft.stop_gradient(p["stopped"])

    point = {"used": 1.0, "stopped": 1.0, "unused": 1.0}
    assert ft.grad(f)(point) == {"used": 0, "stopped": 0, "unused": 0}
    assert ft.grad(f, unconnected="none")(point) == {"used": 0, "stopped": None, "unused": None}


@pytest.mark.parametrize(
    "get_aux",
    [
        lambda f: ft.grad(f, has_aux=True)(X)[1],
        lambda f: ft.value_and_grad(f, has_aux=True)(X)[0][1],
        lambda f: ft.vjp(f, X, has_aux=True)[2],
        lambda f: ft.jvp(f, (X,), (V,), has_aux=True)[2],
        lambda f: ft.hvp(f, has_aux=True)(X, V)[1],
    ],
)
def test_aux_holds_any_object_and_comes_back_plain(get_aux):
    aux = get_aux(
        lambda x: (cubes(x), {"text": "kept", "x": x, "object": types.SimpleNamespace(twice=[2 * x])})
    )
    assert aux["text"] == "kept"
    assert_close([aux["x"], aux["object"].twice], [X, [2 * X]])
    assert not np.shares_memory(aux["x"], X)


def test_tangents_are_matched_by_key_and_cast():
    def f(p):
        return {"first": p["a"] * 2, "second": p["b"] * 3}

    point, tangent = {"a": X, "b": X}, {"b": np.int8([1, 0, 0]), "a": V}
    expected = {"first": 2 * V, "second": np.array([3.0, 0, 0])}
    assert_close(ft.jvp(f, (point,), (tangent,))[1], expected)
    assert_close(ft.linearize(f, point)[1](tangent), expected)
    assert_close(
        ft.vjp(f, point)[1]({"second": tangent["b"], "first": V}), ({"a": 2 * V, "b": expected["second"]},)
    )


def test_linear_maps_do_not_run_the_function_again_and_own_what_they_keep():
    calls, x, scale = [], np.ones(5000), np.full(5000, 2.0)

    def f(x):
        calls.append(1)
        return x * x * scale

    pushforward, pullback = ft.linearize(f, x)[1], ft.vjp(f, x)[1]
    x[:], scale[:] = 7, 7
    for k in (1.0, 2.0):
        assert_close([pushforward(np.full(5000, k)), *pullback(np.full(5000, k))], [np.full(5000, 4 * k)] * 2)
    assert len(calls) == 2


def test_hvp_passes_arguments_on():
    def f(x, power, scale=1.0):
        return scale * np.sum(x**power)

    assert_close(ft.hvp(f)(X, V, 3, scale=2.0), 12 * X * V)
    for static in ({"static_argnames": "power"}, {"static_argnums": 2}):
        assert_close(ft.jit(ft.hvp(f), **static)(X, V, 3), 6 * X * V)


def test_elementwise_grad():
    assert_close(ft.elementwise_grad(ft.elementwise_grad(np.sin))(X), -np.sin(X))
    assert_close(ft.elementwise_grad(lambda a, x: a**2 * x, (0, 1))(3.0, X), (6 * X, np.full(3, 9.0)))


DERIVATIVES = [ft.grad, ft.jacfwd, lambda f: lambda x: ft.jvp(f, (x,), (1.0,))[1]]
NEUTRAL = [
    lambda f: f,
    ft.jit,
    ft.recompute_grad,
    lambda f: lambda x: ft.vmap(f)(x * np.ones(2))[1],
    lambda f: lambda x: ft.trace(f)(x)(x),
]


@pytest.mark.parametrize(
    ("outer", "between", "inner"), list(itertools.product(DERIVATIVES, NEUTRAL, DERIVATIVES))
)
def test_transforms_nest_without_confusing_their_perturbations(outer, between, inner):
    def f(x):
        return x * between(inner(between(lambda y: x * y * y + x)))(x)  # 2 x³

    assert between(outer(f))(3.0) == pytest.approx(54)


def test_stop_gradient_holds_at_every_level():
    def f(x):
        return x**2 * ft.stop_gradient({"x": x})["x"] * float(ft.stop_gradient(x))

    assert ft.grad(ft.grad(f))(3.0) == 18


def test_python_control_flow():
    def f(x, n=4):
        while x < 10:
            x = x * 2
        return x if n == 0 else f(x, n - 1) * (2 if x > 0 else 0)

    assert ft.value_and_grad(f)(3.0) == ft.jvp(f, (3.0,), (1.0,)) == (192, 64)


def test_a_long_chain_does_not_recurse():
    def f(x):
        for _ in range(3000):
            x = x * 1.001
        return x

    assert ft.grad(f)(1.0) == ft.grad(ft.recompute_grad(f))(1.0) == pytest.approx(1.001**3000)


def test_python_scalars_stay_weak():
    narrow = np.float32([1, 2])
    assert_close(ft.value_and_grad(lambda s: np.sum((s * 2 + 1) * narrow))(0.5), (np.float32(6), 6.0))
    assert_close(ft.jvp(lambda s: s * narrow, (0.5,), (1.0,)), (narrow / 2, narrow))
    assert_close(ft.jvp(lambda s: s * narrow, (np.float64(1),), (1.0,))[0], np.array([1.0, 2.0]))


def test_traced_values_print_as_numpy_does():
    shown = []
    ft.grad(lambda x: shown.extend([str(x), repr(x), f"{x[0]:.2f}"]) or x[0])(X)
    assert shown == [str(X), repr(X), f"{X[0]:.2f}"]


def escaped():
    kept = []
    ft.grad(lambda x: kept.append(x) or x)(1.0)
    return kept[0]


@pytest.mark.parametrize(
    ("call", "builtin", "message"),
    [
        (lambda: ft.grad(np.sin)(X), TypeError, r"scalar output.*`sin` returned float64\[3\].\n.*jacobian"),
        (lambda: ft.grad(lambda x: None)(X), TypeError, "`return`"),
        (lambda: ft.grad(lambda x: (x, x))(1.0), TypeError, "has_aux"),
        (lambda: ft.grad(lambda x: x * 1j)(1.0), TypeError, "real output"),
        (lambda: ft.grad(cubes, has_aux=True)(X), TypeError, "needs a pair"),
        (lambda: ft.grad(lambda params: 0.0)({"name": "a"}), TypeError, r'params\["name"\], which is a str'),
        (lambda: ft.grad(cubes)(True), TypeError, "x, which is a bool"),
        (lambda: ft.grad(cubes)(X > 0), TypeError, "bool"),
        (lambda: ft.grad(cubes, 1)(X), ValueError, "out of range"),
        (lambda: ft.grad(cubes)(x=X), ValueError, "by position"),
        (lambda: ft.grad(cubes, (0, -1))(X), ValueError, "twice"),
        (lambda: ft.grad(cubes, "x"), TypeError, "argnums must be"),
        (lambda: ft.grad(cubes, unconnected="zero"), ValueError, "unconnected must be"),
        (lambda: ft.grad(3.0), TypeError, "needs a function"),
        (lambda: ft.jvp(cubes, X, V), TypeError, "as a tuple"),
        (lambda: ft.jvp(cubes, (X,), (V[:2],)), ValueError, r"tangents\[0\] has shape \(2,\)"),
        (lambda: ft.jvp(cubes, (X,), (V, V)), ValueError, "same structure"),
        (lambda: ft.jvp(cubes, (X,), (V * 1j,)), TypeError, "complex128"),
        (lambda: ft.jvp(lambda x: (x, "a"), (X,), (V,)), TypeError, r"result\[1\] is a str"),
        (lambda: ft.vjp(np.sin, X)[1](1.0), ValueError, r"cotangent has shape \(\)"),
        (lambda: ft.linearize(np.sin, X)[1](), ValueError, "same structure"),
        (lambda: ft.hvp(cubes)(X), TypeError, "the point and the vector"),
        (lambda: ft.hvp(cubes)(X, [V]), ValueError, "same structure as x"),
        (lambda: ft.elementwise_grad(cubes)(X), ValueError, "elementwise function"),
        (lambda: ft.grad(float)(1.0), TypeError, r"has_aux=True, or use float\(stop_gradient\(x\)\)"),
        (lambda: ft.jvp(lambda x: x.item(), (1.0,), (1.0,)), TypeError, "lose its derivative"),
        (lambda: ft.grad(lambda x: x if x > 0 else -x)(X), ValueError, "ambiguous"),
        (lambda: ft.grad(lambda x: x + V[:2])(X), ValueError, "broadcast.*test_derivatives.py"),
        (lambda: escaped() * 2, ValueError, "after the grad that made it had returned"),
        (lambda: ft.grad(lambda x: x * escaped())(1.0), ValueError, "had returned"),
        (lambda: ft.grad(lambda x: escaped())(1.0), ValueError, "had returned"),
    ],
)
def test_bad_input(call, builtin, message):
    with refuses(builtin, message):
        call()


def test_linearize_with_aux():
    value, pushforward, aux = ft.linearize(lambda x: (x**2, {"twice": 2 * x}), 3.0, has_aux=True)
    assert (value, pushforward(1.0), aux) == (9, 6, {"twice": 6})
