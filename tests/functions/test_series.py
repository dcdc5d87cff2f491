"""The series classes of `functrans.numpy.polynomial`."""

import pickle

import numpy as np
import pytest

import functrans as ft
from functrans.numpy import polynomial
from tests.laws import assert_close, check_function, normal

NAMES = ["Polynomial", "Chebyshev", "Legendre", "Laguerre", "Hermite", "HermiteE"]
X, Y = np.linspace(-2, 5, 9), normal(9)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("degree", [0, 3])
def test_slope_at_traced_points_is_numpys_derivative(name, degree):
    ours, theirs = (getattr(module, name).fit(X, Y, degree) for module in (polynomial, np.polynomial))
    assert_close(ft.elementwise_grad(ours)(X), theirs.deriv()(X))
    assert_close(ft.value_and_grad(ours.integ())(0.5), (theirs.integ()(0.5), theirs(0.5)))


def test_laws():
    check_function(polynomial.Chebyshev.fit(X, Y, 3), normal(2, 2))


def test_passes_for_numpys_class():
    ours, theirs = polynomial.Legendre([1, 2, 3]), np.polynomial.Legendre([1, 2, 3])
    assert isinstance(theirs, polynomial.legendre.Legendre) and isinstance(ours, np.polynomial.Legendre)
    assert ours == theirs == pickle.loads(pickle.dumps(ours)) and repr(ours) == repr(theirs)
    assert ours * theirs == theirs * ours == theirs**2
    assert ours.convert(kind=polynomial.Polynomial) == theirs.convert(kind=np.polynomial.Polynomial)
    assert_close(ours(X), theirs(X))


def test_traced_coefficients_are_refused():
    with pytest.raises(ft.FunctransError):
        ft.grad(lambda c: polynomial.Polynomial(c)(1.0))(Y)
