import numpy as np
import pytest

import functrans as ft
from tests.laws import after, bumped, cases, check_call, check_refusal, check_values


def shaped(array, shape):
    array.shape = shape
    return array


def with_earlier_views(A):
    column, rows = A[:, 1], A[1:]
    corner = rows.T[0]
    shaped(A, (2, -1))[1] *= 2
    shaped(rows, 8)[::4] += 5
    return A, bumped(column), rows, bumped(corner)


@pytest.mark.filterwarnings("ignore:Setting the shape:DeprecationWarning")
def test_setting_the_shape():
    check_call(with_earlier_views, dtypes=())
    check_values(lambda A: bumped(shaped(np.zeros_like(A), -1)) * A.ravel())
    check_refusal(lambda A: shaped(A.T, 12))
    check_refusal(lambda A: shaped(A, 5))


def resized(array, *shape):
    array = array.copy()
    array.resize(*shape, refcheck=False)
    return array


def test_resize():
    check_call(lambda A: (resized(A, 2, 6), resized(A, (4, 4)), resized(A, 5), resized(A)), dtypes=())


@cases(
    lambda A: A[0].resize(9),
    lambda A: A[:, ::2].resize(6),
    lambda A: after(A[0], A.resize(2)),
    lambda A: A.resize(-1),
)
def test_refusals(f):
    check_refusal(f)


def test_a_body_cannot_reshape_an_array_from_outside():
    with pytest.raises(ft.FunctransError, match="outside this body"):
        ft.grad(lambda x: ft.recompute_grad(lambda y: shaped(x, (2, 1)).sum() * y)(x[0]))(np.ones(2))
