"""Constants count with the values that they had when they were used."""

import numpy as np
import pytest

import functrans as ft
from functrans._src.core.constants import COPIED_BYTES
from tests.laws import assert_close, check_function, normal, refuses

MODES = {
    "grad": ft.grad,
    "jvp": ft.jacfwd,
    "vjp": lambda f: lambda x: ft.vjp(f, x)[1](1.0)[0],
    "jit": lambda f: ft.jit(ft.grad(f)),
    "recompute": lambda f: ft.grad(ft.recompute_grad(f)),
    "vmap": lambda f: lambda x: ft.vmap(ft.grad(f))(np.array([x]))[0],
}


def refilling(size, make=lambda size, x: np.empty(size)):
    def f(x):
        buffer, total = make(size, x), 0.0
        for value in (1, 2, 3):
            buffer[:] = value
            total = total + np.mean(x * buffer)
        buffer[0] = 100
        return total

    return f


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("size", [2, 2000])
def test_a_small_buffer_may_be_refilled(mode, size):
    assert MODES[mode](refilling(size))(1.0) == pytest.approx(6)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("make", [lambda n, x: np.empty(n), lambda n, x: np.zeros_like(x, shape=n)])
def test_a_large_buffer_that_is_refilled_is_right_or_refused(mode, make):
    try:
        assert MODES[mode](refilling(5000, make))(1.0) == pytest.approx(6)
    except ft.FunctransError as error:
        assert "changed in place" in str(error)


@pytest.mark.parametrize(("dtype", "step"), [(float, 1), (float, 2), (np.float32, 1)])
def test_one_changed_entry_beside_a_huge_one(dtype, step):
    def slope(size):
        def f(x):
            constant = np.ones(size * step, dtype)[::step]
            constant[0] = 1e30
            total = constant @ x
            constant[1] = 2
            return total

        return ft.grad(f)(np.ones(size, dtype))[1]

    assert slope(9000) == 1
    with refuses(ValueError, "changed in place after its use at .*test_constants.py"):
        slope(COPIED_BYTES // 4 + 1)


@pytest.mark.parametrize("mode", MODES)
def test_indices_and_masks_may_change_after_their_use(mode):
    def f(x):
        index, mask, entries = np.array([0, 0]), np.array([True, False]), x * np.array([1.0, 10])
        total = np.sum(entries[index]) + np.sum(np.where(mask, entries, 0))
        index[:], mask[:] = 1, True
        return total

    assert MODES[mode](f)(1.0) == 3


def test_lists_as_constants():
    check_function(lambda x: ([1, 2, 3] - x * (1.0, 0, 2)) @ [[1], [2], [3]] + x / range(1, 4), normal(3))


def test_arrays_with_other_arithmetic_are_refused():
    for constant, message in [(np.eye(2).view(np.matrix), "np.asarray"), (np.ma.ones(2), "filled")]:
        with refuses(TypeError, message):
            ft.vjp(lambda x, constant=constant: x * constant, np.ones(2))


def test_pandas_objects_as_constants():
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame({"t": [1.0, 2, 3], "n": [2, 0, 0]}, index=[7, 3, 5])

    def f(x, t, n, whole):
        return np.sum(t * x[n] + np.maximum(t, x) + x / t) + np.sum(x @ whole) + np.sum(x[n > 0])

    columns = table["t"], table["n"], table
    expected = ft.grad(f)(normal(3), *[column.to_numpy() for column in columns])
    assert_close(ft.grad(f)(normal(3), *columns), expected)
    assert_close(ft.jit(ft.grad(lambda x: f(x, *columns)))(normal(3)), expected)
