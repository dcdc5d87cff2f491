import numpy as np
import pytest

import functrans as ft
from tests.laws import DTYPES, agrees, check_function, normal, sample

COUNTS = np.array([1, 3, 2, 1, 2])


def matrices(x, w):
    return [
        np.cov(x),
        np.cov(x[0], bias=True),
        np.cov(x, x[:, 0], rowvar=False, ddof=0),
        np.cov(x, fweights=COUNTS),
        np.cov(x[0], x[1], aweights=w * w),
        np.cov(x, fweights=COUNTS, aweights=w * w, ddof=2),
        np.corrcoef(x),
        np.corrcoef(x[0], x[2]),
        np.corrcoef(x[0]),
    ]


@pytest.mark.parametrize("dtype", DTYPES)
def test_values(dtype):
    agrees(matrices, sample(3, 5, dtype=dtype), normal(5))


def test_a_given_dtype():
    agrees(lambda x: [np.cov(x, dtype=np.float32), np.corrcoef(x, dtype=np.float32)], normal(3, 5))


@pytest.mark.parametrize("dtype", [float, complex])
def test_laws(dtype):
    check_function(matrices, normal(3, 5, dtype=dtype), 2 + normal(5) / 3)


def test_a_perfect_correlation_keeps_its_curvature():
    x = np.array([-1.0, 0.0, 1.0])
    across = np.array([1.0, -2.0, 1.0])  # the correlation is 1 / sqrt(1 + 3 t²)
    assert ft.grad(ft.grad(lambda t: np.corrcoef(x, x + t * across)[0, 1]))(0.0) == pytest.approx(-3)


@pytest.mark.parametrize("options", [{"ddof": 0.5}, {"fweights": COUNTS / 2}, {"aweights": -COUNTS}])
def test_refusals(options):
    agrees(lambda x: np.cov(x, **options), normal(3, 5))
