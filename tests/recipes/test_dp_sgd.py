import numpy as np
import pytest

from examples import dp_sgd as recipe
from tests.laws import assert_close, assert_compiles


@pytest.fixture
def problem(rng):
    params, noise = ({"w": rng.normal(size=(6, 3)), "b": rng.normal(size=3)} for _ in range(2))
    return params, rng.normal(size=(24, 6)), rng.integers(3, size=24), noise


def test_private_models_classify_unseen_digits():
    assert min(recipe.main()) > 0.9


@pytest.mark.parametrize(("microbatch", "sensitivity"), [(1, 1), (4, 2)])
def test_gradient_equals_the_closed_form_clipped_in_a_loop(problem, microbatch, sensitivity):
    params, images, labels, noise = problem
    odds = np.exp(images @ params["w"] + params["b"])
    errors = odds / odds.sum(axis=1, keepdims=True) - np.eye(3)[labels]
    inputs = np.column_stack([images, np.ones(len(images))])
    grads = [inputs[rows].T @ errors[rows] / microbatch for rows in np.arange(24).reshape(-1, microbatch)]
    norms = [np.linalg.norm(g) for g in grads]
    assert min(norms) < recipe.MAX_NORM < max(norms)

    total = sum(g * min(1, recipe.MAX_NORM / norm) for g, norm in zip(grads, norms, strict=True))
    total += recipe.NOISE_MULTIPLIER * sensitivity * recipe.MAX_NORM * np.vstack([noise["w"], noise["b"]])
    mean = total / len(grads)
    assert_close(recipe.private_gradient(*problem, microbatch), {"w": mean[:-1], "b": mean[-1]})


@pytest.mark.parametrize("microbatch", [1, 4])
def test_compiled_equals_uncompiled(problem, microbatch):
    assert_compiles(recipe.step, *problem, microbatch, static_argnums=4)
