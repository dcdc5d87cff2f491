"""The derivatives of estimates, against those of the same quantities from a dense Hessian."""

import numpy as np
import pytest

import functrans as ft
from functrans import curvature, data
from tests.curvature.planted import diagonal_operator
from tests.laws import assert_close

RNG = np.random.default_rng(0)
X, POINT = RNG.normal(size=(20, 5)), (RNG.normal(size=5) / 3, RNG.normal(size=5), 1.5, 0.3)


def loss(w, x):
    return np.mean(np.cosh(x @ w))


def operator(w, scale, shift):
    return (scale * curvature.hessian(loss, w, data.batches(X, 8))).shift(shift)


def dense(w, scale, shift):
    return scale * (X.T * np.cosh(X @ w)) @ X / len(X) + shift * np.eye(5)


QUANTITIES = {
    "product": (lambda h, v: v @ (h @ np.sin(v)), lambda a, v: v @ a @ np.sin(v)),
    "eigs": (lambda h, v: h.eigs(1, 1).values @ v[:2], lambda a, v: np.linalg.eigvalsh(a)[[-1, 0]] @ v[:2]),
    "solve": (
        lambda h, v: np.sum(h.solve(v, tol=1e-12).x ** 3),
        lambda a, v: np.sum(np.linalg.solve(a, v) ** 3),
    ),
    "trace": (lambda h, v: h.trace().value, lambda a, v: np.trace(a)),
    "logdet": (lambda h, v: h.logdet().value, lambda a, v: np.linalg.slogdet(a)[1]),
}


def both(name):
    return [
        lambda w, v, scale, shift, make=make, f=f: f(make(w, scale, shift), v)
        for make, f in zip((operator, dense), QUANTITIES[name], strict=True)
    ]


@pytest.mark.parametrize("name", QUANTITIES)
def test_both_modes(name):
    assert_close(*[ft.value_and_grad(f, (0, 1, 2, 3))(*POINT) for f in both(name)], 1e-7)
    assert_close(*[ft.jvp(f, POINT, POINT) for f in both(name)], 1e-7)


@pytest.mark.parametrize("name", QUANTITIES)
def test_a_second_derivative_is_right_or_nan(name):
    found, expected = (ft.hvp(f)(POINT[0], POINT[0], *POINT[1:]) for f in both(name))
    if name in ("product", "solve") or not np.isnan(found).all():
        assert_close(found, expected, 1e-7)


def test_an_eigenvector_has_no_finite_derivative():
    assert np.isnan(ft.grad(lambda w: operator(w, 1.0, 0.0).eigs().vectors[0][0])(POINT[0])).all()


def test_a_repeated_eigenvalue_gets_a_subgradient():
    slope = ft.grad(lambda w: curvature.hessian(lambda w: np.sum(w**3) / 6, w).eigs().values[0])(
        np.array([2.0, 2, 1])
    )
    assert slope.min() >= 0 and slope[:2].sum() == pytest.approx(1)


def test_sampled_slopes():
    entries = np.linspace(1, 9, 3000)
    slope = ft.grad(lambda prior: diagonal_operator(entries).shift(prior).logdet().value)(0.5)
    assert slope == pytest.approx(np.sum(1 / (entries + 0.5)), rel=1e-5)


def test_under_jit_an_estimate_follows_its_arguments():
    ours, theirs = both("eigs")
    compiled = ft.jit(ft.grad(ours))
    for w in (POINT[0], -2 * POINT[0]):
        assert_close(compiled(w, *POINT[1:]), ft.grad(theirs)(w, *POINT[1:]), 1e-7)


def test_a_traced_value_that_the_loss_needs_belongs_in_params():
    def closed(a):
        return curvature.hessian(lambda w: a * np.sum(w**4), np.arange(3.0)).eigs(1).values[0]

    def passed(a):
        whole = curvature.hessian(lambda p: p[0] * np.sum(p[1] ** 4), [a, np.arange(3.0)])
        return whole.block([False, True]).eigs(1).values[0]

    with pytest.raises(ft.FunctransError, match="closes over a traced value"):
        ft.grad(closed)(2.0)
    assert ft.grad(passed)(2.0) == pytest.approx(48)
