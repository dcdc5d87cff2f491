import warnings

import numpy as np
import pytest

import functrans as ft
from tests.laws import assert_close, check_function, normal

HAS_MATVEC = pytest.mark.skipif(not hasattr(np, "matvec"), reason="NumPy 2.2 added it")

CASES = {
    "dot of vectors": (np.dot, (3,), (3,)),
    "dot of stacks": (np.dot, (2, 2, 3), (4, 3, 2)),
    "dot with a scalar": (np.dot, (2, 3), ()),
    "dot over nothing": (np.dot, (2, 0), (0, 3)),
    "vdot": (np.vdot, (2, 3), (3, 2)),
    "inner": (np.inner, (2, 3), (2, 2, 3)),
    "outer": (np.outer, (2, 2), (3,)),
    "linalg.outer": (np.linalg.outer, (2,), (3,)),
    "tensordot": (np.tensordot, (2, 3, 4), (3, 4)),
    "tensordot of pairs": (
        lambda a, b: np.linalg.tensordot(a, b, axes=([-1, 0], [0, 2])),
        (2, 3, 4),
        (4, 1, 2),
    ),
    "tensordot of none": (lambda a, b: np.tensordot(a, b, 0), (2,), (3, 1)),
    "kron": (np.kron, (2, 3), (2, 1, 2)),
    "kron of scalars": (np.kron, (), ()),
    "cross": (lambda a, b: np.cross(a, b, axisa=0, axisc=1), (3, 2), (4, 1, 3)),
    "linalg.cross": (lambda a, b: np.linalg.cross(a, b, axis=0), (3, 2), (3, 1)),
    "matmul axes": (lambda a, b: np.matmul(a, b, axes=[(2, 0), (0, 1), (1, 0)]), (3, 5, 2), (3, 4, 1)),
    "matmul axes of a vector": (lambda a, b: np.matmul(a, b, axes=[0, (2, 0), 0]), (3,), (2, 4, 3)),
    "vecdot": (np.vecdot, (2, 1, 3), (4, 3)),
    "vecdot keepdims": (lambda a, b: np.vecdot(a, b, axis=0, keepdims=True), (3, 2), (3, 4, 1)),
    "vecdot axes": (lambda a, b: np.vecdot(a, b, axes=[0, (1,)]), (3, 2), (2, 3)),
    "linalg.vecdot": (lambda a, b: np.linalg.vecdot(a, b, axis=-2), (3, 2), (4, 3, 2)),
    "matvec": (lambda a, b: np.matvec(a, b), (2, 1, 4, 3), (2, 3)),
    "matvec axes": (lambda a, b: np.matvec(a, b, axes=[(2, 0), 0, 0]), (3, 2, 4), (3, 2)),
    "vecmat": (lambda a, b: np.vecmat(a, b), (3,), (2, 3, 4)),
    "multi_dot": (lambda *xs: np.linalg.multi_dot(xs), (2,), (2, 3), (3, 4), (4, 2)),
    "multi_dot to a scalar": (lambda *xs: np.linalg.multi_dot(xs), (2,), (2, 3), (3,)),
}
NAMES = [pytest.param(name, marks=[HAS_MATVEC] * ("mat" in name)) for name in CASES]


@pytest.mark.parametrize("name", NAMES)
def test_laws(name):
    f, *shapes = CASES[name]
    check_function(f, *[normal(*shape, seed=i, dtype=complex) for i, shape in enumerate(shapes)])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtypes", ["ff", "fd", "bB", "dF"])
def test_dtypes_are_numpys(name, dtypes):
    f, *shapes = CASES[name]
    args = [np.abs(3 * normal(*shape)).astype(dtypes[i % 2]) for i, shape in enumerate(shapes)]
    assert_close(ft.jit(f, backend="numpy")(*args), f(*args), 1e-6)


@pytest.mark.parametrize("f", [np.dot, np.inner, np.outer, np.kron])
def test_a_python_number_is_not_weak(f):
    x = normal(3, dtype=np.float32)
    assert_close(ft.jit(f)(x, 2.0), f(x, 2.0))


@pytest.mark.parametrize("lengths", [(2, 2), (2, 3), (3, 2)])
def test_cross_in_the_plane_follows_numpy(lengths):
    a, b = normal(4, lengths[0]), normal(lengths[1])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        try:
            np.cross(a, b)
        except ValueError:
            with pytest.raises(ValueError):
                ft.jit(np.cross)(a, b)
        else:
            check_function(np.cross, a, b)


def test_out():
    def f(a, b):
        first, second = np.zeros_like(a @ b), np.zeros_like(a[:, 0])
        assert np.dot(a, b, first) is first
        np.vecdot(a, a, out=second)
        return first, second

    check_function(f, normal(2, 3), normal(3, 2))


def test_multi_dot_never_makes_a_large_matrix():
    program = ft.trace(lambda u, v: np.linalg.multi_dot([u, v, u, v, u]))(normal(50, 1), normal(1, 50))
    assert "50,50" not in str(program)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: np.dot(a, a),
        lambda a: np.vdot(a, a[0]),
        lambda a: np.vecdot(a, a[:, :1]),
        lambda a: np.vecdot(a, a[0, 0]),
        lambda a: np.vecdot(a, a, axes=[0, (0, 1)]),
        lambda a: np.tensordot(a, a, ([0, 1], [0])),
        lambda a: np.cross(a, a),
        lambda a: np.linalg.cross(a, a, axis=0),
        lambda a: np.linalg.outer(a, a),
        lambda a: np.linalg.multi_dot([a]),
        lambda a: np.linalg.multi_dot([a, a[0], a]),
    ],
)
def test_shapes_that_do_not_fit_are_refused(f):
    with pytest.raises(ft.FunctransError, match="test_products"):
        ft.vjp(f, normal(2, 4))
