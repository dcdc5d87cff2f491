import numpy as np
import pytest

from examples import loss_scaling as recipe
from tests.laws import assert_close, assert_compiles

START = np.zeros(8, np.float32)


@pytest.fixture
def batch():
    return recipe.draw(np.random.default_rng(0))


def test_only_the_scaled_run_reaches_the_least_squares_weights(batch):
    x, y = batch
    best = np.linalg.lstsq(x.astype(float), y)[0]
    unscaled, scaled = (np.linalg.norm(weights - best) / np.linalg.norm(best) for weights in recipe.main())
    assert scaled < np.finfo(np.float16).eps
    assert unscaled > 10 * scaled


def test_scaled_gradient_equals_the_closed_form(batch):
    x, y = batch
    found = recipe.gradient(START, np.float32(2**20), x, y)
    assert found.dtype == np.float32
    assert_close(found, np.float32(-2 * y @ x.astype(float) / len(x)), 2e-3, normwise=True)


def test_overflow_skips_the_step_and_halves_the_scale(batch):
    weights, scale, streak = recipe.step(START, np.float32(2**40), np.int64(3), *batch)
    assert not weights.any() and (scale, streak) == (2**39, 0)


@pytest.mark.parametrize(("streak", "expected"), [(0, (2**20, 1)), (recipe.PATIENCE - 1, (2**21, 0))])
def test_a_run_of_good_steps_doubles_the_scale(batch, streak, expected):
    weights, *rest = recipe.step(START, np.float32(2**20), np.int64(streak), *batch)
    assert weights.all() and tuple(rest) == expected


@pytest.mark.parametrize("scale", [1, 2**20, 2**40], ids=["underflow", "in range", "overflow"])
def test_compiled_equals_uncompiled(batch, scale):
    rounding = np.finfo(np.float16).eps
    assert_compiles(recipe.step, START, np.float32(scale), np.int64(0), *batch, tolerance=rounding)
