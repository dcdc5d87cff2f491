import numpy as np
import pytest

import functrans as ft
from tests.laws import assert_close, check_function, normal, peak_bytes, refuses


def test_every_law_holds_with_closures_and_nesting():
    def f(x, w):
        inner = ft.checkpoint(
            lambda h, scale: {"h": np.tanh(h * w) * scale, "unused": np.exp(h), "text": "a"}
        )
        return ft.recompute_grad(lambda h: inner(inner(h, 2)["h"], scale=h)["h"] + x)(x * 2)

    check_function(f, normal(3), normal(3, seed=1))


def test_the_body_runs_once_and_may_branch():
    rng, draws = np.random.default_rng(0), []

    @ft.recompute_grad
    def noisy(x):
        draws.append(rng.normal(size=3))
        return np.sum((x * draws[-1]) ** 2) if x[0] > 0 else np.sum(x[x < 0])

    assert_close(ft.hvp(noisy)(np.ones(3), np.ones(3)), 2 * draws[0] ** 2)
    assert_close(ft.grad(noisy)(np.array([-1.0, 1, -1])), np.array([1.0, 0, 1]))
    assert len(draws) == 2


@pytest.mark.parametrize("outer", [lambda f: f, lambda f: ft.jit(f, backend="numpy")])
def test_memory_is_that_of_the_inputs_and_one_block(outer):
    def block(h):
        for _ in range(8):
            h = np.sin(h)
        return h

    def peak(layer):
        def loss(h):
            for _ in range(8):
                h = layer(h)
            return np.sum(h)

        gradient = outer(ft.grad(loss))
        gradient(x)
        return peak_bytes(gradient, x) / x.nbytes

    x = normal(20_000)
    assert peak(block) > 60
    assert peak(ft.recompute_grad(block)) < 24


def test_writing_to_an_array_from_outside_is_refused():
    def f(x):
        ft.recompute_grad(lambda: x.fill(0))()
        return np.sum(x)

    with refuses(ValueError, "return the new value"):
        ft.grad(f)(normal(3))
