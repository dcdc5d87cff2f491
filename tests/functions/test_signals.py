import itertools
import tracemalloc

import numpy as np
import pytest

import functrans as ft
from tests.laws import assert_close, check_derivatives, check_function, normal

MODES = ["full", "same", "valid"]
KNOTS = np.array([-1.0, 0.0, 0.5, 2.0])
POINTS = np.array([[-3.0, -0.4, 0.2], [0.9, 1.7, 2.6]])


@pytest.mark.parametrize("f", [np.convolve, np.correlate])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("sizes", [(6, 3), (2, 5), (40, 30)])
def test_convolution_laws(f, mode, sizes):
    check_function(lambda a, v: f(a, v, mode), *[normal(n, dtype=complex) for n in sizes])


@pytest.mark.parametrize(("m", "n"), list(itertools.product([1, 2, 3, 4], repeat=2)))
def test_every_parity(m, n):
    def f(a, v):
        return [g(a, v, mode) for g in (np.convolve, np.correlate) for mode in MODES]

    check_derivatives(f, normal(m), normal(n, seed=1), second=False)


@pytest.mark.parametrize("dtypes", ["ee", "ff", "fd", "bB", "??", "fF"])
def test_convolution_dtypes(dtypes):
    a, v = np.abs(3 * normal(2, 5)).astype(dtypes[0]), np.abs(3 * normal(3)).astype(dtypes[1])
    want = np.stack([np.convolve(row, v) for row in a])
    assert_close(ft.jit(np.convolve)(a[0], v), want[0])
    assert_close(ft.vmap(np.convolve, (0, None))(a, v), want)


def test_an_infinite_tap_meets_no_padding():
    a, v = np.abs(normal(2, 4)), np.array([1.0, np.inf])
    assert_close(ft.vmap(np.convolve, (0, None))(a, v), np.stack([np.convolve(row, v) for row in a]))


@pytest.mark.parametrize("mode", MODES)
def test_an_unused_nan_does_not_reach_the_gradient(mode):
    a = np.array([1.0, 2.0, 3.0, 4.0, 5.0, 6.0, np.nan])
    first = {"full": [1, 0, 0], "same": [2, 1, 0], "valid": [3, 2, 1]}[mode]
    assert_close(ft.grad(lambda v: np.convolve(a, v, mode)[0])(np.ones(3)), np.array(first, float))


@pytest.mark.parametrize("mode", MODES)
def test_long_convolutions_take_linear_memory(mode):
    a, v = normal(20_000), normal(2_000)
    gradient = ft.grad(lambda a, v: np.sum(np.convolve(a, v, mode) ** 2), (0, 1))
    assert len(ft.trace(gradient)(a, v).equations) == len(ft.trace(gradient)(a[:9], v[:4]).equations)
    tracemalloc.start()
    try:
        gradient(a, v)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20 * a.nbytes


@pytest.mark.parametrize("dtype", [float, complex])
def test_interp_laws(dtype):
    def f(x, xp, fp, ends):
        return np.interp(x, xp, fp), np.interp(x, xp, fp, *ends), np.interp(x, xp[:1], fp[:1], right=ends[1])

    check_function(f, POINTS, KNOTS, normal(4, dtype=dtype), normal(2, dtype=dtype))


def test_periodic_interp():
    knots = np.array([2.0, -0.7, 0.4, 7.7])
    check_function(
        lambda x, xp, fp, t: np.interp(x, xp, fp, period=t), POINTS, knots, normal(4), np.float64(-3.37)
    )


def test_a_knot_has_the_slope_on_its_right_unless_it_is_the_last():
    slopes = ft.elementwise_grad(lambda x: np.interp(x, KNOTS, [0, 1, 2, 8]))(np.array([*KNOTS, np.inf]))
    assert_close(slopes, np.array([1.0, 2.0, 4.0, 4.0, 0.0]))


@pytest.mark.parametrize(
    ("xp", "fp"),
    [
        ([0, 0, 1, 1, 2, 2], [1, 2, 3, 4, 5, 6]),
        ([0, 1, 2], [np.inf, 1, -np.inf]),
        ([0, 1, 2], [np.inf, np.inf, -np.inf]),
        ([0, 1, 2], [1, np.nan, 3]),
        ([-np.inf, 1, np.inf], [1, 2, 3]),
        ([1], [2]),
    ],
)
def test_interp_at_the_edges_equals_numpy(xp, fp):
    x = np.array([-np.inf, -1, 0, 0.5, 1, 1.5, 2, 3, np.inf, np.nan])
    args = x, np.array(xp, float), np.array(fp, float)
    assert_close(ft.vjp(np.interp, *args)[0], np.interp(*args))


def test_interp_of_a_single_precision_scalar():
    x = np.float32(0.2)
    assert_close(ft.jit(np.interp)(x, KNOTS, KNOTS), np.interp(x, KNOTS, KNOTS))


def test_unwrap_laws():
    def f(p, period):
        return np.unwrap(p), np.unwrap(p, 5.0, 0), np.unwrap(p, period=period), np.unwrap(p[:, :1])

    check_function(f, 6 * normal(3, 4), np.float64(2.7))


@pytest.mark.parametrize("dtype", ["int16", "float32"])
@pytest.mark.parametrize("period", [4, 5, 4.0])
def test_unwrap_of_half_turns(dtype, period):
    p = np.array([0, 2, 0, 6, 0, 3, 10, 1], dtype)
    assert_close(ft.jit(np.unwrap)(p, period=period), np.unwrap(p, period=period))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.convolve(x, x[:0]),
        lambda x: np.convolve(x, x[None]),
        lambda x: np.correlate(x, x, "wrap"),
        lambda x: np.interp(x, x, x[1:]),
        lambda x: np.interp(1j * x, x, x),
        lambda x: np.interp(x, x, x, period=0),
    ],
)
def test_bad_arguments_are_refused(f):
    with pytest.raises(ft.FunctransError, match="test_signals"):
        ft.vjp(f, KNOTS)
