import numpy as np
import pytest

import functrans as ft
from examples import scatter_update as recipe
from tests.laws import assert_compiles, assert_is_gradient

REPEATED = np.array([7, 2, 7, 4, 7])


def test_written_values_are_found():
    written, found = recipe.main()
    assert np.array_equal(found, written)


@pytest.mark.parametrize("rows", [np.array([7, 2, 9]), REPEATED], ids=["distinct", "repeated"])
def test_gradient_is_that_of_the_update_without_rounding(rows, rng):
    table, cotangent = rng.normal(size=(2, recipe.ROWS, recipe.WIDTH))
    values = 5 * rng.normal(size=(len(rows), recipe.WIDTH))

    def by_loop(table, values):
        table = table.copy()
        for row, value in zip(rows, values, strict=True):
            table[row] = value
        return table

    out, pullback = ft.vjp(lambda table, values: recipe.store(table, rows, values), table, values)
    assert np.array_equal(out, by_loop(table, np.round(values)))
    assert_is_gradient(pullback(cotangent), lambda pair: np.vdot(cotangent, by_loop(*pair)), (table, values))


def test_compiled_equals_uncompiled(rng):
    written, problem = recipe.draw(rng, REPEATED)
    assert_compiles(recipe.step, rng.normal(size=written.shape), *problem)


def test_compiled_equals_uncompiled_when_the_table_is_a_constant(rng):
    written, problem = recipe.draw(rng, REPEATED)
    assert_compiles(lambda values: recipe.step(values, *problem), rng.normal(size=written.shape))
