import numpy as np

import functrans as ft
from tests.laws import bumped, cases, check_aliasing, check_call, check_integers, check_refusal


@cases(
    lambda T: [np.diagonal(T, k, *axes) for k in (-5, -1, 0, 2) for axes in ((0, 1), (-1, 0), (1, 2))],
    lambda T, E: (T.trace(1, 2, 1), np.trace(T, dtype=complex), np.trace(E), E.diagonal()),
    lambda T: (np.linalg.diagonal(T, offset=-1), np.linalg.trace(T, offset=1)),
    lambda A, x: [np.diag(a, k) for a in (A, x, x[:1], x[:0]) for k in (-2, 0, 1)],
    lambda A, s: (np.diagflat(A[:2], -1), np.diagflat(s)),
    lambda T, x: [f(a, k) for f in (np.tril, np.triu) for a in (T, x) for k in (-1, 0, 2)],
)
def test_calls(f):
    check_call(f)


def test_a_diagonal_follows_its_array():
    check_aliasing(lambda A: (np.diagonal(A), np.diag(A, 1), np.diag(A[0]), np.tril(A, 9)))


def test_traced_offset_of_a_triangle():
    check_integers(lambda A, k: (np.tril(A, k), np.triu(A, k)), [0, -1, 2])


def test_what_a_triangle_drops_cannot_poison_the_gradient():
    with np.errstate(all="ignore"):
        gradient = ft.grad(lambda A: np.tril(np.sqrt(A)).sum())(np.array([[1.0, -1.0], [4.0, 1.0]]))
    np.testing.assert_array_equal(gradient, [[0.5, 0.0], [0.25, 0.5]])


@cases(
    lambda A: bumped(np.diagonal(A)),
    lambda x: np.diagonal(x),
    lambda A: np.diagonal(A, 0, 1, 1),
    lambda T: np.diag(T),
)
def test_refusals(f):
    check_refusal(f)
