"""How many bins one of NumPy's rules of thumb gives to the samples along the last axis."""

from typing import Any

import numpy as np

from functrans._src.core import Primitive, no_derivative
from functrans._src.ir import INDEX, ArrayType, Concrete
from functrans._src.primitives.rules import stacking


def _bin_count(samples: Concrete, limits: Concrete | None = None, *, rule: Any) -> Concrete:
    counts = np.empty(samples.shape[:-1], INDEX)
    for row in np.ndindex(counts.shape):
        ends = None if limits is None else tuple(limits[row])
        counts[row] = len(np.histogram_bin_edges(samples[row], rule, ends)) - 1
    return counts[()]


# An optional second operand holds the two ends of the range.
bin_count = Primitive(
    "bin_count",
    impl=_bin_count,
    type_rule=lambda samples, *limits, rule: ArrayType(samples.shape[:-1], INDEX),
    jvp=no_derivative,
    batch=stacking,
)
