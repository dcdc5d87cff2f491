"""What a long run depends on: dropped things are freed, limits are refused in our words, and errors stay short."""

import gc
import os
import signal
import sys
import traceback
import tracemalloc
import types
import warnings

import numpy as np
import pytest

import functrans as ft
from functrans import curvature
from functrans._src import staging
from functrans._src.core import BoundedCache
from functrans._src.transforms.jit import jitted
from tests.laws import BACKENDS, assert_close, normal, peak_bytes

W = np.ones(5)
needs_native = pytest.mark.skipif("native" not in BACKENDS, reason="needs llvmlite")


def loss_on(rows):
    return lambda w: np.mean(np.logaddexp(0, rows @ w))


def custom_on(rows):
    f = ft.custom_vjp(lambda w: np.mean(rows @ w))
    f.defvjp(lambda w: (f(w), None), lambda _, ct: (ct * rows.mean(0),))
    return f


def stepped(f):
    return lambda w: ft.scan(lambda w, _: (w * f(w), None), w, length=2)[0].sum()


@pytest.mark.parametrize(
    "use",
    [
        lambda rows: curvature.hessian(loss_on(rows), W) @ W,
        lambda rows: ft.vmap(ft.jit(loss_on(rows)))(W[None]),
        lambda rows: ft.hessian(ft.jit(loss_on(rows), backend="numpy"))(W),
        lambda rows: ft.grad(lambda w: ft.jit(loss_on(rows))(w) + abs(w - 1).sum())(W),
        lambda rows: ft.grad(stepped(custom_on(rows)))(W),
        lambda rows: stepped(lambda w: ft.debug_callback(lambda w: rows, w) or 1.0)(W),
    ],
)
def test_no_cache_keeps_the_data_of_what_was_dropped(use):
    use(normal(50_000, 5))
    tracemalloc.start()
    use(normal(50_000, 5) + 1)
    gc.collect()
    left = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert left < 500_000


@needs_native
def test_many_shapes_share_one_block_of_temporaries():
    f = ft.jit(lambda x: np.sort(np.sin(x[:, None] * x)).sum())
    f(np.ones(20))
    tracemalloc.start()
    results = [f(np.ones(n)) for n in range(600, 606)]
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert_close(np.array(results), np.sin(1) * np.arange(600, 606) ** 2)
    assert held < 4 * 8 * 606**2


def test_a_cache_drops_its_oldest_entries_by_their_bytes():
    cache = BoundedCache(10, max_bytes=100)
    for key, size in [("a", 60), ("b", 0), ("c", 30), ("d", 20)]:
        cache.remember(key, key, size)
    assert list(cache) == ["b", "c", "d"]
    cache.remember("e", "e", 500)
    assert list(cache) == ["e"]


def test_a_captured_array_counts_once_against_the_bytes_that_jit_keeps():
    rows, traces = normal(10_000), []
    shared = ft.jit(lambda x: traces.append(None) or x.sum() * rows, backend="numpy")
    own = ft.jit(lambda x: x.sum() * (rows + len(x)), backend="numpy")
    for f, kept in (shared, 6), (own, 2):
        f._call._entries.max_bytes = 2.5 * rows.nbytes
        for size in range(6):
            f(np.ones(size))
        assert len(f._call._entries) == kept


def test_compiling_the_same_shapes_again_and_again_is_reported_once(monkeypatch):
    monkeypatch.setattr(jitted, "MAX_SIGNATURES", 8)
    f = ft.jit(lambda x: x.sum(), backend="numpy")
    with warnings.catch_warnings(record=True, action="always") as caught:
        for size in range(30):
            f(np.ones(size))
        assert not caught
        for size in [*range(30)] * 2:
            assert f(np.ones(size)) == size
    assert [(w.category, w.filename) for w in caught] == [(ft.FunctransWarning, __file__)]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_broadcast_argument_is_not_expanded(backend):
    f, row = ft.jit(lambda x: 2 * x[-1, :3], backend=backend), np.arange(3000.0)
    rows, columns = np.broadcast_to(row, (3000, 3000)), np.broadcast_to(row[:, None], (3000, 3000))
    for x in [rows] * 10 + [columns, rows]:
        assert_close(f(x), 2 * x[-1, :3])
        assert peak_bytes(lambda x=x: f(x)) < 2**20


