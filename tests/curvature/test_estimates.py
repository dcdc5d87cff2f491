"""The trace, the diagonal, the log-determinant and the density."""

import numpy as np
import pytest

import functrans as ft
from functrans import curvature
from functrans.curvature import _products
from tests.curvature.planted import Counted, diagonal_operator, with_spectrum

RANKS = np.arange(1, 201)
SPECTRA = {
    "flat": np.linspace(1, 2, 200),
    "decaying": 1 / RANKS**2 + 1e-2,
    "as many outliers as probes": np.where(RANKS <= 20, 100.0, 1),
}
EXACT = {"trace": np.trace, "diagonal": np.diag, "logdet": lambda matrix: np.linalg.slogdet(matrix)[1]}


def errors_and_stderrs(matrix, method, products, seeds):
    results = [getattr(Counted(matrix), method)(products, seed=seed) for seed in range(seeds)]
    return np.array([r.value for r in results]) - EXACT[method](matrix), np.array([r.stderr for r in results])


@pytest.mark.parametrize("name", SPECTRA)
@pytest.mark.parametrize(("method", "seeds"), [("trace", 80), ("diagonal", 10), ("logdet", 80)])
def test_two_stderr_cover_the_error_and_are_not_idle(method, seeds, name):
    errors, stderrs = errors_and_stderrs(with_spectrum(SPECTRA[name]), method, 40, seeds)
    assert np.mean(np.abs(errors) <= 2 * stderrs) >= 0.93
    assert np.mean(stderrs**2) <= 2.5**2 * np.mean(errors**2)


@pytest.mark.parametrize("method", ["trace", "diagonal"])
def test_several_sketches_in_little_memory(method, monkeypatch):
    monkeypatch.setattr(_products, "MEMORY", 0)
    errors, stderrs = errors_and_stderrs(with_spectrum(SPECTRA["decaying"]), method, 100, 30)
    assert np.mean(np.abs(errors) <= 2 * stderrs) >= 0.93
    assert np.mean(stderrs**2) <= 2.5**2 * np.mean(errors**2)


@pytest.mark.parametrize("method", EXACT)
@pytest.mark.parametrize("size", [1, 3, 100])
def test_exact_when_the_products_reach_the_size(method, size):
    operator = Counted(with_spectrum(np.arange(size) + 2.0))
    result = getattr(operator, method)(100)
    np.testing.assert_allclose(result.value, EXACT[method](operator.matrix), rtol=1e-12)
    assert not np.any(result.stderr)
    assert result.products == operator.made == size


@pytest.mark.parametrize("method", EXACT)
@pytest.mark.parametrize("products", [12, 13, 199])
def test_products_is_a_cap(method, products):
    operator = Counted(with_spectrum(SPECTRA["flat"]))
    assert getattr(operator, method)(products).products == operator.made <= products


@pytest.mark.parametrize("method", EXACT)
@pytest.mark.parametrize("scale", [1, 1e-25, 1e25])
def test_float32_at_any_scale(method, scale):
    matrix = scale * with_spectrum(SPECTRA["decaying"])
    result = getattr(Counted(matrix, np.float32), method)()
    assert np.all(np.abs(result.value - EXACT[method](matrix)) <= 5 * result.stderr)
    assert np.mean(result.stderr) < 0.2 * np.mean(np.abs(result.value))


@pytest.mark.parametrize("method", ["trace", "diagonal"])
@pytest.mark.parametrize("rank", [0, 1, 5])
def test_a_low_rank_is_captured_whole(method, rank):
    matrix = with_spectrum(np.where(rank >= RANKS, RANKS - 2.5, 0))
    result = getattr(Counted(matrix), method)(30)
    np.testing.assert_allclose(result.value, EXACT[method](matrix), atol=1e-11)
    assert np.max(result.stderr) < 1e-10


def test_what_needs_no_sampling_has_no_sampling_error():
    assert diagonal_operator(np.full(200, 3.0)).trace(10).value == pytest.approx(600, rel=1e-12)
    assert diagonal_operator(np.full(200, 3.0)).logdet(20).value == pytest.approx(200 * np.log(3))
    np.testing.assert_allclose(diagonal_operator(1.0 * RANKS).diagonal(10).value, RANKS)


def test_the_diagonal_is_a_tree_like_params():
    params = {"a": np.ones((2, 3)), "b": np.ones(2, np.float32)}
    result = curvature.hessian(lambda p: np.sum(p["a"] ** 2) + np.sum(p["b"] ** 3), params).diagonal(4)
    np.testing.assert_allclose(result.value["a"], np.full((2, 3), 2.0))
    np.testing.assert_allclose(result.value["b"], [6, 6])
    assert result.stderr["a"].shape == (2, 3)


def test_the_stderr_of_logdet_holds_the_error_of_its_quadrature():
    # Signs have no sampling error on a diagonal operator, so only the quadrature's is left.
    values = np.geomspace(1e-3, 1, 2000)
    result = diagonal_operator(values).logdet(150)
    assert abs(result.value - np.log(values).sum()) <= 2 * result.stderr < 100


def test_logdet_warns_when_its_quadrature_is_far_from_settled():
    with pytest.warns(curvature.ConvergenceWarning, match="ill-conditioned"):
        assert not diagonal_operator(np.geomspace(1e-10, 1, 2000)).logdet(60).converged


@pytest.mark.parametrize("products", [100, 300])
@pytest.mark.parametrize("lowest", [-1, -1e-3, 0])
def test_logdet_refuses_a_single_eigenvalue_that_is_not_positive(lowest, products):
    with pytest.raises(ft.FunctransError, match="positive definite"):
        Counted(with_spectrum(np.r_[lowest, SPECTRA["flat"]])).logdet(products)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("trace", {"products": 1}),
        ("diagonal", {"products": 10.0}),
        ("logdet", {"products": 0}),
        ("density", {"probes": 0}),
        ("density", {"steps": -1}),
    ],
)
def test_bad_counts(method, options):
    with pytest.raises(ft.FunctransError, match=f"{next(iter(options))} must be"):
        getattr(diagonal_operator(SPECTRA["flat"]), method)(**options)


@pytest.mark.parametrize("size", [300, 800])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_density_follows_the_spectrum(size, dtype):
    values = np.r_[np.linspace(-2, -1, size // 3), np.linspace(0, 2, size - size // 3) ** 2]
    operator = Counted(with_spectrum(values), dtype)
    result = operator.density()
    assert result.products == operator.made == min(size, 640)
    assert result.grid[0] < -2 and result.grid[-1] > 4 and result.density.min() >= 0
    below = np.cumsum(result.density) * (result.grid[1] - result.grid[0])
    assert below[-1] == pytest.approx(1, abs=1e-6)
    assert np.abs(below - np.searchsorted(values, result.grid) / size).mean() < 0.015


def test_a_flat_density_is_not_a_comb():
    result = diagonal_operator(np.linspace(0, 1, 5000)).density(2, 30)
    np.testing.assert_allclose(result.density[np.abs(result.grid - 0.5) < 0.4], 1, atol=0.05)


@pytest.mark.parametrize("value", [0.0, -7.0])
@pytest.mark.parametrize("size", [1, 1000])
def test_the_density_of_one_value(value, size):
    result = diagonal_operator(np.full(size, value)).density()
    assert np.trapezoid(result.density, result.grid) == pytest.approx(1)
    assert result.grid[result.density.argmax()] == pytest.approx(value, abs=1e-3)
