"""How often two standard errors of the curvature estimators cover the truth.

    python benchmarks/error_bars.py [--write] [seeds] [products]

Each operator has a chosen spectrum of 1,024 eigenvalues, and the Hartley basis for eigenvectors, with its rows
shuffled and their signs flipped at random. A cell holds the share of the errors that lie within two stderr,
and in brackets the root mean square of stderr over that of the error, which is 1 for an exact error bar.
"""

import argparse
import functools
import warnings

import figures
import numpy as np

from functrans import curvature

SIZE = 1024
LEAN = 12 * SIZE * 8  # the dozen vectors that a large model gets
RANKS = np.arange(1, SIZE + 1)
SPECTRA = {
    "flat, 1 to 2": np.linspace(1, 2, SIZE),
    "1/k": 1 / RANKS,
    "1/k², plus 0.001": 1 / RANKS**2 + 1e-3,
    "0.8ᵏ, plus 0.01": 0.8**RANKS + 1e-2,
    "one outlier of 1,000 over 1": np.where(RANKS == 1, 1e3, 1),
    "50 outliers of 100 over 1": np.where(RANKS <= 50, 100.0, 1),
    "log-uniform, 10⁻⁴ to 1": np.geomspace(1e-4, 1, SIZE),
    "log-uniform, 10⁻⁸ to 1": np.geomspace(1e-8, 1, SIZE),
}


def hartley(x):
    transformed = np.fft.fft(x, norm="ortho")
    return transformed.real - transformed.imag


def operator_with(values):
    """The operator, and its diagonal."""
    rng = np.random.default_rng(0)
    order, signs = rng.permutation(SIZE), rng.choice([-1.0, 1.0], SIZE)
    values = values[order]

    def matvec(v):
        return signs * hartley(values * hartley(signs * v))

    return curvature.Operator(matvec, SIZE, progress=False), hartley(np.eye(SIZE)) ** 2 @ values


def cell(method, truth, seeds, products):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", curvature.ConvergenceWarning)
        results = [method(products, seed=seed) for seed in range(seeds)]
    errors = np.array([np.abs(result.value - truth) for result in results])
    stderrs = np.array([result.stderr for result in results])
    text = f"{np.mean(errors <= 2 * stderrs):.0%} ({np.sqrt(np.mean(stderrs**2) / np.mean(errors**2)):.1f})"
    warned = np.mean([not result.converged for result in results])
    return f"{text}, warns in {warned:.0%}" if warned else text


def table(seeds, products):
    print("| eigenvalues | `trace` | `diagonal` | `logdet` | lean `trace` | lean `diagonal` |")
    print("|---" * 6 + "|")
    for name, values in SPECTRA.items():
        operator, diagonal = operator_with(values)
        cells = [
            cell(operator.trace, values.sum(), seeds, products),
            cell(operator.diagonal, diagonal, 1 + seeds // 10, products),
            cell(operator.logdet, np.log(values).sum(), seeds, products),
            cell(functools.partial(operator.trace, max_bytes=LEAN), values.sum(), seeds, products),
            cell(functools.partial(operator.diagonal, max_bytes=LEAN), diagonal, 1 + seeds // 10, products),
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    print(f"\nEach estimate takes {products} products. A cell is over {seeds} seeds, ", end="")
    print(f"or for `diagonal` over {1 + seeds // 10} seeds and all the entries.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("seeds", nargs="?", type=int, default=200)
    parser.add_argument("products", nargs="?", type=int, default=100)
    parser.add_argument("--write", action="store_true", help=figures.WRITE_HELP)
    options = parser.parse_args()
    with figures.region("error bars", options.write):
        table(options.seeds, options.products)


if __name__ == "__main__":
    main()
