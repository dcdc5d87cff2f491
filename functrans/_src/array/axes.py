"""Arguments that name axes and shapes."""

import operator
from typing import Any

import numpy as np

from functrans._src.ir import Shape
from functrans._src.usercode import user_line
from functrans.errors import AxisError, FunctransValueError


def as_axis(axis: Any, ndim: int) -> int:
    """One axis, counted from the front."""
    index = operator.index(axis)
    if not -ndim <= index < ndim:
        raise AxisError(f"axis {index} is out of bounds for array of dimension {ndim} (at {user_line()})")
    return index % ndim


def as_integers(items: Any) -> Shape:
    """An integer or a sequence of integers, as a tuple. A traced one becomes a guard."""
    is_single = not isinstance(items, list | tuple) and np.ndim(items) == 0
    return (operator.index(items),) if is_single else tuple(map(operator.index, items))


def as_axes(axes: Any, ndim: int) -> tuple[int, ...]:
    """One axis, several, or None for all; counted from the front, in the order given."""
    if axes is None:
        return tuple(range(ndim))
    if type(axes) is int:
        return (as_axis(axes, ndim),)
    found = tuple([as_axis(axis, ndim) for axis in as_integers(axes)])
    if len(set(found)) < len(found):
        raise FunctransValueError(f"An axis is repeated in {axes} (at {user_line()}).")
    return found
