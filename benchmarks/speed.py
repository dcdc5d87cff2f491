"""Time gradients and Hessian-vector products beside the peers, and print the tables of docs/performance.md.

A ratio is the peer's time over ours, so above 1 functrans is ahead. Run it on an idle machine, with
OPENBLAS_CORETYPE and OPENBLAS_L2_SIZE unset.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc

import numpy as np
from libraries import LIBRARIES
from workloads import HELD_OUT, TUNED, draws

PEERS = {"jit": ["jax"], "eager": ["autograd", "torch"]}
COLUMNS = ["jit grad", "jit hvp", "eager grad", "eager hvp"]
ROUNDS = 7


class Contender:
    """One library's derivative of one workload. Calls alternate between two points."""

    def __init__(self, name, build, column):
        library, (mode, job) = LIBRARIES[name](), column.split()
        loss, params = build(library)
        self.points = [[library.put(np.asarray(p * factor)) for p in params] for factor in (1, 1.001)]
        self.extra = (
            [[library.put(np.asarray(draws(99, p.dtype)(*p.shape))) for p in params]] if job == "hvp" else []
        )
        self.call = loss if build is HELD_OUT["per_example"] else getattr(library, job)(loss)
        self.call = library.jit(self.call) if mode == "jit" else self.call
        self.first = self.time_call(0)
        self.seconds = float("inf")

    def time_call(self, count):
        start = time.perf_counter()
        self.call(self.points[count % 2], *self.extra)
        return time.perf_counter() - start

    def answer(self):
        return np.concatenate([np.asarray(leaf).ravel() for leaf in self.call(self.points[1], *self.extra)])

    def race(self):
        time.sleep(0.15)  # until the last contender's threads have stopped spinning
        samples = []
        while len(samples) < 3 or sum(samples) < 0.1:
            samples.append(self.time_call(len(samples)))
        self.seconds = min(self.seconds, statistics.median(samples))

    def peak_bytes(self):
        tracemalloc.start()
        self.time_call(0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak


def measure(name, build, column):
    """Our time, and the best peer's over ours: for a call, for the first call, and for peak memory."""
    ours, *peers = field = [
        Contender(library, build, column) for library in ("functrans", *PEERS[column.split()[0]])
    ]
    answer = ours.answer()
    for peer in peers:
        error = np.linalg.norm(answer - peer.answer()) / np.linalg.norm(answer)
        if not error < (1e-3 if answer.dtype == np.float32 else 1e-8):
            sys.exit(f"{name}, {column}: the answers differ by {error:.1e}")
    for contender in field * ROUNDS:
        contender.race()
    ratios = {column: min(peer.seconds for peer in peers) / ours.seconds}
    if column == "jit grad":
        ratios["first call"] = peers[0].first / ours.first
    if column == "eager grad":
        ratios["memory"] = peers[0].peak_bytes() / ours.peak_bytes()
    return ours.seconds, ratios


def table(workloads, columns):
    headings = [*columns, *["first call"] * ("jit grad" in columns), *["memory"] * ("eager grad" in columns)]
    print(f"\n| workload | {' | '.join(headings)} |\n|---|{'--:|' * len(headings)}")
    rows = {}
    for name, build in workloads.items():
        rows[name], times = {}, {}
        for column in columns if name != "per_example" else {"jit grad"} & set(columns):
            times[column], ratios = measure(name, build, column)
            rows[name] |= ratios
        cells = [f"{rows[name][h]:.2f}" if h in rows[name] else "" for h in headings]
        cells = [
            f"{cell} ({times[h] * 1e6:,.0f} µs)" if h in times else cell
            for cell, h in zip(cells, headings, strict=True)
        ]
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
    means = [
        statistics.geometric_mean([row[h] for row in rows.values() if h in row] or [float("nan")])
        for h in headings
    ]
    print(f"| **geometric mean** | {' | '.join(f'**{mean:.2f}**' for mean in means)} |")
    return rows


def import_seconds(statement):
    """What it adds to NumPy's own import: the best of several new processes, with bytecode as after an install."""
    script = (
        f"import time, numpy; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
    )
    with tempfile.TemporaryDirectory() as cache:
        settings = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        return min(
            float(subprocess.check_output([sys.executable, "-c", script], env=settings)) for _ in range(15)
        )


def plot(rows, path):
    import matplotlib

    matplotlib.use("Agg")
    from matplotlib import pyplot

    figure, panels = pyplot.subplots(
        1, 2, figsize=(9, 0.3 * len(rows) + 1.4), sharey=True, layout="constrained"
    )
    titles = ["compiled, against jax.jit", "uncompiled, against autograd or PyTorch"]
    for panel, mode, title in zip(panels, PEERS, titles, strict=True):
        for job, marker in (("grad", "o"), ("hvp", "x")):
            panel.scatter(
                [row.get(f"{mode} {job}", np.nan) for row in rows.values()],
                list(rows),
                marker=marker,
                label=job,
            )
        panel.axvline(1, color="black", linewidth=0.8)
        panel.axhline(len(TUNED.keys() & rows.keys()) - 0.5, color="grey", linestyle=":")
        panel.set_xscale("log", base=2)
        panel.xaxis.set_major_formatter("{x:g}×")
        panel.set_title(title, fontsize=10)
        panel.set_xlabel("peer's time / ours")
        panel.grid(alpha=0.25)
    panels[0].invert_yaxis()
    panels[0].legend()
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", help="workloads, separated by commas")
    parser.add_argument("--columns", default=",".join(COLUMNS), help="of: %(default)s")
    parser.add_argument("--plot", help="a file for the plot")
    options = parser.parse_args()
    wanted, columns = (
        set(options.only.split(",") if options.only else TUNED | HELD_OUT),
        options.columns.split(","),
    )
    if unknown := wanted - TUNED.keys() - HELD_OUT.keys() or set(columns) - set(COLUMNS):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")

    for name in ("functrans", *[peer for column in columns for peer in PEERS[column.split()[0]]]):
        library = LIBRARIES[name]()  # a library's own start-up is no part of a first call
        if library.jit:
            library.jit(lambda x: x + 1)(library.put(np.ones(2)))
    rows = {}
    for group in (TUNED, HELD_OUT):
        if chosen := {name: build for name, build in group.items() if name in wanted}:
            rows |= table(chosen, columns)
    for statement in ("import functrans", "from functrans import grad", "from functrans import *"):
        print(f"\n`{statement}` adds {import_seconds(statement) * 1e3:.0f} ms to NumPy's import.")
    if options.plot:
        plot(rows, options.plot)


if __name__ == "__main__":
    main()
