"""What all the transforms share: decorators, pickling, threads, exceptions, and the ownership of results."""

import itertools
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import functrans as ft
from functrans._src.core import inside_transform
from tests.laws import assert_close, normal

X = normal(3)
TRANSFORMS = [
    ft.grad,
    ft.value_and_grad,
    ft.jacfwd,
    ft.jacrev,
    ft.jacobian,
    ft.hessian,
    ft.vmap,
    ft.checkpoint,
]


def energy(x):
    """The docstring."""
    return np.sum(np.sin(x) ** 2)


@ft.grad(argnums=1)
def decorated(a, b):
    return a * b**2


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_name_docstring_and_pickling(transform):
    transformed = transform(energy)
    assert (transformed.__name__, transformed.__doc__) == ("energy", "The docstring.")
    assert_close(pickle.loads(pickle.dumps(transformed))(X), transformed(X))


def test_decorators():
    class Model:
        @ft.grad(argnums=1)
        def slope(self, x):
            return x**2

    assert decorated(2.0, 3.0) == 12
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    assert Model().slope(4.0) == 8


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_threads_inside_one_transform_at_once(transform):
    barrier = threading.Barrier(3)

    def f(x):
        barrier.wait(30)
        return energy(x)

    points = [X, 2 * X, 3 * X]
    with ThreadPoolExecutor(3) as pool:
        assert_close(list(pool.map(transform(f), points)), [transform(energy)(x) for x in points])


@pytest.mark.parametrize("transform", [*TRANSFORMS, ft.trace])
def test_the_users_exception_passes_through_and_leaves_nothing(transform):
    error = TypeError("object arrays are the user's own worry")

    def f(x):
        np.array([energy(x), 1.0])
        raise error

    with pytest.raises(TypeError) as caught:
        transform(f)(X)
    assert caught.value is error
    assert not inside_transform()


@pytest.mark.parametrize("size", [3, 5000])
def test_the_caller_owns_every_result(size):
    x, v, constant = normal(size), normal(size, seed=1), normal(size, seed=2)

    def aliases(a):
        return [a, a, a[::-1], a + 1, constant, np.broadcast_to(a[0], a.shape)]

    output, pullback = ft.vjp(lambda a, b: a + b, x, x)
    pushforward = ft.linearize(aliases, x)[1]
    results = ft.tree.leaves(
        [
            [output, pullback(v), pullback(v), pushforward(v), pushforward(v)],
            ft.grad(lambda a, b, c: np.sum(a + b), (0, 1, 2))(x, x, x),
            ft.grad(lambda a: a @ constant)(x),
            ft.hvp(lambda a: a @ a / 2)(x, v),
            ft.jvp(aliases, (x,), (v,)),
            ft.vjp(aliases, x)[0],
            ft.vmap(aliases)(x[None]),
            ft.recompute_grad(aliases)(x),
            ft.trace(aliases)(x)(x),
            ft.stop_gradient(x),
        ]
    )
    assert all(type(result) is np.ndarray and result.flags.writeable for result in results)
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations([*results, x, v, constant], 2))


@pytest.mark.parametrize("transform", [ft.grad, ft.value_and_grad, ft.jacfwd, ft.hessian, ft.trace])
def test_a_derivative_never_modifies_its_argument(transform):
    def f(x):
        x[0] = 5
        x *= 2
        return np.sum(x)

    x = np.ones((2, 2))
    transform(f)(x)
    assert (x == 1).all()
