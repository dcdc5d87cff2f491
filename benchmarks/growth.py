"""How time and memory grow on each main path, and whether a long run levels off. Run `python benchmarks/growth.py`.

Each path runs at a usual size and at ten times that. `needs` is the factor by which the job itself grows. Times are the
least of three calls after a first one, unless the path is a first call. Memory is the peak that tracemalloc sees in a
first call. It exits with 1 if a path grows over three times as fast as it needs to, or if the long run keeps growing.
"""

import functools
import gc
import sys
import time
import tracemalloc
import warnings
from pathlib import Path

import figures
import numpy as np

import functrans as ft
from functrans import curvature, data, optim

SLACK = 3
PATHS = {}


def path(name, size, needs=10, first_call=False):
    """Register `make(n)`, which gives a call without arguments."""
    return lambda make: PATHS.setdefault(name, (make, size, needs, first_call))


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def filtered(xs):
    level = 0.0
    for x in xs:
        level = np.tanh(0.9 * level + x)
    return level


def scanned(xs, look=lambda level: None):
    return ft.scan(lambda level, x: (look(level) or np.tanh(0.9 * level + x), None), 0.0, xs)[0]


def through_views(steps, u):
    for _ in range(steps):
        grid = u.reshape(8, 8).T
        grid *= 0.99
        u = grid.T.ravel()
    return u.sum()


def logistic(w, rows):
    return np.mean(np.logaddexp(0, rows @ w))


def on_vector(name, transform, size, **options):
    path(name, size, **options)(lambda n: functools.partial(transform(), normal(n)))


on_vector("grad, entries", lambda: ft.grad(rosenbrock), 200_000)
on_vector("jit(grad), entries", lambda: ft.jit(ft.grad(rosenbrock)), 1_000_000)
on_vector("hvp, entries", lambda: lambda x: ft.hvp(rosenbrock)(x, x), 200_000)
on_vector("grad, steps of a Python loop", lambda: ft.grad(filtered), 1000)
on_vector("jit(grad), first call, steps", lambda: ft.jit(ft.grad(filtered)), 1000, first_call=True)
on_vector("jit(grad(scan)), steps", lambda: ft.jit(ft.grad(scanned)), 100_000)
on_vector("hessian, inputs", lambda: ft.hessian(rosenbrock), 300, needs=100)
on_vector("jit(hessian), inputs", lambda: ft.jit(ft.hessian(rosenbrock)), 300, needs=100)
on_vector("jacrev, inputs and outputs", lambda: ft.jacrev(lambda x: np.sin(x) * x[::-1]), 300, needs=100)
on_vector("laplacian, inputs", lambda: ft.laplacian(rosenbrock), 300, needs=100)
on_vector("sparse_hessian, inputs", lambda: ft.sparse_hessian(rosenbrock), 10_000)
on_vector(
    "debug_callback in a compiled loop, steps",
    lambda: ft.jit(ft.grad(functools.partial(scanned, look=functools.partial(ft.debug_callback, abs)))),
    1000,
)
path("grad, views of views", 200)(lambda n: lambda: ft.grad(through_views, 1)(n, np.ones(64)))
path("vmap(grad), examples", 1000)(lambda n: functools.partial(ft.vmap(ft.grad(rosenbrock)), normal(n, 100)))
path("vmap in chunks, examples", 200)(
    lambda n: functools.partial(ft.vmap(lambda x: np.sin(x[:, None] * x).sum(), chunk_size=8), normal(n, 100))
)
path("recompute_grad, layers", 20)(
    lambda n: functools.partial(
        ft.grad(
            lambda ws: functools.reduce(ft.recompute_grad(lambda h, w: np.tanh(h @ w)), ws, np.eye(64)).sum()
        ),
        list(normal(n, 64, 64) / 8),
    )
)
path("traceable, steps", 1000)(lambda n: functools.partial(ft.grad(ft.traceable(filtered)), normal(n)))


@path("Hessian's trace, rows of data", 20_000)
def trace_over_batches(n):
    return functools.partial(
        curvature.hessian(logistic, np.ones(50), data.batches(normal(n, 50), 2000)).trace, 10
    )


@path("Hessian's top eigenvalue, parameters", 100_000)
def top_eigenvalue(n):
    scales = 1 / np.arange(1, n + 1)
    return curvature.hessian(lambda w: np.sum(scales * w**4), np.ones(n)).eigs


def measure(make, size, first_call):
    gc.collect()
    tracemalloc.start()
    call = make(size)
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    times = []
    for _ in range(3):
        call = make(size) if first_call else call
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times), peak


def growth():
    print("| path | size | ms | MiB | needs | time grows | memory grows |\n|---|--:|--:|--:|--:|--:|--:|")
    holds = True
    for name, (make, size, needs, first_call) in PATHS.items():
        make(size // 10)()  # imports, and the rules that all sizes share
        (seconds, peak), (longer, higher) = (measure(make, n, first_call) for n in (size, 10 * size))
        factors = f"{needs}× | {longer / seconds:.1f}× | {higher / peak:.1f}×"
        print(f"| {name} | {size:,} | {1e3 * seconds:.1f} | {peak / 2**20:.1f} | {factors} |", flush=True)
        holds &= max(longer / seconds, higher / peak) <= SLACK * needs
    return holds


def resident_mib():
    """On Linux. It counts machine code too, which tracemalloc does not."""
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


def long_run(steps=1500):
    """Training where every batch has a new number of rows, so that every step compiles.

    The sizes are shuffled, since the programs that `jit` keeps hold temporaries in proportion to theirs.
    """
    adam, rows = optim.adam(1e-2), normal(500 + steps, 30)

    @ft.jit
    def step(w, state, batch):
        slope = ft.grad(lambda w: np.mean(np.tanh(np.tanh(batch @ w) @ w.T) ** 2))(w)
        updates, state = adam.update(slope, state, w)
        return w + updates, state

    w = normal(30, 30)
    state, sizes = adam.init(w), []
    with warnings.catch_warnings(action="ignore", category=ft.FunctransWarning):
        for i in np.random.default_rng(0).permutation(steps):
            w, state = step(w, state, rows[: 500 + i])
            sizes.append(resident_mib())
    highest = np.max(np.reshape(sizes, (5, -1)), axis=1)
    listed = ", ".join(f"{x:.0f}" for x in highest)
    print(
        f"The most resident MiB in each fifth of {steps:,} training steps, each with a new shape: {listed}.\n"
    )
    return highest[-1] < 1.05 * highest[2]


if __name__ == "__main__":
    with figures.region("growth", "--write" in sys.argv, ["SciPy"]):
        holds = [long_run(), growth()]
    sys.exit(not all(holds))
