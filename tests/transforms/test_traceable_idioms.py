"""Idioms that published NumPy code relies on, under `traceable`."""

import cmath
import functools
import math
from collections.abc import Iterable, Sized

import numpy as np
import pytest

import functrans as ft
from tests.laws import assert_close, assert_is_gradient, refuses

# That warning depends on the load of the machine.

X = np.array([0.4, 1.3, 0.7])


def check(f):
    value, gradient = ft.value_and_grad(ft.traceable(f))(X)
    assert_close(value, np.float64(f(X)))
    assert_is_gradient(gradient, f, X)
    assert_close(ft.jit(ft.grad(ft.traceable(f)))(X), gradient)


def test_assigning_into_a_scalar_is_a_type_error():
    def f(x):
        y = x[1]
        try:
            y[y > 1] = 0.0
        except TypeError:
            y = y * y
        return y

    check(f)


def test_assigning_none_gives_nan():
    def f(x):
        y = x * x
        y[0] = None
        return np.nansum(y)

    check(f)


@pytest.mark.parametrize(
    "ask",
    [
        lambda x: hasattr(x, "__len__"),
        lambda x: hasattr(x, "__iter__"),
        lambda x: hasattr(x, "shape"),
        lambda x: getattr(x, "ndim", None) is None,
        lambda x: isinstance(x, Iterable),
        lambda x: isinstance(x, (str, Sized)),
        lambda x: isinstance(x, float | np.ndarray),
    ],
)
def test_a_scalar_answers_questions_as_a_plain_one(ask):
    check(lambda x: x[0] * (1 + ask(x) + 2 * ask(x[0]) + 4 * ask(float(x[0]))))


def test_a_python_number_divided_by_zero_raises():
    def f(x):
        try:
            return math.exp(-1 / float(x[0] - x[0]))
        except ZeroDivisionError:
            return x[1] ** 2

    check(f)


@pytest.mark.parametrize("name", ["sqrt", "exp", "log", "log10", "acos", "asinh", "tanh", "phase", "polar"])
def test_cmath(name):
    def f(x):
        y = np.sum(getattr(cmath, name)(cmath.rect(x[0], x[1]))) + cmath.sqrt(-x[2])
        return y.real + 2 * y.imag

    check(f)


@pytest.mark.parametrize("decorator", [np.vectorize, functools.cache, functools.singledispatch])
def test_a_function_that_was_decorated_earlier(decorator):
    @decorator
    def wave(t):
        return math.sin(t)

    check(lambda x: wave(x[0]) * wave(2.0))


def test_built_in_functions_reach_special_methods():
    class Length:
        def __init__(self, square):
            self.square = square

        def __abs__(self):
            return math.sqrt(self.square)

        __float__ = __abs__

    check(lambda x: abs(Length(x[0])) * float(Length(x[1])))


def test_a_subclass_of_ndarray_is_refused_by_name():
    class Point(np.ndarray):
        def __new__(cls, entries):
            return super().__new__(cls, entries.shape, float, entries)

    with refuses(TypeError, "subclass of ndarray"):
        ft.grad(ft.traceable(lambda x: Point(x).sum()))(X)
