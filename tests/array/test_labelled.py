"""Traced arrays beside the arrays of other libraries."""

import numpy as np
import pandas as pd
import pytest

import functrans as ft
from tests.laws import assert_close, normal, refuses

TABLE = pd.DataFrame(normal(5, 2), list("abcde"), ["x", "y"])


def test_a_regression_on_columns_skips_what_is_missing():
    table = TABLE.copy()
    table.loc["c", "y"] = np.nan
    x, y = table.dropna().to_numpy().T
    loss = ft.grad(lambda w: np.mean((table.y - w * table.x) ** 2))
    for gradient in loss, ft.jit(loss):
        assert_close(gradient(0.5), -2 * np.mean(x * (y - 0.5 * x)))


@pytest.mark.parametrize(
    "use",
    [
        lambda a: np.clip(a, a_max=0.5, a_min=-0.2),
        lambda a: a.clip(lower=0.1).round(1),
        lambda a: (a.__iadd__(1), a)[1],
        lambda a: a * ("b" in a),
    ],
)
def test_methods_keep_their_meaning(use):
    assert_close(ft.jit(lambda w: use(w * TABLE.x).sum())(2.0), use(2.0 * TABLE.x).sum())


def test_columns_in_another_order_are_refused():
    with refuses(TypeError, "to_numpy"):
        ft.grad(lambda w: np.sum(TABLE.y.sort_values() - w * TABLE.x))(0.5)


def test_a_compiled_function_returns_a_table_and_a_derivative_an_array():
    pd.testing.assert_frame_equal(ft.jit(lambda w: TABLE * w)(np.ones(2)), TABLE)
    assert_close(ft.jacrev(lambda w: (TABLE * w)["y"])(2.0), TABLE.y.to_numpy())


class Degrees(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return NotImplemented


class Quantity:
    __array_ufunc__ = Degrees.__array_ufunc__

    def __array__(self, dtype=None, copy=None):
        return np.ones(2)


class Tensor:
    def __dlpack__(self):
        pass


@pytest.mark.parametrize(
    "call",
    [
        lambda: ft.jit(np.sin)(np.ones(2).view(Degrees)),
        lambda: ft.jit(lambda x: x * np.ones(2).view(Degrees))(1.0),
        lambda: ft.jit(lambda x: x * Quantity())(1.0),
        lambda: ft.jit(lambda x: 0)(Tensor()),
    ],
)
def test_a_type_with_arithmetic_of_its_own_is_refused(call):
    with refuses(TypeError, "np.asarray"):
        call()


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_subclass_that_only_stores_differently_is_an_array(tmp_path):
    stored = np.memmap(tmp_path / "file", float, "w+", shape=2)
    assert_close(ft.jit(lambda x: x + stored)(stored), np.zeros(2))


@pytest.mark.parametrize("wrap", [lambda f: f, ft.traceable], ids=["plain", "traceable"])
@pytest.mark.parametrize("table", [TABLE, TABLE.iloc[0]], ids=["frame", "series"])
def test_a_table_times_a_vector_names_the_fix_that_works(table, wrap):
    with pytest.raises(ft.ConcretizationError, match=r"table\.to_numpy\(\) @ x"):
        ft.grad(wrap(lambda w: np.sum(table @ w)))(np.ones(2))
