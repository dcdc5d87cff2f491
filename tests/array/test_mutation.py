"""Views and in-place updates mean under every transform what they mean in NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import functrans as ft
from tests.array.mutation_scripts import ACTIONS, function_of
from tests.laws import BACKENDS, assert_close, check_vmap, differences, directions, inner, normal, plain

SHAPES = [(3, 4), (6,), (2, 3, 2), (1,), (1, 1), (2,)]
BOTH = (0, 1)


def loss_of(f):
    def loss(x, w):
        total, *arrays = f(x, w)
        # The first array comes in linearly, so that cotangents pass through unchanged and may be shared.
        return total + np.sum(np.real(arrays[0] + arrays[1])) ** 2 + np.sum(np.real(np.sin(arrays[2])))

    return loss


def first_order(f, *args):
    tangents = directions(args, 100)
    outputs, pushed = ft.jvp(f, args, tangents)
    assert_close(outputs, plain(f, *args))
    assert_close(pushed, differences(f, args, tangents), 1e-5)
    pushforward, pullback = ft.linearize(f, *args)[1], ft.vjp(f, *args)[1]
    cotangents = directions(outputs, 200)
    for _ in range(2):  # a sweep must not spoil what the next one needs
        assert_close(pushforward(*tangents), pushed)
        (forward, size), (backward, _) = inner(cotangents, pushed), inner(pullback(cotangents), tangents)
        assert abs(forward - backward) <= 1e-10 * max(size, 0.01)
    assert_close([tangents, cotangents], [directions(args, 100), directions(outputs, 200)], 0)


def second_order(f, *args):
    loss, tangents = loss_of(f), tuple(directions(args, 100))
    gradient = ft.grad(loss, BOTH)
    product = ft.hvp(lambda pair: loss(*pair))(args, tangents)
    assert_close(product, differences(gradient, args, tangents), 1e-4)
    assert_close(ft.vjp(gradient, *args)[1](tangents), product)
    assert_close(ft.grad(lambda *point: ft.jvp(loss, point, tangents)[1], BOTH)(*args), product)
    assert_close(ft.linearize(gradient, *args)[1](*tangents), product)
    # With the array alone traced by the outer transform, and the weights alone by the inner one.
    mixed = ft.jvp(lambda x: ft.grad(loss, 1)(x, args[1]), args[:1], tangents[:1])[1]
    assert_close(mixed, ft.jvp(gradient, args, (tangents[0], 0 * tangents[1]))[1][1])


def batched(f, x, w):
    loss = loss_of(f)
    check_vmap(f, x, w)
    check_vmap(ft.grad(loss, BOTH), x, w)
    for weights in (np.stack([w, 1.01 * w]), w[None]):
        expected = sum(ft.grad(loss)(x, row) for row in weights)
        assert_close(ft.grad(lambda x, ws: np.sum(ft.vmap(loss, (None, 0))(x, ws)))(x, weights), expected)
    if x.dtype.kind == "f":
        assert_close(ft.jacrev(f, BOTH)(x, w), ft.jacfwd(f, BOTH)(x, w))


def compiled(f, *args):
    loss = loss_of(f)
    gradient = ft.grad(loss, BOTH)(*args)
    assert_close(ft.grad(ft.recompute_grad(loss), BOTH)(*args), gradient)
    for backend in BACKENDS:
        for function, expected in [
            (ft.jit(f, backend=backend), plain(f, *args)),
            (ft.jit(ft.grad(loss, BOTH), backend=backend), gradient),
            (ft.grad(ft.jit(loss, backend=backend), BOTH), gradient),
        ]:
            for _ in range(2):
                assert_close(function(*args), expected)


LAWS = [first_order, second_order, batched, compiled]


@pytest.mark.parametrize("law", LAWS)
@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 10**6)), min_size=4, max_size=12),
    st.sampled_from(SHAPES),
    st.sampled_from([float, complex]),
)
def test_random_scripts_agree_with_numpy(law, script, shape, dtype):
    x, w = normal(*shape, dtype=dtype) / 2, normal(2)
    law(function_of(script), x, w)
    assert_close([x, w], [normal(*shape, dtype=dtype) / 2, normal(2)], 0)
