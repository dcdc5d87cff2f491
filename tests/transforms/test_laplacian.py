import numpy as np
import pytest

import functrans as ft
from functrans._src.control import chunks
from tests.laws import assert_close, normal, refuses

X, A = normal(4), normal(4, 4, seed=1)

FUNCTIONS = {
    "network": lambda x: np.tanh(np.tanh(x @ A) @ A) @ A[0] - x @ x + np.sum(x**3) ** 2,
    "matrix input": lambda x: np.sin(x.reshape(2, 2) @ A[:2]) * np.tensordot(x.reshape(2, 2), A[:2, :2]),
    "broadcasting": lambda x: np.exp(x[:, None] * x / (2 + x**2)),
    "determinant": lambda x: np.linalg.slogdet(A + np.outer(x, np.sin(x)))[1],
    "complex": lambda x: np.exp(1j * x @ A) * abs(x + 1j),
    "scan": lambda x: ft.scan(lambda carry, a: (np.sin(carry * a), carry**2), x[0], x)[1],
    "branch": lambda x: x**3 if x[0] > 0 else np.cos(x),
    "constant": lambda x: np.ones(2),
}


def trace_of_hessian(f):
    return lambda x: np.trace(ft.hessian(f)(x), axis1=-2, axis2=-1)


@pytest.mark.parametrize("f", FUNCTIONS.values(), ids=FUNCTIONS)
def test_it_is_the_trace_of_the_hessian(f):
    assert_close(ft.laplacian(f)(X), trace_of_hessian(f)(X))


def test_trees_and_several_arguments():
    def f(p, unused, t):
        return {"u": np.sum(p["x"] ** 3) * t**2, "v": np.sin(p["y"])}

    found = ft.laplacian(f, (0, 2))({"x": X, "y": 0.5}, "text", 3.0)
    assert_close(found, {"u": 54 * X.sum() + 2 * np.sum(X**3), "v": -np.sin(0.5)})
    assert ft.laplacian(np.sin)(np.float32(1)).dtype == np.float32


def test_it_composes():
    f = FUNCTIONS["network"]
    assert_close(ft.jit(ft.vmap(ft.laplacian(f)))(A), ft.vmap(trace_of_hessian(f))(A))
    assert_close(ft.grad(lambda w: ft.laplacian(lambda x: np.sum((w * x) ** 2))(X))(A[0]), 4 * A[0])
    assert_close(ft.laplacian(ft.laplacian(lambda x: np.sum(x**4)))(X), 96.0)


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: ft.jit(f, backend="numpy")])
def test_singular_points(wrap):
    assert_close(wrap(ft.laplacian(lambda x: np.linalg.norm(x) ** 2))(np.zeros(3)), 6.0)
    both_sides = ft.laplacian(lambda x: np.maximum(x, 0) ** 2 + np.minimum(x, 0) ** 2)
    assert_close(wrap(ft.vmap(both_sides))(np.array([0.0, 1.0])), np.full(2, 2.0))


def test_many_inputs_go_in_chunks_or_need_no_jacobian(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 20_000)
    x = normal(101)
    chain = ft.laplacian(lambda x: np.sum(np.sin(x[1:] - x[:-1])))
    assert_close(chain(x), -2 * np.sum(np.sin(np.diff(x))))
    assert "scan" in str(ft.trace(chain)(x))
    assert_close(ft.laplacian(lambda x: (x @ x) ** 2)(np.ones(10**5)), 4e10 + 8e5)


def test_refusals():
    with refuses(TypeError, "laplacian needs real inputs"):
        ft.laplacian(np.sin)(1j)
    with refuses(TypeError, "lose its derivative"):
        ft.laplacian(lambda x: float(x) * x)(1.0)
