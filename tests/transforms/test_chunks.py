"""Dense derivatives and `vmap`, a chunk at a time."""

import pickle
import tracemalloc

import numpy as np
import pytest

import functrans as ft
from functrans._src.control import chunks
from tests.laws import assert_close, normal, refuses

X, ROWS = normal(7), normal(7, 3)


def on_numpy(f):
    return ft.jit(f, backend="numpy")


def peak_bytes(f, *args):
    tracemalloc.start()
    try:
        f(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def with_writes(x):
    y, buffer = x * x, np.zeros(7)
    for i in range(1, 3):
        buffer[:] = i
        y[i] += np.sin(y[i - 1]) * np.sum(x * buffer)
    return y


def with_a_scan(x):
    return ft.scan(lambda carry, a: (np.sin(carry * a) + a, carry**2), x[0], x)[1]


@pytest.mark.parametrize("f", [with_writes, with_a_scan])
@pytest.mark.parametrize("budget", [1, 900])
def test_chunks_change_no_derivative(f, budget, monkeypatch):
    jacobian, hessian = ft.jacfwd(f)(X), ft.hessian(f)(X)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", budget)
    assert_close(ft.jacrev(f)(X), jacobian)
    assert_close(ft.hessian(f)(X), hessian)
    assert_close(on_numpy(ft.jacfwd(f))(X), jacobian)


def test_a_chunked_hessian_is_mended_at_a_singular_point(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 200)
    assert_close(ft.hessian(lambda x: np.linalg.norm(x) ** 2)(np.zeros(5)), 2 * np.eye(5))


@pytest.mark.parametrize("dense", [ft.jacfwd, ft.jacrev, lambda f: on_numpy(ft.jacfwd(f))])
def test_the_arrays_inside_a_body_are_counted(dense, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 2**20)
    times = np.linspace(0, 1, 400)[:, None]
    f = ft.recompute_grad(lambda w: np.mean(np.sin(times * w), axis=0))
    assert peak_bytes(dense(f), np.ones(50)) < 2**22  # one array for all directions has 8 MB


def test_forward_mode_keeps_no_tape_of_a_long_loop(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 2**18)

    def f(p):
        u = np.repeat(p, 1000)
        for _ in range(200):
            u = np.sin(u)
        return u[::1000]

    assert peak_bytes(ft.jacfwd(f), np.ones(6)) < 2**22  # the steps' values have 10 MB


@pytest.mark.parametrize("wrap", [lambda f: f, on_numpy])
@pytest.mark.parametrize("transform", [ft.hessian, ft.jacrev, ft.laplacian])
def test_a_callback_is_made_once_for_all_chunks(transform, wrap, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 1)
    seen = []

    def f(x):
        ft.debug_callback(seen.append, x[0])
        return np.sin(x * x[::-1])

    wrap(transform(f))(X)
    assert seen == [X[0]]


@pytest.mark.parametrize("chunk_size", [1, 3, 7, 100])
def test_vmap_in_chunks_equals_vmap(chunk_size):
    def f(w, column, *, scale):
        return {"y": np.outer(column, w) * (scale if w[0] > 0 else -scale), "w": 2 * w, "same": column}

    options = {"in_axes": (None, 1), "out_axes": {"y": -1, "w": None, "same": 0}}
    expected = ft.vmap(f, **options)(X, ROWS.T, scale=2.0)
    chunked = ft.vmap(f, **options, chunk_size=chunk_size)
    assert_close(chunked(X, ROWS.T, scale=2.0), expected)
    assert_close(ft.jit(chunked)(X, ROWS.T, scale=2.0), expected)


def test_vmap_in_chunks_nests_pickles_and_writes():
    nested = ft.vmap(ft.vmap(np.sin, chunk_size=2), chunk_size=3)
    assert_close(pickle.loads(pickle.dumps(nested))(ROWS), np.sin(ROWS))
    assert_close(ft.grad(lambda x: nested(x).sum())(ROWS), np.cos(ROWS))

    def double(row):
        row *= 2

    ft.vmap(double, chunk_size=2)(rows := ROWS.copy())
    assert_close(rows, 2 * ROWS)


def test_vmap_in_chunks_is_a_loop_that_holds_one_chunk():
    total = ft.vmap(lambda row: np.sum(np.sin(row[:, None] * row)), chunk_size=2)
    gradient, rows = ft.grad(lambda rows: total(rows).sum()), normal(101, 100)
    assert len(ft.trace(total)(rows).equations) < 20
    for f in (total, gradient, on_numpy(gradient)):
        assert peak_bytes(f, rows) < 2**21  # one array for the whole batch has 8 MB


def test_vmap_in_chunks_calls_back_once_for_each_example():
    seen = []

    def f(x):
        ft.debug_callback(seen.append, x)
        return np.sin(x)

    ft.grad(lambda x: ft.vmap(f, chunk_size=3)(x).sum())(X)
    assert seen == list(X)


def test_vmap_in_chunks_refuses_what_vmap_does():
    with refuses(TypeError, "differs across the batch"):
        ft.vmap(lambda x: x if x > 0 else -x, chunk_size=2)(X)
    with refuses(ValueError, "out_axes is None"):
        ft.vmap(np.sin, out_axes=None, chunk_size=2)(X)
    for error, size in ((ValueError, 0), (TypeError, 2.0), (TypeError, True)):
        with refuses(error, "chunk_size must be a positive int"):
            ft.vmap(np.sin, chunk_size=size)
