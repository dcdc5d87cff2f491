import numpy as np
import pytest

import functrans as ft
from tests.laws import (
    KINDS,
    assert_all_close,
    assert_close,
    check_function,
    check_types,
    gradients,
    hessians,
    normal,
    orthogonal,
    with_singular_values,
)

la = np.linalg
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

VECTOR_ORDERS = [None, 0, 1, 2, 3, 4, 1.5, 0.5, -1, -2, np.inf, -np.inf]
MATRIX_ORDERS = [None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf]


@pytest.mark.parametrize("dtype", KINDS)
def test_laws(dtype):
    x = normal(2, 3, 4, dtype=dtype)
    check_function(lambda x: [la.norm(x, p, axis=1) for p in VECTOR_ORDERS], x + np.sign(x))
    check_function(lambda x: [la.norm(x, p, axis=(2, 1)) for p in MATRIX_ORDERS], x)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.int8])
def test_keywords_and_dtypes(dtype):
    def every(x):
        return [
            *[la.norm(x, keepdims=True), la.norm(x[0, 0, 0]), la.norm(x[0], 1)],
            *[la.vector_norm(x, axis=(2, 0), keepdims=True, ord=p) for p in VECTOR_ORDERS],
            *[la.vector_norm(x, ord=p) for p in VECTOR_ORDERS],
            *[la.matrix_norm(x, keepdims=True, ord=p) for p in MATRIX_ORDERS],
        ]

    check_types(every, (10 + 3 * normal(2, 3, 4, dtype=np.result_type(dtype, np.float32))).astype(dtype))


def test_empty_and_half_precision():
    check_types(lambda x: [la.norm(x), la.norm(x, 3, 0), la.norm(x, axis=1)], np.zeros((0, 2)))
    assert_all_close(gradients(la.norm, np.array([3e-5, 4e-5], np.float16)), [0.6, 0.8])


@pytest.mark.parametrize("p", VECTOR_ORDERS)
def test_the_slope_is_zero_at_zero(p):
    with np.errstate(divide="ignore"):  # NumPy's own value divides by 0 for a negative order
        assert_all_close(gradients(lambda x: la.norm(x, p), np.zeros(3)), np.zeros(3))


@pytest.mark.parametrize("p", MATRIX_ORDERS)
def test_the_slope_is_zero_at_the_zero_matrix(p):
    assert_all_close(gradients(lambda x: la.norm(x, p), np.zeros((2, 3))), np.zeros((2, 3)))


@pytest.mark.parametrize("p", [2, 3, 0.5, -2, 400])
@pytest.mark.parametrize("scale", [1e-300, 1e300, 2.0**-1070, np.float32(1e-30), np.float32(1e30)])
def test_the_slope_does_not_depend_on_the_scale(p, scale):
    x = np.array([3, -4], np.result_type(scale))
    want = np.array([1, -1]) * (np.array([3.0, 4.0]) / (3.0**p + 4.0**p) ** (1 / p)) ** (p - 1)
    with np.errstate(all="ignore"):  # the value overflows, as in NumPy
        assert_all_close(gradients(lambda x: la.norm(x, p), scale * x), want)


def test_an_entry_of_zero_is_no_kink():
    assert_all_close(hessians(la.norm, [0, 2]), [[0.5, 0], [0, 0]])
    f = lambda t: la.norm(np.stack([t, 1.0]), 4)  # noqa: E731
    assert_close(ft.grad(ft.grad(ft.grad(ft.grad(f))))(0.0), 6.0)


def test_the_order_may_be_traced():
    x = normal(4)
    check_function(la.norm, x, np.float64(2), vmap=False)
    compiled = ft.jit(la.norm)
    for p in (1, 2, 3, 2.5, np.inf):
        assert_close(compiled(x, p), la.norm(x, p))


def test_nuclear_and_spectral_norms_with_repeated_and_zero_values():
    q = orthogonal(3)
    assert_all_close(gradients(lambda a: la.norm(a, "nuc"), 2 * q), q)
    assert_all_close(gradients(lambda a: la.norm(a, 2), np.eye(2)), np.eye(2) / 2)
    for p in ("nuc", 2):
        a = with_singular_values(4, 3, [5.0])
        assert_all_close(gradients(lambda a, p=p: la.norm(a, p), a), a / 5)
    hessian = ft.hessian(lambda a: la.norm(a, 2))
    assert_all_close(
        hessians(lambda a: la.norm(a, 2), np.diag([3, 0, 0])), hessian(np.diag([3, 1e-8, 2e-8])), atol=1e-8
    )


@pytest.mark.parametrize(("shape", "p"), [((3,), "fro"), ((2, 2), 3), ((2, 2), "max"), ((2, 2, 2), 2)])
def test_an_order_that_does_not_fit_raises(shape, p):
    with pytest.raises(ValueError, match="norm"):
        ft.grad(lambda x: la.norm(x, p))(np.ones(shape))