def test_a_trace_past_the_limit_is_refused(monkeypatch):
    def endless(x):
        while True:
            x = x * 2

    monkeypatch.setattr(staging, "MAX_EQUATIONS", 500)
    for transform in ft.jit, lambda f: ft.jit(ft.grad(f)), ft.trace:
        with pytest.raises(ft.FunctransError, match=r"limit of 500 (.|\n)*scan"):
            transform(endless)(1.0)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda f: lambda x: ft.recompute_grad(f)(x),
        lambda f: lambda x: ft.scan(lambda c, _: (f(c), None), x, length=1)[0],
    ],
)
def test_transforms_nest_a_hundred_deep_and_no_deeper(wrap):
    f, limit = (lambda x: 2 * x[...]), sys.getrecursionlimit()
    for _ in range(100):
        f = wrap(f)
    assert f(np.ones(1)) == 2
    with pytest.raises(ft.FunctransError, match="100 transforms"):
        wrap(f)(np.ones(1))
    sys.setrecursionlimit(limit)


def test_static_values_that_cannot_be_hashed():
    class Settings(dict):
        pass

    buffer, settings = np.ones(2), Settings()
    settings["self"] = [settings]
    f = ft.jit(lambda x, other: x * np.asarray(other).sum())
    assert f(1.0, memoryview(buffer)) == 2
    buffer[0] = 5
    assert f(1.0, memoryview(buffer)) == 6
    with pytest.raises(ft.FunctransError, match="contains itself"):
        f(1.0, settings)


@pytest.mark.parametrize(
    "call",
    [
        lambda f: ft.jit(ft.vmap(ft.hessian(f)))(W[None]),
        lambda f: ft.jvp(f, (W,), (W,)),
        lambda f: ft.vjp(f, W),
        lambda f: ft.linearize(f, W),
        lambda f: ft.scan(lambda w, _: (f(w), None), W, length=2),
        lambda f: ft.while_loop(f, f, W),
        lambda f: ft.fori_loop(0, 2, lambda i, w: f(w), W),
        lambda f: ft.cond(True, f, f, W),
        lambda f: ft.check_grads(f, (W,)),
        lambda f: curvature.hessian(f, W).eigs(),
    ],
)
def test_a_mistake_in_a_function_shows_few_of_our_frames(call):
    with pytest.raises(AttributeError, match="smu") as caught:
        call(lambda w: np.smu(w))
    files = [frame.filename for frame in traceback.extract_tb(caught.tb)]
    assert sum(file.startswith(os.path.dirname(ft.__file__)) for file in files) <= 4
    assert files.count(__file__) >= 3


def test_autoreload_gets_a_rule_for_transformed_functions(monkeypatch):
    module = types.SimpleNamespace(UPDATE_RULES=[])
    monkeypatch.setitem(sys.modules, "IPython.extensions.autoreload", module)
    old = ft.jit(lambda x: 2 * x)
    caller = ft.jit(lambda x: old(x) + 1)
    assert caller(1.0) == 3
    ((applies, update),), new = module.UPDATE_RULES, ft.jit(lambda x: 10 * x)
    assert applies(old, new) and not applies(old, np.sin)
    update(old, new)
    assert (old(1.0), caller(1.0)) == (10, 11)


@needs_native
def test_a_kernel_in_more_chunks_than_run_at_once(monkeypatch):
    from functrans._src.backends.cpu import chunking

    def f(a):
        pairs = np.sin(a[:, None] - a * a)
        return pairs.sum(), pairs.sum(0), pairs.max(1), a[(a[:, None] * a > 9).astype(int)].sum()

    monkeypatch.setattr(chunking, "_MAX_CHUNK_WORK", 20_000)
    compiled, a = ft.jit(f), normal(1301)
    assert_close(compiled(a), f(a))
    assert max(int(text.split()[-1]) for text in compiled.explain(a).split(" chunks")[:-1]) > chunking.AT_ONCE


@needs_native
@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_ctrl_c_stops_a_kernel_that_would_take_minutes():
    f = ft.jit(lambda a, n: ft.fori_loop(0, n, lambda i, s: np.sum(np.sin(s + a[:, None] - a)), 0.0))
    a = np.linspace(0, 1, 400_000)
    assert f(a, 0) == 0
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            f(a, 1)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert f(a, 0) == 0
