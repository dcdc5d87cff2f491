import itertools

import numpy as np
import pytest

import functrans as ft
from functrans._src.primitives.linalg.systems import solve_triangular
from tests.laws import (
    KINDS,
    assert_all_close,
    assert_close,
    check_function,
    check_types,
    gradients,
    hessians,
    normal,
    with_singular_values,
)

la = np.linalg
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

OF_A_MATRIX = {
    "inv": la.inv,
    "det": la.det,
    "slogdet": la.slogdet,
    "cholesky": la.cholesky,
    "upper cholesky": lambda a: la.cholesky(a, upper=True),
    "powers": lambda a: [la.matrix_power(a, n) for n in (0, 1, 5, -2)],
}


def dominant(*shape, dtype=float):
    return (normal(*shape, dtype=dtype) + 6 * np.eye(shape[-1])).astype(dtype)


@pytest.mark.parametrize("dtype", KINDS)
@pytest.mark.parametrize("name", OF_A_MATRIX)
def test_laws(name, dtype):
    check_function(OF_A_MATRIX[name], dominant(2, 3, 3, dtype=dtype) / 6)


@pytest.mark.parametrize("name", OF_A_MATRIX)
def test_dtypes_and_empty_arrays(name):
    for dtype in (np.float32, np.complex64, np.int16):
        check_types(OF_A_MATRIX[name], dominant(4, 4, dtype=dtype))
    for shape in [(0, 0), (0, 4, 4)]:
        check_types(OF_A_MATRIX[name], np.zeros(shape))


@pytest.mark.parametrize(("a", "b"), [((), (3,)), ((2,), (3,)), ((), (2, 3, 1)), ((2, 1), (4, 3, 2))])
def test_solve_broadcasts(a, b):
    check_function(la.solve, dominant(*a, 3, 3, dtype=complex), normal(*b))
    check_types(la.solve, dominant(*a, 3, 3, dtype=np.float32), normal(*b, dtype=np.float32))


def test_tensor_functions():
    a = dominant(6, 6)
    check_function(lambda a: la.tensorinv(a.reshape(6, 2, 3), ind=1), a)
    check_function(lambda a, b: la.tensorsolve(a.reshape(2, 6, 3), b, axes=(2, 0)), a, normal(6))


@pytest.mark.parametrize("lower", [True, False])
def test_a_large_triangular_solve_reads_one_triangle(lower):
    read = np.tri(75, dtype=bool) if lower else np.tri(75, dtype=bool).T
    a, b = dominant(2, 75, 75), normal(75, 3)
    assert_close(solve_triangular(np.where(read, a, np.nan), b, lower=lower), la.solve(a * read, b))
    unit = np.where(np.eye(75), 1, a * read / 8)
    assert_close(solve_triangular(a / 8, b, lower=lower, unit_diagonal=True), la.solve(unit, b))


def leibniz(a):
    orders = itertools.permutations(range(len(a)))
    return sum(round(la.det(np.eye(len(a))[[*p]])) * np.prod(a[range(len(a)), p]) for p in orders)


@pytest.mark.parametrize("dtype", KINDS)
@pytest.mark.parametrize(
    "values", [[3, 2, 1, 0], [3, 3, 0, 0], [2, 0, 0, 0], [0] * 4, [1, 1, 1e-7, 1e-13], [2, 0, 0], [1, 0], [0]]
)
def test_det_of_any_rank_to_any_order(values, dtype):
    n = len(values)

    def derivatives(det, a):
        f = ft.grad(lambda a: np.real((1 + 2j) * det(a)))
        for order in range(4):
            yield f(a)
            v = normal(n, n, seed=order, dtype=dtype)
            if order % 2:
                f = ft.grad(lambda a, f=f, v=v: np.real(np.sum(f(a) * v)))
            else:
                f = lambda a, f=f, v=v: ft.jvp(f, (a,), (v,))[1]  # noqa: E731

    for a in (with_singular_values(n, n, values, dtype), np.diag(values).astype(dtype)):
        assert_close([*derivatives(la.det, a)], [*derivatives(leibniz, a)])


def test_the_slope_of_det_outlives_its_value():
    assert_all_close([1e270 * g for g in gradients(la.det, 1e-90 * np.eye(4))], np.eye(4))


@pytest.mark.parametrize(
    "f",
    [
        lambda a: la.solve(a, np.arange(4.0))[..., 0],
        lambda a: la.inv(a)[..., 0, 1],
        la.det,
        lambda a: la.slogdet(a).logabsdet,
    ],
)
def test_a_masked_nan_member_poisons_nothing(f):
    good = dominant(4, 4)
    shifts = np.stack([np.zeros((4, 4)), np.full((4, 4), np.nan)])

    def masked(a):
        return np.sum(np.where([True, False], f(a + shifts), 0))

    with np.errstate(invalid="ignore"):
        assert_all_close(gradients(masked, good), ft.grad(f)(good))
        assert_all_close(hessians(masked, good), ft.hessian(f)(good))


def test_a_singular_member_gives_nan_only_where_it_is_used():
    a = np.stack([dominant(3, 3), np.ones((3, 3))])
    want = [la.inv(a[0]).T, np.zeros((3, 3))]
    assert_all_close(gradients(lambda a: la.slogdet(a)[1][0], a), want)
    assert np.isnan(ft.grad(lambda a: la.slogdet(a)[1][1])(a)[1]).all()


def test_a_nan_tangent_stays_in_its_own_block():
    a, b = np.diag([2.0, 4.0]), np.ones(2)
    assert_close(
        ft.jvp(lambda b: la.solve(a, b), (b,), (np.array([np.nan, 1]),))[1], np.array([np.nan, 0.25])
    )


def test_numpys_errors_pass_through():
    for f in (la.inv, la.cholesky, lambda a: la.solve(a, np.ones(2))):
        with pytest.raises(la.LinAlgError):
            ft.grad(lambda a, f=f: np.sum(f(a)))(np.zeros((2, 2)))
    with pytest.raises(la.LinAlgError, match="square"):
        ft.grad(la.det)(np.ones((2, 3)))
    with pytest.raises(ft.FunctransError, match="float16"):
        ft.grad(la.det)(np.ones((2, 2), np.float16))


def test_a_test_for_definiteness_is_not_compiled_away():
    checked = ft.jit(lambda a: (la.cholesky(a), a.sum())[1])
    assert checked(np.eye(2)) == 2
    with pytest.raises(la.LinAlgError):
        checked(-np.eye(2))


def test_a_gaussian_likelihood_needs_no_product_of_matrices():
    y = normal(20)
    program = ft.trace(ft.grad(lambda k: y @ la.solve(k, y) + la.slogdet(k)[1]))(dominant(20, 20))
    names = [e.primitive.name for e in program.equations]
    assert (names.count("solve"), names.count("inverse")) == (2, 1)
    products = [e for e in program.equations if e.primitive.name == "contract"]
    assert all(min(atom.type.size for atom in e.inputs) <= 20 for e in products)
