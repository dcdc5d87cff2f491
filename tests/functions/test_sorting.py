import numpy as np
import pytest

import functrans as ft
from tests.laws import DTYPES, agrees, assert_close, assert_gradient, check_function, normal, sample


def sorts(x):
    return [
        np.sort(x),
        np.sort(x, 0, "stable"),
        np.sort(x, None),
        np.sort_complex(x),
        np.partition(x, [1, -1], 0),
    ]


def in_place(x):
    x[0].sort()
    x[1:].partition(1, axis=0)
    return x


@pytest.mark.parametrize("dtype", DTYPES)
def test_values(dtype):
    x = sample(4, 5, dtype=dtype)
    agrees(lambda x: [sorts(x), np.sort(x[:0]), in_place(x)], x)
    agrees(
        lambda x: [x.argsort(), np.argsort(x, 0, stable=True), np.argsort(x[0, 0]), x.argpartition(2, None)],
        x,
    )
    agrees(
        lambda x: [x.argmax(), np.argmin(x, 0), np.argmax(x, keepdims=True), x.argmin(-1, keepdims=True)], x
    )
    agrees(lambda x: [np.lexsort(x), np.lexsort((x, x[::-1]), 0), np.lexsort(x[0])], x)
    agrees(
        lambda x: [np.searchsorted(np.sort(x[0]), x), x[0].searchsorted(x[1, 1], "right", x[0].argsort())], x
    )
    agrees(lambda x: [np.digitize(x, np.sort(x[0])[::s], r) for s in (1, -1) for r in (False, True)], x)


def test_laws():
    check_function(lambda x: [sorts(x), in_place(x.copy())], normal(4, 5))
    check_function(
        lambda x, y: [np.searchsorted(np.sort(x), y), np.lexsort((x, x > 0)), x], normal(5), normal(2, 3)
    )


def test_a_long_partition_sends_each_derivative_with_its_entry():
    x = normal(700)
    y, dy = ft.jvp(lambda x: np.partition(x, 300), (x,), (2 * x,))
    assert_close([y, dy], [np.partition(x, 300), 2 * y])


@pytest.mark.parametrize("length", [6, 600])
def test_ties_keep_their_order(length):
    x = np.arange(length) % 2
    assert_gradient(lambda x: np.sort(x) @ np.arange(length), x, np.arange(length) // 2 + x * length // 2)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sort(x, 1),
        lambda x: np.sort(x, kind="bogus"),
        lambda x: np.sort(x, order="field"),
        lambda x: np.partition(x, 5),
        lambda x: np.argmax(x[:0]),
        lambda x: np.searchsorted(x, x, "middle"),
        lambda x: np.digitize(x, x[[0, 1, 0]]),
        lambda x: np.lexsort((x, x[1:])),
    ],
)
def test_refusals(f):
    agrees(f, normal(5))
