import tracemalloc

import numpy as np
import pytest

import functrans as ft
from functrans import curvature
from functrans.curvature import _products
from tests.curvature.planted import Counted, diagonal_operator, with_spectrum

BULK = np.linspace(-1, 1, 150)
SPECTRA = {
    "outliers": np.r_[9, 7, 4, BULK, -3],
    "evenly spread": BULK,
    "copies at both ends": np.r_[5, 5, 5, 4, 4, BULK, -2, -2, -2],
    "near copies": np.r_[5, 5 + 1e-7, 5 + 1e-5, 4, BULK],
    "the largest in magnitude is negative": np.r_[-50, -40, BULK],
    "negative definite": BULK - 3,
    "rank two": np.r_[3, -1, np.zeros(60)],
    "three values": np.repeat([2.0, 1, -1], 20),
    "identity": np.ones(40),
    "zero": np.zeros(40),
    "as many as are wanted": np.arange(7.0),
    "huge": 1e25 * np.r_[9, 7, BULK],
    "minute": 1e-25 * np.r_[9, 7, BULK],
}


def verify(matrix, top, bottom, dtype=np.float64, **options):
    operator = Counted(matrix, dtype)
    result = operator.eigs(top, bottom, **options)
    matrix = operator.matrix.astype(float)
    exact = np.linalg.eigvalsh(matrix)[::-1]
    scale, eps = np.abs(exact).max(), float(np.finfo(dtype).eps)
    allowed = options.get("tol", max(1e-6, 100 * eps)) * scale
    assert result.converged is True
    assert result.products == operator.made
    assert result.values.dtype == result.vectors[0].dtype == dtype
    wanted = np.r_[exact[:top], exact[len(exact) - bottom :]]
    np.testing.assert_allclose(result.values, wanted, rtol=0, atol=allowed)
    vectors = np.array(result.vectors, float)
    np.testing.assert_allclose(vectors @ vectors.T, np.eye(top + bottom), atol=200 * eps)
    residuals = np.linalg.norm(vectors @ matrix - result.values[:, None] * vectors, axis=1)
    assert residuals.max() <= allowed
    np.testing.assert_allclose(result.residuals, residuals, rtol=0.1, atol=30 * eps * scale)
    return result


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("top", "bottom"), [(1, 0), (0, 1), (4, 0), (4, 3)])
@pytest.mark.parametrize("name", SPECTRA)
def test_values_vectors_and_residuals_are_true(name, top, bottom, dtype):
    verify(with_spectrum(SPECTRA[name]), top, bottom, dtype)


def test_a_single_number():
    verify(np.array([[-3.0]]), 1, 0)


def test_a_long_basis():
    verify(with_spectrum(np.linspace(0, 1, 260)), 40, 0)


def test_a_tight_tolerance():
    verify(with_spectrum(SPECTRA["copies at both ends"]), 4, 2, tol=1e-13)


def test_top_defaults_to_one_only_without_bottom():
    operator = diagonal_operator(BULK)
    assert operator.eigs().values == pytest.approx([1])
    assert operator.eigs(bottom=1).values == pytest.approx([-1])


def test_copies_are_found_for_every_seed_in_few_products():
    matrix = with_spectrum(np.r_[8, 8, 8, 5, BULK])
    assert max(verify(matrix, 4, 0, seed=seed).products for seed in range(25)) <= 60


def test_a_crowd_of_zeros_does_not_hide_a_small_negative_value():
    values = np.r_[1, np.zeros(50_000), -3e-5]
    assert diagonal_operator(values).eigs(bottom=1).values == pytest.approx([-3e-5], abs=1e-6)


def test_a_warm_start_saves_products():
    matrix = with_spectrum(np.r_[9, 7, 4, 3 * BULK])
    moved = matrix + 1e-4 * with_spectrum(np.linspace(-1, 1, len(matrix)), seed=1)
    assert verify(moved, 3, 0, start=verify(matrix, 3, 0)).products < verify(moved, 3, 0).products


