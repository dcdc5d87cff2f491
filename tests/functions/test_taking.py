import numpy as np

from tests.laws import after, cases, check_aliasing, check_call, check_integers, check_refusal

ROWS = np.array([[3, 0], [1, -2], [0, 0]])


@cases(
    lambda T: [
        np.take(T, i, axis) for i in (1, [1, -1, 1], [[0], [1]], [], [True]) for axis in (None, 0, 1, -1)
    ],
    lambda A: [
        A.T.take([-20, -1, 2, 40], axis, mode=mode) for axis in (None, 1) for mode in ("wrap", "clip")
    ],
    lambda s, E: (np.take(s, [0, 0]), np.take(E, [], 0), np.take(E, [], mode="wrap"), np.take(E, [1], 1)),
    lambda A, x: after(x, np.take(A, [1, 5, 5], out=x)),
    lambda A: (np.take_along_axis(A, ROWS, 1), np.take_along_axis(A, ROWS[0], None)),
    lambda A: (np.take_along_axis(A, ROWS[:1], -1), np.take_along_axis(A[:1], ROWS, 1)),
    lambda A: (np.compress([0, 1], A, 0), A.compress([1, 0, 1, 1, 0, 0], 1), np.compress([1, 0, 1], A)),
    lambda A: np.extract(ROWS, A),
)
def test_calls(f):
    check_call(f)


def test_traced_conditions():
    check_call(lambda A: (np.extract(A > 0, A), np.compress(A[0] > 0, A, 1)), dtypes=(), vmap=False)


def test_traced_indices_need_no_guard():
    check_integers(
        lambda A, i: (A.take(i), A.take(i * 9, 1, mode="wrap"), A.take(i * 9, mode="clip")), [1, -2]
    )
    check_integers(lambda A, i: np.take_along_axis(A, i, 1), [ROWS, -ROWS])


def test_results_are_copies():
    check_aliasing(lambda A: (np.take(A, 1, 0), np.compress([1, 1, 1], A, 0)))


@cases(
    lambda A: np.take(A, 12),
    lambda A: np.take(A, [-5], 1),
    lambda A: np.take(A, np.array([1.0])),
    lambda A: np.take(A, 1, mode="nearest"),
    lambda E: np.take(E, [0], mode="clip"),
    lambda A: np.take_along_axis(A, ROWS[0], 1),
    lambda A: np.take_along_axis(A, ROWS > 0, 1),
    lambda A: np.compress(ROWS, A),
    lambda A: np.compress([0, 0, 0, 1], A, 0),
)
def test_refusals(f):
    check_refusal(f)
