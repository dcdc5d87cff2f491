"""Sparse Jacobians and Hessians equal the dense ones, in a pattern that is tight and holds at every point."""

import numpy as np
import pytest
import scipy.sparse

import functrans as ft
import functrans.scipy as sp
from tests.laws import assert_close, cases, normal

N = 24
BAND, PICKS = np.eye(N) + np.eye(N, k=2), np.arange(N) * 7 % 11


def written(x):
    y = x.copy()
    y[2:9] = np.sin(x[10:17])
    np.add.at(y, PICKS, x**2)
    return y


@cases(
    lambda x: np.diff(x, 2) * np.exp(x[1:-1]),
    lambda x: np.concatenate([BAND @ x**2, np.sin(x) @ BAND, x[PICKS] * x[0]]),
    lambda x: np.append(np.roll(x, 3) * x, np.sum(x**3)),
    lambda x: np.cumsum(x.reshape(4, 6) ** 2, 0).T + np.max(x.reshape(6, 4), 1, keepdims=True),
    lambda x: np.linalg.solve(x.reshape(6, 2, 2) + 4 * np.eye(2), x[:12].reshape(6, 2, 1)),
    lambda x: np.sort(x.reshape(8, 3)) ** 2,
    lambda x: x.reshape(6, 2, 2) @ np.sin(x).reshape(6, 2, 2),
    lambda x: scipy.sparse.csr_array(BAND) @ np.where(x > 0, x**2, x[::-1]),
    lambda x: ft.scan(lambda c, row: (row, c * row), x[:3], x.reshape(8, 3))[1],
    lambda x: ft.cond(x[0] > 0, lambda: x * x[::-1], lambda: np.roll(x, 1) ** 2),
    lambda x: np.convolve(x**2, [1.0, 2, 3]),
    lambda x: np.convolve(x[:20], x[21:23], "valid"),
    lambda x: sp.signal.convolve(x.reshape(6, 4) ** 2, np.ones((3, 2)), "same", "direct"),
    written,
)
def test_it_equals_the_dense_one(f):
    def energy(x):
        return np.sum(np.sin(f(x)[:-1]))

    jacobian, hessian = ft.sparse_jacobian(f), ft.sparse_hessian(energy)
    for x in (normal(N), -normal(N), normal(N, seed=1)):
        found = jacobian(x)
        assert type(found) is scipy.sparse.csr_array and found.nnz < 0.3 * N * found.shape[0]
        assert_close(found.toarray(), ft.jacobian(f)(x).reshape(-1, N), normwise=True)
        assert_close(hessian(x).toarray(), ft.hessian(energy)(x), normwise=True)


def test_trees_are_in_the_order_of_ravel():
    def f(scale, p):
        return {"b": p["u"] * scale, "a": p["v"][::-1] * p["u"][0]}

    p = {"v": normal(3), "u": normal(2, seed=1)}
    flat, unravel = ft.tree.ravel(p)
    want = ft.jacobian(lambda x: ft.tree.ravel(f(2.0, unravel(x)))[0])(flat)
    assert_close(ft.sparse_jacobian(f, argnums=1)(2.0, p).toarray(), want)


def test_the_pattern_follows_branches_indices_and_captured_values():
    shift = [1]
    jacobian = ft.sparse_jacobian(lambda x, picks: np.roll(x, shift[0]) if x[0] > 0 else x[picks])
    x = 1 + abs(normal(N))
    for shift[0], sign, picks in [(1, 1, PICKS), (2, 1, PICKS), (2, -1, PICKS), (2, -1, PICKS[::-1])]:
        found = jacobian(sign * x, picks)
        assert found.nnz == N
        assert_close(found.toarray(), np.roll(np.eye(N), shift[0], 0) if sign > 0 else np.eye(N)[picks])


def test_a_custom_rule_decides_the_pattern():
    rounded = ft.custom_jvp(lambda x: np.round(x))
    rounded.defjvp(lambda primals, tangents: (np.round(*primals), tangents[0]))
    assert_close(ft.sparse_jacobian(rounded)(normal(5)).toarray(), np.eye(5))


def test_a_dense_derivative_of_many_unknowns_is_refused():
    with pytest.raises(ft.FunctransError, match="not sparse"):
        ft.sparse_jacobian(lambda x: x / np.sum(x))(np.ones(100_000))


def test_it_nests_with_grad():
    def f(x):
        return np.sum(ft.sparse_jacobian(lambda y: y[1:] * y[:-1] ** 2)(x) @ np.ones(4))

    ft.check_grads(f, (normal(4),))
