import mpmath
import numpy as np
import pytest

import functrans as ft
from tests.laws import DTYPES, agrees, assert_gradient, check_function, normal, sample

UNARY = [np.fabs, np.degrees, np.radians, np.modf, np.frexp, np.angle, np.sinc, np.i0]


@pytest.mark.parametrize("dtype", DTYPES)
def test_values(dtype):
    x = sample(5, dtype=dtype)
    for f in UNARY:
        agrees(f, x)
    for f in (np.float_power, np.divmod):
        agrees(lambda x, f=f: [f(x, 2), f(x, x[::-1])], x)


def test_laws():
    check_function(lambda x: [f(x) for f in UNARY], 2 * normal(4))
    check_function(lambda x, y: [np.float_power(x * x, y), np.divmod(3 * x, y)], normal(4), normal(4, seed=1))
    check_function(lambda z: [np.angle(z, deg=True), np.sinc(z)], normal(4, dtype=complex))


def test_modf_keeps_signs_and_has_slope_one_at_integers():
    x = np.array([-2.0, -0.0, 0.0, 3.0, np.inf, -np.inf])
    assert ft.jit(np.modf)(x)[0].tobytes() == np.modf(x)[0].tobytes()
    assert_gradient(lambda x: np.sum(np.modf(x)[0]), x[:4], np.ones(4))


@pytest.mark.parametrize(
    ("f", "exact", "far"), [(np.sinc, mpmath.sincpi, 40.3), (np.i0, lambda x: mpmath.besseli(0, x), 700.0)]
)
def test_derivatives_of_every_order_are_accurate(f, exact, far):
    x = np.array([0, 1e-9, -1e-3, 0.3, 0.43, -0.9, 1.3, 7.7, far])
    for order in range(1, 9):
        f = ft.elementwise_grad(f)
        with mpmath.workdps(40):
            want = [float(mpmath.diff(exact, mpmath.mpf(point), order)) for point in x]
        np.testing.assert_allclose(f(x), want, rtol=1e-12, atol=1e-30)


@pytest.mark.parametrize("name", np.emath.__all__)
def test_emath(name):
    function = getattr(np.emath, name)
    f = (lambda x: function(x, x[::-1])) if name in ("power", "logn") else function
    for x in ([0.3, 0.6], [-3, 2], np.array([-3, 0.5], np.float32), [1 + 2j, -1j / 2]):
        agrees(f, np.array(x))
    check_function(f, np.array([-1.7, 0.4]), vmap=False)
