"""Generated kernels against NumPy, at shapes that reach each way of spreading points over threads."""

import cupy
import ml_dtypes
import numpy as np
import pytest
import scipy.signal
import scipy.special

import functrans as ft
import functrans.scipy.signal
from functrans._src.backends.cuda import scheduling
from tests.backends.cuda.checking import check, check_on_device, jit, normal
from tests.backends.programs import random_case, with_gradient
from tests.laws import EVERY_BACKEND, seeds

SHAPES = [(5, 7), (3, 5000), (5000, 3), (300, 300), (20, 30, 40), (2, 300_001), (300_001, 2), (1100, 1000)]
SPECIAL = np.array([0.0, -0.0, 1, -1, 0.1, 2.5, -7, 3, 1e-5, 6e4, np.inf, -np.inf, np.nan])


@pytest.mark.parametrize("shape", SHAPES)
def test_reductions_over_every_axis(shape):
    def f(x):
        y, axes = np.sin(x), [None, 0, -1, 1, (0, x.ndim - 1)]
        return (
            y,
            [g(y, axis) for g in (np.sum, np.max) for axis in axes],
            np.any(y > 0.999, 0),
            np.sum(y > 0, -1),
        )

    check(f, normal(*shape))


def test_short_axes_of_a_large_reduction():
    def energy(x):
        d = x[:, None] - x
        return np.sum(1 / (1 + np.sum(d * d, -1)))

    check(lambda x: ft.hvp(energy)(x, np.cos(x)), normal(520, 3))


def test_positions_of_64_bits(monkeypatch):
    monkeypatch.setattr(scheduling, "MAX_NARROW", 0)
    check(lambda x, i: (np.pad(x, 1)[i].sum(0), x.sum()), normal(300, 301), np.arange(-9, 9))


def test_a_sum_has_the_same_bits_in_every_run():
    f, x = jit(lambda x: x.sum(0)), cupy.asarray(normal(200_000, 3, dtype="f"))
    assert len({f(x).get().tobytes() for _ in range(5)}) == 1


def test_a_value_that_is_computed_twice_has_the_same_bits():
    def f(x, y):
        products = x[:, None] * y
        return np.sqrt(products - products.min(1, keepdims=True))

    check(f, normal(500), normal(200))


def test_subnormals_and_nan_survive():
    x = np.where(np.eye(70), np.nan, 1e-40).astype("f")
    got = jit(lambda x: (x * 2, x.max(0), x.min(1), np.maximum(1, x)))(x)
    np.testing.assert_equal(got, (x * 2, x.max(0), x.min(1), np.maximum(1, x)))


@pytest.mark.parametrize("count", [10, 5000])
@pytest.mark.parametrize("dtype", [float, np.int8, np.int64, bool])
def test_repeated_indices(count, dtype):
    def f(x, i, rows):
        y, z = x.copy(), x.copy()
        y[i] = rows
        np.add.at(z, i, rows)
        return y, z

    x, rows = ((10 * normal(n, 3)).astype(dtype) for n in (7, count))
    check_on_device(f, x, np.random.default_rng(0).integers(-7, 6, count), rows)


@pytest.mark.parametrize("seed", seeds(40))
def test_random_program_and_its_gradient(seed):
    f, args = random_case(seed)
    check(with_gradient(f), *args, tolerance=1e-9)


@pytest.mark.parametrize("dtype", ["e", "f", "d"])
def test_functions_at_special_values(dtype):
    functions = [
        np.remainder,
        np.floor_divide,
        np.heaviside,
        np.maximum,
        np.fmin,
        np.copysign,
        np.fmod,
        np.hypot,
    ]
    functions += [np.add, np.divide, np.power, np.arctan2, np.less, lambda a, b: np.signbit(a) ^ (b > a)]
    functions += [scipy.special.xlogy, scipy.special.xlog1py, lambda a, b: scipy.special.ndtr(a)]
    a, b = SPECIAL.astype(dtype)[:, None], SPECIAL.astype(dtype)
    compiled = jit(lambda a, b: [f(a, b) for f in functions])
    with np.errstate(all="ignore"):
        for f, got in zip(functions, compiled(a, b), strict=True):
            np.testing.assert_allclose(got, f(a, b), 30 * np.finfo(dtype).eps, err_msg=str(f), strict=True)
        assert "on the host: nothing" in compiled.explain(a, b)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "u4", "i8", "u8"])
