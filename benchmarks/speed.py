"""Time derivatives and solvers beside the peers, for the figures of docs/performance.md.

A ratio is the peer's time over ours, so above 1 functrans is ahead. Run it on an idle machine, with
OPENBLAS_CORETYPE and OPENBLAS_L2_SIZE unset.
"""

import argparse
import gc
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc

import figures
import numpy as np
from libraries import LIBRARIES
from solvers import SOLVERS
from unseen import UNSEEN
from workloads import HELD_OUT, TUNED, draws

PEERS = {"jit": ["jax"], "eager": ["autograd", "torch"]}
COLUMNS = ["jit grad", "jit hvp", "eager grad", "eager hvp"]
PACKAGES = ["SciPy", "JAX", "Diffrax", "torch", "autograd"]


class Contender:
    """A function to time. Each call takes the next of an endless series of points."""

    def __init__(self, call, points, *extra):
        self.call, self.points, self.extra = call, points, extra
        gc.collect()  # or one library pays for collecting what the others left
        self.first = self.time_call()
        self.seconds = float("inf")

    def time_call(self):
        point = next(self.points)
        start = time.perf_counter()
        self.call(point, *self.extra)
        return time.perf_counter() - start

    def answer(self):
        leaves = self.call(next(self.points), *self.extra)
        return np.concatenate([np.asarray(leaf).ravel() for leaf in leaves])

    def race(self):
        time.sleep(0.15)  # until the last contender's threads have stopped spinning
        samples = []
        while sum(samples) < (0.05 if len(samples) >= 3 else 0.2):
            samples.append(self.time_call())
        self.seconds = min(self.seconds, statistics.median(samples))

    def peak_bytes(self):
        tracemalloc.start()
        self.time_call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak


def check(name, answer, expected, tolerance):
    error = np.linalg.norm(answer - expected) / np.linalg.norm(answer)
    if not error < tolerance:
        sys.exit(f"{name}: the answers differ by {error:.1e}")


def derivative(name, build, column):
    """One library's derivative of one workload. Calls alternate between two points."""
    library, (mode, job) = LIBRARIES[name](), column.split()
    loss, params = build(library)
    points = [[library.put(np.asarray(p * factor)) for p in params] for factor in (1, 1.001)]
    extra = [[library.put(np.asarray(draws(99, p.dtype)(*p.shape))) for p in params]] if job == "hvp" else []
    call = loss if build is HELD_OUT["per_example"] else getattr(library, job)(loss)
    return Contender(library.jit(call) if mode == "jit" else call, itertools.cycle(points), *extra)


def measure(name, build, column, rounds):
    """Our time, and the best peer's over ours: for a call, for the first call, and for peak memory."""
    ours, *peers = field = [
        derivative(library, build, column) for library in ("functrans", *PEERS[column.split()[0]])
    ]
    answer = ours.answer()
    for peer in peers:
        check(f"{name}, {column}", answer, peer.answer(), 1e-3 if answer.dtype == np.float32 else 1e-8)
    for contender in field * rounds:
        contender.race()
    ratios = {column: min(peer.seconds for peer in peers) / ours.seconds}
    if column == "jit grad":
        ratios["first call"] = peers[0].first / ours.first
    if column == "eager grad":
        ratios["memory"] = peers[0].peak_bytes() / ours.peak_bytes()
    return ours.seconds, ratios


def unseen(name):
    def gradient(library, loss, x):
        points = [[library.put(x * factor)] for factor in (1, 1.001)]
        return Contender(library.jit(library.grad(lambda params: loss(*params))), itertools.cycle(points))

    natural, rolled, x = UNSEEN[name]()
    ours, peer = gradient(LIBRARIES["functrans"](), natural, x), gradient(LIBRARIES["jax"](), rolled, x)
    check(name, ours.answer(), peer.answer(), 1e-8)
    return ours, peer


def solver(name):
    """No point comes twice, so that no call can reuse a factorisation or a solution."""
    build, _, tolerance = SOLVERS[name]
    *calls, x, answers = build()
    field = [Contender(call, (x * (1 + 1e-7 * i) for i in itertools.count())) for call in calls]
    check(name, *answers(x * 1.001), tolerance)
    return field


def row(*cells):
    return f"| {' | '.join(cells)} |"


def head(*headings):
    return f"{row(*headings)}\n|---|{'--:|' * (len(headings) - 1)}"


