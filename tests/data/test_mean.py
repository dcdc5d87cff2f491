import pickle
import tracemalloc

import numpy as np
import pytest

import functrans as ft
from functrans import data
from tests.data.problems import Loader, V, W, X, Y, close, gradient, hessian, loss, third

SOURCES = {
    "split": lambda: data.batches((X, Y), 25),
    "uneven": lambda: [(X[a:b], Y[a:b]) for a, b in ((0, 1), (1, 1), (1, 90), (90, 103))],
    "loader": Loader,
}


@pytest.mark.parametrize("source", SOURCES)
def test_derivatives_are_those_of_the_whole_data_set(source):
    mean = data.mean_over(loss, SOURCES[source]())
    close(mean(W), loss(W, (X, Y)))
    close(ft.value_and_grad(mean)(W)[0], loss(W, (X, Y)))
    close(ft.grad(mean)(W), gradient(W))
    close(ft.jvp(mean, (W,), (V,))[1], gradient(W) @ V)
    close(ft.hvp(mean)(W, V), hessian(W) @ V)


def test_it_nests_in_every_order():
    mean = data.mean_over(loss, data.batches((X, Y), 60))
    close(ft.grad(lambda w: ft.grad(mean)(w) @ V)(W), hessian(W) @ V)
    close(ft.grad(lambda w: ft.jvp(mean, (w,), (V,))[1])(W), hessian(W) @ V)
    close(ft.grad(lambda w: ft.hvp(mean)(w, V) @ V)(W), third(W, V))
    close(ft.hessian(mean)(W), hessian(W))
    close(ft.vmap(ft.grad(mean))(np.stack([W, V])), [gradient(W), gradient(V)])
    penalised = ft.jit(ft.grad(lambda w: 3 * mean(w) + w @ w))
    for w in (W, V):
        close(penalised(w), 3 * gradient(w) + 2 * w)
    close(ft.jit(ft.hvp(mean))(W, V), hessian(W) @ V)


def test_a_gradient_takes_one_pass_and_a_hessian_product_two():
    loader = Loader()
    mean = data.mean_over(ft.jit(loss, backend="numpy"), loader)
    mean(W)  # the first call also probes the split
    loader.passes = 0
    close(ft.value_and_grad(mean)(W)[1], gradient(W))
    assert loader.passes == 1
    close(ft.hvp(mean)(W, V), hessian(W) @ V)
    assert loader.passes == 3


def test_the_gradient_of_a_tree_takes_three_passes():
    loader = Loader()
    mean = data.mean_over(lambda w, batch: (loss(w, batch), np.mean(batch[1])), loader)
    mean(W)
    loader.passes = 0
    close(ft.grad(mean, has_aux=True)(W)[0], gradient(W))
    assert loader.passes == 3


def test_trees_go_in_and_out():
    def metrics(params, batch):
        w = params["w"][: params["count"]]
        return loss(w, batch), {"right": np.mean(batch[0] @ w * batch[1] > 0), "one": 1}

    mean = data.mean_over(metrics, data.batches((X, Y), 100))
    slope, aux = ft.grad(lambda w: mean({"w": w, "count": 5, "name": "a"}), has_aux=True)(W)
    close(slope, gradient(W))
    close(aux["right"], np.mean(X @ W * Y > 0))
    close(aux["one"], 1)


def test_array_valued_and_complex_functions():
    def features(z, x):
        return np.mean(np.sin(x * z), axis=0)

    z = W + 0.3j * V
    mean = data.mean_over(features, data.batches(X, 60))
    close(ft.jacrev(mean)(W), np.diag(np.mean(X * np.cos(X * W), axis=0)))
    power = data.mean_over(lambda z, x: np.mean(np.abs(x @ z) ** 2), data.batches(X, 60))
    close(ft.grad(power)(z), 2 * X.T @ X @ z / len(X))


def test_float32_stays_float32():
    mean = data.mean_over(loss, data.batches((X.astype("f4"), Y.astype("f4")), 25))
    value, slope = ft.value_and_grad(mean)(W.astype("f4"))
    assert value.dtype == slope.dtype == np.float32
    close(slope, gradient(W), 1e-5)


def test_a_memory_mapped_data_set_is_never_in_memory(tmp_path):
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", float, (20_000, 100))
    x[:] = np.random.default_rng(0).normal(size=x.shape)
    mean, w = data.mean_over(lambda w, x: np.mean(np.tanh(x * w)), data.batches(x, 250)), np.ones(100)
    tracemalloc.start()
    try:
        product = ft.hvp(mean)(w, w)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 3
    close(product, np.mean(-2 * x**2 * np.tanh(x) / np.cosh(x) ** 2, axis=0) / 100)


@pytest.mark.parametrize("wrap", [lambda f: f, ft.jit])
def test_each_call_on_a_stream_takes_one_fresh_batch(wrap):
    split = data.batches((X[:100], Y[:100]), 10)
    stream = data.stream(split)
    slope = wrap(ft.grad(data.mean_over(loss, stream)))
    slope(W)
    for _ in range(3):
        close(slope(W), gradient(W, *split[stream.drawn - 1]))
    before = stream.drawn
    slope(W)
    assert stream.drawn == before + 1


def test_a_captured_traced_value_raises():
    with pytest.raises(ft.FunctransError):
        ft.grad(lambda s: data.mean_over(lambda w, b: s * loss(w, b), [(X, Y)])(W))(2.0)
    with pytest.raises(ft.FunctransError):
        ft.grad(lambda w: data.mean_over(lambda _, b: loss(w, b), [(X, Y)])(w))(W)


def test_a_result_with_a_row_for_each_example_is_refused():
    with pytest.raises(ValueError, match="mean over the batch"):
        data.mean_over(lambda w, b: b[0] @ w, data.batches((X, Y), 25))(W)


def test_it_pickles():
    slope = pickle.loads(pickle.dumps(ft.grad(data.mean_over(loss, data.batches((X, Y), 25)))))
    close(slope(W), gradient(W))


def test_a_compiled_mean_has_a_derivative_in_some_of_its_leaves():
    x, w = np.linspace(-1, 1, 12).reshape(6, 2), np.array([0.3, -0.2])

    def field(pair, x):
        return np.cosh(x @ pair[0]) * (x @ pair[1]) @ x / len(x)

    mean = data.mean_over(field, data.batches(x, 4))
    found = ft.grad(ft.jit(lambda w, v: mean((w, v)).sum()))(w, w)
    np.testing.assert_allclose(found, ft.grad(lambda u: field((u, w), x).sum())(w))
