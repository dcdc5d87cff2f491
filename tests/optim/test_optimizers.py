"""The optimisers, against closed forms and the update formulas in PyTorch's documentation."""

import pickle
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import functrans as ft
from functrans import optim
from tests.laws import BACKENDS, assert_close, normal, refuses

GRADS, START = normal(6, 3), normal(3)


def decaying(step):
    return 0.1 / (1 + step)


def descend(optimizer, params, gradients):
    state = optimizer.init(params)
    for grads in gradients:
        updates, state = optimizer.update(grads, state, params)
        params = optim.apply_updates(params, updates)
    return params


@pytest.mark.parametrize("nesterov", [False, True])
def test_momentum(nesterov):
    theta, buffer = START, None
    for g in GRADS:
        buffer = g if buffer is None else 0.8 * buffer + g
        theta = theta - 0.1 * (g + 0.8 * buffer if nesterov else buffer)
    assert_close(descend(optim.sgd(0.1, 0.8, nesterov), START, GRADS), theta)


@pytest.mark.parametrize(
    ("optimizer", "decay"),
    [(optim.adam(0.1, 0.8, 0.95, 0.01), 0), (optim.adamw(0.1, 0.8, 0.95, 0.01, 0.3), 0.3)],
)
def test_adam(optimizer, decay):
    theta, m, v = START, 0, 0
    for t, g in enumerate(GRADS, 1):
        theta = theta - 0.1 * decay * theta
        m, v = 0.8 * m + 0.2 * g, 0.95 * v + 0.05 * g**2
        theta = theta - 0.1 * (m / (1 - 0.8**t)) / (np.sqrt(v / (1 - 0.95**t)) + 0.01)
    assert_close(descend(optimizer, START, GRADS), theta)


@pytest.mark.parametrize("momentum", [None, 0.7])
@pytest.mark.parametrize("centered", [False, True])
def test_rmsprop(centered, momentum):
    theta, v, average, buffer = START, 0, 0, 0
    for g in GRADS:
        v, average = 0.9 * v + 0.1 * g**2, 0.9 * average + 0.1 * g
        buffer = (momentum or 0) * buffer + g / (np.sqrt(v - centered * average**2) + 0.01)
        theta = theta - 0.1 * buffer
    optimizer = optim.rmsprop(0.1, eps=0.01, eps_in_sqrt=False, centered=centered, momentum=momentum)
    assert_close(descend(optimizer, START, GRADS), theta)


def test_closed_forms():
    g = GRADS[0]
    assert_close(descend(optim.sgd(decaying), START, GRADS), START - decaying(np.arange(6)) @ GRADS)
    assert_close(descend(optim.adam(0.1, eps=0), START, [g] * 5), START - 0.5 * np.sign(g))
    assert_close(descend(optim.rmsprop(1, eps=0.5), START, [g]), START - g / np.sqrt(0.1 * g**2 + 0.5))
    assert_close(descend(optim.adam(1, eps=0), 0j, [3 + 4j]), np.complex128(-0.6 - 0.8j))


def test_float16_moments_do_not_underflow():
    grads = np.array([0, 1e-5, -1e4], np.float16)
    moved = descend(optim.adam(0.5), np.zeros(3, np.float16), [grads])
    assert_close(moved, np.array([0, -0.5, 0.5], np.float16))


@pytest.mark.parametrize(("dtype", "size"), [("e", 1e4), ("f", 1e30), ("d", 1e200), ("d", 1)])
def test_clipping(dtype, size):
    grads = {"a": np.array([3 * size], dtype), "b": (np.array([[-4 * size]], dtype), np.zeros(0, dtype))}
    clipped, _ = optim.clip_by_global_norm(2.5).update(grads, ())
    assert_close(clipped, {"a": np.array([1.5], dtype), "b": (np.array([[-2]], dtype), np.zeros(0, dtype))})
    np.testing.assert_allclose(optim.global_norm(grads), 5 * size, rtol=1e-6)


def test_clipping_leaves_a_short_gradient_alone():
    def clip(g):
        return optim.clip_by_global_norm(10).update(g, ())[0]

    np.testing.assert_array_equal(clip(START), START)
    assert_close(ft.jacrev(clip)(np.zeros(3)), np.eye(3))
    assert_close(ft.grad(optim.global_norm)(START), START / np.linalg.norm(START))


