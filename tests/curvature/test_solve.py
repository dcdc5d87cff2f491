import pickle

import numpy as np
import pytest

import functrans as ft
from functrans import curvature
from tests.curvature.planted import Counted, diagonal_operator, with_spectrum

B = np.random.default_rng(5).normal(size=200)
SPECTRA = {
    "definite": np.linspace(0.1, 3, 200),
    "indefinite": np.r_[np.linspace(-2, -0.1, 80), np.linspace(0.1, 3, 120)],
    "plus and minus one": np.repeat([1.0, -1], 100),
    "outliers": np.r_[np.geomspace(1e3, 1, 20), np.linspace(1e-2, 1, 180)],
    "minute": 1e-20 * np.linspace(0.1, 3, 200),
}


def residual_of(operator, x, b, damping=0.0):
    return np.linalg.norm(operator.matrix.astype(float) @ x + damping * x - b) / np.linalg.norm(b)


@pytest.mark.parametrize("name", SPECTRA)
def test_the_residual_is_small_and_true(name):
    operator = Counted(with_spectrum(SPECTRA[name]))
    result = operator.solve(B)
    assert result.converged is True
    assert result.products == operator.made
    assert result.residual == pytest.approx(residual_of(operator, result.x, B), abs=1e-12)
    assert result.residual <= 1e-8


@pytest.mark.parametrize("name", ["definite", "indefinite", "minute"])
def test_the_default_tolerance_rises_for_float32(name):
    operator = Counted(with_spectrum(SPECTRA[name]), np.float32)
    result = operator.solve(B)
    assert result.converged and result.x.dtype == np.float32
    assert residual_of(operator, result.x, B) < 2e-5


def test_dampings_share_their_products():
    operator, dampings = Counted(with_spectrum(SPECTRA["definite"])), [1.0, 0.0, -4.0, 0.1]
    result = operator.solve(B, dampings)
    for x, damping, said in zip(result.x, dampings, result.residual, strict=True):
        assert said == pytest.approx(residual_of(operator, x, B, damping), abs=1e-12)
        assert said <= 1e-8
    assert result.products < operator.solve(B).products + len(dampings)
    assert isinstance(operator.solve(B, [1.0]).x, list)


def test_x_is_of_the_same_kind_as_b():
    operator = curvature.hessian(lambda p: np.sum(p["w"] ** 2), {"w": np.ones((2, 2))})
    np.testing.assert_allclose(operator.solve({"w": np.eye(2)}, 2).x["w"], np.eye(2) / 4)
    np.testing.assert_allclose(operator.solve(np.ones(4)).x, np.full(4, 0.5))


def test_a_zero_right_hand_side_takes_no_products():
    result = diagonal_operator(B).solve(np.zeros(200))
    assert result.converged and result.products == 0 and not result.x.any()


@pytest.mark.parametrize("rank", [0, 2, 150])
def test_a_singular_operator_gives_the_pseudo_inverse(rank):
    operator = Counted(with_spectrum(np.where(np.arange(200) < rank, SPECTRA["indefinite"], 0)))
    inverse = np.linalg.pinv(operator.matrix, 1e-10)
    reachable = operator.matrix @ B
    np.testing.assert_allclose(operator.solve(reachable).x, inverse @ reachable, atol=1e-6)
    with pytest.raises(curvature.ConvergenceError, match="singular") as caught:
        operator.solve(B)
    result = pickle.loads(pickle.dumps(caught.value)).result
    assert not result.converged
    np.testing.assert_allclose(result.x, inverse @ B, atol=1e-3)
    assert result.residual == pytest.approx(residual_of(operator, result.x, B))


def test_a_nearly_singular_operator_is_not_taken_for_a_singular_one():
    values = np.r_[1e-10, SPECTRA["definite"][1:]]
    np.testing.assert_allclose(
        diagonal_operator(values).solve(B, tol=1e-7).x, B / values, rtol=1e-4, atol=1e-4
    )


def test_a_solve_goes_on_from_an_earlier_result():
    operator = Counted(with_spectrum(SPECTRA["definite"]))
    with pytest.warns(curvature.ConvergenceWarning):
        early = operator.solve(B, [0.0, 1.0], max_products=10)
    later = operator.solve(B, [0.0, 1.0], start=early)
    assert later.converged and not early.converged
    np.testing.assert_allclose(later.x[0], np.linalg.solve(operator.matrix, B), atol=1e-6)


def test_a_tolerance_out_of_reach_warns_within_a_budget():
    with pytest.warns(curvature.ConvergenceWarning, match="did not converge"):
        result = Counted(with_spectrum(SPECTRA["definite"]), np.float32).solve(B, tol=1e-12, max_products=500)
    assert not result.converged and result.residual < 1e-5


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((B[:5],), "200"),
        ((B * np.nan,), "NaN"),
        ((B, []), "damping"),
        ((B, np.inf), "damping"),
        ((B, "x"), "damping"),
    ],
)
def test_bad_arguments(arguments, words):
    with pytest.raises(ft.FunctransError, match=words):
        diagonal_operator(B).solve(*arguments)
