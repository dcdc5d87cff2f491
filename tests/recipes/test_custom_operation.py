import numpy as np

import functrans as ft
from examples import custom_operation as recipe
from tests.laws import assert_close, assert_compiles


def test_orbit_is_recovered():
    assert_close(recipe.main(), np.array([recipe.ECCENTRICITY, recipe.PHASE]))


def test_derivatives_in_eccentricity_are_those_of_lagranges_series():
    # E = M + e sin M + e² sin(2M) / 2 + e³ (3 sin(3M) − sin M) / 8 + ...
    m, derivative = 0.7, recipe.eccentric_anomaly
    for expected in (np.sin(m), np.sin(2 * m), 0.75 * (3 * np.sin(3 * m) - np.sin(m))):
        derivative = ft.grad(derivative, argnums=1)
        assert_close(derivative(m, 0.0), expected)


def test_both_modes_equal_differences_to_second_order():
    ft.check_grads(recipe.eccentric_anomaly, (0.7, 0.4), order=2)


def test_compiled_equals_uncompiled():
    times = np.arange(5.0)
    assert_compiles(
        recipe.newton_step, np.array([0.3, 0.0]), times, recipe.positions(np.array([0.5, 0.2]), times)
    )
