"""Activations, losses, normalisation and the LSTM cell, against their formulas."""

import math

import ml_dtypes
import numpy as np
import pytest

import functrans as ft
from functrans import nn
from tests.laws import BACKENDS, assert_close, check_function, normal, refuses

INF = np.inf
LABELS = np.array([2, 0, 3])


def logistic(x):
    return 1 / (1 + np.exp(-x))


def probabilities(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def standardised(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


FORMULAS = {
    "relu": (nn.relu, lambda x: x * (x > 0)),
    "sigmoid": (nn.sigmoid, logistic),
    "softplus": (nn.softplus, lambda x: np.log(1 + np.exp(x))),
    "gelu": (nn.gelu, lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2),
    "exact gelu": (lambda x: nn.gelu(x, False), lambda x: x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2),
    "softmax": (nn.softmax, probabilities),
    "log_softmax": (lambda x: nn.log_softmax(x, 0), lambda x: np.log(probabilities(x, 0))),
    "logsumexp": (nn.logsumexp, lambda x: np.log(np.exp(x).sum())),
    "cross_entropy": (
        lambda x: nn.cross_entropy(x, LABELS),
        lambda x: -np.log(probabilities(x)[range(3), LABELS]).mean(),
    ),
    "layer_norm": (nn.layer_norm, lambda x: standardised(x, 1)),
    "batch_norm": (nn.batch_norm, lambda x: standardised(x, 0)),
}


@pytest.fixture(params=[None, *BACKENDS])
def run(request):
    """Leaves a function as it is, or compiles it."""
    return lambda f: ft.jit(f, backend=request.param) if request.param else f


@pytest.mark.parametrize("name", FORMULAS)
def test_formula_and_laws(name):
    (f, formula), x = FORMULAS[name], normal(3, 4)
    assert_close(f(x), formula(x))
    check_function(f, x)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("name", FORMULAS)
def test_narrow_dtypes_are_kept(name, dtype):
    (f, formula), x = FORMULAS[name], normal(3, 4, dtype=dtype)
    expected = formula(x.astype(float)).astype(dtype)
    assert_close(f(x), expected)
    value, tangent = ft.jvp(f, (x,), (x,))
    assert_close(value, expected)
    assert tangent.dtype == dtype


def test_lists_integers_and_numbers():
    assert_close(nn.softmax([1, 1]), np.array([0.5, 0.5]))
    assert_close(nn.relu([-1, 2]), np.array([0, 2]))
    assert nn.sigmoid(0) == 0.5
    assert ft.grad(lambda x: nn.logsumexp([x, 0.0]))(0.0) == 0.5


def test_relu_has_half_a_slope_at_zero(run):
    assert run(ft.elementwise_grad(nn.relu))(np.array([-1.0, 0, 1])).tolist() == [0, 0.5, 1]


def test_tails(run):
    x, tiny = np.array([-INF, -1e300, -100, 100, 1e300, INF]), math.exp(-100)
    for f, values, slopes in [
        (nn.sigmoid, [0, 0, tiny, 1, 1, 1], [0, 0, tiny, tiny, 0, 0]),
        (nn.softplus, [0, 0, tiny, 100, 1e300, INF], [0, 0, tiny, 1, 1, 1]),
        (nn.gelu, [0, 0, 0, 100, 1e300, INF], [0, 0, 0, 1, 1, 1]),
        (lambda x: nn.gelu(x, False), [0, 0, 0, 100, 1e300, INF], [0, 0, 0, 1, 1, 1]),
    ]:
        np.testing.assert_allclose(run(f)(x), values, rtol=1e-13)
        np.testing.assert_allclose(run(ft.elementwise_grad(f))(x), slopes, rtol=1e-13)
    assert ft.grad(ft.grad(nn.softplus))(0.0) == 0.25


def test_masked_and_distant_logits(run):
    x = np.array([[1e4, 1e4, -INF], [-1e4, -2e4, -INF], [-INF, -INF, -INF]])
    expected, half = np.array([[0.5, 0.5, 0], [1, 0, 0], [0, 0, 0]]), math.log(0.5)
    assert_close(run(nn.softmax)(x), expected)
    assert_close(run(nn.log_softmax)(x), np.array([[half, half, -INF], [0, -1e4, -INF], [-INF] * 3]))
    assert_close(run(lambda x: nn.logsumexp(x, 1))(x), np.array([1e4 - half, -1e4, -INF]))
    assert_close(run(ft.grad(lambda x: np.sum(nn.logsumexp(x, 1))))(x), expected)
    curvature = np.array([[1, -1, 0], [-1, 1, 0], [0, 0, 0]]) / 4
    assert_close(run(ft.hessian(nn.logsumexp))(x[0]), curvature)
    assert_close(run(ft.jacfwd(nn.softmax))(x[2]), np.zeros((3, 3)))


def test_logsumexp_at_the_edges():
    assert nn.logsumexp([INF, 1000, -INF]) == INF
    assert np.isnan(nn.logsumexp([np.nan, 1]))
    assert_close(nn.logsumexp(np.zeros((2, 0)), 1, keepdims=True), np.full((2, 1), -INF))
    assert_close(nn.logsumexp(np.zeros(100_000, np.float16)), np.float16(math.log(100_000)))


def test_one_hot(run):
    labels = np.array([2, 0, -1, 3], np.int8)
    expected = np.array([[0.0, 0, 1], [1, 0, 0], [0, 0, 0], [0, 0, 0]])
    assert_close(run(nn.one_hot)(labels, 3), expected)
    assert_close(run(lambda y: nn.one_hot(y, 3, dtype=bool, axis=0))(labels), expected.T > 0)
    assert_close(run(ft.vmap(lambda y: nn.one_hot(y, 3)))(labels), expected)


def test_cross_entropy_takes_classes_or_probabilities(run):
    logits = normal(3, 4, dtype=np.float32)
    logits[:, 1] = -INF
    losses, targets = -np.log(probabilities(logits)[range(3), LABELS]), np.eye(4)[LABELS]
    slopes = (probabilities(logits) - targets).astype(np.float32)
    for labels in (LABELS, targets):
        assert_close(run(ft.value_and_grad(nn.cross_entropy))(logits, labels), (losses.mean(), slopes / 3))
        assert_close(run(ft.vmap(ft.grad(nn.cross_entropy)))(logits, labels), slopes)
        assert_close(nn.cross_entropy(logits, labels, reduction="sum"), losses.sum())
        assert_close(nn.cross_entropy(logits.T, labels.T, axis=0, reduction="none"), losses)


def test_cross_entropy_is_differentiable_in_the_probabilities():
    check_function(nn.cross_entropy, normal(3, 4), probabilities(normal(3, 4, seed=1)))


@pytest.mark.parametrize("label", [-1, 4])
def test_a_label_that_is_no_class_is_refused(run, label):
    with refuses(IndexError, "out of bounds"):
        run(ft.grad(nn.cross_entropy))(normal(2, 4), np.array([0, label]))


def test_layer_norm():
    x, scale, bias = normal(2, 3, 4), normal(3, 4), normal(3, 4, seed=1)
    assert_close(nn.layer_norm(x, scale, bias, axis=(1, 2)), standardised(x, (1, 2)) * scale + bias)
    assert_close(nn.layer_norm(x + 1e7), standardised(x, 2), 1e-7)
    assert nn.layer_norm(x.astype(np.float32), scale[0], bias[0]).dtype == np.float32
    assert_close(nn.layer_norm(np.array([-1000, 1000], np.float16)), np.array([-1, 1], np.float16))
    check_function(nn.layer_norm, x, scale[0], bias[0])


def test_batch_norm_returns_new_statistics(run):
    x, scale, bias = normal(5, 3, 4), normal(3), normal(3, seed=1)
    running = (np.full(3, 2.0), np.full(3, 4.0))
    y, new = run(lambda *args: nn.batch_norm(*args, axis=1))(x, scale, bias, running)
    assert_close(y, standardised(x, (0, 2)) * scale[:, None] + bias[:, None])
    assert_close(new, (1.8 + 0.1 * x.mean((0, 2)), 3.6 + 0.1 * x.var((0, 2))))
    y, same = run(lambda x, running: nn.batch_norm(x, running=running, training=False, axis=1))(x, running)
    assert_close(y, (x - 2) / math.sqrt(4 + 1e-5))
    assert_close(same, (np.full(3, 2.0), np.full(3, 4.0)))


def test_running_statistics_keep_their_dtype_and_have_no_derivative():
    x, running = normal(5, 3, dtype=np.float16), (np.zeros(3, np.float32), np.ones(3, np.float32))
    new, tangents = ft.jvp(lambda x: nn.batch_norm(x, running=running)[1], (x,), (x,))
    assert_close(tangents, (np.zeros(3, np.float32),) * 2)
    assert_close(new[0], x.astype(np.float32).mean(0) / 10)


def test_lstm_cell():
    def cell(x, h, c, *weights):
        return nn.lstm_cell(x, (h, c), *weights)

    args = normal(2, 5), normal(2, 3), normal(2, 3, seed=1), normal(5, 12), normal(3, 12), normal(12)
    x, h, c, w_input, w_hidden, bias = args
    i, f, g, o = np.split(x @ w_input + h @ w_hidden + bias, 4, axis=1)
    c = logistic(f) * c + logistic(i) * np.tanh(g)
    assert_close(cell(*args), (logistic(o) * np.tanh(c), c))
    assert_close(cell(*args[:-1]), cell(*args[:-1], np.zeros(12)))
    for half in (np.float16, ml_dtypes.bfloat16):
        assert [y.dtype for y in cell(*[a.astype(half) for a in args])] == [half] * 2
    check_function(cell, *args)


X = np.ones((3, 4))


@pytest.mark.parametrize(
    ("call", "builtin", "message"),
    [
        (lambda: nn.relu(X * 1j), TypeError, "needs real numbers"),
        (lambda: nn.softmax(X, 2), ValueError, "axis 2"),
        (lambda: nn.one_hot([0.5], 2), TypeError, "integer labels"),
        (lambda: nn.cross_entropy(X, np.zeros(3)), ValueError, r"integers of shape \(3,\)"),
        (lambda: nn.cross_entropy(X, LABELS[:, None]), ValueError, r"probabilities of shape \(3, 4\)"),
        (lambda: nn.cross_entropy(X, LABELS, reduction="max"), ValueError, "reduction"),
        (lambda: nn.layer_norm(X, np.ones(3)), ValueError, r"scale must have the features' shape \(4,\)"),
        (lambda: nn.batch_norm(X, training=False), ValueError, "needs running"),
        (lambda: nn.batch_norm(X, running=X[0]), ValueError, "a pair"),
        (lambda: nn.batch_norm(X[:0], running=(X[0], X[0])), ValueError, "empty batch"),
        (lambda: nn.lstm_cell(X, X, X, X), ValueError, "a pair"),
        (lambda: nn.lstm_cell(X, (X, X), X, X), ValueError, r"w_input must have the shape \(4, 16\)"),
    ],
)
def test_refusals(call, builtin, message):
    with refuses(builtin, message):
        call()
