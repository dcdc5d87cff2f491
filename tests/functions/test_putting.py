import numpy as np
import pytest

import functrans as ft
from tests.laws import after, cases, check_call, check_function, check_integers, check_refusal, normal

MASK = np.array([[1, 0, 1, 1], [0, 1, 1, 0], [1, 1, 0, 1]], bool)
ROWS = np.array([[3, 0], [1, 1], [0, -2]])


@cases(
    lambda A, x: after(A, np.put(A, [0, 7, -1, 7, 2], x), A.put([[1]], x), np.put(A, [3], [])),
    lambda A, x, s: after(A, np.put(A.T, [-20, 40], x, "wrap"), np.put(A[::2], [-20, 40], s, "clip")),
    lambda A, B, s: after(A, np.put_along_axis(A, ROWS, B[:, :2], 1), np.put_along_axis(A, ROWS[0], s, None)),
    lambda A, v: after(A, np.putmask(A, MASK, v[:5]), np.putmask(A[0], MASK[1], 1)),
    lambda A, x: after(A, np.place(A, MASK.ravel(), x), np.place(A, np.zeros(12), x[:0])),
    lambda A, B: after(A, np.place(A.T, MASK, B)),
    lambda A, u, B: after(A, np.copyto(A, u, where=MASK), np.copyto(A[0], B[:1])),
    lambda A: after(A, np.copyto(A[1:], A[:-1])),
    lambda A, x: after(A, np.fill_diagonal(A, x[:2]), np.fill_diagonal(np.fliplr(A), 1)),
    lambda T, u: after(T, np.fill_diagonal(T.reshape(8, 3), u, wrap=True), np.fill_diagonal(T[:, :2, :2], 0)),
    lambda T, s: after(T, np.fill_diagonal(T.reshape(8, 3), s)),
)
def test_calls(f):
    check_call(f)


def test_every_law_under_traced_masks():
    check_function(
        lambda A, x: after(A, np.place(A, A > 0, x), np.putmask(A, A < -1, x)), normal(3, 4), normal(3)
    )


def test_traced_indices_need_no_guard():
    check_integers(lambda A, i: after(A, np.put(A, i, A[0, :2])), [[0, 5], [-1, 11]])


@pytest.mark.parametrize(
    "write",
    [
        lambda a, x: np.put(a, [0], x),
        lambda a, x: np.put_along_axis(a, ROWS, x[0], 1),
        lambda a, x: np.putmask(a, MASK, x),
        lambda a, x: np.place(a, MASK, x),
        lambda a, x: np.copyto(a, x),
    ],
)
def test_a_plain_destination_is_refused(write):
    with pytest.raises(ft.FunctransError, match="written into a plain"):
        ft.jvp(lambda x: write(np.zeros((3, 4)), x), (np.ones(4),), (np.ones(4),))


def test_a_scalar_is_no_destination():
    with pytest.raises(ft.FunctransError, match="not a scalar"):
        ft.grad(lambda x: np.put(x[0], 0, 1.0))(np.ones(2))


def test_a_plain_destination_takes_values_that_are_not_traced():
    def f(x):
        weights = np.zeros(3)
        np.put(weights, [1], np.ones_like(x))
        return weights @ x

    np.testing.assert_array_equal(ft.grad(f)(np.ones(3)), [0, 1, 0])


@cases(
    lambda A: np.put(A, 12, 1.0),
    lambda A: np.putmask(A, MASK[0], 1.0),
    lambda A: np.putmask(A.astype(int), MASK, A),
    lambda A: np.place(A, MASK, []),
    lambda A: np.copyto(A.astype(int), A),
    lambda A, x: np.copyto(A, x),
    lambda x: np.fill_diagonal(x, 1.0),
    lambda T: np.fill_diagonal(T, 1.0),
)
def test_refusals(f):
    check_refusal(f)