def mean_row(*columns):
    means = (statistics.geometric_mean(column or [float("nan")]) for column in columns)
    return row("**geometric mean**", *(f"**{mean:.2f}**" for mean in means))


def timed(ratio, seconds):
    return f"{ratio:.{2 if ratio >= 0.1 else 3}f} ({seconds * 1e6:,.0f} µs)"


def table(workloads, columns, rounds, rows):
    """The lines of a table. Its ratios go into `rows`, for the plot."""
    headings = [*columns, *["first call"] * ("jit grad" in columns), *["memory"] * ("eager grad" in columns)]
    yield head("workload", *headings)
    for name, build in workloads.items():
        rows[name], cells = {}, {}
        for column in columns if name != "per_example" else {"jit grad"} & set(columns):
            seconds, ratios = measure(name, build, column, rounds)
            rows[name] |= ratios
            cells |= {h: timed(r, seconds) if h == column else f"{r:.2f}" for h, r in ratios.items()}
        yield row(f"`{name}`", *(cells.get(h, "") for h in headings))
    yield mean_row(*([rows[name][h] for name in workloads if h in rows[name]] for h in headings))


def duels(names, contenders, rounds):
    """The lines of a table in which each workload has one peer."""
    yield head("workload", "jit grad" if contenders is unseen else "later calls", "first call")
    ratios = []
    for name in names:
        ours, peer = contenders(name)
        for contender in [ours, peer] * rounds:
            contender.race()
        later, first = peer.seconds / ours.seconds, peer.first / ours.first
        ratios.append((later, first))
        label = f"`{name}`, beside {SOLVERS[name][1]}" if name in SOLVERS else f"`{name}`"
        yield row(label, timed(later, ours.seconds), f"{first:.2f} ({ours.first:.2f} s)")
    if contenders is unseen:  # the solvers' peers do different jobs, so a mean would say nothing
        yield mean_row(*zip(*ratios, strict=True))


def import_seconds(statement):
    """What it adds to NumPy's own import: the best of several new processes, with bytecode as after an install."""
    script = (
        f"import time, numpy; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
    )
    with tempfile.TemporaryDirectory() as cache:
        settings = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        return min(
            float(subprocess.check_output([sys.executable, "-c", script], env=settings)) for _ in range(5)
        )


def imports():
    yield head("statement", "time added to NumPy's import")
    for statement in ("import functrans", "from functrans import grad", "from functrans import *"):
        yield row(f"`{statement}`", f"{import_seconds(statement) * 1e3:.0f} ms")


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
    parser.add_argument("--rounds", type=int, default=3, help="of which the best counts (%(default)s)")
    parser.add_argument("--write", action="store_true", help="put the figures and the plot in the manual")
    options = parser.parse_args()
    known, columns, rounds = TUNED | HELD_OUT | UNSEEN | SOLVERS, options.columns.split(","), options.rounds
    wanted = set(options.only.split(",") if options.only else known)
    if unknown := wanted - known.keys() or set(columns) - set(COLUMNS):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    if options.write and (options.only or columns != COLUMNS):
        parser.error("--write needs a full run")

    for name in ("functrans", "jax", *[peer for column in columns for peer in PEERS[column.split()[0]]]):
        library = LIBRARIES[name]()  # a library's own start-up is no part of a first call
        if library.jit:
            library.jit(lambda x: x + 1)(library.put(np.ones(2)))

    def chosen(group):
        return {name: build for name, build in group.items() if name in wanted}

    rows = {}
    for name, needed, lines in (
        ("tuned", chosen(TUNED), table(chosen(TUNED), columns, rounds, rows)),
        ("held out", chosen(HELD_OUT), table(chosen(HELD_OUT), columns, rounds, rows)),
        ("unseen", chosen(UNSEEN), duels(chosen(UNSEEN), unseen, rounds)),
        ("solvers", chosen(SOLVERS), duels(chosen(SOLVERS), solver, rounds)),
        ("imports", not options.only, imports()),
    ):
        if needed:
            with figures.region(name, options.write, PACKAGES if name != "imports" else ()):
                for line in lines:
                    print(line)
                if name != "imports":
                    print(f"\nEach time is the best of {rounds} rounds.")
    if options.write:
        plot(rows, figures.PAGE.with_suffix(".png"))


if __name__ == "__main__":
    main()
