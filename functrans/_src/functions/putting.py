"""The functions that write into an array."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.dispatch import call_numpy, implements, plain_destination_error, store
from functrans._src.array.handle import Array, TracedArray, is_scalar
from functrans._src.array.indexing import fit
from functrans._src.array.promotion import cast, is_traced
from functrans._src.array.validation import invalid, require
from functrans._src.core import Value
from functrans._src.functions.positions import as_positions, coordinates, in_range, with_an_axis
from functrans._src.functions.rearranging import resize
from functrans._src.functions.taking import index_along, take
from functrans._src.ir import BOOL, INDEX
from functrans._src.usercode import user_line
from functrans.errors import FunctransTypeError

Writer = Callable[..., None]
WRITERS = (np.copyto, np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask)


def _writes(target: Any, destination: str) -> Callable[[Writer], Writer]:
    """Register a function whose first parameter, named `destination`, is then always a traced array."""

    def register(function: Writer) -> Writer:
        @functools.wraps(function)
        def checked(*args: Any, **kwargs: Any) -> None:
            array = args[0] if args else kwargs.get(destination)
            if type(array) is TracedArray:
                if is_scalar(array):
                    raise FunctransTypeError(
                        f"np.{target.__name__} writes into an array, not a scalar (at {user_line()})."
                    )
                function(*args, **kwargs)
            elif is_traced((args, kwargs)):
                raise plain_destination_error()
            else:
                call_numpy(target, args, kwargs)

        implements(target)(checked)
        return function

    return register


@_writes(np.put, "a")
def put(a: Array, ind: Array, v: Array, mode: str = "raise") -> None:
    positions, values = as_positions(ind), cast(v, a.dtype)
    if not values.size:
        return
    positions = in_range(positions, a.size, mode)
    if values.ndim and values.shape != positions.shape:
        values = resize(values, positions.shape)
    a = with_an_axis(a)
    a[tuple(coordinates(positions, a.shape))] = values


@_writes(np.put_along_axis, "arr")
def put_along_axis(arr: Array, indices: Array, values: Array, axis: int | None) -> None:
    if axis is None:
        (positions,) = index_along((arr.size,), indices, 0)
        put(arr, positions, values)
    else:
        arr[index_along(arr.shape, indices, axis)] = values


def _mask_and_values(a: Array, mask: Array, values: Array) -> tuple[Value, Value]:
    """The mask in the shape of `a`, and the values flat. NumPy casts an array of values only if that is safe."""
    mask = cast(mask, BOOL)
    if mask.size != a.size:
        raise invalid(f"The mask has {mask.size} entries, but the array has {a.size}")
    values = cast(values, a.dtype, "unsafe" if is_scalar(values) else "safe")
    return ops.reshape(mask, a.shape), ops.reshape(values, (values.size,))


@_writes(np.putmask, "a")
def putmask(a: Array, /, mask: Array, values: Array) -> None:
    mask, values = _mask_and_values(a, mask, values)
    if values.size:
        store(a, resize(values, a.shape), where=mask)


@_writes(np.place, "arr")
def place(arr: Array, mask: Array, vals: Array) -> None:
    mask, values = _mask_and_values(arr, mask, vals)
    if not values.size:
        require(~mask, "np.place has no values to place")
        return
    # Each entry looks up its rank among the true ones, so that no size depends on the mask.
    ranks = ops.cumsum(ops.reshape(ops.convert(mask, INDEX), (mask.size,)), 0) - 1
    store(arr, take(values, ops.reshape(ranks, arr.shape), mode="wrap"), where=mask)


@implements(np.copyto)
def copyto(dst: Array, src: Array, casting: str = "same_kind", where: Array = True) -> None:
    if type(dst) is TracedArray:
        src = fit(cast(src, dst.dtype, casting), dst.shape)
    store(dst, src, where=where, casting=casting)


@_writes(np.fill_diagonal, "a")
def fill_diagonal(a: Array, val: Array, wrap: bool = False) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise invalid(f"np.fill_diagonal needs a matrix, or more axes of one length, but got shape {a.shape}")
    step = sum(math.prod(a.shape[axis + 1 :]) for axis in range(a.ndim))
    positions = np.arange(0, a.size, step)
    put(a, positions if wrap else positions[: min(a.shape)], val)
