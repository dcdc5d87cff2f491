import numpy as np
import pytest
from numpy.polynomial import polynomial as series

import functrans as ft
from tests.laws import assert_close, check_function, normal

P, Q, X, Y = normal(5), normal(3), normal(2, 3), normal(5, 2)
# From 2.6 on, NumPy does not look for traced values in the list that np.poly is given.
ZEROS = list if np.lib.NumpyVersion(np.__version__) < "2.6.0" else np.stack

CASES = {
    "polyval": (lambda p, x: (np.polyval(p, x), np.polyval([1, 2], x), np.polyval(x, p[:3])), P, X),
    "a plain poly1d": (np.poly1d(Q), X),
    "polyadd": (lambda p, q: (np.polyadd(p, q), np.polysub(q, p), np.polyadd(p, 2)), P, Q),
    "polyder": (lambda p: [np.polyder(p, m) for m in (0, 1, 3, 6)], P),
    "polyint": (lambda p, k: (np.polyint(p), np.polyint(p, 2, k), np.polyint(p, 3, k[0])), P, Q),
    "vander": (lambda x: [np.vander(x, n, n == 6) for n in (None, 0, 1, 6, 7)], np.array([0.0, -1.5, 0.7])),
    "polyfit": (lambda x, y, w: (np.polyfit(x, y, 2), np.polyfit(x, y[:, 0], 1, w=w)), P, Y, 2 + P / 3),
    "poly": (lambda x: (np.poly(x), np.poly(x[:1])), P),
}
# The shape or dtype of these depends on the values.
RAGGED = {
    "polymul": (lambda p, q: (np.polymul(p, q), np.polymul([0, 0, 1, 2], q)), P, Q),
    "polydiv": (
        lambda p, q: (np.polydiv(p, q), np.polydiv(q, p), np.polydiv(p, q[0]), np.polydiv(P, q)),
        P,
        Q,
    ),
    "polyfit in full": (lambda x, y: np.polyfit(x, y, 2, full=True)[:4], P, Y),
    "polyfit with covariance": (
        lambda x, y: [np.polyfit(x, v, 1, cov=cov) for v in (y, y[:, 0]) for cov in (True, "unscaled")],
        P,
        Y,
    ),
    "poly of complex zeros": (np.poly, normal(3, dtype=complex)),
    "poly of conjugates": (lambda x: np.poly(ZEROS([x[0] + 1j * x[1], x[2], x[0] - 1j * x[1]])), Q),
    "poly of a matrix": (np.poly, normal(3, 3)),
    "real roots": (np.roots, np.array([1.0, -6.1, 11.0, -6.0])),
    "complex roots": (np.roots, np.array([2.0, 0.3, 5.0, 1.0])),
    "complex coefficients": (np.roots, normal(4, dtype=complex)),
    "one root": (np.roots, Q[:2]),
    "roots between zeros": (lambda q: np.roots(np.concatenate([[0], q, [0, 0]])), Q),
}


@pytest.mark.parametrize("name", CASES | RAGGED)
def test_laws(name):
    check_function(*(CASES | RAGGED)[name], vmap=name in CASES)


@pytest.mark.skipif(not hasattr(series.polyval2d, "__wrapped__"), reason="this NumPy does not dispatch them")
def test_series_in_two_variables():
    def f(x, y, c):
        return series.polyval2d(x, y, c), series.polygrid2d(x, y[0], c), series.polygrid2d(2, [1, 3], c)

    check_function(f, X, 1 - X, normal(3, 2))


@pytest.mark.parametrize("dtype", ["float32", "int16", "complex64"])
@pytest.mark.parametrize("values", [[2, -3, 7, 1], [0, 2, 0, 0], [0, 1, -3, 2]])
@pytest.mark.parametrize(
    "f",
    [
        lambda p: (np.polyval(p, p), np.polyval(p, 2.0), np.polyadd(p, p[1:]), np.polymul(p, p)),
        lambda p: (np.polydiv(p, p[1:3]), np.polyder(p), np.polyint(p, k=p[0]), np.vander(p)),
        lambda p: (np.poly(p), np.roots(p)),
    ],
)
def test_dtypes_and_shapes_are_numpys(f, values, dtype):
    p = np.array(values, dtype)
    assert_close(ft.jit(f, backend="numpy")(p), f(p), 1e-6)


def test_polyfit_warns_of_too_few_points():
    with pytest.warns(np.exceptions.RankWarning):
        ft.grad(lambda y: np.polyfit([0, 1, 2], y, 4)[0])(Q)


@pytest.mark.parametrize(
    "a",
    [
        np.eye(3),
        np.eye(3, k=1),
        np.array([[0.0, 1, 0], [0, 0, 1], [8, -12, 6]]),
        np.diag([1e6, 1, 1e-6]) + 1e-7,
    ],
)
def test_poly_of_a_defective_or_badly_scaled_matrix(a):
    cofactors = np.cross(a[[1, 2, 0]], a[[2, 0, 1]])
    np.testing.assert_allclose(ft.grad(lambda a: -np.poly(a)[-1])(a), cofactors, rtol=1e-9, atol=1e-12)


def test_poly_of_a_larger_defective_matrix():
    # The last coefficient is minus the determinant, which only the corner that closes the cycle can change.
    np.testing.assert_allclose(
        ft.grad(lambda a: -np.poly(a)[-1])(np.eye(7, k=1)), np.eye(7, k=-6), atol=1e-12
    )


def test_a_root_at_zero_moves():
    p = np.array([1.0, -2.0, 0.0])
    assert_close(ft.jacrev(np.roots)(p), np.array([[-2, -1, -0.5], [0, 0, 0.5]]))


def test_a_leading_zero_moves_the_finite_roots():
    assert_close(ft.jacfwd(np.roots)(np.array([0.0, 1.0, -2.0])), np.array([[-4.0, -2.0, -1.0]]))


def test_a_double_root_has_no_finite_slope():
    with np.errstate(all="ignore"):
        slopes = ft.jvp(np.roots, [np.array([1.0, -2.0, 0.0, 0.0])], [np.array([0.0, 0.0, 0.0, 1.0])])[1]
    assert slopes[0] == pytest.approx(-0.25)
    assert not np.isfinite(slopes[1:]).any()


@pytest.mark.parametrize("mode", [ft.jacfwd, ft.jacrev])
def test_a_trimmed_coefficient_has_a_nan_derivative(mode):
    slopes = mode(lambda p: np.polyval(np.polymul(p, [1, 1]), 2.0))(np.array([0.0, 1.0, 5.0]))
    assert_close(slopes, np.array([np.nan, 6.0, 3.0]))


@pytest.mark.parametrize(
    "f",
    [
        lambda p: np.polyadd(p, np.poly1d(Q)),
        lambda p: np.polyder(p, -1),
        lambda p: np.polyint(p, 3, [1, 2]),
        lambda p: np.vander(p[None]),
        lambda p: np.roots(p[None]),
        lambda p: np.poly(p[None]),
    ],
)
def test_bad_arguments_are_refused(f):
    with pytest.raises(ft.FunctransError, match="test_polynomials"):
        ft.vjp(f, P)
