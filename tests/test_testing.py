import numpy as np
import pytest

import functrans as ft
from tests.laws import normal


def bent(x, error):
    """sin(x), with a slope that is too large by the fraction `error`."""
    return np.sin(x) + error * (np.sin(x) - ft.stop_gradient(np.sin(x)))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.complex64, np.complex128])
def test_right_derivatives_pass(dtype):
    x = normal(3, 4, dtype=dtype) / 2
    assert ft.check_grads(lambda x: np.sum(np.exp(x) * np.conj(x), axis=0), (x,)) is None


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (np.log, 1e-6),
        (np.sin, 1e4),
        (np.exp, 40.0),
        (lambda x: x**3, 0.0),
        (lambda x: 1e8 + x * x, 2),
        (np.sum, np.ones(0)),
    ],
)
def test_awkward_scales_pass(f, x):
    assert ft.check_grads(f, (x,)) is None


def test_trees_integer_results_and_writes_to_arguments():
    def f(params, scale):
        params["w"][0] *= scale
        return {"y": np.tanh(params["w"]) * params["b"][0], "count": np.sum(params["w"] > 0), "none": None}

    w = normal(3)
    ft.check_grads(f, ({"w": w, "b": (2.0,)}, 3), order=3)
    np.testing.assert_array_equal(w, normal(3))


@pytest.mark.parametrize("mode", ["fwd", "rev"])
@pytest.mark.parametrize(
    ("dtype", "error"),
    [(np.float64, 1e-4), (np.complex128, 1e-4), (np.float32, 0.05), (np.float32, -1), (np.float16, -1)],
)
def test_a_wrong_slope_is_found(mode, dtype, error):
    with pytest.raises(AssertionError, match="order 1") as caught:
        ft.check_grads(lambda x: bent(x, error), (normal(1, dtype=dtype) / 4,), modes=(mode,))
    assert isinstance(caught.value, ft.FunctransError)


def test_a_wrong_curvature_is_found_only_at_second_order():
    def f(x):
        return x * x + (x - ft.stop_gradient(x)) ** 2

    ft.check_grads(f, (1.5,), order=1)
    with pytest.raises(AssertionError, match=r"`f` is wrong at order 2, in forward over forward"):
        ft.check_grads(f, (1.5,))


def test_a_nan_derivative_fails():
    with np.errstate(all="ignore"), pytest.raises(AssertionError, match="nan"):
        ft.check_grads(np.sqrt, (-1.0,))


def test_it_is_repeatable_and_leaves_the_global_generator_alone():
    state, messages = np.random.get_state()[1].copy(), set()
    for _ in range(2):
        with pytest.raises(AssertionError) as caught:
            ft.check_grads(lambda x: bent(x, 1), (normal(4),))
        messages.add(str(caught.value))
    assert len(messages) == 1
    np.testing.assert_array_equal(np.random.get_state()[1], state)


@pytest.mark.parametrize(
    ("f", "args", "options"),
    [
        (np.sin, np.ones(2), {}),
        (np.sin, (1.0,), {"order": 0}),
        (np.sin, (1.0,), {"modes": ()}),
        (np.sin, (1.0,), {"modes": ("up",)}),
        (np.sin, ("one",), {}),
        (lambda x: x > 0, (1.0,), {}),
    ],
)
def test_bad_input_is_refused(f, args, options):
    with pytest.raises(ft.FunctransError) as caught:
        ft.check_grads(f, args, **options)
    assert not isinstance(caught.value, AssertionError)
