"""The harness itself notices what is wrong."""

import numpy as np
import pytest

import functrans as ft
from tests.laws import assert_close, assert_right_or_nan, check_function, normal


@pytest.mark.parametrize(
    ("got", "want"),
    [
        ({"a": 1.0}, [1.0]),
        ((1.0,), [1.0]),
        ({"a": 1.0, "b": 0.0}, {"b": 1.0, "a": 0.0}),
        (np.array([1e6, -0.4]), np.array([1e6, 0.5])),
        (np.float32(1), np.float64(1)),
        (np.ones(1), np.ones(())),
        (np.nan, 1.0),
    ],
)
def test_unequal_results_are_not_close(got, want):
    with pytest.raises(AssertionError):
        assert_close(got, want, 1e-6)


def test_a_nan_passes_only_where_it_is_allowed():
    found = [np.array([1.0, np.nan])]
    assert_right_or_nan(found, np.ones(2), finite=[True, False])
    with pytest.raises(AssertionError):
        assert_right_or_nan(found, np.ones(2), finite=True)


def test_a_wrong_second_derivative_is_found():
    f = ft.custom_jvp(np.sin)
    f.defjvp(lambda xs, ts: (f(xs[0]), ft.stop_gradient(np.cos(xs[0])) * ts[0]))
    check_function(f, normal(3), second=False)
    with pytest.raises(AssertionError):
        check_function(f, normal(3))
