"""Functions whose results are indices or counts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.axes import as_integers
from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array, new_array, wrap
from functrans._src.array.indexing import nonzero
from functrans._src.array.promotion import asarray, cast
from functrans._src.array.validation import invalid
from functrans._src.core import Value
from functrans._src.functions.positions import as_positions, coordinates, from_zero, with_an_axis
from functrans._src.functions.taking import flat_nonzero
from functrans._src.ir import BOOL, INDEX, Shape


@implements(np.flatnonzero)
def flatnonzero(a: Array) -> Array:
    return new_array(flat_nonzero(a))


@implements(np.argwhere)
def argwhere(a: Array) -> Array:
    a = asarray(a)
    rows = ops.stack(nonzero(cast(with_an_axis(a), BOOL)), 1)
    return new_array(ops.slice_axis(rows, 1, slice(a.ndim)))


@implements(np.count_nonzero)
def count_nonzero(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return np.sum(wrap(cast(a, BOOL)), axis, INDEX, keepdims=keepdims)


def _slowest_first(items: Sequence[Any], order: str) -> Sequence[Any]:
    if order not in ("C", "F"):
        raise invalid(f"order must be 'C' or 'F', not {order!r}")
    return items if order == "C" else items[::-1]


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Array:
    shape = as_integers(dims)
    modes = mode if isinstance(mode, list | tuple) else [mode] * len(shape)
    if not len(multi_index) == len(modes) == len(shape):
        raise invalid(f"np.ravel_multi_index needs one index array and one mode for each axis of {shape}")
    flat: Value = INDEX.type(0)
    for index, size, own_mode in _slowest_first(list(zip(multi_index, shape, modes, strict=True)), order):
        flat = flat * size + from_zero(as_positions(index), size, own_mode, "np.ravel_multi_index")
    return wrap(flat)


@implements(np.unravel_index)
def unravel_index(indices: Array, shape: Any, order: str = "C") -> tuple[Array, ...]:
    sizes: Shape = tuple(_slowest_first(as_integers(shape), order))
    positions = from_zero(as_positions(indices), int(np.prod(sizes)), "raise", "np.unravel_index")
    return tuple(map(wrap, _slowest_first(coordinates(positions, sizes), order))) if sizes else ()


@implements(np.ix_)
def ix_(*args: Array) -> tuple[Array, ...]:
    grids = []
    for axis, given in enumerate(args):
        index = asarray(given)
        if index.ndim != 1:
            raise invalid(f"Each argument of np.ix_ must have one axis, but one has shape {index.shape}")
        if index.dtype == BOOL or not (index.size or hasattr(given, "dtype")):
            index = flatnonzero(index)
        grids.append(index.reshape([index.size if i == axis else 1 for i in range(len(args))]))
    return tuple(grids)


@implements(np.diag_indices_from)
def diag_indices_from(arr: Array) -> Any:
    if arr.ndim < 2 or len(set(arr.shape)) > 1:
        raise invalid(f"np.diag_indices_from needs two or more axes of one length, but got shape {arr.shape}")
    return np.diag_indices(len(arr), arr.ndim)


def _matrix_shape(arr: Array) -> Any:
    if arr.ndim != 2:
        raise invalid(f"The indices of a triangle need a matrix, but got shape {arr.shape}")
    return arr.shape


@implements(np.tril_indices_from)
def tril_indices_from(arr: Array, k: int = 0) -> Any:
    rows, columns = _matrix_shape(arr)
    return np.tril_indices(rows, int(k), columns)


@implements(np.triu_indices_from)
def triu_indices_from(arr: Array, k: int = 0) -> Any:
    rows, columns = _matrix_shape(arr)
    return np.triu_indices(rows, int(k), columns)
