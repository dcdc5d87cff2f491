import numpy as np
import pytest

import functrans as ft
from examples import actor_critic as recipe
from tests.laws import assert_close, assert_compiles, assert_is_gradient


@pytest.fixture
def problem(rng):
    def at_random(boards, legal):
        return (legal + rng.random(legal.shape)).argmax(axis=-1)

    batch, _ = recipe.play(at_random, rng.integers(3, size=16), rng.integers(5, size=16))
    _, legal, _, _, running = batch
    assert not legal[running].all() and not running.all()
    return recipe.init(rng), batch


def test_every_ball_is_caught():
    assert recipe.main() == 1


def test_gradient_skips_masked_moves_and_steps_and_holds_the_advantage_fixed(problem):
    params, batch = problem
    boards, legal, actions, returns, running = batch
    advantages = returns - recipe.network(params, boards, legal)[1]

    def surrogate(params):
        log_policy, values = recipe.network(params, boards, legal)
        terms = []
        for at in zip(*np.nonzero(running), strict=True):
            policy = np.exp(log_policy[at][legal[at]])
            assert policy.sum() == pytest.approx(1)
            terms.append(
                -log_policy[at][actions[at]] * advantages[at]
                + recipe.VALUE_WEIGHT * (returns[at] - values[at]) ** 2
                + recipe.ENTROPY_WEIGHT * policy @ np.log(policy)
            )
        return np.mean(terms)

    assert_is_gradient(ft.grad(recipe.loss)(params, batch), surrogate, params)


def test_first_step_is_rmsprop_on_the_clipped_gradient(problem):
    params, batch = problem
    gradient, _ = ft.tree.ravel(ft.grad(recipe.loss)(params, batch))
    assert np.linalg.norm(gradient) > recipe.MAX_NORM
    clipped = recipe.MAX_NORM * gradient / np.linalg.norm(gradient)
    stepped, _ = recipe.step(params, recipe.optimizer.init(params), batch)
    change = ft.tree.ravel(stepped)[0] - ft.tree.ravel(params)[0]
    assert_close(change, -recipe.LEARNING_RATE * clipped / np.sqrt(0.1 * clipped**2 + 1e-8))


def test_compiled_equals_uncompiled(problem):
    params, batch = problem
    assert_compiles(recipe.step, params, recipe.optimizer.init(params), batch)