def test_integers_wrap_around(dtype):
    functions = [
        np.add,
        np.subtract,
        np.multiply,
        np.floor_divide,
        np.remainder,
        np.left_shift,
        np.right_shift,
    ]
    functions += [lambda a, b: np.abs(a) + np.sign(b), lambda a, b: -a ^ ~b]
    ends = np.iinfo(dtype)
    b = np.r_[np.array([0, 1, 7, 8, 31, 64, -1, -3]).astype(dtype), np.array([ends.min, ends.max], dtype)]
    with np.errstate(all="ignore"):
        np.testing.assert_equal(
            jit(lambda a, b: [f(a, b) for f in functions])(b[:, None], b),
            [f(b[:, None], b) for f in functions],
        )


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_rounds_as_numpy_does(dtype):
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        wide = every.astype("f")
        near = np.concatenate([wide, (wide[1:] + wide[:-1]) / 2, wide * np.float32(1.0003)])
        got = jit(lambda x, near: (x.astype("f"), near.astype(dtype), x * x[::-1] + x))(every, near)
        for found, want in zip(got, (wide, near.astype(dtype), every * every[::-1] + every), strict=True):
            np.testing.assert_array_equal(found.astype("f"), want.astype("f"))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_sums_in_float32_on_the_device(dtype):
    def loss(w, x, rows):
        return np.sum(np.tanh(x @ w)[rows].astype("f")) + np.max(np.pad(w, 1)) + np.sum(w)

    args = normal(90, 80, dtype=dtype), (normal(100, 90) / 9).astype(dtype), np.arange(300) % 100
    check_on_device(ft.value_and_grad(loss), *args, tolerance=0.02)
    assert jit(np.sum)(np.ones(5000, np.float16)) == 5000


@pytest.mark.parametrize("backend", EVERY_BACKEND)
def test_signed_and_unsigned_integers_compare_exactly(backend):
    def f(i, u):
        return [
            g(a, b) for g in (np.less, np.equal, np.not_equal, np.greater_equal) for a, b in ((i, u), (u, i))
        ]

    i, u = np.array([[-1], [-5], [3], [2**63 - 1]]), np.array([2**64 - 1, 3, 0, 2**63], "u8")
    np.testing.assert_equal(ft.jit(f, backend=backend)(i, u), f(i, u))


def test_random_bits_are_those_of_the_cpu():
    def draws(key):
        a, b, c = ft.random.split(key, 3)
        return (
            ft.random.normal(a, (500,)),
            ft.random.integers(b, 0, 1000, (40,)),
            ft.random.uniform(c, (9, 9), "f"),
        )

    check_on_device(draws, ft.random.key(7), tolerance=0)


def test_positions_of_extremes_and_in_a_table():
    def f(x, table):
        found = [np.searchsorted(table, x, side) for side in ("left", "right")]
        return np.argmax(x, 0), np.argmin(x, 1), np.argmax(x > 0, 1), found

    x = np.round(normal(40, 50))
    x[::3, 7::9] = np.nan
    check_on_device(f, x, np.array([-np.inf, -1, 0, 0, 0, 0.5, 2, np.nan]))


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolutions(mode):
    def loss(x, taps, image, kernel):
        y, z = np.convolve(x, taps, mode), ft.scipy.signal.convolve(image, kernel, mode)
        return (
            np.sum(np.sin(y))
            + np.sum(np.sin(z))
            + np.sum(np.lib.stride_tricks.sliding_window_view(x, 40, 0) ** 3)
        )

    args = normal(200), normal(31), normal(20, 25), normal(3, 4)
    check_on_device(ft.value_and_grad(ft.traceable(loss), (0, 1, 2, 3)), *args)
    check_on_device(lambda x, taps: np.convolve(x, taps, mode), 1 + normal(50) ** 2, np.array([np.inf, 1, 2]))


def test_a_convolutional_network_stays_on_the_device():
    def loss(p, x):
        h = ft.nn.max_pool(np.tanh(ft.nn.conv(x, p[0], padding="same")), 2)
        return np.mean(ft.nn.log_softmax(ft.nn.conv(h, p[1], stride=2)) ** 2)

    args = [normal(3, 3, 3, 16) / 5, normal(3, 3, 16, 8) / 12], normal(8, 16, 16, 3)
    check_on_device(lambda p, x: ft.hvp(lambda p: loss(p, x))(p, p), *args)
