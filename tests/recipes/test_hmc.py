import numpy as np
import pytest

import functrans as ft
from examples import hmc as recipe
from tests.laws import assert_close, assert_compiles


def test_chains_recover_the_moments():
    record = recipe.main()
    assert record["diverged"].mean() > 0.01
    assert not record["accepted"][record["diverged"]].any()

    # For x ~ Gamma(2), the mean of x^p is Γ(2 + p).
    x, y = record["position"][:, 500:].T
    moments = [x.mean(), np.mean(x**2), y.mean(), np.mean(y**2), np.mean(x * y)]
    assert moments == pytest.approx([2, 6, 3 / 4 * np.pi**0.5, 3, 15 / 8 * np.pi**0.5], rel=0.03)


@pytest.mark.parametrize("transform", [lambda f: f, ft.jit], ids=["uncompiled", "compiled"])
def test_nan_gradient_is_rejected_however_lucky_the_draw(transform):
    start, towards_the_wall = np.array([0.5, 0.0]), np.array([-10.0, 0.0])
    with np.errstate(invalid="ignore"):
        assert np.isnan(ft.grad(recipe.potential)(start + recipe.STEP_SIZE * towards_the_wall)).all()
        position, record = transform(recipe.transition)(start, (towards_the_wall, 1e-300))
    assert record["diverged"] and not record["accepted"]
    assert np.array_equal(position, start)


def test_leapfrog_is_reversible():
    start, momentum = np.array([2.0, 1.0]), np.array([0.5, -0.3])
    end, last_momentum = recipe.leapfrog(start, momentum)
    assert np.linalg.norm(end - start) > 0.1
    assert_close(recipe.leapfrog(end, -last_momentum), (start, -momentum))


def test_compiled_equals_uncompiled(rng):
    chains, problem = ft.vmap(recipe.chain), (np.ones((16, 2)), recipe.draw(rng, chains=16, length=6))
    assert chains(*problem)["diverged"].any()
    assert_compiles(chains, *problem)
