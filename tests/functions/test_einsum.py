import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import functrans as ft
from tests.laws import assert_close, check_function, normal


def operands(*shapes, dtype=float):
    return [normal(*shape, seed=i, dtype=dtype) for i, shape in enumerate(shapes)]


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ij,jk", [(2, 3), (3, 4)]),
        ("aB", [(2, 3)]),
        ("ii", [(3, 3)]),
        ("ijii->ji", [(2, 3, 2, 2)]),
        ("ii, ij -> j", [(3, 3), (3, 2)]),
        ("...i,...i", [(2, 1, 3), (4, 3)]),
        ("i...j,j...->...i", [(2, 4, 3), (3, 2, 1)]),
        ("ij,ij->i", [(2, 1), (1, 3)]),
        (",ij->j", [(), (2, 3)]),
        ("i,i,i->i", [(3,), (3,), (3,)]),
        ("ab,cd,bc,de->ea", [(2, 3), (2, 3), (3, 2), (3, 2)]),
        ("ij,jk", [(2, 0), (0, 3)]),
    ],
)
def test_laws(subscripts, shapes):
    check_function(lambda *xs: np.einsum(subscripts, *xs), *operands(*shapes, dtype=complex))


@st.composite
def problems(draw):
    sizes = draw(st.lists(st.integers(0, 3), min_size=4, max_size=4))
    arguments, used = [], set()
    for i in range(draw(st.integers(1, 6))):
        labels = draw(st.lists(st.integers(0, 3), max_size=3))
        ones = draw(st.sets(st.integers(0, 3), max_size=1))
        shape = [1 if label in ones else sizes[label] for label in labels]
        used |= set(labels)
        if draw(st.booleans()):
            at = draw(st.integers(0, len(labels)))
            labels.insert(at, ...)
            shape[at:at] = draw(st.sampled_from([(), (1,), (2,), (3, 1)]))
        arguments += [normal(*shape, seed=i), labels]
    output = draw(st.permutations(sorted(used)))[: draw(st.integers(0, 4))]
    return arguments + [[..., *output]] * draw(st.booleans())


@given(problems())
@settings(max_examples=150, deadline=None)
def test_any_sublists_equal_numpy(arguments):
    def f(*arrays):
        filled = list(arguments)
        filled[: 2 * len(arrays) : 2] = arrays
        return np.einsum(*filled)

    arrays = tuple(arguments[:-1:2])
    value, slope = ft.jvp(f, arrays, arrays)
    assert_close(value, f(*arrays))
    assert_close(slope, len(arrays) * f(*arrays))  # Euler's theorem for a homogeneous function


@pytest.mark.parametrize(
    "optimize",
    [True, "greedy", "optimal", ("greedy", 1), ["einsum_path", (1, 2), (0, 1)], ["einsum_path", (0, 1, 2)]],
)
def test_optimize(optimize):
    args = operands((2, 3), (3, 4), (4,))
    f = ft.jit(lambda *xs: np.einsum("ij,jk,k", *xs, optimize=optimize), backend="numpy")
    assert_close(f(*args), args[0] @ args[1] @ args[2])


@pytest.mark.parametrize("pairs", [1, 4])
def test_the_order_avoids_large_intermediates(pairs):
    def f(u):
        return np.einsum(*[item for i in [*range(pairs + 1), *range(pairs)] for item in (u, [i])], [pairs])

    assert "50,50" not in str(ft.trace(f)(normal(50)))


def test_a_result_without_sums_is_a_view():
    def f(a, v):
        a = a * a
        np.einsum("iji->ij", a)[...] += v
        np.einsum("ijk->kij", a)[0] *= 2
        return a, np.einsum("iji->ji", a).reshape(-1)

    check_function(f, *operands((2, 3, 2), (3,)))


def test_dtype_and_out():
    def f(a):
        out = np.zeros_like(a[0], float)
        assert np.einsum("ij,ij->j", a, a, out=out) is out
        small = (10 * a).astype(np.int8)
        return (
            out,
            np.einsum("ij->i", a, dtype=complex),
            np.einsum("ij->", small),
            np.einsum("ij,ik", a > 0, a > 1),
        )

    a = normal(2, 3, dtype=np.float32)
    assert_close(ft.jit(f)(a), f(a))
    with pytest.raises(ft.FunctransError, match="safe"):
        ft.jit(lambda a: np.einsum("ij->i", a, dtype=np.float16))(a)


def test_einsum_path():
    def f(*xs):
        return xs[0].sum(), np.einsum_path("ij,jk,k", *xs)

    args = operands((5, 3), (3, 4), (4,))
    assert ft.grad(f, has_aux=True)(*args)[1] == f(*args)[1]


@pytest.mark.parametrize(
    "subscripts", ["i", "ijk", "ii", "ij,j", "ij->k", "ij->ii", "i1", "...j->j", "......", "i.j"]
)
def test_bad_subscripts_are_refused(subscripts):
    with pytest.raises(ValueError):
        np.einsum(subscripts, normal(2, 3))
    with pytest.raises(ft.FunctransError, match="test_einsum"):
        ft.vjp(lambda a: np.einsum(subscripts, a), normal(2, 3))
