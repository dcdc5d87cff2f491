"""scipy.linalg against SciPy's values, and differences of those."""

import numpy as np
import pytest
import scipy.linalg

import functrans as ft
from functrans.scipy import linalg as ours
from tests.laws import assert_close, check_derivatives, check_function, check_vmap, normal

DTYPES = [float, complex]


def matrix(n=3, dtype=float, seed=0):
    """Not symmetric, so that reading the wrong triangle shows, yet positive definite from either."""
    return normal(n, n, seed=seed, dtype=dtype) / 2 + 3 * np.eye(n)


def check_first(f, *args):
    check_derivatives(f, *args, second=False)


@pytest.mark.parametrize("dtype", DTYPES)
def test_solve_triangular_reads_one_triangle(dtype):
    options = [(0, False, False), ("T", True, False), (2, False, True)]
    check_first(
        lambda a, b: [ours.solve_triangular(a, b, *o) for o in options],
        matrix(3, dtype),
        normal(3, dtype=dtype),
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("lower", [False, True])
def test_cholesky_and_structured_solves(dtype, lower):
    def f(a, b):
        factor = ours.cho_factor(a, lower)
        solves = [ours.solve(a, b, lower, assume_a=kind) for kind in ("gen", "sym", "her", "pos")]
        return ours.cholesky(a, lower), factor[0], ours.cho_solve(factor, b), *solves

    check_first(f, matrix(3, dtype), normal(3, 2, dtype=dtype))


def test_a_gaussian_process_likelihood_obeys_the_laws():
    check_function(lambda k, y: y @ ours.cho_solve(ours.cho_factor(k), y), matrix(), normal(3))


@pytest.mark.parametrize("kind", ["gen", "sym", "diagonal", "tridiagonal", "lower triangular"])
def test_transposed_solves(kind):
    a, b = matrix(4), normal(4)
    seen = {
        "gen": a,
        "sym": np.triu(a) + np.triu(a, 1).T,
        "diagonal": np.diag(np.diag(a)),
        "tridiagonal": np.triu(np.tril(a, 1), -1),
        "lower triangular": np.tril(a),
    }[kind]
    got, _ = ft.vjp(lambda a: ours.solve(a, b, assume_a=kind, transposed=True), a)
    assert_close(got, np.linalg.solve(seen.T, b))


@pytest.mark.parametrize("dtype", DTYPES)
def test_lu(dtype):
    def f(a, b):
        factored = ours.lu_factor(a)
        return factored[0], *[ours.lu_solve(factored, b, trans) for trans in range(3)]

    check_first(f, matrix(4, dtype)[[2, 0, 3, 1]], normal(4, dtype=dtype))
    check_vmap(f, matrix(4, dtype)[::-1], normal(4, 2, dtype=dtype))


@pytest.mark.parametrize(("widths", "n"), [((1, 1), 5), ((2, 0), 4), ((1, 3), 3)])
def test_solve_banded(widths, n):
    bands = normal(sum(widths) + 1, n, dtype=complex) / 4
    bands[widths[1]] += 2
    check_first(lambda ab, b: ours.solve_banded(widths, ab, b), bands, normal(n, 2))
    check_first(lambda ab, b: ours.solve_banded(widths, ab, b), bands.real.copy(), normal(n))


@pytest.mark.parametrize("dtype", DTYPES)
def test_sylvester_and_lyapunov(dtype):
    a, b = matrix(3, dtype), matrix(2, dtype)
    check_first(ours.solve_sylvester, a, b, normal(3, 2, dtype=dtype))
    check_first(ours.solve_continuous_lyapunov, a, normal(3, 3, dtype=dtype))


JORDAN = np.array([[2.0, 1.0, 0.0], [0.0, 2.0, 0.0], [0.0, 0.0, 2.0]])


@pytest.mark.parametrize("name", ["expm", "sqrtm"])
@pytest.mark.parametrize(
    "a", [np.eye(3), JORDAN, matrix(3, complex) / 2], ids=["identity", "jordan", "complex"]
)
def test_matrix_functions_at_repeated_eigenvalues(name, a):
    def f(a):  # older releases of SciPy widen the dtype of a root
        result = getattr(ours, name)(a)
        return result.astype(complex) if a.dtype.kind == "c" else result.real

    check_function(f, a)


def test_expm_to_third_order_and_at_any_scale():
    a = normal(3, 3)
    first = ft.jacrev(lambda t: ours.expm(t * a))
    assert_close(ft.jacfwd(ft.jacrev(first))(0.7), a @ a @ a @ scipy.linalg.expm(0.7 * a))
    for size in (1e-200, 1e200):
        assert_close(ft.jvp(ours.expm, (a,), (size * a,))[1] / size, a @ scipy.linalg.expm(a))


@pytest.mark.filterwarnings("ignore:Matrix is singular")
def test_sqrtm_of_a_singular_matrix_is_right_or_nan():
    a = np.diag([4.0, 0.0])
    assert_close(ft.jvp(ours.sqrtm, (a,), (np.diag([1.0, 0.0]),))[1], np.diag([0.25, 0.0]))
    assert np.isnan(ft.jvp(ours.sqrtm, (a,), (np.diag([1.0, 1e-9]),))[1][1, 1])


def test_sqrtm_refuses_to_drop_an_imaginary_part():
    a = np.array([[1.0, 2.0], [2.0, 1.0]])
    with pytest.raises(ft.FunctransError, match=r"sqrtm\(a \+ 0j\)"):
        ft.vjp(ours.sqrtm, a)


@pytest.mark.parametrize("dtype", DTYPES)
def test_functions_of_one_matrix(dtype):
    names = ["inv", "det", "cosm", "sinm", "coshm", "sinhm"]
    check_first(lambda a: [getattr(ours, name)(a) for name in names], matrix(3, dtype))


def test_structured_matrices():
    def f(c, r):
        blocks = ours.block_diag(c, [[1, 2], [3, 4]], r[0], np.outer(r, c))
        return (
            blocks,
            ours.toeplitz(c),
            ours.toeplitz(c, r),
            ours.hankel(c),
            ours.hankel(c, r),
            ours.circulant(r),
        )

    check_first(f, normal(3, dtype=complex), normal(4))


@pytest.mark.parametrize("name", ["inv", "det", "expm", "cholesky"])
def test_float32_gives_scipys_dtype(name):
    a = matrix().astype(np.float32)
    got, pullback = ft.vjp(getattr(ours, name), a)
    assert_close(got, getattr(scipy.linalg, name)(a), 1e-5)
    assert pullback(got)[0].dtype == np.float32


def test_check_finite():
    a, b = np.array([[2.0, np.nan], [1.0, 4.0]]), np.ones(2)
    with pytest.raises(ValueError, match="infs or NaNs"):
        ft.grad(lambda b: ours.solve_triangular(a, b, lower=True)[1])(b)
    gradient = ft.grad(lambda a: ours.solve_triangular(a, b, lower=True, check_finite=False)[1])(a)
    assert_close(gradient, np.array([[1 / 16, 0], [-1 / 8, -1 / 32]]))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("lower", [False, True])
def test_eigh(dtype, lower):
    def f(a, b):
        general = [ours.eigh(a, b, lower=lower, type=kind) for kind in (1, 2, 3)]
        values, vectors = ours.eigh(a, lower=lower, subset_by_index=[1, 2])
        part = (vectors * values) @ vectors.conj().T  # the default driver's signs depend on rounding
        return ours.eigh(a, lower=lower, driver="evd"), part, general, ours.eigvalsh(a, b, lower=lower)

    check_first(f, normal(4, 4, dtype=dtype), matrix(4, dtype, seed=1))


def test_decompositions_and_norms():
    def f(a):
        norms = ours.norm(a), ours.norm(a, 1, axis=0, keepdims=True)
        return ours.svd(a, False), ours.svdvals(a), ours.qr(a, mode="economic"), ours.pinv(a), norms

    check_first(f, normal(4, 3))


@pytest.mark.parametrize("dtype", DTYPES)
def test_logm_undoes_expm_to_second_order(dtype):
    def f(a):
        return np.sum(np.abs(ours.logm(ours.expm(a))) ** 2)

    a, v = normal(3, 3, dtype=dtype) / 4, normal(3, 3, seed=1, dtype=dtype)
    assert_close([ft.grad(f)(a), ft.hvp(f)(a, v)], [2 * a, 2 * v])


@pytest.mark.parametrize("scale", [1e-8, 1.0, 1e8])
def test_logm_at_a_multiple_of_the_identity(scale):
    for jacobian in (ft.jacfwd, ft.jacrev):
        assert_close(scale * jacobian(ours.logm)(scale * np.eye(2)), np.eye(4).reshape(2, 2, 2, 2))


def test_logm_on_the_branch_cut_and_of_a_singular_matrix():
    a = np.array([[-1.0, 0.5], [0.0, 2.0]])
    slope = (np.log(2) - np.pi * 1j) / 3
    for jacobian in (ft.jacfwd, ft.jacrev):
        assert_close(jacobian(lambda a: ours.logm(a + 0j))(a)[0, 1, 0, 1], slope)
    with pytest.raises(ft.FunctransError, match=r"logm\(a \+ 0j\)"):
        ft.vjp(ours.logm, a)
    with pytest.warns(UserWarning, match="singular"):
        assert np.isnan(ft.jvp(ours.logm, (np.diag([1.0, 0.0]),), (np.eye(2),))[1]).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_eigvals_and_pinvh(dtype):
    def f(a):
        return np.sum(np.exp(ours.eigvals(a))), ours.pinvh(a), ours.pinvh(a, lower=False)

    check_first(f, matrix(3, dtype))