@pytest.mark.parametrize("newcomer", [20, 4.001, -3.001])
@pytest.mark.parametrize(("top", "bottom"), [(1, 0), (3, 0), (3, 1), (5, 2)])
def test_a_misleading_warm_start_does_not_change_the_answer(newcomer, top, bottom):
    values = SPECTRA["outliers"].copy()
    earlier = verify(with_spectrum(values), 3, 1, tol=1e-12)
    values[50] = newcomer
    verify(with_spectrum(values), top, bottom, start=earlier)


def test_a_warm_start_for_a_lone_value_saves_products_on_average():
    operator = diagonal_operator(np.r_[BULK, -1.1])
    earlier = operator.eigs(bottom=1)
    warm, cold = (
        sum(operator.eigs(bottom=1, start=start, seed=seed).products for seed in range(8))
        for start in (earlier, None)
    )
    assert warm < cold


def test_the_seed_fixes_the_result():
    first, again, other = (diagonal_operator(BULK).eigs(2, seed=seed) for seed in (3, 3, 4))
    assert np.array_equal(first.vectors, again.vectors)
    assert not np.array_equal(first.vectors, other.vectors)


def test_memory_is_bounded_by_restarts(monkeypatch):
    monkeypatch.setattr(_products, "MEMORY", 0)
    values = np.r_[1.002, np.linspace(0, 1, 10_000)]
    operator = diagonal_operator(values)
    operator.shift(1).eigs(tol=0.1)
    tracemalloc.start()
    result = operator.eigs()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.values == pytest.approx([1.002])
    assert result.products > 100
    assert peak < 40 * values.nbytes


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("limit", [2, 3, 4, 15])
def test_running_out_of_products_warns_and_keeps_true_residuals(limit, dtype):
    operator = Counted(with_spectrum(BULK), dtype)
    with pytest.warns(curvature.ConvergenceWarning, match="max_products") as caught:
        result = operator.eigs(2, max_products=limit)
    assert caught[0].filename == __file__
    assert not result.converged
    assert result.products == operator.made == limit
    true = [np.linalg.norm(operator @ v - x * v) for x, v in zip(result.values, result.vectors, strict=True)]
    np.testing.assert_allclose(result.residuals, true, rtol=1e-3)


def test_an_unfinished_check_for_copies_is_not_convergence():
    operator = diagonal_operator(np.r_[9, 7, BULK])
    with pytest.warns(curvature.ConvergenceWarning, match="missed"):
        assert not operator.eigs(2, max_products=operator.eigs(2).products - 1).converged


def test_a_tolerance_below_the_products_rounding_raises():
    matrix = with_spectrum(SPECTRA["outliers"]).astype(np.float32)
    for dtype in (np.float32, np.float64):
        operator = curvature.Operator(lambda v: matrix @ v.astype(np.float32), len(matrix), dtype)
        with pytest.raises(curvature.ConvergenceError, match="inexact") as caught:
            operator.eigs(tol=1e-11)
        result = caught.value.result
        assert result.values == pytest.approx([9], rel=1e-5)
        assert result.residuals[0] > 1e-8


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"top": 4, "bottom": 2}, "has only 5"),
        ({"top": 0}, "no eigenvalues"),
        ({"top": -1}, "at least 0"),
        ({"top": 1.5}, "integer"),
        ({"tol": 0}, "between 0 and 1"),
        ({"tol": np.nan}, "between 0 and 1"),
        ({"top": 3, "max_products": 2}, "at least 3"),
        ({"burnin": 10}, "stream"),
        ({"start": np.ones(5)}, "earlier result"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_arguments(options, words):
    with pytest.raises(ft.FunctransError, match=words):
        diagonal_operator(np.arange(5.0)).eigs(**options)


def test_a_start_of_another_size_is_refused():
    with pytest.raises(ft.FunctransError, match="start"):
        diagonal_operator(np.arange(5.0)).eigs(start=diagonal_operator(BULK).eigs())


@pytest.mark.parametrize("method", ["eigs", "trace", "diagonal", "logdet", "density", "solve"])
def test_an_asymmetric_product_is_refused(method):
    operator = Counted(np.triu(np.random.default_rng(0).normal(size=(700, 700))) + 60 * np.eye(700))
    with pytest.raises(ft.FunctransError, match="not symmetric"):
        getattr(operator, method)(*[np.ones(700)] * (method == "solve"))
