"""Time Hessian spectra of tanh networks on scikit-learn's digits, and print Markdown tables.

    python benchmarks/curvature.py [--write] [eigs] [products] [memory] [workers]

`eigs` needs JAX. `workers` also measures Dask where it is installed. Compilation is timed in a new process.
"""

import argparse
import importlib.util
import multiprocessing
import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import pairwise

import figures
import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh
from sklearn.datasets import load_digits

import functrans as ft
from functrans import curvature, data

SMALL, MEDIUM, LARGE = (64, 24, 16, 10), (64, 256, 256, 64, 10), (64, 1000, 930, 10)
TOL = 1e-6  # of every residual, relative to the norm of the Hessian
SPAWN = multiprocessing.get_context("spawn")


def loss(params, batch, xp=np):
    x, labels = batch
    for w, b in params[:-1]:
        x = xp.tanh(x @ w + b)
    logits = x @ params[-1][0] + params[-1][1]
    return xp.mean(xp.log(xp.sum(xp.exp(logits), axis=1)) - xp.sum(logits * labels, axis=1))


def digits(count=1792):
    images, labels = load_digits(return_X_y=True)
    return images[:count] / 16, np.eye(10)[labels[:count]]


def network(widths, examples, steps=0):
    rng = np.random.default_rng(0)
    params = [(rng.normal(size=(m, n)) / m**0.5, np.zeros(n)) for m, n in pairwise(widths)]
    gradient = ft.jit(ft.grad(loss))
    for _ in range(steps):
        params = ft.tree.map(lambda p, g: p - 0.1 * g, params, gradient(params, examples))
    return params


def in_new_process(function, *args):
    with ProcessPoolExecutor(1, SPAWN) as pool:
        return pool.submit(function, *args).result()


def best_times(functions, rounds):
    """Taking turns exposes each function to the same noise. Each turn starts by warming the caches."""
    times = np.empty((rounds, len(functions)))
    for row in times:
        for i, function in enumerate(functions):
            function()
            start = time.perf_counter()
            function()
            row[i] = time.perf_counter() - start
    return times.min(axis=0)


