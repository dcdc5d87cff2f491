import collections
import io
import sys
import tracemalloc

import numpy as np
import pytest

import functrans as ft
from functrans import curvature, data
from tests.data.problems import Loader, V, W, X, Y, close, hessian, loss

HESSIAN = hessian(W)
PARAMS = {"w": W[:4].reshape(2, 2), "b": W[4]}


def flat(params):
    return np.concatenate([np.ravel(params["w"]), np.ravel(params["b"])])


def tree_loss(params, batch):
    return loss(flat(params), batch)


def split(x=X, y=Y):
    return data.batches((x, y), 50)


@pytest.fixture(scope="module")
def operator():
    return curvature.hessian(tree_loss, PARAMS, split())


def test_a_product_is_of_the_kind_of_its_vector(operator):
    assert (operator.shape, operator.dtype) == ((5, 5), np.float64)
    product = operator @ {"b": V[4], "w": V[:4].reshape(2, 2)}
    assert list(product) == ["w", "b"]
    assert product["w"].shape == (2, 2)
    close(flat(product), HESSIAN @ V)
    for v in (V, V[:, None], X[:7].T, np.arange(5, dtype=np.int8), np.zeros((5, 0))):
        close(operator @ v, HESSIAN @ v)
    close(X[:3] @ operator, X[:3] @ HESSIAN)
    close(operator.dense(), HESSIAN)
    close(operator.to_scipy() @ (V + 1j * W), HESSIAN @ (V + 1j * W))


def test_shift_block_and_at_compose_and_leave_the_operator_alone(operator):
    moved = {"w": V[:4].reshape(2, 2), "b": V[4]}
    block = operator.shift(2).block({"w": True, "b": False})
    close(block.shift(-0.5).at(moved).dense(), hessian(V)[:4, :4] + 1.5 * np.eye(4))
    assert (block @ {"w": np.eye(2), "b": None})["b"] is None
    picked = operator.block({"w": np.eye(2, dtype=bool), "b": True})
    close(picked.dense(), HESSIAN[np.ix_([0, 3, 4], [0, 3, 4])])
    close(picked.block({"w": False, "b": True}).dense(), HESSIAN[4:, 4:])
    close(operator.dense(), HESSIAN)


def test_multiples_and_sums_are_operators(operator):
    prior = curvature.Operator(lambda v: np.arange(5) * v, 5)
    total = prior.shift(1) + np.int64(40) * operator.shift(0.5) - operator / 4
    want = np.diag(np.arange(5) + 21) + 39.75 * HESSIAN
    close(flat(total @ PARAMS), want @ W)
    close(float(total.logdet()), np.linalg.slogdet(want)[1])
    close((-total).block({"w": True, "b": False}).dense(), -want[:4, :4])
    close((operator * 2 + operator).at({"w": V[:4].reshape(2, 2), "b": V[4]}).dense(), 3 * hessian(V))
    close(operator.dense(), HESSIAN)
    assert repr(2 * operator) == "<2 * Hessian, 5 × 5, float64>"


def test_one_bool_selects_a_named_tuple():
    layer = collections.namedtuple("Layer", "w b")
    h = curvature.hessian(lambda p: p[0] * p[1].w ** 2 * p[1].b, [2.0, layer(3.0, 4.0)])
    close(h.block([False, True]).dense(), [[16, 12], [12, 0]])


def test_one_bool_selects_a_whole_layer():
    params = {"first": [1.0, 2.0], "last": {"w": 3.0, "b": 4.0}}
    h = curvature.hessian(lambda p: p["first"][1] * p["last"]["w"] ** 2 * p["last"]["b"], params)
    close(h.block({"last": True, "first": False}).dense(), [[16, 12], [12, 0]])


@pytest.mark.parametrize("cache_bytes", [0, 6000, None])
def test_any_budget_gives_the_same_matrix_and_at_does_not_trace(cache_bytes):
    traces = []

    def noted(w, batch):
        traces.append(1)
        return loss(w, batch)

    h = curvature.hessian(noted, W, split(X[:100], Y[:100]), cache_bytes=cache_bytes)
    for w in (W, V):
        count = len(traces)
        close(h.at(w) @ V, hessian(w, X[:100]) @ V)
        close(h.at(w).dense(), hessian(w, X[:100]))
    assert len(traces) == count


def test_the_part_without_the_vector_is_computed_once():
    calls = []

    @ft.custom_jvp
    def opaque(x):
        calls.append(1)
        return x.copy()

    def counted(w, batch):
        return loss(w, (opaque(batch[0]), batch[1]))

    h = curvature.hessian(counted, W, [(X, Y)])
    calls.clear()
    close(h @ V, HESSIAN @ V)
    assert not calls


