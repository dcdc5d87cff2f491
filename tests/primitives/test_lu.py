"""Solves, inverses and determinants that share one factorisation."""

import numpy as np
import pytest

import functrans as ft
from functrans._src.primitives.linalg import lu

N = 70
RNG = np.random.default_rng(0)
A, B, V = RNG.normal(size=(3, N, N))
RUNS = {
    "uncompiled": lambda f: f,
    "numpy": lambda f: ft.jit(f, backend="numpy"),
    "native": lambda f: ft.jit(f, backend="native"),
}


def value(run, f, a):
    return RUNS[run](lambda a: ft.vjp(f, a)[0])(a)


def loss(a):
    return np.sum(B * np.linalg.solve(a, V)) + np.linalg.slogdet(a)[1] + np.sum(V * np.linalg.inv(a))


def gradient(a):
    inverse = np.linalg.inv(a)
    return inverse.T - inverse.T @ B @ (inverse @ V).T - inverse.T @ V @ inverse.T


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("a", [A, A.T, A[::-1], -np.eye(N)[::-1]], ids=["C", "F", "strided", "exchange"])
def test_values_and_derivatives_equal_closed_forms(run, a):
    total, slope = RUNS[run](ft.value_and_grad(loss))(a)
    np.testing.assert_allclose(total, loss(a), rtol=1e-10)
    np.testing.assert_allclose(slope, gradient(a), rtol=1e-7, atol=1e-8)
    by_complex_step = gradient(a + 1e-30j * V).imag * 1e30
    np.testing.assert_allclose(RUNS[run](ft.hvp(loss))(a, V), by_complex_step, rtol=1e-6, atol=1e-6)
    for matrix in (a, a * np.where(np.arange(N), 1, -1)):
        found = value(run, lambda a: (*np.linalg.slogdet(a), *np.linalg.slogdet(a.T)), matrix)
        np.testing.assert_allclose(found, [*np.linalg.slogdet(matrix)] * 2, atol=1e-12)


@pytest.mark.parametrize("run", RUNS)
def test_a_singular_matrix_behaves_as_in_numpy(run):
    singular = A * (np.arange(N) != 3)
    assert value(run, lambda a: tuple(np.linalg.slogdet(a)), singular) == (0, -np.inf)
    for f in (np.linalg.inv, lambda a: np.linalg.solve(a, np.zeros(N))):
        with pytest.raises(np.linalg.LinAlgError):
            value(run, f, singular)


def test_a_gradient_factorises_once_and_holds_nothing_afterwards(monkeypatch):
    routines, call = [], lu._call
    monkeypatch.setattr(lu, "_call", lambda name, *rest: (routines.append(name), call(name, *rest)))
    lu._KNOWN.clear()
    ft.grad(lambda a: loss(2 * a))(A)
    assert routines.count("dgetrf") == 1
    assert not lu._KNOWN


def test_a_matrix_that_was_changed_in_place_is_factorised_again():
    a = A.copy()
    slope = ft.grad(lambda b: np.linalg.solve(a, b)[0])
    slope(B[0])
    a[5, 7] += 1
    np.testing.assert_allclose(slope(B[0]), np.linalg.inv(a)[0], rtol=1e-9)
