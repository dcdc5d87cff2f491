"""What recomputation saves in memory and costs in time. Run `python benchmarks/memory.py [--write]`."""

import argparse
import importlib.util
import math
import time
import tracemalloc

import figures
import numpy as np

import functrans as ft

LAYERS, SEGMENTS, WIDTH, BATCH = 64, 8, 64, 4096
MODES = {"uncompiled": lambda f: f, 'jit, `"numpy"`': lambda f: ft.jit(f, backend="numpy")}
if importlib.util.find_spec("llvmlite"):
    MODES['jit, `"native"`'] = lambda f: ft.jit(f, backend="native")


def peak_bytes(make, *args):
    """The peak over a first call, which includes the buffers that compiled code keeps for later calls."""
    make()(*args)  # imports, and the rules that all functions share
    tracemalloc.start()
    make()(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def seconds(functions, *args):
    """The least CPU time of each. They take turns, so that a slow spell of the machine touches them alike."""
    times = [math.inf] * len(functions)
    for index, f in [*enumerate(functions)] * 15:
        start = time.process_time()
        f(*args)
        times[index] = min(times[index], time.process_time() - start)
    return times


def segment(weights, h):
    for w in weights:
        h = np.tanh(h @ w)
    return h


def network(block):
    def loss(weights, h):
        size = LAYERS // SEGMENTS
        for start in range(0, LAYERS, size):
            h = block(weights[start : start + size], h)
        return np.mean(h**2)

    return loss


def layers():
    rng = np.random.default_rng(0)
    args = list(rng.normal(size=(LAYERS, WIDTH, WIDTH)) / WIDTH**0.5), rng.normal(size=(BATCH, WIDTH))
    storing, recomputing = network(segment), network(ft.recompute_grad(segment))
    print("| mode | peak, storing | peak, recomputing | ratio | extra time, in forward passes |")
    print("|---|--:|--:|--:|--:|")
    for name, mode in MODES.items():
        makers = [lambda f=f, mode=mode: mode(ft.value_and_grad(f)) for f in (storing, recomputing)]
        full, lean = (peak_bytes(make, *args) / 2**20 for make in makers)
        fast, slow, forward = seconds([*(make() for make in makers), mode(storing)], *args)
        extra = (slow - fast) / forward
        print(f"| {name} | {full:.0f} MiB | {lean:.0f} MiB | {lean / full:.2f} | {extra:.1f} |")


def chain(steps, recompute):
    def loss(x):
        return np.sum(ft.scan(lambda c, _: (np.sin(c), None), x, length=steps, recompute=recompute)[0])

    return ft.grad(loss)


def carries():
    x = np.linspace(0, 1, 10_000)
    print("| mode | steps | carries held, storing | carries held, `recompute=True` | 2√n |")
    print("|---|--:|--:|--:|--:|")
    for name, mode in MODES.items():
        for n in (100, 1000):
            full, lean = (
                peak_bytes(lambda n=n, flag=flag, mode=mode: mode(chain(n, flag)), x) / x.nbytes
                for flag in (False, True)
            )
            print(f"| {name} | {n} | {full:.0f} | {lean:.0f} | {2 * math.sqrt(n):.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--write", action="store_true", help=figures.WRITE_HELP)
    write = parser.parse_args().write
    for table in (layers, carries):
        with figures.region(f"memory {table.__name__}", write):
            table()


if __name__ == "__main__":
    main()
