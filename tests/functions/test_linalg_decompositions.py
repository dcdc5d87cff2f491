import numpy as np
import pytest

import functrans as ft
from tests.laws import (
    KINDS,
    assert_all_close,
    assert_close,
    assert_right_or_nan,
    check_derivatives,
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

OF_A_SQUARE = {
    "eigh": lambda a: (la.eigh(a), la.eigh(a, "U")),
    "eigvalsh": lambda a: (la.eigvalsh(a), la.eigvalsh(a, UPLO="U")),
    "eig": la.eig,
    "eigvals": la.eigvals,
    "hermitian svd": lambda a: (la.svd(a, hermitian=True), la.svd(a, compute_uv=False, hermitian=True)),
    "hermitian pinv": lambda a: la.pinv(a, hermitian=True),
    "cond": lambda a: [np.real(la.cond(a, p)) for p in (None, -2, 1, -np.inf, "fro", "nuc")],
}
OF_ANY_MATRIX = {
    "svd": lambda a: la.svd(a, full_matrices=False),
    "svdvals": la.svdvals,
    "qr": lambda a: (la.qr(a), la.qr(a, "r"), la.qr(a, "complete")),
    "raw qr": lambda a: la.qr(a, "raw"),
    "pinv": la.pinv,
}
SHAPES = [(3, 3), (5, 3), (2, 4)]


@pytest.mark.parametrize("dtype", KINDS)
@pytest.mark.parametrize("name", OF_A_SQUARE)
def test_laws_with_numpys_own_signs_and_phases(name, dtype):
    check_function(OF_A_SQUARE[name], normal(2, 3, 3, dtype=dtype))


@pytest.mark.parametrize(("shape", "dtype"), [*[(shape, complex) for shape in SHAPES], ((2, 4, 3), float)])
@pytest.mark.parametrize("name", OF_ANY_MATRIX)
def test_laws_for_any_shape(name, shape, dtype):
    check_function(OF_ANY_MATRIX[name], normal(*shape, dtype=dtype))


@pytest.mark.parametrize("name", [*OF_A_SQUARE, *OF_ANY_MATRIX])
def test_dtypes(name):
    for dtype in (np.float32, np.complex64, np.int32):
        a = (4 * normal(3, 3, dtype=np.result_type(dtype, np.float32))).astype(dtype)
        check_types((OF_A_SQUARE | OF_ANY_MATRIX)[name], a)


def test_empty_matrices():
    check_types(lambda a: (la.eigh(a), la.eigvalsh(a), la.eig(a), la.eigvals(a)), np.zeros((0, 0)))
    check_types(lambda a: (la.svd(a), la.svdvals(a), la.qr(a), la.pinv(a)), np.zeros((3, 0)))


def test_eig_is_real_where_numpys_is():
    real, spinning = np.array([[1.0, 2], [3, 0]]), np.array([[0.5, 2], [-3, 0]])
    compiled = ft.jit(la.eig)
    for a in (real, spinning, real):
        assert_close(compiled(a), la.eig(a))
    for batch in (np.stack([real, real.T]), np.stack([real, spinning])):
        for f in (ft.vmap(la.eig), ft.vmap(compiled), ft.jit(ft.vmap(la.eig))):
            assert_close(f(batch), la.eig(batch))


def projector(v):
    return v[:, None] * v.conj()


@pytest.mark.parametrize("dtype", KINDS)
def test_the_null_vector_of_a_full_svd(dtype):
    check_function(lambda a: projector(la.svd(a).Vh[-1]), normal(3, 4, dtype=dtype))
    check_derivatives(lambda a: projector(la.svd(a).Vh[-1]), with_singular_values(5, 3, [2, 1], dtype))
    check_derivatives(lambda a: la.svd(a).U[:, :2], normal(5, 2, dtype=dtype))
    assert np.isnan(gradients(lambda a: la.svd(a).U[0, -1], normal(5, 2))).all()


def test_both_null_vectors_of_a_singular_square_matrix():
    def null_vectors(a):
        u, _, vh = la.svd(a)
        return projector(u[:, -1]), projector(vh[-1])

    check_derivatives(null_vectors, np.diag([3.0, 2, 0]))


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_singular_vectors_and_pinv_at_extreme_scales(scale):
    a, v = with_singular_values(4, 3, [3, 2, 0.1]), normal(4, 3)

    def polar(a):
        u, _, vh = la.svd(a, full_matrices=False)
        return (u @ vh)[0, 1]

    def truncated(a):
        return la.pinv(a, 0.1)

    assert_all_close([scale * g for g in gradients(polar, scale * a)], ft.grad(polar)(a))
    assert_close(scale * ft.jvp(truncated, (scale * a,), (scale * v,))[1], ft.jvp(truncated, (a,), (v,))[1])


def symmetric(a):
    return (a + a.T) / 2


def rotated(values):
    q = orthogonal(len(values))
    return (q * values) @ q.T


REPEATED = [np.eye(3), np.diag([1.0, 1, 3]), rotated([1, 1, 3]), np.diag([2.0, 0, 0]), rotated([2, 0, 0])]
# Sums of squares of the values, the same from the entries, and the same with a slope of 0 at the value 1.
SUMS = [
    (lambda a: np.sum(la.eigvalsh(symmetric(a)) ** 2), lambda a: np.sum(symmetric(a) ** 2)),
    (lambda a: np.sum(la.svdvals(a) ** 2), lambda a: np.sum(a**2)),
    (lambda a: np.sum(la.eigvals(a) ** 2).real, lambda a: np.sum(a * a.T)),
    (
        lambda a: np.sum((la.eigvalsh(symmetric(a)) - 1) ** 2),
        lambda a: np.sum((symmetric(a) - np.eye(3)) ** 2),
    ),
    (lambda a: np.sum((la.svdvals(a) ** 2 - 1) ** 2), lambda a: np.sum((a.T @ a - np.eye(3)) ** 2)),
    (lambda a: np.sum((la.eigvals(a) - 1) ** 2).real, lambda a: np.sum(a * a.T) - 2 * np.sum(a * np.eye(3))),
]


@pytest.mark.parametrize(("f", "direct"), SUMS)
def test_repeated_values_are_right_at_first_order_and_never_wrong_at_second(f, direct):
    for a in REPEATED:
        assert_all_close(gradients(f, a), ft.grad(direct)(a))
        assert_right_or_nan(hessians(f, a), ft.hessian(direct)(a), finite=False)
    for entry in (np.eye(9)[1], np.eye(9)[0]):
        v = entry.reshape(3, 3)
        along = [lambda a, g=g: ft.jvp(g, (a,), (v,))[1] for g in (f, direct)]  # noqa: B023
        want = ft.grad(along[1])(np.eye(3))
        assert_right_or_nan([ft.hvp(f)(np.eye(3), v), ft.grad(along[0])(np.eye(3))], want, finite=False)
        assert_right_or_nan([ft.jvp(along[0], (np.eye(3),), (v,))[1]], np.sum(want * v), finite=False)


def test_reverse_mode_ignores_unused_vectors():
    assert_close(ft.grad(lambda a: np.sum(la.eigh(a)[0] ** 2))(np.eye(2)), 2 * np.eye(2))
    assert_close(ft.grad(lambda a: np.sum(la.svd(a)[1]))(np.eye(2)), np.eye(2))


def by_eigh(a, shift):
    w, v = la.eigh(symmetric(a))
    return (v * (w - shift)) @ v.T


def by_eig(a, shift):
    w, v = la.eig(symmetric(a))
    return ((v * (w - shift)) @ la.inv(v)).real


def by_svd(a, shift):
    u, s, vh = la.svd(symmetric(a))
    return (u * (s**2 - shift)) @ u.T if shift else (u * s) @ vh


@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.parametrize("rebuild", [by_eigh, by_eig, by_svd])
def test_what_needs_the_vectors_of_a_repeated_value_is_right_or_nan(rebuild, shift):
    weights = np.array([[1.0, 2, 3], [4, 5, 6], [7, 8, 0]])
    power = 2 if rebuild is by_svd and shift else 1
    for a in REPEATED:
        want = ft.grad(lambda a: np.sum(weights * la.matrix_power(symmetric(a), power)))(a)
        assert_right_or_nan(gradients(lambda a: np.sum(weights * rebuild(a, shift)), a), want, finite=False)


def leading_pair(a):
    w, v = la.eig(a)
    return np.max(w.real), projector(v[:, np.argmax(w.real)]).real


@pytest.mark.parametrize(
    "f",
    [
        lambda a: (la.eigh(a)[0][-1], projector(la.eigh(a)[1][:, -1])),
        lambda a: (la.svd(a).S[0], la.svd(a).U[:, :1] * la.svd(a).Vh[0]),
        leading_pair,
    ],
)
def test_a_simple_value_beside_a_repeated_one_is_right_to_second_order(f):
    for a in REPEATED[1:]:
        check_derivatives(f, a)


def test_a_defective_value_is_nan_and_its_simple_neighbour_is_right():
    jordan, q = np.array([[1.0, 1, 2], [0, 1, 1], [0, 0, 3]]), orthogonal(3)
    for a in (jordan, q @ jordan @ q.T):
        check_derivatives(leading_pair, a)
        assert_right_or_nan(gradients(lambda a: np.sum(la.eigvals(a) ** 2).real, a), 2 * a.T, finite=False)


def test_a_badly_scaled_matrix_has_simple_values():
    scales = 1e6 ** np.arange(3)
    f = lambda a: leading_pair(a)[0]  # noqa: E731
    a = rotated([1, 2, 3])
    assert_all_close(gradients(lambda a: f(a * scales / scales[:, None]), a), ft.grad(f)(a))


@pytest.mark.parametrize("values", [la.eigvalsh, la.svdvals])
def test_a_masked_infinite_member_poisons_nothing(values):
    good = normal(2, 2)
    shifts = np.stack([np.zeros((2, 2)), np.diag([np.inf, 0])])
    with np.errstate(invalid="ignore"):
        try:
            values(good + shifts)
        except la.LinAlgError:  # NumPy's SVD refuses an infinity from 2.5 on, and then so must ours
            with pytest.raises(la.LinAlgError):
                ft.grad(lambda a: np.sum(values(a + shifts)[0] ** 3))(good)
            return
        got = gradients(lambda a: np.sum(values(a + shifts)[0] ** 3), good)
    assert_all_close(got, ft.grad(lambda a: np.sum(values(a) ** 3))(good))


def test_the_values_alone_cost_one_decomposition():
    def names(f):
        return [e.primitive.name for e in ft.trace(f)(normal(3, 3)).equations]

    f = lambda a: np.sum(la.eigvalsh(a) ** 2)  # noqa: E731
    assert "eigh" not in names(f)
    both = names(ft.value_and_grad(f))
    assert (both.count("eigh"), both.count("eigvalsh"), both.count("contract")) == (1, 0, 1)


def test_qr_of_dependent_columns():
    a = normal(4, 3)
    a[:, 1] = a[:, 0] / 3
    weights = normal(4, 3, seed=1)
    assert_right_or_nan(gradients(lambda a: np.sum(weights * np.matmul(*la.qr(a))), a), weights, finite=False)
    check_derivatives(lambda a: la.qr(a).Q[:, 0], a, second=False)
    check_derivatives(la.qr, with_singular_values(3, 3, [2, 1]))


@pytest.mark.parametrize("shape", [(5, 4), (4, 4), (4, 5)])
@pytest.mark.parametrize("values", [[3, 2, 2, 1], [2, 2, 0, 0], [3, 2, 0.1, 0.1]])
def test_truncation_is_differentiated_as_it_is(shape, values):
    def solutions(a, b):
        return la.pinv(a, rtol=0.2), la.lstsq(a, b, 0.2)[:3]

    a, b = with_singular_values(*shape, values, complex), normal(shape[0], 2, dtype=complex)
    check_derivatives(solutions, a, b)


def test_a_rank_that_stays_low():
    b = normal(5)
    check_function(
        lambda p, q: (la.pinv(p @ q, rtol=None), la.lstsq(p @ q, b)[:3]), normal(5, 2), normal(2, 4)
    )


def test_lstsq_is_like_numpys():
    check_function(la.lstsq, normal(5, 3), normal(5))
    for a, b in [((5, 3), (5, 2)), ((2, 3), (2,)), ((3, 0), (3,)), ((0, 2), (0,))]:
        check_types(la.lstsq, normal(*a, dtype=np.float32), normal(*b, dtype=np.complex64))


def test_under_vmap_a_member_without_residuals_has_nan():
    a, b = np.stack([normal(4, 2), np.ones((4, 2))]), normal(4)
    assert_close(ft.vmap(lambda a: la.lstsq(a, b)[1])(a), np.array([la.lstsq(a[0], b)[1], [np.nan]]))


def test_matrix_rank_and_singular_cond():
    a = np.stack([np.diag([3.0, 1, 0]), np.diag([1.0, -2, 1e-3]), np.zeros((3, 3))])
    options = [{}, {"tol": 0.1}, {"rtol": np.array([0.5, 1e-9, 0.1])}, {"hermitian": True}]
    check_types(lambda a: [la.matrix_rank(a, **o) * a[0, 0, 0] for o in options], a)
    check_types(lambda a: [la.cond(a, p) for p in (None, -2, 1, "fro")], a)
    assert_close(ft.grad(lambda x: la.matrix_rank(x) * x[0])(np.ones(2)), np.array([1.0, 0]))


@pytest.mark.parametrize(
    "f",
    [
        lambda a: la.eigh(a, "X"),
        lambda a: la.eig(a[:1]),
        lambda a: la.svd(a[0]),
        lambda a: la.qr(a, "thin"),
        lambda a: la.qr(a, "economic"),
        lambda a: la.pinv(a, 0.1, rtol=0.1),
        lambda a: la.lstsq(a, np.ones(3)),
        lambda a: la.matrix_rank(a, 0.1, rtol=0.1),
    ],
)
def test_bad_arguments_raise(f):
    with pytest.raises(ft.FunctransError):
        ft.jvp(f, (np.eye(2),), (np.eye(2),))
