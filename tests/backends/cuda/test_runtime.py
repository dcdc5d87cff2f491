"""Streams, graphs, loops, checks and memory on the device."""

import gc
import threading
import weakref

import cupy
import numpy as np
import pytest

import functrans as ft
from functrans._src.backends.cuda import actions, runtime
from tests.backends.cuda.checking import check, counted, jit, normal, on_standin


@pytest.mark.parametrize("limit", [0, 4000, runtime.MAX_COPIED_BYTES])
def test_results_outlive_later_calls(limit, monkeypatch):
    monkeypatch.setattr(runtime, "MAX_COPIED_BYTES", limit)
    monkeypatch.setattr(runtime, "MAX_KEPT_BYTES", limit)
    f = ft.grad(lambda w, b: np.sum(np.tanh(np.tanh(w @ w + b) @ w.T - w.sum(0)) ** 2), (0, 1))
    compiled, points = jit(f), [(normal(90, 90) * scale, normal(90)) for scale in (0.1, 0.2, 0.3)]
    results = [compiled(*map(cupy.asarray, point)) for point in points]
    for point, result in zip(points, results, strict=True):
        for got, want in zip(result, f(*point), strict=True):
            np.testing.assert_allclose(got.get(), want, 0, 1e-9)


def test_each_stream_keeps_its_order():
    def step(x):
        for _ in range(4):
            x = np.sin(x + x.mean(0)) @ x.T / 90
        return x + 1

    def work(scale):
        with cupy.cuda.Stream(non_blocking=True):
            x = cupy.asarray(normal(90, 90) * scale)
            results[scale] = compiled(compiled(x)).get()

    compiled, results = jit(step), {}
    threads = [threading.Thread(target=work, args=[scale]) for scale in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for scale in (1, 2, 3):
        np.testing.assert_allclose(results[scale], step(step(normal(90, 90) * scale)), 0, 1e-12)


def test_a_failed_check_raises_and_the_next_call_works():
    f, x = jit(lambda x, i: x[i] * 2 if x.sum() > 0 else -x[i]), np.arange(5000.0)
    i = np.arange(3000)
    for sign in (1, -1, 1):
        with pytest.raises(IndexError, match="index 4294967296 is out of bounds"):
            f(cupy.asarray(sign * x), cupy.asarray(np.where(i == 2000, 2**32, i)))
        np.testing.assert_equal(
            f(cupy.asarray(sign * x), cupy.asarray(i)).get(), x[i] * (2 if sign > 0 else 1)
        )


def test_a_guard_on_a_rounded_value():
    x = normal(5000)
    got = jit(lambda x: x * float(np.sum(np.exp(x))))(cupy.asarray(x))
    np.testing.assert_allclose(got.get(), x * np.sum(np.exp(x)), 1e-12)


def test_a_while_loop_with_a_branch():
    def step(x):
        return ft.cond(x[0] > 1, lambda: x * 1.1, lambda: x + np.abs(x).mean())

    report = check(lambda x: ft.while_loop(lambda x: x.sum() < 500, step, x), normal(40))
    assert "the host waits for: while_loop, switch" in report


def recurrent(w, xs):
    return np.sum(ft.scan(lambda h, x: (np.tanh(h @ w + x), h[0]), np.ones(12), xs)[0])


@pytest.mark.parametrize("length", [0, 1, 20, 333])
def test_a_scan_never_waits_for_the_device(length, monkeypatch):
    monkeypatch.setattr(actions, "MAX_UNROLLED", 200)
    assert "while_loop" not in check(ft.grad(recurrent), normal(12, 12) / 4, normal(length, 12))


@on_standin
def test_a_rolled_python_loop_is_a_few_graphs_and_no_transfer():
    def simulate(x):
        for _ in range(3000):
            x = x + 0.01 * np.sin(x - x.mean())
        return x

    compiled, x = jit(simulate), cupy.asarray(normal(20))
    assert counted(lambda: compiled(x))["D2H"] == 0
    counts = counted(lambda: np.testing.assert_allclose(compiled(x).get(), simulate(normal(20))))
    assert (counts["H2D"], counts["D2H"], counts["captures"]) == (0, x.nbytes, 0)
    assert counts["graphs"] + counts["kernels"] < 30


def test_a_branch_does_not_run_its_other_side():
    f = jit(lambda i, x: ft.switch(i, [lambda: x[i + 100], lambda: x.sum(), lambda: x.max()]))
    assert [f(i, np.arange(50.0)) for i in (1, 2, 7)] == [1225, 49, 49]
    with pytest.raises(IndexError):
        f(0, np.arange(50.0))


def test_a_singular_point_is_settled():
    def loss(x):
        return np.sum(np.sqrt(x * x) ** 2 + np.maximum(x, 0) + np.log1p(np.exp(-abs(x))))

    slope = jit(ft.grad(loss))
    for x in np.array([[1.0, -2.0], [0.0, 3.0], [1.0, -2.0]]):
        np.testing.assert_allclose(slope(cupy.asarray(x)).get(), 2 * x + 1 / (1 + np.exp(-x)), 1e-6)


def test_a_dropped_function_frees_its_memory_without_the_collector():
    gc.disable()
    try:
        f = jit(ft.grad(lambda w: recurrent(w, normal(30, 12))))
        f(normal(12, 12))
        held = [weakref.ref(x) for x in gc.get_objects() if type(x) is runtime._Instance]
        count = len(held)
        del f
        assert sum(reference() is not None for reference in held) < count
    finally:
        gc.enable()
