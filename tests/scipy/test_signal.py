"""Convolutions and correlations against SciPy's."""

import itertools

import numpy as np
import pytest
from scipy import signal

import functrans as ft
from functrans.scipy import signal as ours
from tests.laws import assert_close, check_derivatives, check_function, normal

MODES = ["full", "same", "valid"]


def check_bilinear(name, a, b, *options):
    """The value is SciPy's, and so each gradient, paired with its argument, gives the weighted value again."""
    want = getattr(signal, name)(a, b, *options)
    got, pullback = ft.vjp(lambda a, b: getattr(ours, name)(a, b, *options), a, b)
    assert_close(got, want, 1e-10 if want.dtype.char in "dD" else 1e-5)
    weights = normal(*want.shape, seed=9, dtype=want.dtype)
    da, db = pullback(weights)
    other_a, other_b = (normal(*x.shape, seed=5, dtype=x.dtype) for x in (a, b))
    for pair, moved, gradient in (((other_a, b), other_a, da), ((a, other_b), other_b, db)):
        paired = np.vdot(weights, getattr(signal, name)(*pair, *options)).real
        assert np.vdot(gradient, moved).real == pytest.approx(
            paired, 1e-10 if want.dtype.char in "dD" else 1e-4
        )


@pytest.mark.parametrize("name", ["convolve", "correlate"])
@pytest.mark.parametrize(
    "shapes", [((7,), (4,)), ((2,), (7,)), ((3, 2), (4, 5)), ((4, 3, 2), (2, 3, 1)), ((), ())]
)
def test_every_mode_and_method(name, shapes):
    for mode, (method, dtype) in itertools.product(MODES, [("auto", complex), ("fft", float)]):
        check_bilinear(
            name, normal(*shapes[0], dtype=dtype), normal(*shapes[1], seed=1, dtype=dtype), mode, method
        )


@pytest.mark.parametrize("shapes", [((5000,), (2000,)), ((40, 30), (3, 2)), ((60, 60), (30, 31))])
def test_the_paths_for_large_arrays(shapes):
    check_bilinear("convolve", normal(*shapes[0]), normal(*shapes[1]), "same")


@pytest.mark.parametrize(
    ("first", "second", "axes"),
    [
        ((5, 4), (2, 3), None),
        ((5, 2), (3, 2), 0),
        ((1, 6), (4, 3), [1]),
        ((1, 6), (4, 3), None),
        ((1,), (3,), None),
    ],
)
def test_fftconvolve(first, second, axes):
    for mode in MODES:
        check_bilinear(
            "fftconvolve", normal(*first), normal(*second, dtype=np.complex64).astype(complex), mode, axes
        )
    check_bilinear(
        "oaconvolve", normal(*first, dtype=np.float32), normal(*second, dtype=np.float32), "full", axes
    )


@pytest.mark.parametrize("name", ["convolve2d", "correlate2d"])
@pytest.mark.parametrize("shapes", [((5, 4), (2, 3)), ((2, 3), (6, 4))])
def test_planar_boundaries(name, shapes):
    a, b = normal(*shapes[0], dtype=complex), normal(*shapes[1], seed=1, dtype=complex)
    for mode, boundary in itertools.product(MODES, ["fill", "wrap", "symm"]):
        check_bilinear(name, a, b, mode, boundary)


def test_the_laws():
    check_function(lambda a, b: ours.correlate(a, b, "same"), normal(4, 3), normal(2, 5))
    check_function(lambda a, b: ours.fftconvolve(a, b, axes=1), normal(2, 3), normal(1, 4, dtype=complex))
    check_derivatives(
        lambda a, b, c: ours.convolve2d(a, b, fillvalue=c), normal(3, 3), normal(2, 2), normal()
    )


def test_integers_stay_exact():
    a, b = np.array([[2**40, 1], [3, 4]]), np.array([[2**20 + 1, -1]])
    assert_close(ft.jit(ours.convolve)(a, b), signal.convolve(a, b, method="direct"))


def test_an_unused_nan_does_not_reach_the_gradient():
    data = np.array([[1.0, 2.0, 3.0, np.nan]])
    gradient = ft.grad(lambda k: ours.convolve(data, k, "valid")[0, 0])(np.ones((1, 2)))
    assert_close(gradient, np.array([[2.0, 1.0]]))


@pytest.mark.parametrize(
    ("other", "options"),
    [
        ((3,), {}),
        ((1, 3), {"mode": "valid"}),
        ((1, 1), {"mode": "half"}),
        ((1, 1), {"method": "x"}),
        ((0, 1), {}),
    ],
)
def test_bad_arguments(other, options):
    with pytest.raises(ft.FunctransError):
        ft.vjp(lambda a: ours.convolve(a, np.ones(other), **options), np.ones((2, 2)))


def test_a_nan_stays_local_in_a_long_convolution():
    a, b = normal(6000), normal(2000)
    a[0] = np.nan
    assert_close(ft.vjp(lambda a: ours.convolve(a, b), a)[0], np.convolve(a, b))
