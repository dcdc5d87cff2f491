"""Large kernels are shared between threads, and give the same bits however many there are."""

import os
import subprocess
import sys

import numpy as np
import pytest

import functrans as ft
from tests.backends.programs import random_case, with_gradient
from tests.laws import assert_close, normal, seeds

pytest.importorskip("llvmlite")
from functrans._src.backends.cpu import chunking, threads


@pytest.mark.parametrize("seed", seeds(30, first=200))
def test_random_programs_with_every_loop_cut(seed, monkeypatch):
    monkeypatch.setattr(chunking, "_CHUNK_WORK", 1)
    f, args = random_case(seed)
    assert_close(ft.jit(with_gradient(f))(*args), with_gradient(f)(*args), 1e-9)


def test_a_failed_check_in_any_chunk_is_seen():
    gather, x, indices = ft.jit(lambda x, i: np.sin(x[i])), normal(10), np.arange(400_003) % 10
    assert "chunks" in gather.explain(x, indices)
    assert_close(gather(x, indices), np.sin(x[indices]))
    for place in (0, 200_000, -1):
        bad = indices.copy()
        bad[place] = 10
        with pytest.raises(IndexError):
            gather(x, bad)


@pytest.mark.parametrize("shape", [(), (256,)])
def test_a_scatter_add_is_shared(shape):
    def f(total, indices, parts):
        total = total.copy()
        np.add.at(total, indices, parts)
        return total

    count = 4000 if shape else 400_000
    args = normal(500, *shape), np.random.default_rng(0).integers(0, 500, count), normal(count, *shape)
    assert any(
        "chunks" in kernel and "scatter_add" in kernel for kernel in ft.jit(f).explain(*args).split("kernel ")
    )
    assert_close(ft.jit(f)(*args), f(*args), 1e-9)


def test_a_short_outer_loop_does_not_limit_the_chunks():
    f, args = ft.jit(lambda x, y: np.sin(x * y)), (normal(3, 1), normal(300_000))
    assert "in 64 chunks" in f.explain(*args)
    assert_close(f(*args), np.sin(args[0] * args[1]))


SCRIPT = """
import os, threading, numpy as np, functrans as ft
x = np.random.default_rng(0).normal(size=(701, 503))
scattered = lambda x: ft.grad(lambda t: np.sum(t[np.arange(x.size) % 97] * x.ravel()))(x[0])
f = ft.jit(lambda x: (np.tanh(x).sum(), np.exp(x).sum(0), np.sin(x).max(1), scattered(x)))
def digest():
    return b"".join(y.tobytes() for y in f(x))
first, seen = digest(), set()
callers = [threading.Thread(target=lambda: seen.update(digest() for _ in range(10))) for _ in range(4)]
[t.start() for t in callers], [t.join() for t in callers]
if hasattr(os, "fork"):
    if (child := os.fork()) == 0:
        os._exit(digest() != first)
    assert os.waitpid(child, 0)[1] == 0
assert seen | {digest()} == {first}
print(first.hex())
"""


def test_the_same_bits_with_any_number_of_threads_and_after_a_fork():
    def run(count):
        environment = os.environ | {"FUNCTRANS_NUM_THREADS": count}
        return subprocess.run(
            [sys.executable, "-c", SCRIPT], env=environment, capture_output=True, check=True, timeout=120
        ).stdout

    assert run("1") == run("5")


@pytest.mark.parametrize("setting", ["0", "many", "-2"])
def test_a_bad_thread_count_is_refused(setting, monkeypatch):
    monkeypatch.setenv("FUNCTRANS_NUM_THREADS", setting)
    with pytest.raises(ft.FunctransError, match="FUNCTRANS_NUM_THREADS must be a positive integer"):
        threads.thread_count()


AT_THE_END_OF_MEMORY = """
import ctypes, mmap, numpy as np, functrans as ft
size = 139_364  # the last vector is half empty
pages = -(-8 * size // mmap.PAGESIZE) * mmap.PAGESIZE
memory = np.frombuffer(mmap.mmap(-1, pages + mmap.PAGESIZE), np.uint8)
assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + pages), mmap.PAGESIZE, 0) == 0
i, x = memory[pages - 8 * size : pages].view(np.int64), np.linspace(0, 1, size, dtype=np.float32)
i[:] = np.arange(size)
for f in (lambda x, i: np.sin(x[i]).sum(), lambda x, i: x * (i % 3).astype(np.float32)):
    assert np.allclose(ft.jit(f)(x, i), f(x, i))
"""


@pytest.mark.skipif(os.name != "posix", reason="needs mprotect")
def test_int64_beside_float32_is_not_read_past_its_end():
    subprocess.run([sys.executable, "-c", AT_THE_END_OF_MEMORY], check=True)
