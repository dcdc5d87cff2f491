import numpy as np
import pytest

from tests.laws import after, bumped, cases, check_aliasing, check_call, check_refusal, check_values

STACKS = (np.hstack, np.vstack, np.dstack, np.column_stack)


@cases(
    lambda s, x, A, T: [f([a, a]) for f in STACKS for a in (s, x, A, T)],
    lambda s, x: (np.hstack([s, 1, x, [s, 2]]), np.vstack([x, [s, s, 0]])),
    lambda A, x: (np.column_stack([A, x]), np.hstack(A), np.vstack([x, x], dtype=complex)),
    lambda M, A, s: (np.block([[M, A], [A.T, np.eye(4)]]), np.block([s, 1]), np.block([[[s]], [[s]]])),
    lambda T, A: (np.block([T, T]), np.block(A), np.block([[A], [A[0]]])),
    lambda A: (np.split(A, 2, 1), np.split(A, [1, 9]), np.split(A, np.array([3, -3]), -1), np.split(A, [])),
    lambda v: (np.array_split(v, 4), np.array_split(v, 8), np.hsplit(v, 3)),
    lambda T: (np.hsplit(T, 3), np.vsplit(T, 2), np.dsplit(T, [1])),
)
def test_calls(f):
    check_call(f)


@pytest.mark.skipif(not hasattr(np, "unstack"), reason="needs NumPy 2.1")
def test_unstack():
    check_call(lambda A, x: (np.unstack(A, axis=-1), np.unstack(x)))
    check_aliasing(np.unstack)


def test_parts_are_views_and_joins_are_copies():
    check_aliasing(lambda A: (np.split(A, 3), np.block(A), np.block([A]), [f([A]) for f in STACKS]))
    check_values(lambda A: after(A, bumped(np.hsplit(A, 2)[1])))


@cases(
    lambda A, x: np.hstack([A, x]),
    lambda A: np.vstack([A], dtype=int),
    lambda A: np.block([[A], A]),
    lambda A: np.block([A, []]),
    lambda A: np.block([A, (A,)]),
    lambda A: np.split(A, 2),
    lambda A: np.array_split(A, 0),
    lambda x: np.vsplit(x, 1),
    lambda A: np.dsplit(A, 1),
)
def test_refusals(f):
    check_refusal(f)
