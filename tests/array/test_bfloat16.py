"""bfloat16 keeps its dtype, and is computed with in float32."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import functrans as ft
from functrans import curvature, nn, optim
from tests.laws import BACKENDS

W, X = (np.random.default_rng(0).normal(size=shape).astype(bfloat16) for shape in ((4, 3), (600, 4)))
COMPILERS = [lambda f: f, *[ft.jit(backend=backend) for backend in BACKENDS]]
LOSSES = [
    lambda w, x: np.mean(np.tanh(x @ w) ** 2),
    lambda w, x: np.sum(np.exp(w * 0.5) / (1 + abs(w))) + np.linalg.norm(w),
    lambda w, x: nn.cross_entropy(nn.gelu(nn.layer_norm(x @ w)), np.arange(600) % 3),
    lambda w, x: np.sum(np.concatenate([w.T[1:], np.maximum(w, 0).reshape(3, 4)])[[0, 0, 4]] ** 2),
    lambda w, x: np.sum(x[:, :3] ** 2 * w[0]) + np.einsum("ij,ij", w, w),
    lambda w, x: np.sum(w[np.arange(3000) % 2]),
    lambda w, x: np.sum(ft.scan(lambda c, row: (np.sin(c * row), None), w[0], w)[0]),
    lambda w, x: np.sum(np.where(w > 0, w, 0.1 * w).astype(np.float32).astype(w.dtype) ** 2),
]


def assert_rounded(found, expected):
    assert found.dtype == bfloat16
    np.testing.assert_allclose(found.astype(float), expected, atol=0.03 * np.max(abs(expected)))


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("loss", LOSSES)
def test_derivatives_are_those_of_float64_to_rounding(loss, compiler):
    w, x = W.astype(float), X.astype(float)
    assert_rounded(compiler(ft.grad(loss))(W, X), ft.grad(loss)(w, x))
    assert_rounded(compiler(ft.hvp(loss))(W, W, X), ft.hvp(loss)(w, w, x))
    batched = compiler(ft.vmap(ft.grad(loss), (0, None)))(np.stack([W, W]), X)
    assert_rounded(batched[1], ft.grad(loss)(w, x))


@pytest.mark.parametrize("compiler", COMPILERS[1:])
def test_elementwise_results_are_those_of_ml_dtypes(compiler):
    def f(w):
        return np.exp(w - 0.25 * w) / 3, w > 0, w + np.float32(1)

    for found, expected in zip(compiler(f)(W), f(W), strict=True):
        assert found.dtype == expected.dtype
        np.testing.assert_array_equal(found, expected)
    assert compiler(np.sum)(np.ones(1000, bfloat16)) == 1000


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_training_step_keeps_the_dtype(compiler):
    def step(w, x, optimizer=optim.adam(0.25)):  # noqa: B008
        return optim.apply_updates(w, optimizer.update(ft.grad(LOSSES[4])(w, x), optimizer.init(w))[0])

    assert_rounded(compiler(step)(W, X), step(W.astype(float), X.astype(float)))


def test_curvature_is_computed_in_float32():
    found = curvature.hessian(LOSSES[0], W, [X]).dense()
    assert found.dtype == np.float32
    expected = ft.hessian(LOSSES[0])(W.astype(float), X.astype(float)).reshape(12, 12)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_point_of_a_tie():
    assert_rounded(ft.hvp(lambda w: np.sum(abs(w) ** 2))(np.zeros(2, bfloat16), np.ones(2)), np.full(2, 2.0))
    assert_rounded(
        ft.grad(lambda w: np.sum(np.maximum(w, 0) - np.maximum(-w, 0)))(np.zeros(2, bfloat16)), np.ones(2)
    )
