import numpy as np
import pytest

import functrans as ft
from tests.laws import after, cases, check_aliasing, check_call, check_integers, check_refusal, check_values

MASK = np.arange(12) % 3 == 0


def stored(array, index, value):
    array.flat[index] = value
    return array


def assigned(array, value):
    array.flat = value
    return array


def shifted(M, s):
    M.flat[:: len(M) + 1] += s
    return M


@cases(
    lambda A: [A.T.flat[i] for i in (5, -1, np.s_[::-5], ..., [1, 1], np.array([[0], [7]]), MASK, (2,), [])],
    lambda A, s: (list(A[::2].flat), list(s.flat), A.flat.copy()),
    lambda A, x, s: after(A, stored(A.T, np.s_[1:9], x), stored(A, -1, s), stored(A, MASK, x[:2])),
    lambda A, B, x: (assigned(A.T, x), assigned(B[1:], A.flat)),
    lambda M, s: shifted(M, s),
    lambda A, x: (
        np.sum(A.flat),
        np.multiply(A.flat, A.flat),
        np.concatenate([A.flat, x.flat]),
        A.flat == A[0, 1],
    ),
)
def test_calls(f):
    check_call(f)


def test_the_iterator_keeps_its_place():
    def walk(A):
        flat = A.flat
        first = [next(flat) for _ in range(5)]
        return first, flat.index, flat.coords, len(flat), flat.base is A, list(flat)

    check_values(walk)


def test_traced_indices_need_no_guard():
    check_integers(lambda A, i: (A.flat[i], stored(A, i, 0.0)), [3, -1])


def test_reading_copies():
    check_aliasing(lambda A: (A.flat[:], A.flat.copy()))


def test_it_is_no_destination():
    with pytest.raises(TypeError):
        ft.jit(lambda x: np.copyto(x.flat, 0.0))(np.ones(2))


@cases(
    lambda A: A.flat[12],
    lambda A: A.flat[0, 0],
    lambda A, x: stored(A, 0, x),
    lambda A: stored(A.diagonal(), 0, 1.0),
)
def test_refusals(f):
    check_refusal(f)
