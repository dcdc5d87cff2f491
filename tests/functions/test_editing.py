import numpy as np
import pytest

from tests.laws import cases, check_aliasing, check_call, check_integers, check_refusal, check_values

RELEASE = np.lib.NumpyVersion(np.__version__)


@cases(
    lambda A, s: (
        np.append(A, s),
        np.append(A, [s, 1]),
        np.append(A, A, 1),
        np.append([], A),
        np.append(s, 1.0),
    ),
    lambda A, s: [np.insert(A, i, s, axis) for i in (0, -1, 3, [2], [3, -3, 3], []) for axis in (None, 0, 1)],
    lambda A, x: (np.insert(A, 1, x, 1), np.insert(A, [1], x, 1), np.insert(A, [2, 0, 2], x, -1)),
    lambda v, x: (
        np.insert(v, 2, x),
        np.insert(v, slice(0, 6, 2), x),
        np.insert(np.arange(3.0), 1, x[0].real),
    ),
    lambda T, A: np.insert(T, 1, A[:, None], 1),
    lambda A: [
        np.delete(A, i, axis) for i in (0, -1, [1], [2, 0, 2], [], np.s_[::-2]) for axis in (None, 0, 1)
    ],
    lambda A: np.delete(A, [True, False, True], 0),
)
def test_calls(f):
    check_call(f)


def test_traced_places_need_no_guard():
    check_integers(lambda A, i: (np.insert(A, i, A[0], 0), np.delete(A, i, 1)), [0, -1, 3])
    check_integers(lambda A, i: np.insert(A, i, A[:, :2], 1), [[4, 0], [-1, 3]])


def test_deleting_by_traced_masks_and_lists():
    check_call(lambda v: (np.delete(v, v > 0), np.delete(v, np.argsort(v)[:2])), dtypes=(), vmap=False)


@pytest.mark.parametrize("pattern", [[0, 1, 0, 1, 0, 0], [1] * 6, [0] * 6])
def test_trim_zeros(pattern):
    check_call(lambda v: [np.trim_zeros(v * pattern, trim) for trim in ("fb", "f", "B")], (), vmap=False)


@pytest.mark.skipif(RELEASE < "2.2.0", reason="needs NumPy 2.2")
def test_newer_arguments():
    check_values(lambda M: [np.trim_zeros(np.pad(M, 1), axis=axis) for axis in (None, 0, -1)])
    check_values(lambda x, s: np.insert(x, np.array([True, False, True]), s))


def test_views_and_copies():
    check_aliasing(lambda A: (np.trim_zeros(A[0]), np.delete(A, [], 0), np.insert(A, [], 0, 0)))


@cases(
    lambda A, x: np.append(A, x, 0),
    lambda x: np.insert(x, 4, 0),
    lambda x: np.insert(x, -4, 0),
    lambda x: np.insert(x, [[0]], 0),
    lambda x: np.delete(x, 3),
    lambda x: np.delete(x, [True, False]),
)
def test_refusals(f):
    check_refusal(f)
