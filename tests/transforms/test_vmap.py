import numpy as np
import pandas as pd
import pytest

import functrans as ft
from tests.laws import assert_close, normal, refuses

A, X = normal(4, 3), normal(3)


def test_axes_in_and_out():
    def f(p, scale, label):
        return {"product": p["a"] * p["x"] * scale, "shared": p["x"], "label": label}

    mapped = ft.vmap(f, ({"x": None, "a": -1}, None), {"label": None, "shared": None, "product": 1})
    result = mapped({"a": A.T, "x": X}, 2, label="text")
    assert result.pop("label") == "text"
    assert_close(result, {"product": (2 * A * X).T, "shared": X})


def test_nested_maps_and_constant_results():
    assert_close(ft.vmap(lambda a: ft.vmap(lambda b: (a * b, a, 1))(X))(X)[0], np.outer(X, X))
    assert_close(ft.vmap(lambda a: (1, X))(A), (np.ones(4, int), np.tile(X, (4, 1))))


def test_an_empty_batch():
    assert_close(ft.vmap(ft.grad(lambda a: np.max(a.reshape(-1)[1:] * 2)))(A[:0]), A[:0])


def test_the_entries_of_a_vector_are_scalars():
    def f(entry):
        total = entry
        total += 1
        return entry * total

    assert_close(ft.vmap(f)(X), X * (X + 1))


def test_a_batched_index_reads_and_writes_a_shared_array():
    def f(x, i):
        x[i] = 2 * x[i - 1]
        return x

    indices = np.array([0, 2, -1])
    assert_close(ft.vmap(f, (None, 0))(X, indices), np.stack([f(X.copy(), i) for i in indices]))


@pytest.mark.parametrize(
    ("call", "builtin", "message"),
    [
        (lambda: ft.vmap(lambda a, x: a)(A, X), ValueError, "a has 4, x has 3"),
        (lambda: ft.vmap(np.sin)(1.0), ValueError, "cannot map over axis 0"),
        (lambda: ft.vmap(np.sin)("text"), TypeError, "a str"),
        (lambda: ft.vmap(np.sin, None)(X), ValueError, "at least one"),
        (lambda: ft.vmap(np.sin, (0, 0))(X), ValueError, "in_axes"),
        (lambda: ft.vmap(np.sin, "rows"), TypeError, "in_axes must be"),
        (lambda: ft.vmap(np.sin, 0, None)(X), ValueError, "differs across the batch"),
        (lambda: ft.vmap(np.sin, 0, 1)(X), ValueError, "out_axes=1"),
        (lambda: ft.vmap(lambda x: x if x > 0 else -x)(X), TypeError, "np.where or cond"),
        (lambda: ft.vmap(lambda a: a[a > 0])(A), TypeError, "boolean mask"),
        (lambda: ft.vmap(lambda a, i: a[i])(A, np.arange(4)), IndexError, "out of bounds"),
    ],
)
def test_bad_input(call, builtin, message):
    with refuses(builtin, message):
        call()


def test_a_table_is_refused_with_its_conversion():
    with refuses(TypeError, "DataFrame.\nConvert it with np.asarray"):
        ft.vmap(np.sum)(pd.DataFrame(A))
