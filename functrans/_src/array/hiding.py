"""Switching the watch's profile hook off inside an operator, where it makes a long trace three times slower."""

import sys
from collections.abc import Callable

import numpy as np

from functrans._src.array.handle import Array, TracedArray

_PLAIN = frozenset([TracedArray, float, int, np.ndarray, np.float64])


def may_hide(operand: object) -> bool:
    """Whether it can lead to none of the user's code. From Python 3.12 on, switching costs more than it saves."""
    kinds = map(type, operand) if type(operand) is tuple else [type(operand)]
    return (
        sys.version_info < (3, 12) and hasattr(sys.getprofile(), "is_the_watch") and _PLAIN.issuperset(kinds)
    )


def hidden(method: Callable[..., Array], array: TracedArray, operand: object) -> Array:
    hook = sys.getprofile()
    sys.setprofile(None)
    try:
        return method(array, operand)
    finally:
        sys.setprofile(hook)
