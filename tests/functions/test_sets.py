import numpy as np
import pytest

import functrans as ft
from tests.laws import DTYPES, agrees, assert_gradient, check_function, normal, sample


def sets(a, b):
    functions = (np.union1d, np.intersect1d, np.setdiff1d, np.setxor1d, np.isin)
    return [
        [f(a, b) for f in functions],
        np.intersect1d(a, b, return_indices=True),
        np.isin(a, b[:0], invert=True),
    ]


@pytest.mark.parametrize("dtype", DTYPES)
def test_values(dtype):
    x = sample(3, 3, dtype=dtype)[[0, 2, 0, 1]][:, [1, 0, 1]]
    agrees(lambda x: [np.unique(x, True, True, True, axis) for axis in (None, 0, -1)], x)
    agrees(lambda x: np.unique(x[:0], True, True, True), x)
    agrees(lambda x: [sets(x[:2], x[2:]), sets(x, [1, 2])], x)


def test_nan():
    x = np.array([2, np.nan, 1, np.nan, 2])
    agrees(lambda x: [np.unique(x, True, True, True, equal_nan=same) for same in (True, False)], x)
    agrees(lambda x: sets(x, x[:2]), x)


def test_named_results_keep_their_class():
    x = np.array([2.0, 1.0, 2.0])
    for f in (np.unique_all, np.unique_counts, np.unique_inverse):
        assert type(ft.jit(f)(x)) is type(f(x))
        agrees(f, x)


def test_laws():
    check_function(lambda x: [sets(x[:4], x[2:]), np.unique(x[[0, 3, 0]])], normal(6), vmap=False)
    check_function(lambda x, y: np.isin(x, y) * x, normal(6), normal(3))


def test_the_first_occurrence_takes_the_derivative():
    assert_gradient(lambda x: np.unique(x) @ [1, 10], [5, 3, 5, 3], [10, 1, 0, 0])
