from unittest import mock

import numpy as np
import pytest
from scipy.linalg import solve_discrete_are

import functrans as ft
from examples import td3 as recipe
from tests.laws import assert_close


def test_actor_finds_the_gain_of_the_riccati_equation():
    # Discounting is the same as scaling the dynamics by its square root.
    a = b = np.sqrt(recipe.DISCOUNT)
    cost = solve_discrete_are(a, b, 1, 1).item()
    assert recipe.main() == pytest.approx(a * b * cost / (1 + b * b * cost), rel=1e-3)


def test_actor_and_targets_move_only_on_every_second_step(rng):
    before = recipe.init(rng)
    for count in range(1, 5):
        after = recipe.step(count, *before, recipe.draw(rng))
        (nets, targets, _), (new_nets, new_targets, _) = before, after
        assert np.all(new_nets["critics"] != nets["critics"])
        assert (new_nets["actor"] != nets["actor"]) == (count in (2, 4))
        for name in nets:
            assert np.any(new_targets[name] != targets[name]) == (count in (2, 4))
        before = after


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_compiled_equals_uncompiled_with_one_trace_for_each_side(backend, rng):
    batches, compiled_step = [recipe.draw(rng) for _ in range(8)], ft.jit(recipe.step, backend=backend)
    start = recipe.init(rng)

    def run(step):
        state = start
        for count, batch in enumerate(batches, 1):
            state = step(count, *state, batch)
        return state

    calls, critic_loss = [], recipe.critic_loss
    with mock.patch.object(recipe, "critic_loss", lambda *args: calls.append(1) or critic_loss(*args)):
        found = run(compiled_step)
    assert len(calls) == 2
    assert_close(found, run(recipe.step))
