import pickle
from fractions import Fraction

import numpy as np
import pytest

import functrans as ft
from functrans import curvature, tree

MASKED = np.ma.masked_less([1.0, -9.0, 3.0], 0)
TWICE = curvature.Operator(lambda v: 2 * v, 3)


@pytest.mark.parametrize(
    "call",
    [
        lambda: TWICE @ [MASKED, MASKED, MASKED],
        lambda: TWICE.__rmatmul__(MASKED),
        lambda: TWICE.solve(np.ones(3), MASKED),
        lambda: TWICE.eigs(preconditioner=MASKED),
        lambda: TWICE.shift(np.ma.masked),
        lambda: TWICE.block(MASKED > 0),
        lambda: TWICE.apply(lambda x: np.ma.log(-x), np.ones(3)),
        lambda: TWICE.to_scipy().matvec(MASKED),
    ],
)
def test_masked_entries_are_refused(call):
    with pytest.raises(ft.FunctransError, match="masked"):
        call()


def test_fractions_are_numbers():
    np.testing.assert_allclose((TWICE * Fraction(1, 2)).solve(np.ones(3), Fraction(1)).x, 0.5)


@pytest.mark.parametrize(
    "call",
    [
        lambda H: H.eigs(max_bytes=np.inf),
        lambda H: H.trace(),
        lambda H: H.diagonal(),
        lambda H: H.logdet(),
        lambda H: H.density(),
        lambda H: H.sample(1),
        lambda H: H.dense(max_bytes=np.inf),
        lambda H: curvature.Operator(np.negative, 10**9).density(1, 10**8),
    ],
)
def test_what_exceeds_the_memory_is_refused(call):
    with pytest.raises(ft.FunctransError, match="the memory has"):
        call(curvature.Operator(np.negative, 10**14))


def exponentials(p):
    return np.sum(np.exp(p))


def test_the_loss_gets_numbers_for_numbers():
    H = curvature.hessian(exponentials, [0.0, np.float64(1)], backend="numpy")
    np.testing.assert_allclose(pickle.loads(pickle.dumps(H)).dense(), np.diag(np.exp([0, 1])))


def test_a_key_stays_text_in_a_table():
    result = curvature.Estimate("diagonal", *[{"<b>\r\x1b": np.ones(1)}] * 2, 1)
    assert r"<b>\r\x1b" in repr(result)
    assert "<b>" not in result._repr_html_()


@pytest.mark.parametrize("make", [curvature.gauss_newton, curvature.kfac])
def test_flat_vectors_follow_the_keys_given_to_at(make):
    def at(params):
        return make(
            lambda p, x: x @ p["w"] + 3 * p["b"] + p["c"],
            lambda y, x: np.mean(y**2),
            params,
            [np.arange(6.0).reshape(3, 2) ** 2],
            backend="numpy",
        ).shift(1)

    params = {"w": np.ones((2, 2)), "c": np.ones(2), "b": np.ones(2)}
    loaded = dict(sorted(params.items()))
    H, fresh, v = at(params), at(loaded), np.arange(8.0)
    moved = H.at(loaded)
    np.testing.assert_allclose(moved.dense(), fresh.dense())
    np.testing.assert_allclose(moved.at(params).dense(), H.dense())
    np.testing.assert_allclose(tree.ravel(moved @ params)[0], fresh @ np.ones(8))
    np.testing.assert_allclose(H.block(["w", "b"]).at(loaded).dense(), fresh.block(["w", "b"]).dense())
    np.testing.assert_allclose(moved.solve(v).x, fresh.solve(v).x, rtol=1e-5)
    assert (moved.solve(v).products == 0) == (make is curvature.kfac)
