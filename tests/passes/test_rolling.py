"""A long Python loop compiles to a short Program, which computes what the loop does."""

import numpy as np
import pytest

import functrans as ft
from functrans._src.ir import all_equations
from functrans._src.transforms.jit.jitted import program_of
from tests.laws import BACKENDS, assert_close, assert_is_gradient, cases, normal, peak_bytes

DRIVE = np.cos(np.arange(400))


def scalars(x):
    a, b = x[0], x[1]
    for t in range(400):
        a, b = a + 0.01 * b, b + 0.01 * (x[2] * DRIVE[t] - np.sin(a))
    return a * b


def entries(x):
    u = np.zeros_like(x, shape=400)
    for t in range(1, 400):
        u[t] = 0.5 * u[t - 1] + x[t % 5] * DRIVE[t]
    return np.sum(u**2)


def nested(x):
    u = np.outer(x[:12], x[:12])
    for _ in range(6):
        for i in range(1, 11):
            for j in range(1, 11):
                u[i, j] = (u[i - 1, j] + u[i, j + 1] + x[j]) / 3
    return np.sum(u**2)


def growing(x):
    a = np.zeros_like(x)
    for k in range(len(x) - 1):
        a[k] = 0.1 * (x[k + 1] - a[:k] @ x[k:0:-1])
        a[:k] -= a[k] * a[:k][::-1]
    return np.sum(a**2)


def collected(x):
    states = [x]
    for _ in range(200):
        states.append(np.tanh(states[-1] + 0.1 * x))
    return np.sum(np.stack(states) ** 2)


@pytest.mark.parametrize("backend", BACKENDS)
@cases(scalars, entries, nested, growing, collected)
def test_the_gradient_is_right_and_short(f, backend):
    x, gradient = normal(100) / 4, ft.jit(ft.grad(f), backend=backend)
    assert_is_gradient(gradient(x), f, x)
    assert len(list(all_equations(program_of(gradient, x)))) < 700


def test_a_loop_that_writes_and_reads_stores_only_what_it_changed():
    def f(x):
        u = x.copy()
        for t in range(1, 500):
            u[t] = np.sin(u[t - 1])
            u[t + 1] *= u[t]
        return np.sum(u)

    x, gradient = normal(20_000), ft.jit(ft.grad(f), backend="numpy")
    gradient(x)
    assert peak_bytes(gradient, x) < 10 * x.nbytes


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_branch_in_a_rolled_loop_is_checked_at_every_step(backend):
    def f(x):
        total = 0.0
        for t in range(150):
            total = 0.9 * total + (x[t] ** 2 if x[t] > 0 else np.sin(x[t]))
        return total

    gradient, x = ft.jit(ft.grad(f), backend=backend), 1 + abs(normal(150))
    for flipped in ([], [0], [77], [149]):
        y = x.copy()
        y[flipped] *= -1
        assert_close(gradient(y), ft.grad(f)(y))


def test_a_custom_rule_in_a_long_loop_may_branch_on_values():
    @ft.custom_jvp
    def double(x):
        return 2 * x

    double.defjvp(lambda primals, tangents: (2 * primals[0], tangents[0] * (3 if primals[0] > 0 else 5)))

    def f(x):
        for _ in range(100):
            x = np.sin(double(x * 0.4)) + 0.1
        return x

    assert_close(ft.jit(ft.grad(f))(0.3), ft.grad(f)(0.3))


def test_a_tie_in_a_rolled_loop_is_mended():
    def f(x):
        total = 0.0
        for t in range(200):
            total = total + np.maximum(x[t], 0) - np.maximum(-x[t], 0) + np.sqrt(x[t] ** 2) ** 2
        return total

    x = np.where(np.arange(200) == 90, 0, normal(200))
    assert_close(ft.jit(ft.grad(f))(x), 1 + 2 * x, 1e-6)