def test_blocks_of_vectors_on_a_large_linear_model():
    x = np.random.default_rng(1).normal(size=(400, 100))
    h = curvature.hessian(lambda w, x: np.mean((x @ w) ** 2) / 2, np.zeros(100), [x])
    close(h.dense(), x.T @ x / 400)


def test_gauss_newton_and_fisher():
    def model(w, batch):
        return {"out": np.tanh(batch[0] @ w)}

    def squares(prediction, batch):
        return np.mean((prediction["out"] - batch[1]) ** 2)

    jacobian = X / np.cosh(X @ W)[:, None] ** 2
    close(curvature.gauss_newton(model, squares, W, [(X, Y)]).dense(), 2 * jacobian.T @ jacobian / 103)
    rows = X * (-Y / (1 + np.exp(Y * (X @ W))))[:, None]
    close(curvature.empirical_fisher(loss, W, split()).dense(), rows.T @ rows / 103)


def test_dtypes():
    single = curvature.hessian(loss, W.astype("f4"), [(X, Y)])
    assert single.dtype == (single @ V).dtype == np.float32
    close(single @ V, HESSIAN @ V, 1e-5)
    mixed = curvature.hessian(lambda p: np.sum(p[0] ** 2) * p[1] ** 2, (np.ones(2, "f4"), 3.0))
    assert [leaf.dtype for leaf in mixed @ (np.ones(2), 1)] == [np.float32, np.float64]
    close(mixed.dense(), [[18, 0, 12], [0, 18, 12], [12, 12, 4]])


def test_a_python_condition_is_followed_at_other_parameters():
    h = curvature.hessian(lambda w: np.sum(w**3) if w[0] > 0 else np.sum(w**2), np.ones(2))
    close(h.at(-np.ones(2)).dense(), 2 * np.eye(2))
    close(h.dense(), 6 * np.eye(2))


def test_later_changes_do_not_reach_an_operator_that_holds_its_data():
    w, x = W.copy(), X.copy()
    held = curvature.hessian(loss, w, [(x, Y)]), curvature.hessian(lambda w: loss(w, (x, Y)), w)
    w += 1
    x *= 2
    for h in held:
        close(h @ V, HESSIAN @ V)


@pytest.mark.parametrize("change", ["entry", "signs", "labels"])
def test_a_loader_may_shuffle_but_not_change(change):
    loader = Loader(103)
    h = curvature.hessian(loss, W, loader)
    for _ in range(2):
        close(h @ V, HESSIAN @ V)
    if change == "entry":
        loader.x[50, 2] += 1e-9
    elif change == "signs":
        loader.x[:, :2] *= -1
    else:
        loader.y = loader.y[::-1]
    with pytest.raises(ValueError, match="has changed"):
        h @ V


def test_a_budget_lets_a_loader_be_read_once():
    loader = Loader(103)
    h = curvature.hessian(loss, W, loader, cache_bytes=2**20)
    close(h @ (h @ V), HESSIAN @ HESSIAN @ V)
    assert loader.passes == 1


def test_memory_mapped_data_is_not_copied(tmp_path):
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", float, (20_000, 100))
    x[:] = np.random.default_rng(0).normal(size=x.shape)
    h = curvature.hessian(lambda w, x: np.mean((x @ w) ** 2) / 2, np.zeros(100), data.batches(x, 500))
    h @ np.ones(100)
    tracemalloc.start()
    try:
        product = h.at(np.ones(100)) @ np.ones(100)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 8
    close(product, x.T @ x.sum(axis=1) / len(x))


def test_a_stream_gives_each_use_one_batch():
    batches = data.batches((X[:100], Y[:100]), 50)
    h = curvature.hessian(loss, W, data.stream(iter(batches)))
    close(h @ V, hessian(W, X[:50]) @ V)
    close(h.dense(), hessian(W, X[50:100]))
    with pytest.raises(ValueError, match="ran out after 2 batches"):
        h @ V
    with pytest.raises(ValueError, match="stream"):
        h.to_scipy()


def test_a_matvec_gets_its_own_plain_vector():
    def matvec(v):
        assert (type(v), v.shape, v.dtype) == (np.ndarray, (5,), np.float32)
        v[:] = HESSIAN @ v
        return v

    columns = X[:3].T.astype("f4")
    close(curvature.Operator(matvec, 5, np.float32).shift(1) @ columns, HESSIAN @ columns + columns, 1e-5)
    np.testing.assert_array_equal(columns, X[:3].T.astype("f4"))


def with_nan():
    x = X.copy()
    x[70, 1] = np.nan
    return split(x)


