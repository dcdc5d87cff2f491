import numpy as np
import pytest

import functrans as ft
from tests.laws import (
    REAL_DTYPES,
    agrees,
    assert_close,
    assert_gradient,
    check_function,
    has_no_guard,
    normal,
    sample,
)

INDICES = [
    [2, 0, 2, -1],
    (slice(None), [1, 1, 0, 1]),
    ([[0], [0], [1]], [3, 3, 0, 1]),
    np.array([True, False, True]),
    slice(1, None),
    [],
]


def updated(ufunc, x, index, *operand):
    x = x.copy()
    ufunc.at(x, index, *operand)
    return x


@pytest.mark.parametrize("ufunc", [np.add, np.subtract, np.multiply, np.divide, np.maximum, np.logaddexp])
def test_laws(ufunc):
    check_function(lambda x, y: [updated(ufunc, x, i, y) for i in INDICES], normal(3, 4), 2 + normal(4) / 3)


def test_unary_ufuncs_apply_once_for_each_repeat():
    check_function(lambda x: [updated(np.sin, x, i) for i in INDICES], normal(3, 4))


@pytest.mark.parametrize("dtype", REAL_DTYPES)
@pytest.mark.parametrize(
    "ufunc", [np.add, np.subtract, np.minimum, np.logical_or, np.bitwise_xor, np.greater]
)
def test_dtypes(ufunc, dtype):
    x, index = sample(3, dtype=dtype), np.array([2, 0, 2, 2])
    for y in (sample(4, dtype=dtype), np.array(1.5), np.array(2)):
        agrees(lambda x, i, y: updated(ufunc, x, i, y), x, index, y)


def test_traced_indices_need_no_guard():
    def f(index, y):
        return updated(np.maximum, np.zeros_like(y, shape=3), index, y)

    indices, y = np.array([[0, 0, 1, 2], [2, 2, 2, 1]]), normal(2, 4)
    assert_close(ft.vmap(f)(indices, y), np.stack([*map(f, indices, y)]))
    assert has_no_guard(f, indices[0], y[0])


def test_ties_share_equally_with_the_entry_itself():
    assert_gradient(
        lambda x: updated(np.maximum, x[:1], [0, 0, 0], x[1:])[0], [2, 2, 1, 2], np.array([1, 1, 0, 1]) / 3
    )


def test_it_writes_through_a_view():
    def f(x):
        np.multiply.at(x[::-2], [0, 0], 3)
        return np.sum(x)

    assert_gradient(f, [1, 1, 1], [1, 1, 9])


def test_a_plain_destination_is_refused():
    with pytest.raises(ft.FunctransError, match="plain NumPy array"):
        ft.grad(lambda x: np.add.at(np.zeros(2), [0], x))(1.0)
