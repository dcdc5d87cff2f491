import tracemalloc

import numpy as np
from scipy.special import expit

import functrans as ft
from examples import lstm as recipe
from tests.laws import assert_close, assert_compiles, assert_is_gradient


def loss_by_python_loops(params, batch):
    losses = []
    for tokens, length, label in zip(*batch, strict=True):
        sequence = params["embedding"][tokens[:length]]
        for w_input, w_hidden, bias in params["layers"]:
            h = c = np.zeros(recipe.WIDTH)
            for time, x in enumerate(sequence):
                i, f, g, o = np.split(x @ w_input + h @ w_hidden + bias, 4)
                c = expit(f) * c + expit(i) * np.tanh(g)
                h = sequence[time] = expit(o) * np.tanh(c)
        logits = sequence[-1] @ params["readout"]
        losses.append(np.logaddexp(*logits) - logits[label])
    return np.mean(losses)


def test_new_sequences_are_classified():
    assert recipe.main() > 0.98


def test_loss_and_gradient_equal_those_of_python_loops_without_padding(rng):
    params, batch = recipe.init(rng), recipe.draw(rng, size=5)
    assert len(set(batch[1])) > 2
    value, grads = ft.value_and_grad(recipe.loss)(params, batch)
    assert_close(value, loss_by_python_loops(params, batch))
    assert_is_gradient(grads, lambda params: loss_by_python_loops(params, batch), params)


def test_gradient_of_a_long_sequence_does_not_keep_every_state(rng):
    params, batch = recipe.init(rng), recipe.draw(rng, size=32, longest=225)
    gradient = ft.jit(ft.grad(recipe.loss), backend="numpy")
    gradient(params, batch)
    tracemalloc.start()
    try:
        gradient(params, batch)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    # The embedded inputs and their cotangents are kept, and take half as much as the states would.
    all_states = batch[0].size * recipe.LAYERS * 2 * recipe.WIDTH * 8
    assert peak < all_states


def test_compiled_equals_uncompiled(rng):
    params = recipe.init(rng)
    assert_compiles(recipe.step, params, recipe.optimizer.init(params), recipe.draw(rng))
