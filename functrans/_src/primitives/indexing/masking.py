"""The positions of a mask's true entries."""

import numpy as np

from functrans._src.core import Primitive, no_derivative
from functrans._src.ir import INDEX, ArrayType, Concrete
from functrans._src.primitives.rules import stacking


def _true_positions(mask: Concrete, *, count: int) -> Concrete:
    if mask.ndim == 1 and len(found := np.flatnonzero(mask)) == count:
        return found
    return np.argsort(~mask, axis=-1, kind="stable")[..., :count].copy()


# The positions of the first `count` true entries along the last axis. If there are fewer, those of false
# ones follow, so that the result is in range whatever the mask.
true_positions = Primitive(
    "true_positions",
    impl=_true_positions,
    type_rule=lambda mask, count: ArrayType((*mask.shape[:-1], count), INDEX),
    jvp=no_derivative,
    batch=stacking,
)