def table(*rows):
    rows = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    print("\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows), flush=True)


def our_eigs(params, examples):
    start = time.perf_counter()
    result = curvature.hessian(loss, params, [examples]).eigs(top=5, bottom=1, tol=TOL)
    seconds = time.perf_counter() - start
    return seconds, result.products, result.values, [ft.tree.ravel(v)[0] for v in result.vectors]


def peer_eigs(params, examples, known):
    import jax
    from jax.flatten_util import ravel_pytree

    jax.config.update("jax_enable_x64", True)
    examples = jax.device_put(examples)
    theta, unravel = ravel_pytree(params)
    products = 0

    @jax.jit
    def hvp(theta, v, examples):
        return jax.jvp(jax.grad(lambda theta: loss(unravel(theta), examples, jax.numpy)), (theta,), (v,))[1]

    def matvec(v):
        nonlocal products
        products += 1
        return np.asarray(hvp(theta, v, examples))

    start = time.perf_counter()
    operator = LinearOperator((theta.size,) * 2, matvec, dtype=float)
    v0, norm = np.random.default_rng(0).normal(size=theta.size), np.abs(known).max()
    # SciPy's tolerance is relative to each eigenvalue. The known values turn ours into the loosest that will do.
    top = eigsh(operator, 5, which="LA", tol=TOL * norm / abs(known[4]), v0=v0)
    bottom = eigsh(operator, 1, which="SA", tol=TOL * norm / abs(known[5]), v0=v0)
    seconds = time.perf_counter() - start
    return seconds, products, np.r_[top[0][::-1], bottom[0]], [*top[1].T[::-1], *bottom[1].T]


def eigs():
    examples = digits(512)
    params = network(MEDIUM, examples, steps=100)
    runs = {"`H.eigs(top=5, bottom=1)`": (ours := in_new_process(our_eigs, params, examples))}
    if importlib.util.find_spec("jax"):
        runs["`eigsh` on a `jax.jit` hvp"] = in_new_process(peer_eigs, params, examples, ours[2])
    hessian, norm = curvature.hessian(loss, params, [examples]), np.abs(ours[2]).max()
    rows = []
    for name, (seconds, products, values, vectors) in runs.items():
        np.testing.assert_allclose(values, ours[2], rtol=0, atol=2 * TOL * norm)
        residual = max(np.linalg.norm(hessian @ v - x * v) for x, v in zip(values, vectors, strict=True))
        rows.append([name, products, f"{residual / norm:.0e}", f"{seconds:.1f}", f"{seconds / ours[0]:.1f}×"])
    table([f"{hessian.shape[0]:,} parameters", "products", "worst residual / ‖H‖", "seconds", "ratio"], *rows)


def product_times(widths, count):
    examples = digits(count)
    params = network(widths, examples)
    v = ft.tree.ravel(params)[0]
    kept, fresh = (curvature.hessian(loss, params, [examples], cache_bytes=n) for n in (None, 0))
    hvp = ft.jit(ft.hvp(loss))
    times = best_times([lambda: kept @ v, lambda: fresh @ v, lambda: hvp(params, params, examples)], 10)
    return [f"{v.size:,}", count, *[f"{t * 1e3:.2f}" for t in times]]


def products():
    header = ["parameters", "examples", "`H @ v`, ms", "with `cache_bytes=0`", "`jit(hvp(loss))`"]
    table(header, product_times(SMALL, 1792), product_times(MEDIUM, 512), product_times(LARGE, 256))


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def large_run(tol):
    examples = digits(128)
    params = network(LARGE, examples)
    hessian = curvature.hessian(loss, params, [examples])
    result = hessian.eigs(top=5, bottom=1, tol=tol)
    assert result.converged
    return [
        f"{hessian.shape[0]:,}",
        f"{tol:.0e}",
        result.products,
        f"{peak_megabytes():.0f}",
    ]


def memory():
    rows = [in_new_process(large_run, tol) for tol in (1e-4, 1e-10)]
    table(["parameters", "`tol`", "products", "peak of the process, MB"], *rows)


def dask_client(count):
    from distributed import Client

    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    return Client(
        n_workers=count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs=scheduler,
    )


def workers():
    # One core for each worker, or a single worker would use them all. Only a new process reads these settings.
    os.environ.update({f"{pool}_NUM_THREADS": "1" for pool in ("FUNCTRANS", "OPENBLAS", "MKL", "OMP")})
    table(["executor", "one worker, ms", "two workers, ms", "speed-up"], *in_new_process(time_workers))


def time_workers():
    examples = tuple(np.tile(a, (2, 1)) for a in digits())
    params = network(MEDIUM, examples)
    v = ft.tree.ravel(params)[0]
    pools = {"threads": ThreadPoolExecutor, "processes": lambda count: ProcessPoolExecutor(count, SPAWN)}
    if importlib.util.find_spec("distributed"):
        pools["Dask"] = dask_client
    rows, answers = [], set()
    for name, pool in pools.items():
        times = []
        for count in (1, 2):
            with pool(count) as executor:
                hessian = curvature.hessian(loss, params, data.batches(examples, 896), executor=executor)
                answers.add((hessian @ v).tobytes())
                times.append(best_times([lambda hessian=hessian: hessian @ v], 15)[0])
        rows.append([name, *[f"{t * 1e3:.0f}" for t in times], f"{times[0] / times[1]:.2f}×"])
    assert len(answers) == 1, "the executors disagree"
    return rows


def main():
    # Each with its peers. Memory goes first: a new process inherits the peak of the one that starts it.
    benchmarks = {memory: [], eigs: ["SciPy", "JAX"], products: [], workers: ["Dask"]}
    known = [benchmark.__name__ for benchmark in benchmarks]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=", ".join(known))
    parser.add_argument("--write", action="store_true", help=figures.WRITE_HELP)
    options = parser.parse_args()
    names = options.names or known
    if unknown := set(names) - set(known):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    if options.write and "eigs" in names and not importlib.util.find_spec("jax"):
        parser.error("--write needs JAX for eigs: install it, or name the other tables")
    for benchmark, packages in benchmarks.items():
        if benchmark.__name__ in names:
            with figures.region(f"curvature {benchmark.__name__}", options.write, packages):
                benchmark()


if __name__ == "__main__":
    main()
