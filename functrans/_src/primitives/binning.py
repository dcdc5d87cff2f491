"""How many bins one of NumPy's rules of thumb gives to the samples along the last axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import Primitive, Value, no_derivative
from functrans._src.ir import INDEX, ArrayType


def _bin_count(samples: Any, limits: Any = None, *, rule: Any) -> Any:
    counts = np.empty(samples.shape[:-1], INDEX)
    for row in np.ndindex(counts.shape):
        counts[row] = (
            len(np.histogram_bin_edges(samples[row], rule, None if limits is None else limits[row])) - 1
        )
    return counts[()]


def _batch(batched: Sequence[bool], *operands: Value, rule: str) -> Value:
    return bin_count(*ops.batch_all(batched, operands), rule=rule)


# An optional second operand holds the two ends of the range.
bin_count: Primitive = Primitive(
    "bin_count",
    impl=_bin_count,
    type_rule=lambda samples, *limits, rule: ArrayType(samples.shape[:-1], INDEX),
    jvp=no_derivative,
    batch=_batch,
)
