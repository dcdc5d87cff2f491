import numpy as np
import pytest

import functrans as ft
from functrans import curvature, data

VALUES = np.r_[4, 3, np.linspace(-0.5, 1, 17), -2]


def loss(x, batch):
    """Its Hessian is diag(VALUES), plus noise of mean zero."""
    return 0.5 * np.sum(VALUES * x * x) + np.mean((batch[0] @ x) * (batch[1] @ x))


def noisy_operator(seed, drawn=None):
    def batches():
        rng = np.random.default_rng(seed)
        while True:
            if drawn is not None:
                drawn.append(1)
            yield tuple(0.6 * rng.normal(size=(2, 8, len(VALUES))))

    return curvature.hessian(loss, np.zeros(len(VALUES)), data.stream(batches()))


def test_both_ends_within_the_budget():
    drawn = []
    result = noisy_operator(0, drawn).eigs(2, 1, max_products=1200, burnin=200)
    assert len(drawn) == result.products <= 1200
    np.testing.assert_allclose(result.values, [4, 3, -2], atol=0.15)
    vectors = np.array(result.vectors)
    np.testing.assert_allclose(vectors @ vectors.T, np.eye(3), atol=1e-12)
    assert np.all(np.abs(vectors[[0, 1, 2], [0, 1, -1]]) > 0.98)


def test_a_budget_that_is_too_small_is_reported():
    with pytest.warns(curvature.ConvergenceWarning, match="residual"):
        assert not noisy_operator(0).eigs(max_products=12, burnin=0).converged
    assert noisy_operator(0).eigs(max_products=1000).converged


@pytest.mark.filterwarnings("ignore::functrans.curvature.ConvergenceWarning")
def test_stderr_is_the_error_of_the_rayleigh_quotient():
    operator, scores = noisy_operator(1), []
    for seed in range(60):
        result = operator.eigs(max_products=60, seed=seed)
        scores.append((result.values[0] - VALUES @ result.vectors[0] ** 2) / result.stderr[0])
    assert abs(np.mean(scores)) < 0.4
    assert 0.7 < np.std(scores) < 1.25


@pytest.mark.filterwarnings("ignore::functrans.curvature.ConvergenceWarning")
def test_a_warm_start_needs_no_burn_in():
    operator = noisy_operator(2)
    earlier = operator.eigs(bottom=1, max_products=400)
    result = operator.eigs(bottom=1, max_products=40, burnin=0, start=earlier)
    assert abs(result.vectors[0][-1]) > 0.9


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "needs max_products"),
        ({"max_products": 100, "burnin": 100}, "too few"),
        ({"max_products": 3}, "too few"),
    ],
)
def test_a_bad_budget_is_refused(options, words):
    with pytest.raises(ft.FunctransError, match=words):
        noisy_operator(0).eigs(**options)


@pytest.mark.parametrize("method", ["trace", "diagonal", "logdet", "density", "solve"])
def test_estimators_that_need_one_matrix_refuse_a_stream(method):
    with pytest.raises(ft.FunctransError, match=f"{method} needs the same matrix"):
        getattr(noisy_operator(0), method)(*[VALUES] * (method == "solve"))


def test_a_value_in_a_cluster_is_not_called_converged():
    spectrum, rng = np.r_[12, np.geomspace(2, 1e-3, 50), -0.007], np.random.default_rng(0)
    batches = data.stream(1 + 0.1 * rng.normal(size=(1, 52)) for _ in range(600))
    H = curvature.hessian(
        lambda w, b: np.mean(b @ (spectrum * w * w)) / 2, np.zeros(52), batches, backend="numpy"
    )
    assert H.eigs(max_products=300).converged
    with pytest.warns(ft.FunctransWarning, match="fall short") as caught:
        assert not H.eigs(bottom=1, max_products=300).converged
    assert caught[0].filename == __file__
