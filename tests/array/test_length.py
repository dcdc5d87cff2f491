"""Code that tells a number from an array by its length takes the same branch when traced."""

import numpy as np
import pytest

import functrans as ft


@pytest.mark.parametrize("x", [1.0, np.float64(1), np.ones(()), np.ones(1)])
def test_only_an_array_has_a_length(x):
    def f(x):
        return np.sum(x * (2 if hasattr(x, "__len__") else 3))

    assert ft.grad(f)(x) == ft.jit(ft.grad(f))(x) == ft.jit(f)(x) == f(x)


def test_the_length_of_a_number_is_a_type_error():
    with pytest.raises(TypeError, match="no length"):
        ft.grad(len)(1.0)
