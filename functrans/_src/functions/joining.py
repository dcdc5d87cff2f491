"""Stacking arrays, assembling blocks, and splitting into views."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.axes import as_axis
from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array, new_array
from functrans._src.array.promotion import asarray, nesting_error, promote, to_value
from functrans._src.array.validation import invalid
from functrans._src.core import Value
from functrans._src.functions.basics import concatenate
from functrans._src.ir import Shape
from functrans._src.ir.types import MAX_DIMENSIONS
from functrans._src.usercode import user_line
from functrans.errors import FunctransTypeError


def _lifted(shape: Shape, ndim: int) -> Shape:
    return (1,) * (ndim - len(shape)) + shape


def _reshaped(arrays: Sequence[Array], new_shape: Callable[[Shape], Shape]) -> list[Value]:
    if not len(arrays):
        raise invalid("There must be at least one array to join")
    return [ops.reshape(x, new_shape(x.shape)) for x in map(to_value, arrays)]


@implements(np.hstack)
def hstack(tup: Sequence[Array], *, dtype: Any = None, casting: str = "same_kind") -> Array:
    parts = _reshaped(tup, lambda shape: _lifted(shape, 1))
    return concatenate(parts, int(parts[0].ndim > 1), dtype=dtype, casting=casting)


@implements(np.vstack)
def vstack(tup: Sequence[Array], *, dtype: Any = None, casting: str = "same_kind") -> Array:
    return concatenate(_reshaped(tup, lambda shape: _lifted(shape, 2)), 0, dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: Sequence[Array]) -> Array:
    return concatenate(_reshaped(tup, lambda shape: shape if len(shape) > 2 else (*_lifted(shape, 2), 1)), 2)


@implements(np.column_stack)
def column_stack(tup: Sequence[Array]) -> Array:
    return concatenate(_reshaped(tup, lambda shape: shape if len(shape) > 1 else (*_lifted(shape, 1), 1)), 1)


def _blocks(nested: Any, depth: int = 0) -> Iterator[tuple[Array, int]]:
    """Each block, with the number of lists around it."""
    if isinstance(nested, tuple):
        raise FunctransTypeError(f"np.block takes nested lists, not tuples (at {user_line()}).")
    if not isinstance(nested, list):
        yield nested, depth
        return
    if depth >= MAX_DIMENSIONS:
        raise nesting_error()
    if not nested:
        raise invalid("A list in np.block cannot be empty")
    for item in nested:
        yield from _blocks(item, depth + 1)


@implements(np.block)
def block(arrays: Any) -> Array:
    blocks, depths = zip(*_blocks(arrays), strict=True)
    if len(set(depths)) > 1:
        raise invalid("Every block of np.block must be inside the same number of lists")
    values = promote([to_value(item) for item in blocks])
    ndim = max(depths[0], *[x.ndim for x in values])
    remaining = (ops.reshape(x, _lifted(x.shape, ndim)) for x in values)

    def assemble(nested: Any, axis: int) -> Value:
        if axis == ndim:
            return next(remaining)
        return ops.concatenate([assemble(item, axis + 1) for item in nested], axis)

    return new_array(assemble(arrays, ndim - depths[0]))


def _is_count(indices_or_sections: Any) -> bool:
    return not isinstance(indices_or_sections, list | tuple) and not np.ndim(indices_or_sections)


@implements(np.array_split)
def array_split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    ary = asarray(ary)
    axis = as_axis(axis, ary.ndim)
    if _is_count(indices_or_sections):
        count = int(indices_or_sections)
        if count <= 0:
            raise invalid(f"An array cannot be split into {count} sections")
        length, longer = divmod(ary.shape[axis], count)
        cuts = [i * length + min(i, longer) for i in range(1, count)]
    else:
        cuts = list(indices_or_sections)
    return [ary[(slice(None),) * axis + (slice(*ends),)] for ends in itertools.pairwise([0, *cuts, None])]


@implements(np.split)
def split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    parts = array_split(ary, indices_or_sections, axis)
    if _is_count(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise invalid(f"np.split cannot make {len(parts)} equal sections here; np.array_split allows unequal")
    return parts


@implements(np.hsplit)
def hsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    ary = asarray(ary)
    return split(ary, indices_or_sections, int(ary.ndim > 1))


@implements(np.vsplit)
def vsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    ary = asarray(ary)
    if ary.ndim < 2:
        raise invalid(f"np.vsplit needs at least two axes, but got shape {ary.shape}")
    return split(ary, indices_or_sections, 0)


@implements(np.dsplit)
def dsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    return split(ary, indices_or_sections, 2)


@implements("unstack")
def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    x = asarray(x)
    axis = as_axis(axis, x.ndim)
    return tuple([x[(slice(None),) * axis + (i,)] for i in range(x.shape[axis])])
