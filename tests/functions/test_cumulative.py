import numpy as np
import pytest

import functrans as ft
from tests.laws import DTYPES, agrees, check_function, normal, sample


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("f", [np.cumsum, np.cumprod])
def test_values(f, dtype):
    agrees(
        lambda x: [f(x), f(x, 0), f(x, -1, np.complex128), f(x[0, 0], 0), f(x[:0], 0)],
        sample(3, 4, dtype=dtype),
    )


@pytest.mark.skipif(not hasattr(np, "cumulative_sum"), reason="new in NumPy 2.1")
def test_the_array_api_forms():
    for f in (np.cumulative_sum, np.cumulative_prod):
        check_function(lambda x, f=f: [f(x[0]), f(x, axis=1, include_initial=True)], normal(2, 3))
        agrees(f, normal(2, 3))


@pytest.mark.parametrize("dtype", [float, complex])
def test_cumprod_obeys_the_laws_through_zeros(dtype):
    x = normal(19, 2, dtype=dtype)
    x[[3, 11], 0] = 0
    check_function(lambda x: np.cumprod(x, 0), x)


def test_third_derivative_of_cumprod_at_three_zeros():
    third = ft.jacfwd(ft.hessian(lambda x: np.cumprod(x)[-1]))(np.array([0.0, 0.0, 5.0, 0.0]))
    assert third[0, 1, 3] == third[3, 0, 1] == 5
    assert np.count_nonzero(third) == 6


def test_cumprod_slope_survives_factors_whose_product_overflows():
    x = np.array([1e-300, 1, 1e200, 1e200, *[1.0] * 16])
    slope = ft.jvp(lambda x: np.cumprod(x)[-1], (x,), (np.eye(20)[1],))[1]
    assert slope == pytest.approx(1e100)
