"""What `debug_nans` must be told by the code that handles the user's arrays."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from functrans._src.array.handle import TracedArray

# Whether the running operations compute entries that our own code then discards. A NaN there is no fault.
DISCARDING = ContextVar("discarding", default=False)


class ArrayChecker:
    """The checks of whole arrays, which the object in `CHECKER` makes beside those of single operations."""

    def check_arguments(self, f: object, args: object) -> None:
        """Check the sum of all cotangents of each argument, which no operation's backward pass sees."""
        raise NotImplementedError

    def check_result(self, name: str, result: TracedArray) -> TracedArray:
        """What is left after `call_discarding`, checked as the result of the function `name`."""
        raise NotImplementedError


def call_discarding(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that computes more entries than it keeps: outside a support, or under `where=`."""
    token = DISCARDING.set(True)
    try:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)
    finally:
        DISCARDING.reset(token)
