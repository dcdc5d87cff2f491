import numpy as np

import functrans as ft
from examples import neural_process as recipe
from tests.laws import assert_close, assert_compiles, assert_is_gradient


def test_likelihood_approaches_that_of_the_exact_posterior():
    learned, exact = recipe.main()
    assert exact < learned < exact + 0.1


def test_posterior_is_that_of_a_gaussian_process_with_a_linear_kernel(rng):
    context_x, context_y, x, _ = (rows[0] for rows in recipe.draw(rng))
    cross = np.outer(x, context_x) + 1
    weights = cross @ np.linalg.inv(
        np.outer(context_x, context_x) + 1 + recipe.NOISE**2 * np.eye(len(context_x))
    )
    variance = x**2 + 1 + recipe.NOISE**2 - np.sum(weights * cross, axis=1)
    assert_close(recipe.posterior(context_x, context_y, x), (weights @ context_y, np.sqrt(variance)))


def test_loss_and_gradient_equal_those_of_the_gaussian_density_in_a_loop(rng):
    params, batch = recipe.init(rng), recipe.draw(rng, size=3)

    def by_formula(params):
        terms = []
        for *given, y in zip(*batch, strict=True):
            mean, deviation = recipe.predict(params, *given)
            terms.append(np.log(2 * np.pi * deviation**2) + ((y - mean) / deviation) ** 2)
        return np.mean(terms) / 2

    value, grads = ft.value_and_grad(recipe.loss)(params, batch)
    assert_close(value, by_formula(params))
    assert_is_gradient(grads, by_formula, params)


def test_compiled_equals_uncompiled(rng):
    params = recipe.init(rng)
    assert_compiles(recipe.step, params, recipe.optimizer.init(params), recipe.draw(rng))
