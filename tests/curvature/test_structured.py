"""K-FAC, exact diagonals and the tangent kernel, against matrices made from dense Jacobians."""

import pickle

import numpy as np
import pytest
import scipy.linalg

import functrans as ft
from functrans import curvature, data, nn
from tests.laws import assert_close

RNG = np.random.default_rng(0)
X, LABELS = RNG.normal(size=(14, 4)), RNG.integers(3, size=14)
PARAMS = {"w": RNG.normal(size=(4, 5)), "b": RNG.normal(size=5), "out": RNG.normal(size=(3, 5))}
FLAT, UNRAVEL = ft.tree.ravel(PARAMS)
BATCHES = data.batches((X, LABELS), 6)


def model(params, batch):
    return np.tanh(batch[0] @ params["w"] + params["b"]) @ params["out"].T


def loss(logits, batch):
    return nn.cross_entropy(logits, batch[1])


JACOBIAN = ft.jacobian(lambda flat: model(UNRAVEL(flat), (X,)))(FLAT)
CURVATURES = np.array([np.diag(p) - np.outer(p, p) for p in nn.softmax(model(PARAMS, (X,)))])
GAUSS_NEWTON = np.einsum("nai,nab,nbj->ij", JACOBIAN, CURVATURES, JACOBIAN) / len(X)


def kronecker_reference():
    hidden = np.tanh(X @ PARAMS["w"] + PARAMS["b"])
    through = PARAMS["out"] * (1 - hidden**2)[:, None]
    first = np.kron(X.T @ X / 14, np.einsum("nai,nab,nbj->ij", through, CURVATURES, through) / 14)
    last = np.kron(CURVATURES.mean(0), hidden.T @ hidden / 14)
    return scipy.linalg.block_diag(first, np.diag(np.diag(GAUSS_NEWTON)[20:25]), last)


@pytest.fixture(scope="module")
def kfac():
    return curvature.kfac(model, loss, PARAMS, BATCHES)


def test_exact_diagonals():
    found = (2 * curvature.gauss_newton(model, loss, PARAMS, BATCHES)).shift(1).diagonal(exact=True)
    assert_close(found.value, UNRAVEL(2 * np.diag(GAUSS_NEWTON) + 1))

    def example_loss(params, example):
        return loss(model(params, example), example)

    gradients = [
        ft.tree.ravel(ft.grad(example_loss)(PARAMS, pair))[0] for pair in zip(X, LABELS, strict=True)
    ]
    fisher = curvature.empirical_fisher(example_loss, PARAMS, BATCHES)
    assert_close(fisher.diagonal(exact=True).value, UNRAVEL(np.mean(np.square(gradients), 0)))
    with pytest.raises(TypeError, match="Gauss-Newton"):
        curvature.hessian(example_loss, PARAMS, BATCHES).diagonal(exact=True)


def test_kfac_is_the_product_of_its_factors(kfac):
    assert_close(kfac.dense(), kronecker_reference())
    assert_close(pickle.loads(pickle.dumps(kfac)).dense(), kronecker_reference())
    assert_close(kfac.block("out").dense(), kronecker_reference()[25:, 25:])
    assert_close(kfac.diagonal(exact=True).value, UNRAVEL(np.diag(kronecker_reference())))


def test_kfac_solves_without_products(kfac):
    posterior, dense = (14 * kfac).shift(0.5), 14 * kronecker_reference() + 0.5 * np.eye(40)
    solution, logdet = posterior.solve(FLAT), posterior.logdet()
    assert solution.products == logdet.products == logdet.stderr == 0
    assert_close(solution.x, np.linalg.solve(dense, FLAT))
    assert logdet.value == pytest.approx(np.linalg.slogdet(dense)[1])
    draws = np.array([ft.tree.ravel(draw)[0] for draw in posterior.sample(2000)]) @ np.linalg.cholesky(dense)
    assert_close(draws.T @ draws / 2000, np.eye(40), atol=0.13)
    slope = ft.grad(lambda prior: (14 * kfac).shift(prior).logdet().value)(0.5)
    assert slope == pytest.approx(np.trace(np.linalg.inv(dense)))


def test_kfac_preconditions_gauss_newton(kfac):
    found = curvature.gauss_newton(model, loss, PARAMS, BATCHES).solve(
        FLAT, 1e-3, preconditioner=kfac, tol=1e-10
    )
    assert_close(found.x, np.linalg.solve(GAUSS_NEWTON + 1e-3 * np.eye(40), FLAT), 1e-7, normwise=True)


@pytest.mark.parametrize("channels_last", [True, False])
def test_kfac_is_exact_for_a_linear_convolution(channels_last):
    images, kernel = RNG.normal(size=(5, 6, 6, 6))[..., :6], RNG.normal(size=(3, 3, 6, 2))
    args = (
        lambda k, x: nn.conv(x, k, stride=2, padding=1, channels_last=channels_last),
        lambda y, _: np.sum(y**2) / len(y),
        kernel,
        [images],
    )
    assert_close(curvature.kfac(*args).dense(), curvature.gauss_newton(*args).dense())


def test_kfac_samples_very_many_outputs():
    weights, labels = RNG.normal(size=(4, 300)) / 3, RNG.integers(300, size=14)
    args = lambda w, batch: batch[0] @ w, loss, weights, [(X, labels)]
    p = nn.softmax(X @ weights)
    expected = np.sum(X**2) / 14 * np.mean(1 - np.sum(p**2, 1))
    assert curvature.kfac(*args).trace().value == pytest.approx(expected, rel=0.05)


def test_the_tangent_kernel():
    kernel, rows = curvature.ntk(lambda p, x: model(p, (x,)), PARAMS, X), JACOBIAN.reshape(42, 40)
    assert_close(kernel.dense(), rows @ rows.T)
    assert_close(kernel @ np.ones((14, 3)), (rows @ rows.sum(0)).reshape(14, 3))
    assert_close(pickle.loads(pickle.dumps(curvature.ntk(model, PARAMS, (X,)))).dense(), rows @ rows.T)
