import numpy as np
import pytest

from tests.laws import DTYPES, agrees, assert_gradient, check_function, normal, sample

MASK = np.array([[1, 0, 1, 1], [1, 1, 1, 0], [0, 1, 1, 1]], bool)


def spreads(f, x):
    return [
        f(x),
        f(x, 1, ddof=1, keepdims=True),
        f(x, (1, 0), correction=0.5),
        f(x, 1, where=MASK),
        f(x, 0, where=[[True], [False], [True]]),
        f(x, 0, mean=x[:1] / 2),
        f(x[0, 0]),
    ]


def averages(x, w):
    return [
        np.average(x, 1, returned=True),
        np.average(x, weights=w, returned=True),
        np.average(x, 1, w[0], True, keepdims=True),
        np.average(x, (1, 0), w.T),
    ]


@pytest.mark.parametrize("dtype", DTYPES)
def test_values(dtype):
    x = sample(3, 4, dtype=dtype)
    agrees(lambda x: [spreads(np.var, x), spreads(np.std, x)], x)
    agrees(lambda x: [np.var(x, dtype=np.result_type(x.dtype, np.float32)), np.std(x[:0]), x.var(ddof=20)], x)
    agrees(lambda x: [np.ptp(x), np.ptp(x, 1, keepdims=True)], x)
    agrees(averages, x, abs(sample(3, 4, dtype=dtype, seed=1)))


@pytest.mark.parametrize("dtype", [float, complex])
def test_laws(dtype):
    check_function(lambda x: spreads(np.std, x), normal(3, 4, dtype=dtype))
    check_function(averages, normal(3, 4, dtype=dtype), 1 + normal(3, 4) ** 2)


def test_no_spread_has_no_slope():
    assert_gradient(np.std, [2, 2, 2], [0, 0, 0])


def test_entries_left_out_poison_nothing():
    assert_gradient(lambda x: np.std(x, where=np.isfinite(x)), [1, np.inf, 5, np.nan], [-0.5, 0, 0.5, 0])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.var(x, ddof=1, correction=1),
        lambda x: np.average(x, weights=x[0]),
        lambda x: np.average(x, 0, weights=x[0]),
        lambda x: np.average(x, weights=0 * x),
    ],
)
def test_refusals(f):
    agrees(f, normal(3, 4))
