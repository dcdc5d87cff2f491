"""A loop's end, a mask or a table index that differs from call to call does not make `jit` trace for ever."""

import numpy as np
import pytest

import functrans as ft
from tests.laws import assert_close, cases, normal

TABLE, LABELLED = np.sin(np.arange(50.0)), normal(30, 2)


def newton(x):
    a = 1 + np.sum(x**2) ** 8
    root = a
    while abs(root * root - a) > 1e-9 * a:
        root = (root + a / root) / 2
    return root / a


def counted(x):
    y, steps = x.copy(), 0
    while np.max(abs(y)) > 0.01 and steps < 500:
        y *= 0.9
        steps += 1
    return np.sum(y) * steps


def with_a_break(x):
    y = x
    for i in range(3, 900, 2):
        change = 0.1 * y
        if np.sum(change**2) < 1e-4:
            break
        y = y - change * (1 + 1 / i)
    else:
        raise RuntimeError("no convergence")
    return np.sum(y) * i


def settled(x):
    for _ in range(1000):
        new = 0.9 * x + 0.01
        if np.max(abs(new - x)) < 1e-3:
            return new
        x = new
    raise RuntimeError("no convergence")


def nested(x):
    for _ in range(4):
        x = settled(3 * x) + x
    return np.sum(x**2)


def masked(x):
    positive = x[x > 0]
    return np.sum(np.log(positive) * x[x > 0]) / len(positive) + positive.std() + np.max(x[x < 0.1] ** 2)


def masked_writes(x):
    y, big = x.copy(), x > 0.2
    y[big] = np.sqrt(x[big]) + 1
    y[~big] *= 3
    return y @ y + np.sum(np.mean(LABELLED[big] * x[big][:, None], axis=0))


def looked_up(x):
    cell = np.floor(abs(x) * 3).astype(int) % 49
    return np.sum(TABLE[cell] * x + TABLE[cell[0] + 1] * x**2)


def run(f, transform):
    """How often it ran as Python, in 40 calls that all give the right result."""
    runs = []

    def counting(x):
        runs.append(None)
        return f(x)

    compiled = ft.jit(transform(counting))
    for seed in range(40):
        x = normal(30, seed=seed) * (1 + seed)
        assert_close(np.asarray(compiled(x)), np.asarray(transform(f)(x)), 1e-8, normwise=True)
    return len(runs)


@pytest.mark.parametrize("transform", [ft.grad, lambda f: f], ids=["grad", "value"])
@cases(newton, counted, with_a_break, nested, masked, masked_writes, looked_up)
def test_a_few_traces_serve_every_call(f, transform):
    assert run(f, transform) <= 12


def keeps_a_history(x):
    history = []
    while np.max(abs(x)) > 0.1:
        x = x * 0.9
        history.append(1)
    return np.sum(x) * len(history)


def writes_through_an_alias(x):
    y = x.copy()
    first = y[:3]
    while np.max(abs(y)) > 0.1:
        y *= 0.9
    return np.sum(first)


def draws(x):
    rng = np.random.default_rng(0)
    while np.max(abs(x)) > 0.1:
        x = x * rng.uniform(0.8, 1)
    return np.sum(x)


def needs_the_shape(x):
    return np.sum(np.cumsum(x[x > np.sum(x) / 9 - 3] ** 2))


@pytest.mark.filterwarnings("ignore:jit runs")
@cases(keeps_a_history, writes_through_an_alias, draws, needs_the_shape)
def test_what_cannot_be_rolled_keeps_its_guards(f):
    assert run(f, ft.grad) > 12


def _two_names(x):
    y, n = np.ones(2) * x, 0
    while n < x:
        n += 1
        best = y = y * 0.9
    y[y < 1] = 0
    return best


def _factorials(x):
    n, product, total = 0, 1, 1.0
    while n < x:
        n += 1
        product *= n
        total += x**n / product
    return total


@pytest.mark.parametrize("f", [_two_names, _factorials])
def test_earlier_calls_change_no_result(f):
    compiled = ft.jit(f)
    for x in np.r_[1.5:9, 25.5, 70.5]:
        assert compiled(x) == pytest.approx(f(x))
