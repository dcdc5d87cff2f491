import numpy as np

from tests.laws import cases, check_integers, check_refusal, check_values


@cases(
    lambda A, s: [f(a > 0) for f in (np.flatnonzero, np.argwhere) for a in (A, s, -s, A[:0])],
    lambda T: (np.count_nonzero(np.floor(T)), np.count_nonzero(T > 0, (0, 2), keepdims=True)),
    lambda A: A[np.ix_(A[:, 0] > 0, [3, 1])],
    lambda x, u: np.ix_(x, [], u),
    lambda M, A: (np.diag_indices_from(M), np.tril_indices_from(A, 1), np.triu_indices_from(A, -1)),
)
def test_values(f):
    check_values(f)


def test_unravel_index():
    check_integers(lambda A, i: [np.unravel_index(i, (2, 3, 4), order) for order in "CF"], [[0, 23], [7, 14]])
    check_integers(lambda A, i: A[np.unravel_index(i, A.shape)], [0, 11])


def test_ravel_multi_index():
    check_integers(
        lambda A, i: [np.ravel_multi_index(i, (3, 4), order=order) for order in "CF"], [[2, 1], [0, 3]]
    )
    check_integers(lambda A, i: np.ravel_multi_index((i, [-1, 9]), (3, 4), ("wrap", "clip")), [-4, 7])


@cases(
    lambda x: np.unravel_index(np.argmax(x) + 6, (2, 3)),
    lambda x: np.unravel_index(np.argmax(x) - 3, (2, 3)),
    lambda x: np.unravel_index(x, (2, 3)),
    lambda x: np.ravel_multi_index((np.argmax(x), -1), (3, 3)),
    lambda x: np.ravel_multi_index((np.argmax(x),), (3, 3)),
    lambda A: np.ix_(A),
    lambda A: np.diag_indices_from(A),
    lambda T: np.tril_indices_from(T),
)
def test_refusals(f):
    check_refusal(f)
