"""Transforms from one function of three numbers to another, each beside its meaning in plain NumPy."""

from typing import NamedTuple

import numpy as np

import functrans as ft
from tests.laws import EVERY_BACKEND

U, V = np.array([0.6, -0.5, 0.7]), np.array([-0.4, 0.8, 0.5])


class Layer(NamedTuple):
    real: object  # f -> a function
    plain: object  # (f, the step for differences) -> the same function
    order: int = 0  # of the derivative that it takes
    hides_values: bool = False  # Python cannot branch under it


def _slope(f, x, direction, h):
    return (f(x + h * direction) - f(x - h * direction)) / (2 * h)


def _pushed(f, h):
    return lambda x: _slope(f, x, V, h)


def _pulled(f, h):
    return lambda x: np.array([U @ _slope(f, x, direction, h) for direction in np.eye(3)])


def _same(f, h):
    return f


def _weighted(f):
    return lambda x: U @ f(x)


def _pair(x):
    return np.stack([x, x[::-1] * V])


def _over_pair(f, h):
    return lambda x: U[:2] @ np.stack([f(row) for row in _pair(x)])


def _once(f):
    return lambda x: ft.while_loop(lambda c: c[0] < 1, lambda c: (c[0] + 1, f(c[1])), (0, x))[1]


TRANSFORMS = {
    "grad": Layer(lambda f: ft.grad(_weighted(f)), _pulled, 1),
    "vjp": Layer(lambda f: lambda x: ft.vjp(f, x)[1](U)[0], _pulled, 1),
    "jacrev": Layer(lambda f: lambda x: U @ ft.jacrev(f)(x), _pulled, 1),
    "jvp": Layer(lambda f: lambda x: ft.jvp(f, (x,), (V,))[1], _pushed, 1),
    "linearize": Layer(lambda f: lambda x: ft.linearize(f, x)[1](V), _pushed, 1),
    "jacfwd": Layer(lambda f: lambda x: ft.jacfwd(f)(x) @ V, _pushed, 1),
    "hvp": Layer(lambda f: lambda x: ft.hvp(_weighted(f))(x, V), lambda f, h: _pushed(_pulled(f, h), h), 2),
    "vmap": Layer(lambda f: lambda x: U[:2] @ ft.vmap(f)(_pair(x)), _over_pair, hides_values=True),
    "recompute_grad": Layer(ft.recompute_grad, _same),
    **{f"jit:{name}": Layer(lambda f, name=name: ft.jit(f, backend=name), _same) for name in EVERY_BACKEND},
}
# These put the transforms below them inside a body.
ENCLOSURES = {
    "scan": Layer(
        lambda f: lambda x: U[:2] @ ft.scan(lambda c, row: (c, f(row)), (), _pair(x))[1], _over_pair, 0, True
    ),
    "cond": Layer(lambda f: lambda x: ft.cond(x[0] < 9, f, np.sin, x), _same, 0, True),
    "while_loop": Layer(_once, _same, 0, True),
}
