import numpy as np
import pytest

import functrans as ft
from tests.laws import (
    cases,
    check_call,
    check_function,
    check_integers,
    check_refusal,
    check_values,
    normal,
    traced,
)

PICK = np.array([2, 0, 2, 1])


@cases(
    lambda A, u: (
        np.choose(PICK, A),
        np.choose(PICK[:, None], [u, 1, A[0]]),
        np.choose(1, A),
        np.choose(0, [u]),
    ),
    lambda T, x: (
        np.choose(PICK % 2, T),
        np.choose(PICK % 2, T[..., :1]),
        np.choose(PICK, x),
        np.choose(1, x),
    ),
    lambda A: [
        np.choose(3 - 2 * PICK, choices, mode=mode) for mode in ("wrap", "clip") for choices in (A, [*A])
    ],
    lambda A, u, s: (np.select([A.real > 1, u.real > 0], [u, A], s), np.select([PICK > 0], [u])),
)
def test_calls(f):
    check_call(f)


def test_traced_choices():
    check_integers(lambda A, i: (np.choose(i, A), i.choose(*A), i.choose([0.0, A[1], 2])), [PICK, 2 - PICK])


@cases(
    lambda v: np.piecewise(v, [v < 0, v > 1], [lambda z: z**2, np.log, 7]),
    lambda v, s: np.piecewise(v, v > 0, [lambda z, k: k * s * np.sqrt(z), s], 3),
    lambda A, x: np.piecewise(A, [A > 0, A > 2], [lambda z: z * x[0], np.zeros_like]),
    lambda s: np.piecewise(s, [s < 0, s >= 0], [lambda z: -z, np.exp]),
    lambda x: np.piecewise(x, [[True, False, True]], [np.cumsum]),
)
def test_piecewise(f):
    check_call(f, dtypes=(np.float32,))


def test_piecewise_at_second_order():
    check_function(lambda v: np.piecewise(v, [v > 0], [np.sqrt, np.sin]), normal(6))


@pytest.mark.parametrize(
    "piece", [np.cumsum, lambda z: z - z.mean(), lambda z: z / len(z), lambda z: z[::-1]]
)
def test_a_piece_that_mixes_entries_sees_only_its_own(piece):
    def f(v):
        return np.piecewise(v, [v > 0], [piece])

    check_call(f, dtypes=(), vmap=False)
    with pytest.raises(ft.FunctransError, match="vmap"):
        ft.vmap(f)(normal(2, 6))


def test_an_entrywise_piece_is_not_traced_again_for_another_count():
    calls = []
    compiled = traced(lambda v: calls.append(1) or np.piecewise(v, [v > 0], [np.sqrt]))
    np.testing.assert_array_equal(compiled(np.array([4.0, -1.0])), [2, 0])
    np.testing.assert_array_equal(compiled(np.array([4.0, 9.0])), [2, 3])
    assert len(calls) == 1


def test_piecewise_keeps_an_integer_dtype():
    check_values(lambda n: np.piecewise(n, [n > 1], [lambda k: k / 2]), np.arange(5))


@cases(
    lambda A: np.choose(PICK + 1, A),
    lambda A: np.choose(np.argmax(A[0]) - 4, [*A]),
    lambda A: np.select([A > 0], [A, A]),
    lambda A: np.select([A], [A]),
    lambda v: np.piecewise(v, [v > 0], [1, 2, 3]),
)
def test_refusals(f):
    check_refusal(f)