def test_accumulate_steps_on_the_mean():
    inner, means = optim.adam(decaying), GRADS.reshape(2, 3, 3).mean(1)
    for count in range(7):
        expected = descend(inner, START, means[: count // 3])
        assert_close(descend(optim.accumulate(inner, 3), START, GRADS[:count]), expected)


def test_chain_applies_in_order():
    optimizer = optim.chain(optim.clip_by_global_norm(1), optim.sgd(10))
    assert_close(descend(optimizer, np.zeros(2), [np.array([3.0, 4])]), np.array([-6.0, -8]))


OPTIMIZERS = [
    optim.sgd(np.float64(0.1)),
    optim.sgd(decaying, 0.9, nesterov=True),
    optim.rmsprop(decaying, centered=True, momentum=0.5),
    optim.accumulate(optim.chain(optim.clip_by_global_norm(1.0), optim.adamw(decaying)), 2),
]
PARAMS = {"w": normal(2, 3, dtype="f"), "rest": [normal(2, dtype="e"), np.float64(2), None]}


def types(tree):
    return ft.tree.map(lambda x: f"{x.dtype}{x.shape}", tree)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_compiled_step_traces_once_and_keeps_types(optimizer, backend):
    def step(params, state):
        calls.append(None)
        updates, state = optimizer.update(ft.tree.map(np.sin, params), state, params)
        return optim.apply_updates(params, updates), state, updates

    calls, compiled = [], ft.jit(step, backend=backend)
    first = ours = plain = PARAMS, optimizer.init(PARAMS)
    for _ in range(4):
        ours, plain = compiled(*ours[:2]), step(*plain[:2])
        assert types(ours) == types(plain) == types((*first, PARAMS))
        assert_close(ours, plain, 2e-3)
    assert len(calls) == 4 + 1


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_under_scan(optimizer):
    def step(carry, grads):
        updates, state = optimizer.update(grads, carry[1], carry[0])
        return (optim.apply_updates(carry[0], updates), state), None

    (params, _), _ = ft.scan(step, (START, optimizer.init(START)), GRADS)
    assert_close(params, descend(optimizer, START, GRADS))


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_pickling(optimizer):
    _, state = optimizer.update(PARAMS, optimizer.init(PARAMS), PARAMS)
    restored, restored_state = pickle.loads(pickle.dumps((optimizer, state)))
    assert_close(restored.update(PARAMS, restored_state, PARAMS), optimizer.update(PARAMS, state, PARAMS), 0)


def test_settings_can_be_differentiated_and_batched():
    def final(rate):
        return descend(optim.adam(rate), START, GRADS)

    assert_close(ft.jacrev(final)(0.1), final(1.0) - START)
    assert_close(ft.vmap(final)(np.array([0.1, 0.2])), np.stack([final(0.1), final(0.2)]))
    ft.check_grads(lambda b1, b2: descend(optim.adam(0.1, b1, b2), START, GRADS[:2]), (0.8, 0.7), order=1)


def test_trees_are_matched_by_key_and_left_unchanged():
    params, grads = {"a": np.ones(2), "b": 1}, {"b": 2.0, "a": np.ones(2)}
    moved = descend(optim.sgd(0.25, 0.5), params, [grads])
    assert_close(moved, {"a": np.full(2, 0.75), "b": np.float64(0.5)})
    assert params["a"].tolist() == grads["a"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("call", "builtin", "message"),
    [
        (lambda: optim.sgd("0.1"), TypeError, "learning_rate must be a number"),
        (lambda: optim.sgd(0.1, nesterov=True), ValueError, "needs a momentum"),
        (lambda: optim.adam(0.1, b2=1), ValueError, "b2 must be"),
        (lambda: optim.rmsprop(0.1, eps=-1), ValueError, "eps must be"),
        (lambda: optim.clip_by_global_norm(0), ValueError, "positive"),
        (lambda: optim.accumulate(optim.sgd(1), 1.5), ValueError, "positive integer"),
        (lambda: optim.chain(optim.adam), TypeError, "init and update"),
        (
            lambda: optim.adamw(1).update(START, optim.adamw(1).init(START)),
            ValueError,
            "needs the parameters",
        ),
        (
            lambda: optim.apply_updates({"w": START}, {"w": GRADS}),
            ValueError,
            r"updates\[.w.\] has the shape",
        ),
        (lambda: descend(optim.adam(1), [START], [(START, START)]), ValueError, "same structure"),
    ],
)
def test_refusals(call, builtin, message):
    with refuses(builtin, message):
        call()


@pytest.mark.parametrize(
    "mask", [{"rest": False, "w": True}, lambda params: ft.tree.map(lambda p: p.ndim > 1, params)]
)
def test_a_mask_keeps_leaves_from_decaying(mask):
    params = {"w": np.ones((2, 2)), "rest": [np.ones(2), np.ones(3)]}
    optimizer = optim.adamw(0.1, weight_decay=0.5, mask=mask)
    for update in optimizer.update, ft.jit(optimizer.update, backend="numpy"):
        updates, _ = update(ft.tree.map(np.zeros_like, params), optimizer.init(params), params)
        assert_close(updates, {"w": np.full((2, 2), -0.05), "rest": [np.zeros(2), np.zeros(3)]})


def test_a_mask_of_numbers_is_refused():
    with refuses(ValueError, "True or False"):
        descend(optim.adamw(0.1, mask=np.ones(3)), START, GRADS)


@pytest.mark.parametrize(
    "optimizer",
    [
        optim.sgd(1),
        optim.adam(1),
        optim.rmsprop(1),
        optim.chain(optim.sgd(1)),
        optim.accumulate(optim.sgd(1), 2),
    ],
)
def test_parameters_in_the_place_of_the_state_are_refused(optimizer):
    params = {"w": START}
    with refuses(TypeError, r"update\(grads, state, params\)"):
        optimizer.update(params, params, optimizer.init(params))


@pytest.mark.parametrize("number", [Fraction, Decimal])
def test_settings_may_be_any_real_numbers(number):
    def updates(n):
        half = n("0.5")
        rules = (
            optim.sgd(half, half),
            optim.adamw(lambda _: half, half, half, half, half),
            optim.rmsprop(half, half),
        )
        optimizer, x = optim.chain(optim.clip_by_global_norm(half), *rules), np.ones(2, np.float32)
        return optimizer.update(x, optimizer.init(x), x)[0]

    np.testing.assert_array_equal(updates(number), updates(float), strict=True)