@pytest.mark.parametrize(
    ("action", "error", "words"),
    [
        (lambda h: h @ np.ones(4), ValueError, "size 5"),
        (lambda h: h @ np.ones((4, 2)), ValueError, "size 5"),
        (lambda h: h @ {"w": np.ones(4), "b": 1.0}, ValueError, r"\.w has shape \(4,\)"),
        (lambda h: h @ {"w": np.eye(2)}, ValueError, "same structure as params"),
        (lambda h: h @ (V * 1j), TypeError, "real"),
        (lambda h: h @ (V * np.inf), ValueError, "infinity"),
        (lambda h: h.dense(max_bytes=199), ValueError, "max_bytes"),
        (lambda h: h + 0.1, TypeError, r"H.shift\(c\)"),
        (lambda h: np.eye(5) - h, TypeError, "lambda v"),
        (lambda h: h * V, TypeError, "H @ v"),
        (lambda h: h * PARAMS, TypeError, "H @ v"),
        (lambda h: h * np.inf, ValueError, "finite"),
        (lambda h: h / 0, ValueError, "divided by 0"),
        (lambda h: (1e300 * h) @ (1e100 * V), ValueError, "overflows"),
        (lambda h: h + curvature.Operator(abs, 4), ValueError, "one size"),
        (lambda h: h + curvature.Operator(abs, 5, np.float32), ValueError, "float32"),
        (
            lambda h: h + curvature.hessian(lambda p: p["b"], dict(reversed(PARAMS.items()))),
            ValueError,
            "order",
        ),
        (np.linalg.inv, TypeError, r"H.dense\(\)"),
        (lambda h: float(h.diagonal()), TypeError, "`value`"),
        (lambda _: curvature.hessian(lambda w, x, y: 0.0, W, split()), TypeError, "x, y = batch"),
        (lambda _: curvature.hessian(loss, W), TypeError, "Give `data`"),
        (lambda _: curvature.hessian(lambda w: (w @ w, 1), W), TypeError, "the loss alone"),
        (lambda h: h.shift(np.nan), ValueError, "finite"),
        (lambda h: h.block({"w": False, "b": False}), ValueError, "no parameter"),
        (lambda h: h.block({"w": 1, "b": 0}), TypeError, "True or False"),
        (lambda h: h.at({"w": np.eye(2), "b": np.nan}), ValueError, r"params\.b"),
        (lambda _: curvature.hessian(loss, W, with_nan()) @ V, ValueError, "not finite on batch 1"),
        (lambda _: curvature.hessian(loss, W, iter(split())), TypeError, "stream"),
        (lambda _: curvature.hessian(loss, W, []), ValueError, "empty"),
        (lambda _: curvature.hessian(loss, {"w": W, "name": "a"}, split()), TypeError, r"params\.name"),
        (lambda _: curvature.hessian(loss, {}, split()), ValueError, "empty"),
        (lambda _: curvature.hessian(np.sin, W), TypeError, "scalar"),
        (lambda _: curvature.hessian(1.0, W), TypeError, "function"),
        (lambda _: curvature.empirical_fisher(lambda w, e: w, W, split()), TypeError, "one real scalar"),
        (lambda _: curvature.gauss_newton(loss, loss, W, None), TypeError, "needs data"),
        (lambda _: curvature.Operator(HESSIAN, 5), TypeError, "lambda v"),
        (lambda _: curvature.Operator(abs, 0), ValueError, "at least 1"),
        (lambda _: curvature.Operator(abs, 5, complex), TypeError, "float32 or float64"),
        (lambda _: curvature.Operator(np.sum, 5) @ V, ValueError, r"returned shape \(\)"),
        (lambda _: curvature.Operator(lambda v: v * np.inf, 5) @ V, ValueError, "not finite"),
        (lambda _: curvature.Operator(abs, 5).at(W), TypeError, "no parameters"),
    ],
)
def test_bad_input_is_refused(operator, action, error, words):
    with pytest.raises(error, match=words) as caught:
        action(operator)
    assert isinstance(caught.value, ft.FunctransError)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("progress", "screen", "shown"),
    [(None, io.StringIO, False), (None, Terminal, True), (False, Terminal, False), (True, io.StringIO, True)],
)
def test_progress_is_shown_to_people_only(monkeypatch, progress, screen, shown):
    monkeypatch.setattr(sys, "stderr", screen())
    monkeypatch.setattr("functrans.curvature._products._PATIENCE", 0)
    curvature.Operator(np.negative, 5, progress=progress).dense()
    assert ("dense" in sys.stderr.getvalue()) == shown


def test_only_a_bar_that_was_asked_for_needs_tqdm(monkeypatch):
    monkeypatch.setitem(sys.modules, "tqdm", None)
    monkeypatch.setattr(sys, "stderr", Terminal())
    close(curvature.Operator(np.negative, 2).dense(), -np.eye(2))
    with pytest.raises(ImportError, match="pip install tqdm"):
        curvature.Operator(np.negative, 2, progress=True).dense()
