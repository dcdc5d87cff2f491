"""Time and memory at n and 10n, and what repeated calls leave behind. Run `python benchmarks/scale.py [--write]`.

Each measurement runs in a process of its own, and memory is that process's resident set (Linux).
Words on the command line choose the rows that contain them.
"""

import argparse
import gc
import os
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import figures
import numpy as np

import functrans as ft


def chain(n):
    def f(x):
        for _ in range(n // 3):
            x = np.sin(x) * 0.5 + 0.25
        return np.sum(x)

    return f


def leaves(transform):
    def run(n):
        params = {f"w{i}": np.full(3, 1.0 + i) for i in range(n)}
        transform(lambda p: sum(np.sum(w * w) for w in p.values()))(params)

    return run


def look_ups(n):
    """The table grows with the steps, so a dense cotangent for each step would be quadratic."""
    table, rows = np.ones((10 * n, 16)), np.random.default_rng(0).integers(10 * n, size=(n, 4))
    ft.grad(lambda t: sum(np.sum(t[row] ** 2) for row in rows))(table)


def writes(n):
    def f(x):
        y = np.zeros_like(x)
        for i in range(1, n):
            y[i] = y[i - 1] * 0.5 + x[i]
        return y[n - 1]

    ft.grad(f)(np.ones(50 * n))


def derivative(order):
    def f(x):
        return np.exp(np.sin(x))

    for _ in range(order):
        f = ft.grad(f)
    f(0.5)


GROWTH = {
    "`grad`, scalar operations": (30_000, lambda n: ft.grad(chain(n))(0.5)),
    "`jvp`, scalar operations": (30_000, lambda n: ft.jvp(chain(n), (0.5,), (1.0,))),
    "`grad`, leaves": (1000, leaves(ft.grad)),
    "`grad`, embedding look-ups": (1000, look_ups),
    "`grad`, writes of one entry": (1000, writes),
    "first call of `jit(grad)`, scalar operations": (1000, lambda n: ft.jit(ft.grad(chain(n)))(0.5)),
    "first call of `jit(grad)`, array operations": (1000, lambda n: ft.jit(ft.grad(chain(n)))(np.ones(100))),
    'the same, `backend="numpy"`': (1000, lambda n: ft.jit(ft.grad(chain(n)), backend="numpy")(np.ones(100))),
    "first call of `jit(grad)`, leaves": (1000, leaves(lambda f: ft.jit(ft.grad(f)))),
}


def loss(x):
    return np.sum(np.tanh(x) * x[::-1])


def looped(x):
    return ft.scan(lambda c, _: (c + loss(x), None), 0.0, length=3)[0]


# The function, the number of calls, and whether each has a new shape.
LEAKS = {
    "`grad`": (lambda: ft.grad(loss), 10_000, False),
    "`hvp`": (lambda: lambda x: ft.hvp(loss)(x, x), 10_000, False),
    "`grad(recompute_grad)`": (lambda: ft.grad(ft.recompute_grad(loss)), 10_000, False),
    "`grad` of a `scan`": (lambda: ft.grad(looped), 2000, False),
    "`jit(grad)`": (lambda: ft.jit(ft.grad(loss)), 10_000, False),
    "`grad`, new shapes": (lambda: ft.grad(loss), 2000, True),
    "`jit`, new shapes": (lambda: ft.jit(loss), 1000, True),
}


def resident_mib():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def cost(run, warm_up, n):
    run(warm_up)
    before, start = resident_mib(), time.process_time()
    run(n)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return time.process_time() - start, max(peak - before, 0)


def growth(name, factor):
    n, run = GROWTH[name]
    return cost(run, 10, n * factor)


def leak(name):
    """The growth over the calls, after as many again have filled the bounded caches."""
    make, calls, reshaped = LEAKS[name]
    f, sizes = make(), []
    gc.disable()
    for start in (0, calls):
        for i in range(start, start + calls):
            f(np.ones(100 + i * reshaped))
        sizes.append(resident_mib())
    return sizes[1] - sizes[0]


def alone(function, *args):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def chosen(names, words):
    return [name for name in names if not words or any(word in name for word in words)]


def tables(words):
    print("| work | n | time at n | at 10n | ratio | memory at n | at 10n |\n|---|--:|--:|--:|--:|--:|--:|")
    for name in chosen(GROWTH, words):
        (time_1, memory_1), (time_10, memory_10) = (alone(growth, name, factor) for factor in (1, 10))
        print(
            f"| {name} | {GROWTH[name][0]:,} | {time_1:.3f} s | {time_10:.2f} s | {time_10 / time_1:.1f} "
            f"| {memory_1:.0f} MiB | {memory_10:.0f} MiB |",
            flush=True,
        )
    for _ in chosen(["order 8"], words):
        seconds, memory = alone(cost, derivative, 1, 8)
        print(f"\nThe derivative of order 8 of `exp(sin(x))` takes {seconds:.2f} s and {memory:.0f} MiB.")
    print("\n| calls, with the cyclic collector off | number | growth |\n|---|--:|--:|")
    for name in chosen(LEAKS, words):
        print(f"| {name} | {LEAKS[name][1]:,} | {alone(leak, name):.1f} MiB |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", help="run only the rows that contain one of these")
    parser.add_argument("--write", action="store_true", help=figures.WRITE_HELP)
    options = parser.parse_args()
    if options.write and options.words:
        parser.error("--write needs a full run")
    with figures.region("scale", options.write):
        tables(options.words)


if __name__ == "__main__":
    main()
