import numpy as np
from scipy.optimize import least_squares, rosen_der, rosen_hess_prod

import functrans as ft
from examples import scipy_optimize as recipe
from tests.laws import assert_close, assert_compiles


def test_optimisers_reach_the_known_optima():
    results, fit = recipe.main()
    for result in results.values():
        assert result.success
        assert_close(result.x, np.ones(30), atol=1e-5)
    assert results["trust-ncg"].nhev > 0

    observed = recipe.draw(np.random.default_rng(0))
    by_differences = least_squares(recipe.residuals, recipe.OSCILLATION, jac="3-point", args=observed)
    assert_close(fit.x, by_differences.x, 1e-6)
    assert_close(fit.x, recipe.OSCILLATION, atol=0.03)


def test_gradient_and_hessian_product_equal_scipys_closed_forms(rng):
    x, v = rng.normal(size=(2, 30))
    assert_close(ft.grad(recipe.rosenbrock)(x, 100), rosen_der(x))
    assert_close(ft.hvp(recipe.rosenbrock)(x, v, 100), rosen_hess_prod(x, v))


def test_jacobian_equals_complex_step_differences(rng):
    observed, steps = recipe.draw(rng), 1e-20j * np.eye(4)
    columns = [recipe.residuals(recipe.OSCILLATION + step, *observed).imag / 1e-20 for step in steps]
    assert_close(ft.jacobian(recipe.residuals)(recipe.OSCILLATION, *observed), np.column_stack(columns))


def test_compiled_equals_uncompiled(rng):
    x, v = rng.normal(size=(2, 30))
    assert_compiles(ft.value_and_grad(recipe.rosenbrock), x, 100)
    assert_compiles(ft.hvp(recipe.rosenbrock), x, v, 100)
    assert_compiles(ft.jacobian(recipe.residuals), recipe.OSCILLATION, *recipe.draw(rng))
