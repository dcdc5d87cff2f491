import numpy as np
import pytest

import functrans as ft
from tests.laws import assert_close, check_function, normal

GRID = np.array([0.0, 0.5, 1.25, 1.5, 3.0])
EVEN = np.arange(5.0)
A, STEP = normal(3, 5), np.float64(0.3)

CASES = {
    "diff": (lambda a: (np.diff(a), np.diff(a, 2, 0), np.diff(a, 0), np.diff(a, 9)), A),
    "diff with ends": (lambda a, s: np.diff(a, 2, prepend=s, append=a[:, :2]), A, STEP),
    "ediff1d": (lambda a, s: (np.ediff1d(a), np.ediff1d(a, s, [[1, 2]]), np.ediff1d(s, s)), A, STEP),
    "gradient": (lambda a: (np.gradient(a), np.gradient(a, 2, edge_order=2), np.gradient(a[:2], axis=0)), A),
    "gradient with a step": (lambda a, s: np.gradient(a, s, 2, axis=(1, 0), edge_order=2), A, STEP),
    "gradient on a grid": (lambda a, x: np.gradient(a, x[:3], x), A, GRID),
    "gradient of second order on a grid": (lambda a, x: np.gradient(a, x[:3], x, edge_order=2), A, GRID),
    "gradient on an even grid": (lambda a, x: np.gradient(a, x, axis=-1, edge_order=2), A, EVEN),
    "gradient of two points": (lambda a, x: np.gradient(a[0, :2], x[:2]), A, GRID),
    "trapezoid": (
        lambda a, s: (np.trapezoid(a), np.trapezoid(a, dx=s, axis=0), np.trapezoid(a[:, :1])),
        A,
        STEP,
    ),
    "trapezoid on a grid": (
        lambda a, x: (np.trapezoid(a.T, x, axis=0), np.trapezoid(a, a * x), np.trapezoid(x, a * x)),
        A,
        GRID,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_laws(name):
    check_function(*CASES[name])


@pytest.mark.parametrize("dtype", ["float16", "float32", "uint8", "int32", "complex64"])
@pytest.mark.parametrize(
    "f",
    [
        lambda a, h: np.diff(a, prepend=0),
        lambda a, h: np.ediff1d(a, a[0, 0]),
        lambda a, h: np.gradient(a, h, GRID, edge_order=2),
        lambda a, h: np.gradient(a, np.array([9, 4, 2], np.uint8), axis=0),
        lambda a, h: (np.trapezoid(a, dx=h), np.trapezoid(a, GRID)),
    ],
)
def test_dtypes_are_numpys(f, dtype):
    a = np.abs(9 * A).astype(dtype)
    assert_close(ft.jit(f)(a, 0.5), f(a, 0.5))


def test_diff_of_bools():
    assert_close(ft.jit(lambda a: np.diff(a > 0))(A), np.diff(A > 0))


def test_an_even_grid_skips_the_middle_value():
    f = np.array([1.0, 2.0, np.nan, 5.0, 9.0])
    assert_close(ft.jit(np.gradient)(f, EVEN), np.gradient(f, EVEN))


@pytest.mark.parametrize(
    "f",
    [
        lambda a: np.diff(a, -1),
        lambda a: np.diff(a[0, 0]),
        lambda a: np.ediff1d(a, 1j),
        lambda a: np.gradient(a, GRID),
        lambda a: np.gradient(a, GRID, GRID),
        lambda a: np.gradient(a, edge_order=3),
        lambda a: np.gradient(a[:2], edge_order=2),
    ],
)
def test_bad_arguments_are_refused(f):
    with pytest.raises(ft.FunctransError, match="test_calculus"):
        ft.vjp(f, A)
