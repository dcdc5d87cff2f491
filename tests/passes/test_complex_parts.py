"""Complex arithmetic in machine code gives NumPy's results, at the edges of the range too."""

import itertools

import numpy as np
import pytest

import functrans as ft
from tests.laws import assert_close, normal

pytest.importorskip("llvmlite")

UNARY = [np.exp, np.log, np.sqrt, np.abs, np.sign, np.conj, np.square, np.reciprocal, np.isnan, np.isinf]
BINARY = [np.add, np.multiply, np.divide, np.equal, np.not_equal]


def edges(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.tiny, 1e-9, 1 - 1e-6, 1, 3, np.log(info.max) + 0.2, info.max / 4]
    parts = [*sizes, *np.negative(sizes), -0.0]
    return np.array([complex(a, b) for a, b in itertools.product(parts, parts)], dtype)


def compiled(f, *args):
    g = ft.jit(f, backend="native")
    assert "left to NumPy: nothing" in g.explain(*args)
    return g(*args)


def assert_like(got, want):
    """Each entry to the precision of its size, and not finite exactly where NumPy's is not."""
    assert got.dtype == want.dtype
    assert np.array_equal(np.isfinite(got), np.isfinite(want))
    if want.dtype == bool:
        assert np.array_equal(got, want)
    else:
        got, want, info = got[np.isfinite(want)] / 2, want[np.isfinite(want)] / 2, np.finfo(want.dtype)
        assert (abs(got - want) <= 8 * info.eps * abs(want) + info.tiny).all()


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("f", UNARY)
@np.errstate(all="ignore")
def test_a_function_of_one_number(f, dtype):
    z = np.concatenate([normal(50, dtype=dtype), edges(dtype)])
    assert_like(compiled(f, z), f(z))


@pytest.mark.parametrize("f", [np.exp, np.sqrt, np.abs, np.log, np.isinf, np.isfinite, lambda z: z / 0j])
@np.errstate(all="ignore")
def test_infinities_and_nans(f):
    parts = [np.inf, -np.inf, np.nan, 0.0, 2.0, -2.0]
    z = np.array([complex(a, b) for a, b in itertools.product(parts, parts)])
    got, want = compiled(f, z), f(z)
    assert np.array_equal(np.isinf(got), np.isinf(want))
    assert_like(got, want)


@pytest.mark.parametrize("f", BINARY)
def test_a_function_of_two_that_broadcast(f):
    z, w = normal(7, 1, dtype=complex), normal(13, seed=1, dtype=complex)
    assert_like(compiled(f, z, w), f(z, w))


def test_products_gathers_and_writes():
    def f(a, z):
        y = np.concatenate([a @ z, z[::-1]])
        y[3:9] *= y[np.array([5, 1, 1, 0, 40, 2])]
        return y, (a @ a.T.conj()).sum(0), np.where(z.real > 0, z, 1j)

    args = normal(30, 30, dtype=complex), normal(30, dtype=complex)
    assert_close(compiled(f, *args), f(*args), normwise=True)


def test_loops_and_branches_carry_complex_numbers():
    def step(z, x):
        return ft.cond(x[0].real > 0, lambda: z * x, lambda: z / (2 + x)), z.sum()

    f, args = lambda z, xs: ft.scan(step, z, xs), (normal(12, dtype=complex), normal(9, 12, dtype=complex))
    assert_close(compiled(f, *args), f(*args))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
@pytest.mark.parametrize("n", [None, 7, 20])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_fourier_transforms(name, n, norm, dtype):
    def f(x):
        return [
            getattr(np.fft, name)(y, n, axis, norm) for y, axis in ((x, 1), (x[::-1, ::2], 0), (x[0, 0], -1))
        ]

    x = normal(5, 12, 3, dtype=dtype)
    assert_close(compiled(f, x), f(x), 100 * np.finfo(dtype).eps, normwise=True)


def test_many_transforms_are_shared_between_threads():
    x = normal(256, 128, dtype=complex)
    assert_close(compiled(np.fft.fft2, x), np.fft.fft2(x), normwise=True)
