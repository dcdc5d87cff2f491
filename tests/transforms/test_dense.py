import numpy as np
import pytest

import functrans as ft
from functrans._src.control import chunks
from tests.laws import assert_close, normal, refuses

JACOBIANS = [ft.jacfwd, ft.jacrev, ft.jacobian]
X = normal(3)


@pytest.mark.parametrize("jacobian", JACOBIANS)
def test_blocks_are_shaped_output_then_input(jacobian):
    a = normal(2, 3)
    blocks = jacobian(lambda p, s: {"y": s * p["a"] @ p["x"], "one": 1.0}, (0, 1))({"a": a, "x": X}, 2.0)
    assert_close(blocks["y"], ({"a": 2 * np.einsum("ij,k->ijk", np.eye(2), X), "x": 2 * a}, a @ X))
    assert_close(blocks["one"], ({"a": np.zeros((2, 3)), "x": np.zeros(3)}, 0.0))


@pytest.mark.parametrize("jacobian", JACOBIANS)
def test_complex_outputs_narrow_dtypes_and_empty_arrays(jacobian):
    assert_close(jacobian(lambda x: [np.exp(1j * x), x])(X), [np.diag(1j * np.exp(1j * X)), np.eye(3)])
    assert_close(jacobian(np.square)(np.float32([1, 2])), np.float32([[2, 0], [0, 4]]))
    assert_close(jacobian(lambda x: x[:0])(X), np.zeros((0, 3)))
    assert_close(jacobian(lambda x: np.sum(x) + X)(X[:0]), np.zeros((3, 0)))


@pytest.mark.parametrize("jacobian", JACOBIANS)
def test_chunks_that_straddle_leaves(jacobian, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 80 * 27 * 8)
    a, b = normal(40), normal(40, seed=1)
    expected = (np.diag(b), np.diag(a)), (1j * np.eye(40), np.zeros((40, 40), complex))
    assert_close(jacobian(lambda a, b: (a * b, 1j * a), (0, 1))(a, b), expected)


def test_hessian():
    blocks = ft.hessian(lambda x, s: s * np.sum(x**3), (0, 1))(X, 2.0)
    assert_close(blocks, ((np.diag(12 * X), 3 * X**2), (3 * X**2, 0.0)))
    assert_close(ft.hessian(lambda x: x[:2] * x[2])(X)[1], np.array([[0.0, 0, 0], [0, 0, 1], [0, 1, 0]]))
    assert_close(ft.vmap(ft.hessian(np.sin))(X), -np.sin(X))


@pytest.mark.parametrize("transform", [*JACOBIANS, ft.hessian])
def test_bad_input(transform):
    with refuses(ValueError, "max_bytes"):
        transform(np.sin)(np.zeros(100_000))
    with refuses(ValueError, "max_bytes=71"):
        transform(np.sin, max_bytes=71)(X)
    with refuses(TypeError, "max_bytes must be a number"):
        transform(np.sin, max_bytes=None)
    with refuses(TypeError, "real inputs, but z is complex"):
        transform(lambda z: z)(X * 1j)
