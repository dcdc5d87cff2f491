import numpy as np
import pytest

import functrans as ft
from examples import batch_norm as recipe
from functrans import nn
from tests.laws import assert_close, assert_compiles, assert_is_gradient


@pytest.fixture
def problem(rng):
    return *recipe.init(rng), rng.normal(3, 2, size=(20, 64)), rng.integers(10, size=20)


def test_running_statistics_classify_unseen_digits():
    assert recipe.main() > 0.95


def test_statistics_move_once_in_a_step(problem):
    params, statistics, x, labels = problem
    _, updated, _ = recipe.step(params, statistics, recipe.optimizer.init(params), x, labels)
    for block, running in zip(params["blocks"], updated, strict=True):
        x = x @ block["w"]
        assert_close(running, (0.1 * x.mean(axis=0), 0.9 + 0.1 * x.var(axis=0)))
        x = nn.gelu((x - x.mean(axis=0)) / np.sqrt(x.var(axis=0) + 1e-5))


def test_gradient_equals_differences(problem):
    params, *rest = problem
    grads, _ = ft.grad(recipe.loss, has_aux=True)(params, *rest)
    assert_is_gradient(grads, lambda params: recipe.loss(params, *rest)[0], params)


def test_compiled_equals_uncompiled(problem):
    params, statistics, *batch = problem
    assert_compiles(recipe.step, params, statistics, recipe.optimizer.init(params), *batch)
