"""Giving the caller arrays that share memory with nothing else."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np

from functrans._src.backends.numpy.source import numpy_function
from functrans._src.core import Value, guard
from functrans._src.core.callbacks import has_callbacks, rewind
from functrans._src.core.guards import guard_failure
from functrans._src.ir import Concrete, Equation, Program

V = TypeVar("V", Concrete, Value)


def _buffer(array: Concrete) -> object:
    return array if array.base is None else array.base


def owned(results: Iterable[V], others: Iterable[object]) -> list[V]:
    """Newly computed `results`, copied where one is no writable C-order array of its own.

    A result may be a view of, or the same as, one of `others`, another result, or a read-only constant.
    """
    taken = {id(_buffer(x)) for x in others if isinstance(x, np.ndarray)}
    checked = []
    for result in results:
        if isinstance(result, np.ndarray):
            buffer = _buffer(result)
            is_whole = isinstance(buffer, np.ndarray) and buffer.flags.owndata and buffer.size == result.size
            if not result.ndim:
                result = result[()]
            elif not (is_whole and result.flags.carray) or id(buffer) in taken:
                result = result.copy()
            else:
                taken.add(id(buffer))
        checked.append(result)
    return checked


def after_failure(check: Equation, program: Program, args: Sequence[Concrete]) -> list[Concrete]:
    """When a check in compiled code has failed: a guard raises, and else NumPy gives the results, or its error."""
    if check.primitive is guard:
        raise guard_failure(check.params["line"])
    if has_callbacks(program):
        rewind()
    with np.errstate(all="ignore"):
        return owned(numpy_function(program)(*[x[()] for x in args]), args)
