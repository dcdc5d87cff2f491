"""Row-sparse gradients equal the dense ones, and cost only their rows."""

import pickle

import numpy as np
import pytest

import functrans as ft
from functrans import optim
from tests.laws import BACKENDS, assert_close
from tests.laws.assertions import peak_bytes

RNG = np.random.default_rng(0)
PARAMS = {"table": RNG.normal(size=(12, 3)), "w": RNG.normal(size=3)}
TOKENS = np.array([[3, 7, 3], [-1, 7, 0]])
READS = {
    "index": lambda e, t: e[t],
    "twice": lambda e, t: e[t] * e[t[::-1]],
    "take": lambda e, t: np.take(e, t, axis=0),
    "slices": lambda e, t: e[t] + e[2:7:2] * e[t[0, 0]] + e[5, 1:2],
    "vmap": lambda e, t: ft.vmap(lambda i: e[i])(t),
    "jit": lambda e, t: ft.jit(lambda e, t: e[t] ** 2)(e, t),
    "tie": lambda e, t: np.abs(e[t] - e[t[0, 0]]) ** 2,
    "stopped": lambda e, t: e[t] * ft.stop_gradient(e).sum(),
}
OTHER_USES = {
    "tied weights": lambda e, t: e[t] @ e.T @ e,
    "column": lambda e, t: e[:3, 0] * e[:, 1].sum(),
    "loop": lambda e, t: ft.scan(lambda c, i: (c, e[i]), 0.0, t)[1],
    "custom": lambda e, t: e[t] * ft.custom_gradient(lambda e: (e.sum(), lambda g: g * np.ones((12, 3))))(e),
}


def loss_of(read):
    return lambda params, tokens: np.sum(np.sin(read(params["table"], tokens) @ params["w"]))


@pytest.mark.parametrize("backend", [None, *BACKENDS])
@pytest.mark.parametrize("name", READS | OTHER_USES)
def test_the_gradient_equals_the_dense_one(name, backend):
    loss = loss_of((READS | OTHER_USES)[name])
    gradient = ft.grad(loss, sparse_rows="table")
    gradient = ft.jit(gradient, backend=backend) if backend else gradient
    for tokens in (TOKENS, TOKENS // 2):
        found, expected = gradient(PARAMS, tokens), ft.grad(loss)(PARAMS, tokens)
        table = found["table"]
        assert isinstance(table, ft.RowSparse) == (name in READS)
        assert_close(ft.tree.map(np.asarray, found), expected)
        if name in READS:
            assert (np.diff(table.indices) > 0).all()
            assert_close(table.values, expected["table"][table.indices])


def test_aux_unused_tables_and_outer_derivatives():
    def loss(params):
        return np.sum(params["w"] ** 2), params["table"]

    (_, aux), found = ft.value_and_grad(loss, has_aux=True, sparse_rows="table")(PARAMS)
    assert_close(aux, PARAMS["table"])
    assert found["table"].values.shape == (0, 3)
    assert ft.grad(loss, has_aux=True, sparse_rows="t*", unconnected="none")(PARAMS)[0]["table"] is None
    loss = loss_of(READS["twice"])
    sparse = ft.grad(lambda p: np.sum(ft.grad(loss, sparse_rows="table")(p, TOKENS)["table"].dense() ** 2))
    assert_close(sparse(PARAMS), ft.grad(lambda p: np.sum(ft.grad(loss)(p, TOKENS)["table"] ** 2))(PARAMS))
    with pytest.raises(ValueError, match="table, w"):
        ft.grad(loss, sparse_rows="embedding")(PARAMS, TOKENS)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    "optimizer",
    [
        optim.sgd(0.1),
        optim.sgd(0.1, 0.9, nesterov=True),
        optim.adamw(0.1),
        optim.rmsprop(0.1),
        optim.accumulate(optim.chain(optim.clip_by_global_norm(0.1), optim.sgd(0.1)), 1),
        optim.chain(optim.clip_by_global_norm(0.1), optim.sgd(0.1)),
    ],
)
def test_optimisers_take_it(optimizer, compiled):
    def step(params, tokens, rows):
        grads = ft.grad(loss_of(READS["index"]), sparse_rows=rows)(params, tokens)
        return optim.apply_updates(params, optimizer.update(grads, optimizer.init(params), params)[0])

    assert_close((ft.jit(step) if compiled else step)(PARAMS, TOKENS, "table"), step(PARAMS, TOKENS, None))


def test_arithmetic():
    g = pickle.loads(pickle.dumps(ft.grad(loss_of(READS["index"]), sparse_rows="table")(PARAMS, TOKENS)))[
        "table"
    ]
    table, dense = PARAMS["table"], g.dense()
    assert_close((-(g + 3 * g) / 2).dense(), -2 * dense)
    assert_close(
        [table - 0.1 * g, g * table, g + 1, np.sum(g)],
        [table - 0.1 * dense, dense * table, dense + 1, dense.sum()],
    )
    assert_close(ft.jit(lambda table, g: table - g)(table, g), table - dense)


def test_no_array_of_the_size_of_the_table_is_made():
    params, optimizer = {"table": np.ones((500_000, 3)), "w": np.ones(3)}, optim.sgd(0.1)
    gradient = ft.grad(loss_of(READS["twice"]), sparse_rows="table")
    used = peak_bytes(lambda: optimizer.update(gradient(params, TOKENS), optimizer.init(params)))
    assert used < params["table"].nbytes / 10
