import numpy as np
import pytest

from tests.laws import DTYPES, agrees, assert_gradient, check_function, gradients, normal, sample

METHODS = [
    "linear",
    "lower",
    "higher",
    "midpoint",
    "nearest",
    "inverted_cdf",
    "averaged_inverted_cdf",
    "closest_observation",
    "interpolated_inverted_cdf",
    "hazen",
    "weibull",
    "median_unbiased",
    "normal_unbiased",
]
HOLES = np.where([[1, 1, 1, 1, 1], [1, 0, 1, 1, 1], [0, 0, 0, 0, 0], [0, 0, 1, 0, 0]], 0, np.nan)
Q = np.arange(21) / 20


@pytest.mark.parametrize("method", METHODS)
def test_every_method(method):
    def f(x, q):
        return [g(x, q, 1, method=method) for g in (np.quantile, np.nanquantile)]

    agrees(f, normal(4, 5) + HOLES, Q)
    agrees(f, sample(2, 4, dtype=int), Q)
    agrees(f, sample(2, 1), Q)
    check_function(lambda x, q: np.quantile(x, q * q, method=method), normal(6), np.array([0.2, 0.61, 0.97]))


@pytest.mark.parametrize("dtype", DTYPES)
def test_dtypes_and_shapes(dtype):
    x = sample(3, 4, 2, dtype=dtype)
    agrees(
        lambda x: [
            np.median(x),
            np.median(x, 0),
            np.nanmedian(x, (2, 1), keepdims=True),
            np.median(x[:0], 0),
        ],
        x,
    )
    agrees(lambda x: [np.quantile(x, 0.3), np.percentile(x, [[10, 50]], (2, 0), keepdims=True)], x)
    agrees(lambda x: [np.quantile(x, 1), np.percentile(x, 30, 1), np.quantile(x[0, 0, 0], [0.5])], x)


def test_medians_with_nan():
    agrees(lambda x: [np.median(x, 1), np.nanmedian(x, 1), np.nanmedian(x)], normal(4, 5) + HOLES)
    assert_gradient(np.nanmedian, [4, np.nan, 1, 9, 2], [0.5, 0, 0, 0, 0.5])
    assert_gradient(lambda x: np.nanquantile(x, 0.25), [4, np.nan, 1], [0.25, 0, 0.75])
    assert all(np.isnan(g).any() for g in gradients(np.median, [1, np.nan, 2]))


def test_a_median_ignores_far_entries():
    assert_gradient(np.median, [np.inf, 1.7e308, -np.inf], [0, 1, 0])


def test_the_slope_in_q_at_both_ends_is_from_inside():
    assert_gradient(lambda q: np.sum(np.quantile(np.array([1.0, 3.0, 8.0]), q)), [0, 1], [4, 10])


def test_entries_without_weight_are_never_chosen():
    assert_gradient(
        lambda x: np.quantile(x, 0, weights=[0, 1, 1], method="inverted_cdf"), [1, 2, 3], [0, 1, 0]
    )


def test_weights():
    def f(x, w):
        options = {"method": "inverted_cdf"}
        return [
            np.quantile(x, Q[1:], 1, weights=w[0], **options),
            np.nanpercentile(x, 40, weights=w, **options),
        ]

    weights = sample(4, 5, dtype=int) - 1
    agrees(f, normal(4, 5) + HOLES, weights)
    check_function(f, normal(4, 5), 1 + normal(4, 5) ** 2)
    agrees(f, normal(4, 5), -weights)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.quantile(x, 1.5),
        lambda x: np.percentile(x, x[0] - 100),
        lambda x: np.quantile(x, 0.5, method="bogus"),
        lambda x: np.quantile(x, 0.5, weights=x * x),
    ],
)
def test_refusals(f):
    agrees(f, normal(5))
