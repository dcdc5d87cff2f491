import numpy as np
import pytest

import functrans as ft
from tests.laws import DTYPES, agrees, assert_close, assert_gradient, sample

WILD = np.array([1, 1 + 1e-6, 1.1, 0, np.nan, np.inf, -np.inf])


@pytest.mark.parametrize("equal_nan", [False, True])
def test_isclose_on_every_pair_does_not_warn(equal_nan):
    def f(x):
        return [np.isclose(x[:, None], x, equal_nan=equal_nan), np.isclose(x, np.inf), np.isclose(1, x, 0.2)]

    assert_close(ft.jit(f)(WILD), f(WILD))


@pytest.mark.parametrize("dtype", DTYPES)
def test_values(dtype):
    x, y = sample(4, dtype=dtype), sample(4, dtype=dtype, seed=1)
    agrees(
        lambda x, y: [np.isclose(x, y, atol=1), np.isclose(x, 1), np.allclose(x, y), np.allclose(x, x)], x, y
    )
    agrees(lambda x, y: [np.array_equal(x, z) for z in (x, y, x[:2], None)], x, y)
    agrees(lambda x, y: [np.array_equiv(x, z) for z in (x[None], y, x[:2])], x, y)
    agrees(np.isposinf, x)


def test_nan_and_infinities():
    agrees(lambda x: [np.isposinf(x), np.isneginf(x), np.array_equal(x, x), np.array_equal(x, x, True)], WILD)


def test_they_decide_a_python_if():
    assert_gradient(lambda x: x[0] if np.allclose(x, 1) else x[1], [1, 1], [1, 0])
