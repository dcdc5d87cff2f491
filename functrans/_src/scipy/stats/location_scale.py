"""From the formulas of a standard continuous distribution to its methods, with `loc` and `scale`.

Outside the support every method is constant. On its boundary, derivatives are those from inside.
"""

import functools
from collections.abc import Sequence

import numpy as np

from functrans._src.array.handle import Array
from functrans._src.scipy.stats.distribution import Formula, binding, log_of_tail, nan_unless, register

# What each method is below the support, and above it.
_OUTSIDE = {
    "pdf": (0.0, 0.0),
    "logpdf": (-np.inf, -np.inf),
    "cdf": (0.0, 1.0),
    "logcdf": (-np.inf, 0.0),
    "sf": (1.0, 0.0),
    "logsf": (0.0, -np.inf),
}
# From a result for the standard distribution to that for `loc` and `scale`.
_RESCALE: dict[str, Formula] = {
    "pdf": lambda y, loc, scale: y / scale,
    "logpdf": lambda y, loc, scale: y - np.log(scale),
    "entropy": lambda y, loc, scale: y + np.log(scale),
    "var": lambda y, loc, scale: y * scale * scale,
    "std": lambda y, loc, scale: y * scale,
    **dict.fromkeys(["ppf", "isf", "mean"], lambda y, loc, scale: y * scale + loc),
}


def _at_point(method: str, formula: Formula, support: Formula, is_open: bool) -> Formula:
    below, above = _OUTSIDE[method]

    def standard(x: Array, *shapes: Array, loc: Array, scale: Array) -> Array:
        z = (x - loc) / scale
        result, (low, high) = formula(z, *shapes), support(*shapes)
        if type(low) is not float or low > -np.inf:
            result = np.where(z <= low if is_open else z < low, below, result)
        return np.where(z > high, above, result) if type(high) is not float or high < np.inf else result

    return standard


def _quantile(formula: Formula, support: Formula, way: int) -> Formula:
    def standard(q: Array, *shapes: Array, loc: Array, scale: Array) -> Array:
        result = formula(q, *shapes)
        for level, end in enumerate(support(*shapes)[::way]):
            if type(end) is not float or np.isinf(end):
                result = np.where(q == level, end, result)
        return nan_unless((q >= 0) & (q <= 1), result)

    return standard


def _summary(formula: Formula) -> Formula:
    return lambda *shapes, loc, scale: formula(*shapes)


def _scaled(method: str, standard: Formula, shape_count: int, valid: Formula | None) -> Formula:
    def formula(*arrays: Array) -> Array:
        *leading, loc, scale = arrays
        result = standard(*leading, loc=loc, scale=scale)
        if method in _RESCALE:
            result = _RESCALE[method](result, loc, scale)
        shapes = leading[len(leading) - shape_count :]
        tests = [x > 0 for x in shapes] if valid is None else [valid(*shapes)]
        return nan_unless(functools.reduce(np.logical_and, [*tests, scale > 0]), result)

    return formula


def continuous(
    name: str,
    shapes: Sequence[str] = (),
    *,
    support: tuple[float, float] | Formula = (-np.inf, np.inf),
    valid: Formula | None = None,
    is_open: bool = False,
    symmetric: bool = False,
    limits: str = "",
    **formulas: Formula,
) -> None:
    """Declare a distribution whose shape parameters are positive, or else `valid`. It needs `logpdf`, `cdf` and `ppf`.

    One that is `symmetric` about 0 gets its upper tail from its lower one; any other needs `sf` and `isf`.
    With `is_open`, the lower end is not in the support.
    """
    f, ends = formulas, support if callable(support) else lambda *shapes: support
    f.setdefault("pdf", lambda *args: np.exp(f["logpdf"](*args)))
    if symmetric:
        f["sf"] = lambda z, *rest: f["cdf"](-z, *rest)
        f["logsf"] = lambda z, *rest: f["logcdf"](-z, *rest)
        f["isf"] = lambda *args: -f["ppf"](*args)
    f.setdefault("logcdf", log_of_tail(f["cdf"], f["sf"]))
    f.setdefault("logsf", log_of_tail(f["sf"], f["cdf"]))
    if "var" in f:
        f["std"] = lambda *args: np.sqrt(f["var"](*args))

    standards = {key: (["x"], _at_point(key, f[key], ends, is_open)) for key in _OUTSIDE}
    standards["ppf"] = ["q"], _quantile(f["ppf"], ends, 1)
    standards["isf"] = ["q"], _quantile(f["isf"], ends, -1)
    standards |= {key: ([], _summary(f[key])) for key in ("mean", "var", "std", "entropy") if key in f}
    methods = {
        key: binding(
            f"{name}.{key}", [*point, *shapes], {"loc": 0, "scale": 1}, _scaled(key, g, len(shapes), valid)
        )
        for key, (point, g) in standards.items()
    }
    register(name, methods, limits)
