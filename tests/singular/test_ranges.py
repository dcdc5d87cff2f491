"""Second derivatives stay accurate wherever they are representable."""

import numpy as np
import pytest

import functrans as ft
from functrans.scipy import special, stats

# (function, point, second derivative)
CASES = [
    (np.log, 1e-150, -1e300),
    (np.log, 1e150, -1e-300),
    (lambda x: 1e-100 * np.log(x), 1e-200, -1e300),
    (lambda x: 1e100 * np.log(x), 1e200, -1e-300),
    (lambda x: 1e-200 * np.log10(x), 1e-200, -1e200 / np.log(10)),
    (lambda x: 1e200 * np.log1p(x), 1e200, -1e-200),
    (lambda x: 1e-300 / x, 1e-160, 2e180),
    (lambda x: 1e300 / x, 1e160, 2e-180),
    (lambda x: np.hypot(x, 4e200), 3e200, 16 / 125 * 1e-200),
    (lambda x: np.hypot(x, 4e-200), 3e-200, 16 / 125 * 1e200),
    (lambda p: p * np.log(p), 1e-200, 1e200),
    (lambda x: np.hypot(x, 1e-10), 1.0, 1e-20),
    (special.log_ndtr, -1e4, -1 + 1e-8),
    (stats.norm.logsf, 1e8, -1.0),
    (stats.logistic.logcdf, -100.0, -np.exp(-100)),
    (stats.logistic.logsf, 100.0, -np.exp(-100)),
    (stats.cauchy.logsf, 1e100, 1e-200),
    (stats.cauchy.logpdf, 1e100, 2e-200),
    (stats.laplace.logcdf, -1000.0, 0.0),
    (stats.expon.logcdf, 1e-100, -1e200),
]


@pytest.mark.parametrize(("f", "x", "want"), CASES)
def test_second_derivatives_far_out(f, x, want):
    for second in ft.grad(ft.grad(f)), ft.jacfwd(ft.grad(f)), ft.jit(ft.jacfwd(ft.grad(f))):
        np.testing.assert_allclose(second(x), want, rtol=1e-9)
