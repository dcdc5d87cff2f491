import numpy as np
import pytest

import functrans as ft
from tests.laws import REAL_DTYPES, agrees, assert_close, check_function, has_no_guard, normal, sample


def histograms(x, w):
    return [
        np.histogram(x, 3),
        np.histogram(x, 4, (-1, 3), weights=w),
        np.histogram(x, [-1, 0, 0.5, 4], density=True, weights=w),
        np.histogram2d(x[0], x[1], (2, 3), weights=w[0]),
        np.histogram2d(x[0], x[1], [-3, 0, 1, 5], density=True),
        np.histogramdd(x.T, [2, [-2, 0, 5]], [(-2, 4), None], True, w[1]),
        np.histogramdd(x[0], 2),
    ]


@pytest.mark.parametrize("dtype", REAL_DTYPES[:-1])
def test_values(dtype):
    x = sample(2, 9, dtype=dtype)
    agrees(histograms, x, abs(sample(2, 9, dtype=dtype, seed=1)))
    agrees(lambda x: [np.histogram(x[:0], 2), np.histogram(x[0, 0], 2), np.histogram(x, np.sort(x[0]))], x)
    agrees(lambda x: [np.histogram(x, "auto"), np.histogram_bin_edges(x, "fd", (0, 4))], x)


def test_laws():
    check_function(histograms, normal(2, 9), 1 + normal(2, 9) ** 2)
    assert has_no_guard(histograms, normal(2, 9), normal(2, 9) ** 2)


def test_nan_falls_outside_a_given_range():
    agrees(lambda x: np.histogram(x, 2, (0, 1)), np.array([0, np.nan, 1, np.inf]))


def test_a_traced_range_of_python_numbers_stays_weak():
    x = normal(6, dtype=np.float32)
    assert_close(ft.jit(lambda x, top: np.histogram(x, 3, (0, top)))(x, 2.0), np.histogram(x, 3, (0, 2.0)))


def test_bincount():
    x = np.array([3, 0, 3, 1])
    agrees(lambda x, w: [np.bincount(x), np.bincount(x, w, 6), np.bincount(x[:0], minlength=2)], x, normal(4))
    check_function(lambda w: np.bincount(x, w), normal(4))


def test_bincount_under_vmap_takes_its_length_from_minlength():
    count = ft.vmap(lambda x: np.bincount(x, minlength=3))
    assert_close(count(np.array([[0, 0], [2, 1]])), np.array([[2, 0, 0], [0, 1, 1]]))
    with pytest.raises(ValueError, match="minlength"):
        count(np.array([[0, 0], [3, 1]]))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.bincount(x),
        lambda x: np.bincount(x.astype(int) - 9),
        lambda x: np.histogram(x, 0),
        lambda x: np.histogram(x, 2.5),
        lambda x: np.histogram(x, [1, 0]),
        lambda x: np.histogram(x, 2, (1, 0)),
        lambda x: np.histogram(x * np.nan),
        lambda x: np.histogram(x, "auto", weights=x),
        lambda x: np.histogram(x, weights=x[1:]),
    ],
)
def test_refusals(f):
    agrees(f, normal(5))
