from unittest import mock

import numpy as np
import pytest

from examples import gan as recipe
from tests.laws import assert_close, assert_compiles, assert_is_gradient


@pytest.fixture
def players(rng):
    """With a critic that is steep enough to be penalised."""
    generator, critic = recipe.init(rng)
    return generator, critic | {"out": 10 * critic["out"]}


def test_generator_learns_the_mean_and_covariance():
    assert_close(recipe.main(), (recipe.MEAN, recipe.COVARIANCE), atol=0.1)


def test_one_forward_pass_gives_each_player_the_gradient_of_its_own_loss(players, rng):
    (generator, critic), batch = players, recipe.draw(rng)
    with mock.patch.object(recipe, "losses", wraps=recipe.losses) as losses:
        generator_grads, critic_grads = recipe.gradients(generator, critic, batch)
    assert losses.call_count == 1
    assert_is_gradient(
        generator_grads, lambda generator: recipe.losses(generator, critic, batch)[0], generator
    )
    assert_is_gradient(critic_grads, lambda critic: recipe.losses(generator, critic, batch)[1], critic)


def test_penalty_equals_the_closed_form(players, rng):
    (_, critic), points = players, rng.normal(size=(50, 2))
    slopes = critic["out"] / np.cosh(points @ critic["w"] + critic["b"]) ** 2 @ critic["w"].T
    excess = np.hypot(*slopes.T) - 1
    assert excess.min() < 0 < excess.max()
    assert_close(recipe.gradient_penalty(critic, points), np.sum(excess[excess > 0] ** 2) / len(points))


def test_compiled_equals_uncompiled(players, rng):
    states = recipe.generator_optimizer.init(players[0]), recipe.critic_optimizer.init(players[1])
    assert_compiles(recipe.step, players, states, recipe.draw(rng))
