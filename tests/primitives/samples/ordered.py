"""Samples for sorting, searching, running operations, and the elementwise functions with an order."""

import functools

import mpmath
import numpy as np
from hypothesis import strategies as st

from tests.primitives.samples import Sample
from tests.primitives.strategies import generators, shapes, values

RUNNING = [np.multiply, np.subtract, np.divide, np.maximum, np.fmin, np.logaddexp, np.logaddexp2, np.hypot]


@st.composite
def sorting(draw, function):
    x = values(draw(generators), draw(shapes(min_rank=1)))
    return Sample((x,), {"kind": draw(st.sampled_from(["stable", "quicksort"]))}, function)


@st.composite
def partitioning(draw, function):
    x = values(draw(generators), draw(shapes(min_rank=1, min_side=1)))
    kth = (draw(st.integers(0, x.shape[-1] - 1)),)
    return Sample((x,), {"kth": kth}, lambda x: function(x, kth))


@st.composite
def searching(draw):
    rng, rows, extra = draw(generators), draw(shapes(max_rank=1)), draw(shapes(max_rank=2))
    table, queries = np.sort(values(rng, (*rows, 4))), values(rng, rows + extra)

    def reference(table, queries):
        return np.sum(table.reshape(*rows, *(1,) * len(extra), 4) < queries[..., None], -1)

    return Sample((table, queries), {"side": draw(st.sampled_from(["left", "right"]))}, reference)


def _recur(a, b):
    h = b.copy()
    for i in range(1, len(h)):
        h[i] += a[i] * h[i - 1]
    return h


@st.composite
def recurring(draw):
    rng, kind = draw(generators), draw(st.sampled_from("fc"))
    shape = (draw(st.sampled_from([3, 21, 36, 1, 0])), *draw(shapes(max_rank=2)))
    return Sample((values(rng, shape, kind, -1, 1), values(rng, shape, kind)), {}, _recur)


@st.composite
def accumulating(draw):
    rng, shape, ufunc = draw(generators), draw(shapes(min_rank=1)), draw(st.sampled_from(RUNNING))
    x = values(rng, shape, low=0.5)

    def reference(x, restarts=None):
        y = x.copy()
        for i in range(1, len(y)):
            y[i] = np.where(restarts is not None and restarts[i], x[i], ufunc(y[i - 1], x[i]))
        return y

    return Sample((x, values(rng, shape, "b")) if draw(st.booleans()) else (x,), {"ufunc": ufunc}, reference)


@st.composite
def differentiated(draw, function):
    x, order = values(draw(generators), draw(shapes(max_rank=1))), draw(st.integers(0, 3))
    exact = np.vectorize(lambda x: float(mpmath.diff(function, x, order)), otypes=[float])
    return Sample((x,), {"order": order}, exact)


@st.composite
def exponents(draw):
    x = values(draw(generators), draw(shapes()), low=0.1, high=50)
    return Sample((x,), {}, lambda x: (np.floor(np.log2(x)) + 1).astype(np.intc))


@st.composite
def binning(draw):
    rows, length = draw(shapes(max_rank=1)), draw(st.sampled_from([4, 9, 16]))
    x = values(draw(generators), (*rows, length))
    return Sample((x,), {"rule": "sqrt"}, lambda x: np.full(rows, round(length**0.5)))


SAMPLES = {
    "sort": sorting(np.sort),
    "argsort": sorting(np.argsort),
    "partition": partitioning(np.partition),
    "argpartition": partitioning(np.argpartition),
    "searchsorted": searching(),
    "recurrence": recurring(),
    "accumulate": accumulating(),
    "sinc": differentiated(mpmath.sincpi),
    "i0": differentiated(functools.partial(mpmath.besseli, 0)),
    "binary_exponent": exponents(),
    "bin_count": binning(),
    "require": shapes().map(
        lambda shape: Sample((np.ones(shape, bool)[()],), {"error": ValueError, "message": "no"}, np.copy)
    ),
}
