import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import functrans as ft
from tests.laws import bumped, cases, check_aliasing, check_call, check_function, check_refusal, normal


@cases(
    lambda v: [sliding_window_view(v, size) for size in (0, 1, 2, 5, 6)],
    lambda T: (sliding_window_view(T, (1, 2, 3)), sliding_window_view(T, (2, 2, 2), (-1, 0, -1))),
)
def test_calls(f):
    check_call(f)


@pytest.mark.parametrize("size", [3, 20])
def test_every_law(size):
    check_function(lambda x: sliding_window_view(x, size, 0), normal(24, 2))


def test_it_is_a_view():
    check_aliasing(lambda A: sliding_window_view(A, 2, 0))


def test_the_program_does_not_grow_with_the_window():
    def length(size):
        return len(
            ft.trace(ft.grad(lambda x: np.sum(sliding_window_view(x, size) ** 2)))(np.ones(400)).equations
        )

    assert length(20) == length(200)


@cases(
    lambda v: bumped(sliding_window_view(v, 2)),
    lambda v: sliding_window_view(v, 7),
    lambda v: sliding_window_view(v, -1),
    lambda A: sliding_window_view(A, 2),
)
def test_refusals(f):
    check_refusal(f)


def test_writeable_is_refused_by_name():
    with pytest.raises(ft.FunctransError, match="writeable"):
        ft.grad(lambda v: sliding_window_view(v, 2, writeable=True).sum())(np.ones(3))
