"""What goes to cuBLAS, cuSOLVER and CuPy, and what visits the host."""

import cupy
import numpy as np
import pytest
import scipy.special

import functrans as ft
from functrans._src import primitives as ops
from functrans._src.core import type_of
from functrans._src.interpreters.compiled import executable
from functrans._src.staging import stage
from tests.backends.cuda.checking import check, check_on_device, jit, normal


@pytest.mark.parametrize("stack", [(), (3,), (40,)])
@pytest.mark.parametrize("dtype", ["f", "d"])
def test_strong_zeros_in_a_product(stack, dtype):
    a, b = normal(*stack, 90, 100, dtype=dtype), normal(*stack, 110, 100, dtype=dtype)
    a[..., 3], b[..., 4], b[..., ::2, 5] = 0, 0, 0
    b[..., [0, 7], 3], a[..., [0, 9], 4], a[..., [11, 12], 5] = np.inf, np.nan, (np.inf, np.nan)
    program = stage(
        lambda a, b: [ops.matmul(a, ops.moveaxis(b, -1, -2), strong=True)], [type_of(a), type_of(b)]
    )
    (got,), (want,) = executable(program, "cuda")([a, b]), executable(program, "numpy")([a, b])
    assert np.isfinite(want[..., :11, :]).all()
    np.testing.assert_allclose(got, want, 0, 1e-4 if dtype == "f" else 1e-12)


def test_masked_rows_of_missing_data():
    def loss(w, x):
        return np.sum(np.where(np.isnan(x[:, :1]), 0, np.tanh(x @ w)) ** 2)

    x = normal(200, 64)
    x[::7] = np.nan
    check(lambda w, x: ft.hvp(lambda w: loss(w, x))(w, w), normal(64, 80) / 8, x)


def test_arguments_that_are_views_or_unaligned():
    x, f = normal(301, 200, dtype="f"), jit(lambda a, b, c: a @ b + c[0])
    on_device = cupy.asarray(x)
    flat = cupy.ndarray((200, 200), "f", on_device.data + 4)
    expected = x[::-1] @ x.ravel()[1:40001].reshape(200, 200) + x.T[0, :200]
    np.testing.assert_allclose(f(on_device[::-1], flat, on_device.T[:, :200]).get(), expected, 0, 1e-4)


@pytest.mark.parametrize("shape", [(1, 1), (5, 5), (70, 70), (3, 7, 7)])
@pytest.mark.parametrize("dtype", ["f", "d"])
def test_factorisations(shape, dtype):
    def loss(a):
        factor = np.linalg.cholesky(a @ a.mT)
        return np.sum(np.linalg.solve(a, factor) * np.linalg.inv(a)) + np.sum(
            np.prod(np.stack(np.linalg.slogdet(a)), 0)
        )

    a = (normal(*shape) / shape[-1] - 3 * np.eye(shape[-1])[::-1]).astype(dtype)
    check(ft.value_and_grad(loss), a, tolerance=1e-11 if dtype == "d" else 1e-5)


@pytest.mark.parametrize("shape", [(4, 4), (2, 4, 4)])
@pytest.mark.parametrize("f", [np.linalg.inv, np.linalg.cholesky, lambda a: np.linalg.solve(a, a)])
def test_a_singular_matrix_raises(f, shape):
    with pytest.raises(np.linalg.LinAlgError):
        jit(lambda a: f(a))(cupy.asarray(np.ones(shape)))


@pytest.mark.parametrize("lower", [False, True])
def test_a_triangular_solve_reads_one_triangle(lower):
    def loss(a, b):
        return np.sum(np.sin(ft.scipy.linalg.solve_triangular(a, b, lower=lower)))

    check_on_device(ft.value_and_grad(loss, (0, 1)), normal(60, 60) / 9 + 2 * np.eye(60), normal(60, 7))


def test_complex_products_and_fourier_transforms():
    def loss(a, b):
        z = np.fft.ifft(np.fft.fft(a + 1j * b, axis=0) @ (a - 1j * b), 70)
        return np.sum(np.sin(np.fft.irfft(z, 90) + np.fft.irfft(z, 91)[:, 1:])) + np.sum(
            abs(np.fft.rfft(a.ravel()[1:])) ** 2
        )

    check_on_device(ft.value_and_grad(loss, (0, 1)), normal(90, 90) / 9, normal(90, 90).T / 9)


def test_explain_names_what_has_no_kernel():
    def f(x):
        return np.cumsum(x[::-1], 1), np.sort(x.T), np.argsort(x), scipy.special.j0(x[::-2]) + 1

    report = check(f, normal(30, 40), reference=f)
    assert "left to CuPy: cumsum, sort, argsort\nleft to NumPy, on the host: scipy_j0\n" in report
