"""The distributions of counts. They have derivatives in their rates and probabilities."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from functrans._src.array.handle import Array
from functrans._src.scipy.fixed import fixed
from functrans._src.scipy.special import incomplete
from functrans._src.scipy.stats.distribution import (
    Formula,
    binding,
    log_of_tail,
    nan_unless,
    on_arrays,
    register,
)


def _discrete(
    name: str,
    shapes: Sequence[str],
    *,
    valid: Formula,
    largest: Formula,
    counts: Sequence[str] = (),
    limits: str = "",
    **f: Formula,
) -> None:
    """Declare a distribution on 0, 1, ..., `largest`, from its `pmf`, `logpmf`, `cdf` and `sf` there.

    The shapes in `counts` are whole numbers, and so have no derivative.
    """
    whole = ("k", *counts, "loc")

    def mass(formula: Formula, elsewhere: float) -> Formula:
        return lambda k, *rest: np.where(
            (k < 0) | (k > largest(*rest)) | (k > np.floor(k)) | np.isinf(k), elsewhere, formula(k, *rest)
        )

    def tail(formula: Formula, below: float) -> Formula:
        return lambda k, *rest: np.where(
            k < 0, below, np.where(k >= largest(*rest), 1 - below, formula(np.floor(k), *rest))
        )

    def method(key: str, formula: Formula) -> Formula:
        def shifted(*arrays: Array) -> Array:
            k, *rest, loc = (
                fixed(x, f"scipy.stats.{name}.{key}", argument) if argument in whole else x
                for x, argument in zip(arrays, ["k", *shapes, "loc"], strict=True)
            )
            return nan_unless(valid(*rest) & ~np.isnan(k), formula(k - loc, *rest))

        return binding(f"{name}.{key}", ["k", *shapes], {"loc": 0}, shifted)

    cdf, sf = tail(f["cdf"], 0.0), tail(f["sf"], 1.0)
    formulas = {
        "pmf": mass(f["pmf"], 0.0),
        "logpmf": mass(f["logpmf"], -np.inf),
        "cdf": cdf,
        "logcdf": log_of_tail(cdf, sf),
        "sf": sf,
        "logsf": log_of_tail(sf, cdf),
    }
    register(
        name,
        {key: method(key, g) for key, g in formulas.items()},
        limits or f"a derivative in `{shapes[-1]}` only",
    )


def _is_probability(p: Array) -> Array:
    return (p >= 0) & (p <= 1)


def _log_choices(k: Array, n: Array) -> Array:
    return -np.log1p(n) - special.betaln(k + 1, n - k + 1)


_discrete(
    "poisson",
    ["mu"],
    valid=lambda mu: mu >= 0,
    largest=lambda mu: np.inf,
    pmf=lambda k, mu: on_arrays(incomplete.gamma_density)(k + 1, mu),
    logpmf=lambda k, mu: special.xlogy(k, mu) - mu - special.gammaln(k + 1),
    cdf=special.pdtr,
    sf=special.pdtrc,
)
_discrete(
    "binom",
    ["n", "p"],
    valid=lambda n, p: (n >= 0) & (n == np.floor(n)) & _is_probability(p),
    largest=lambda n, p: n,
    counts=["n"],
    pmf=lambda k, n, p: on_arrays(incomplete.beta_density)(k + 1, n - k + 1, p, _log_choices(k, n)),
    logpmf=lambda k, n, p: _log_choices(k, n) + special.xlogy(k, p) + special.xlog1py(n - k, -p),
    cdf=lambda k, n, p: special.betaincc(k + 1, n - k, p),
    sf=lambda k, n, p: special.betainc(k + 1, n - k, p),
)
_discrete(
    "bernoulli",
    ["p"],
    valid=_is_probability,
    largest=lambda p: 1,
    pmf=lambda k, p: k * p + (1 - k) * (1 - p),
    logpmf=lambda k, p: special.xlogy(k, p) + special.xlog1py(1 - k, -p),
    cdf=lambda k, p: 1 - p,
    sf=lambda k, p: p,
)


def _log_failure_orders(k: Array, n: Array) -> Array:
    """The logarithm of (k + n − 1) choose k, for any positive n."""
    return -np.log(k + n) - special.betaln(k + 1, n)


_discrete(
    "nbinom",
    ["n", "p"],
    valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    largest=lambda n, p: np.inf,
    limits="a derivative in `p`, and of the mass in `n`",
    pmf=lambda k, n, p: on_arrays(incomplete.beta_density)(n + 1, k + 1, p, _log_failure_orders(k, n)),
    logpmf=lambda k, n, p: _log_failure_orders(k, n) + n * np.log(p) + special.xlog1py(k, -p),
    cdf=lambda k, n, p: special.betainc(n, k + 1, p),
    sf=lambda k, n, p: special.betaincc(n, k + 1, p),
)
