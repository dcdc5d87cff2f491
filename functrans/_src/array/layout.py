"""Where NumPy's order in memory would show. Our roots are in C order, and NumPy's results follow their operands.

So a root is in doubt if it comes from an array in another order. That matters in two places: asking for its
entries in the order of memory, which is refused, and a reshape, which NumPy may make a view or a copy. Ours is a
twin: a write to one of the two makes any later use of the other an error.
"""

import weakref
from collections.abc import Sequence

import numpy as np

from functrans._src.array.handle import (
    Array,
    TracedArray,
    is_contiguous,
    is_scalar,
    may_be_permuted,
    root_of,
    strides_of,
)
from functrans._src.core import Value
from functrans._src.ir import Shape
from functrans.errors import unsupported


def is_doubted(x: TracedArray) -> bool:
    return root_of(x)._doubt is not None


def doubted(x: Array) -> Array:
    if type(x) is TracedArray and not is_doubted(x):
        root_of(x)._doubt = {}
    return x


def is_surely_dense(x: Array) -> bool:
    """Whether a number or an array is known to be contiguous in C order."""
    if type(x) is TracedArray:
        return x._doubt is None if x._root is None else x._root._doubt is None and is_contiguous(x)
    return is_scalar(x) or bool(x.flags.c_contiguous)


def _long_axes(shape: Shape) -> int:
    return len(shape) - shape.count(1)


def _is_ordered(x: object) -> bool:
    """Whether its axes are known to run from the longest stride to the shortest."""
    if type(x) is TracedArray:
        if (x._doubt if x._root is None else x._root._doubt) is not None:
            return _long_axes(x.shape) < 2
        if x._root is None or not may_be_permuted(x):
            return True
        shape, strides = x.shape, strides_of(x)
    elif isinstance(x, np.ndarray) and not x.flags.c_contiguous:
        shape, strides = x.shape, x.strides
    else:
        return (
            not isinstance(x, list | tuple) or not x or type(x[0]) in (int, float) or all(map(_is_ordered, x))
        )
    moving = [abs(stride) for size, stride in zip(shape, strides or (), strict=False) if size > 1 and stride]
    return strides is not None and moving == sorted(moving, reverse=True)


def following(result: Array, operands: Sequence[object], *, is_elementwise: bool = False) -> Array:
    """A new result, in doubt if NumPy would lay it out after operands that may not be in C order."""
    for x in operands:  # nearly every operation passes here, so the usual cases take no call
        if type(x) is TracedArray:
            if (x._root is not None or x._doubt is not None) and not _is_ordered(x):
                break
        elif not (x.flags.c_contiguous if type(x) is np.ndarray else type(x) is float) and not _is_ordered(x):
            break
    else:
        return result
    if type(result) is not TracedArray:
        return result
    if is_elementwise and any(_decides(x, result.shape) for x in operands):
        return result
    is_new = all(root_of(x) is not root_of(result) for x in operands if type(x) is TracedArray)
    return doubted(result) if is_new and _long_axes(result.shape) > 1 else result


def _decides(x: Array, shape: Shape) -> bool:
    """Where operands disagree, C order wins."""
    return getattr(x, "shape", ()) == shape and is_surely_dense(x)


def twin_of(x: TracedArray, value: Value) -> TracedArray:
    """A new array for what may be a view of the doubted `x`."""
    twin, root = TracedArray(value.copy() if isinstance(value, np.ndarray) else value), root_of(x)
    twin._doubt = group = root._doubt if root._doubt is not None else {}
    group.update({id(member): weakref.ref(member) for member in (root, twin)})
    return twin


def require_known_order(x: TracedArray, order: str) -> None:
    if is_doubted(x) and _long_axes(x.shape) > 1:
        raise unsupported(
            f"order={order!r} for an array that comes from a transposed or Fortran-ordered one",
            "Name the order that you mean: 'C' or 'F'.",
        )
