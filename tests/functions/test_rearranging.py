import numpy as np

from tests.laws import (
    after,
    bumped,
    cases,
    check_aliasing,
    check_call,
    check_function,
    check_integers,
    check_refusal,
    check_values,
    normal,
)


@cases(
    lambda s, x, A, T: [f(s, x, A, T, [1.0]) for f in (np.atleast_1d, np.atleast_2d, np.atleast_3d)],
    lambda A, u, s: np.broadcast_arrays(A, u, s, np.ones((2, 1, 1))),
    lambda T, s: (np.flip(T), np.flip(T, (0, -1)), np.fliplr(T), np.flipud(T), np.flip(s)),
    lambda T: [np.rot90(T, k, axes) for k in range(-1, 4) for axes in ((0, 1), (2, 0))],
    lambda T: [np.rollaxis(T, axis, start) for axis in (0, 1, -1) for start in (-3, -1, 1, 2, 3)],
    lambda A, E, s: (np.roll(A, 5), np.roll(A, -9, 1), np.roll(A, 0), np.roll(E, 1, 0), np.roll(s, 1)),
    lambda T: (np.roll(T, (1, 2), (2, 1)), np.roll(T, 1, (0, 2)), np.roll(T, (1, 2), 2), np.roll(T, (1, 2))),
    lambda A, s: (np.tile(A, 2), np.tile(A, (2, 1, 3)), np.tile(A, (0, 1)), np.tile(s, 3), np.tile(s, ())),
    lambda A, s: (
        np.repeat(A, 2),
        A.repeat([3], 0),
        np.repeat(A, [1, 0, 2, 3], -1),
        np.repeat(s, 2),
        A.repeat(0),
    ),
    lambda A, E: (
        np.resize(A, 5),
        np.resize(A, (5, 6)),
        np.resize(A, (0, 2)),
        np.resize(E, 2),
        np.resize(A, ()),
    ),
)
def test_calls(f):
    check_call(f)


def test_every_law():
    check_function(lambda A: np.repeat(np.tile(np.roll(np.rot90(A), 1, 0), 2), [1, 0, 2, 1], 0), normal(3, 4))


@cases(
    lambda A: (np.atleast_3d(A), np.flip(A), np.rot90(A), np.rollaxis(A, 1), np.broadcast_arrays(A, A[0])),
    lambda A: (np.roll(A, 0), np.tile(A, 1), np.repeat(A, 1, 0), np.resize(A, A.shape)),
)
def test_views_and_copies(f):
    check_aliasing(f)


def test_writes_go_through_views():
    check_values(lambda A: after(A, bumped(np.rot90(A)[0]), bumped(np.atleast_3d(np.fliplr(A))[:, 1])))


def test_traced_shifts_need_no_guard():
    check_integers(lambda A, k: (np.roll(A, k), np.roll(A, (k, 1), (0, 1))), [1, -7, 0])


def test_traced_counts():
    for counts in ([0, 2, 1], [3, 0, 0], [0, 0, 0], [0, 0, 2], [2]):
        check_values(lambda A, counts: np.repeat(A, counts, 0), normal(3, 4), np.array(counts))


@cases(
    lambda x: np.fliplr(x),
    lambda A: np.rot90(A, axes=(0, 0)),
    lambda A: np.rot90(A, axes=(0,)),
    lambda A: np.rollaxis(A, 0, 3),
    lambda A: np.roll(A, (1, 2, 3), (0, 1)),
    lambda A: np.roll(A, [[1]], 0),
    lambda A: np.tile(A, -1),
    lambda A: np.repeat(A, -1),
    lambda A: np.repeat(A, [1, -1, 1], 0),
    lambda A: np.repeat(A, [1, 2], 0),
    lambda A: np.resize(A, -1),
    lambda A, x: np.broadcast_arrays(A, x),
)
def test_refusals(f):
    check_refusal(f)
