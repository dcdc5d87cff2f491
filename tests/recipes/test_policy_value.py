import numpy as np

import functrans as ft
from examples import policy_value as recipe
from tests.laws import assert_close, assert_compiles, assert_is_gradient


def test_unseen_piles_are_played_by_the_theory_of_nim():
    piles, taken, values = recipe.main()
    # The winner leaves a multiple of four.
    winning = piles % 4 != 0
    assert np.array_equal(taken[winning], piles[winning] % 4)
    assert np.array_equal(values > 0, winning)


def test_parts_equal_their_formulas_and_the_gradient_is_that_of_their_sum(rng):
    params, batch = recipe.init(rng), recipe.search()
    bits, policies, outcomes = batch

    def by_formulas(params):
        logits, values = recipe.network(params, bits)
        log_policy = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        return {
            "policy": -np.vdot(policies, log_policy) / len(bits),
            "value": np.linalg.norm(values - outcomes) ** 2 / len(bits),
            "l2": recipe.L2_WEIGHT * np.linalg.norm(ft.tree.ravel(params)[0]) ** 2,
        }

    _, _, report = recipe.step(params, recipe.optimizer.init(params), batch)
    parts = by_formulas(params)
    assert_close(report, {"total": sum(parts.values()), **parts})
    grads, _ = ft.grad(recipe.loss, has_aux=True)(params, batch)
    assert_is_gradient(grads, lambda params: sum(by_formulas(params).values()), params)


def test_compiled_equals_uncompiled(rng):
    params = recipe.init(rng)
    assert_compiles(recipe.step, params, recipe.optimizer.init(params), recipe.search())
