"""Every kind of index reads and writes what it does in NumPy, at the cost of the entries that it picks."""

import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import functrans as ft
from functrans._src.array import indexing as _indexing
from tests.laws import assert_close, check_derivatives, normal, refuses

X = normal(3, 3, 3)
entries = st.integers(-3, 2)
masks = st.lists(st.booleans(), min_size=3, max_size=3).map(np.array)
items = st.one_of(
    st.slices(3),
    st.lists(entries, min_size=2, max_size=2),
    entries,
    st.lists(entries, min_size=1, max_size=2).map(lambda rows: np.array(rows, np.int8)[:, None]),
    masks,
    st.tuples(masks, masks).map(lambda pair: np.outer(*pair)),
    st.sampled_from([None, ..., True, False, [], np.int64(1), np.array(2)]),
)


def both_ways(x, index):
    picked = x[index] * 1
    x[index] = x[index] * np.arange(np.size(picked)).reshape(np.shape(picked))
    return picked, x


@pytest.mark.parametrize("threshold", [_indexing._MANY_UNPICKED, -(10**9)])
@settings(max_examples=120)
@given(st.lists(items, max_size=4).map(tuple))
def test_any_index_equals_numpy(threshold, index):
    try:
        expected = both_ways(X.copy(), index)
    except IndexError:
        with refuses(IndexError, "test_indexing.py"):
            ft.vjp(lambda x: x[index], X)
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_indexing, "_MANY_UNPICKED", threshold)
        check_derivatives(lambda x: both_ways(x, index), X, second=False)
        # Here the integers, arrays and masks of the index are traced too.
        assert_close(ft.trace(both_ways)(X, index)(X, index), expected)


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (3, "out of bounds"),
        ([0, -4], "out of bounds"),
        (1.0, "only integers"),
        (X[0, 0], "integer or boolean"),
    ],
)
def test_bad_indices(index, message):
    with refuses(IndexError, message):
        ft.vjp(lambda x: x[index], X)


def test_bad_destinations():
    with refuses(ValueError, "read-only"):
        ft.vjp(lambda x: np.broadcast_to(x, (2, 3, 3, 3)).fill(0), X)
    with refuses(ValueError, "broadcast"):
        ft.vjp(lambda x: x.__setitem__(0, np.ones(2)), X)


def recurrence(y, i):
    y[i, 0] += y[i - 1, 0] * y[i + 1][1]


def rows(y, i):
    y[i] = np.sin(y[i - 1])


def transposed(y, i):
    y.T[1, i] = y.T[0][i - 1] * y.reshape(-1)[i] + np.sum(y.T[[0, 1], [i, i]]) + np.trace(y)


def index_arrays(y, i):
    y[1:][[i, i + 1], 1:] = y[[i - 1, i], :-1] ** 2
    np.add.at(y, [i, i], y[i + 2])


TRANSFORMS = {
    "grad": ft.grad,
    "jvp": lambda f: lambda x: ft.jvp(f, (x,), (x,)),
    "hvp": lambda f: lambda x: ft.hvp(f)(x, x),
    "grad of vmap": lambda f: ft.grad(lambda x: np.sum(ft.vmap(f)(x.reshape(2, -1, 4)))),
    "jit of grad": lambda f: ft.jit(ft.grad(f), backend="numpy"),
    "grad of jit": lambda f: ft.grad(ft.jit(f, backend="numpy")),
    "recompute": lambda f: ft.grad(ft.recompute_grad(f)),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("step", [recurrence, rows, transposed, index_arrays])
def test_more_steps_of_a_loop_make_no_more_large_arrays(step, transform):
    x = np.full((20_000, 4), 0.1)

    def count(steps):
        def f(x):
            y = x.copy()
            for i in range(1, steps):
                step(y, i)
            return np.sum(y * y)

        transformed = TRANSFORMS[transform](f)
        transformed(x)
        return large_allocations(x.nbytes // 2, transformed, x)

    assert count(9) == count(4)


def large_allocations(size, f, *args):
    """Between how many pairs of function calls or returns the memory in use rises by `size`."""
    count = before = 0

    def look(*event):
        nonlocal count, before
        now, peak = tracemalloc.get_traced_memory()
        count, before = count + (peak - before >= size), now
        tracemalloc.reset_peak()

    profiler = sys.getprofile()
    tracemalloc.start()
    sys.setprofile(look)
    try:
        f(*args)
    finally:
        sys.setprofile(profiler)
        tracemalloc.stop()
    return count
