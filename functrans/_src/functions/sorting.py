"""Sorting, partitioning, and finding positions. Tied entries keep their order, and their own derivatives."""

import functools
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.axes import as_axis, as_integers
from functrans._src.array.dispatch import implements, store
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import asarray, promote, to_value
from functrans._src.array.validation import ask_numpy, invalid, require
from functrans._src.core import Primitive, Value
from functrans._src.functions.reductions import NO_VALUE
from functrans._src.ir import INDEX
from functrans._src.primitives import ordering
from functrans._src.usercode import user_line
from functrans.errors import FunctransTypeError


def _position(primitive: Primitive) -> Any:
    def function(a: Array, axis: Any = None, out: Array = None, *, keepdims: Any = False) -> Array:
        x = to_value(a)
        if axis is None or not x.ndim:
            as_axis(axis or 0, 1)
            found, shape = primitive(ops.reshape(x, (x.size,)), axis=0), (1,) * x.ndim
        else:
            axis = as_axis(axis, x.ndim)
            found, shape = primitive(x, axis=axis), (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        return wrap(ops.reshape(found, shape) if keepdims and keepdims is not NO_VALUE else found)

    return function


implements(np.argmax)(_position(ops.argmax))
implements(np.argmin)(_position(ops.argmin))


def _rows(a: Array, axis: Any) -> tuple[Value, int]:
    """The value with `axis` last, or flat for None, and where that axis came from."""
    x = to_value(a)
    if axis is None:
        return ops.reshape(x, (x.size,)), 0
    axis = as_axis(axis, x.ndim)
    return ops.moveaxis(x, axis, x.ndim - 1), axis


def _restored(rows: Value, axis: int) -> Array:
    return wrap(ops.moveaxis(rows, rows.ndim - 1, axis))


def _algorithm(kind: Any, order: Any, stable: Any) -> str:
    if kind is not None or order is not None:
        ask_numpy(np.sort, np.zeros(1), kind=kind, order=order, stable=stable)
    initial = "s" if stable else (kind or "q")[0].lower()
    return {"q": "quicksort", "h": "heapsort"}.get(initial, "stable")


def _keys(rows: Value, descending: bool | None) -> Value:
    """Either way, NaN comes last."""
    return rows if not descending else -rows if rows.dtype.kind in "fc" else ~rows


@implements(np.sort)
def sort(
    a: Array,
    axis: Any = -1,
    kind: Any = None,
    order: Any = None,
    *,
    stable: Any = None,
    descending: bool | None = None,
) -> Array:
    rows, axis = _rows(a, axis)
    ranked = ordering.sort(_keys(rows, descending), kind=_algorithm(kind, order, stable))
    return _restored(_keys(ranked, descending), axis)


@implements(np.argsort)
def argsort(
    a: Array,
    axis: Any = -1,
    kind: Any = None,
    order: Any = None,
    *,
    stable: Any = None,
    descending: bool | None = None,
) -> Array:
    a = asarray(a)
    rows, axis = _rows(a if a.ndim else a.reshape(1), axis)
    return _restored(ordering.argsort(_keys(rows, descending), kind=_algorithm(kind, order, stable)), axis)


@implements(np.sort_complex)
def sort_complex(a: Array) -> Array:
    result = sort(a)
    if result.dtype.kind == "c":
        return result
    return result.astype(np.complex64 if result.dtype.char in "bBhH" else np.complex128)


def _partitioning(primitive: Primitive) -> Any:
    def function(a: Array, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None) -> Array:
        ask_numpy(np.partition, np.zeros(1), 0, kind=kind, order=order)
        rows, axis = _rows(a, axis)
        ranks, length = as_integers(kth), rows.shape[-1]
        if rows.size and not all(-length <= rank < length for rank in ranks):
            raise invalid(f"kth={kth} is out of bounds for an axis of length {length}")
        return _restored(primitive(rows, kth=ranks), axis)

    return function


partition = implements(np.partition)(_partitioning(ordering.partition))
implements(np.argpartition)(_partitioning(ordering.argpartition))


def sort_in_place(self: Array, axis: Any = -1, *args: Any, **kwargs: Any) -> None:
    store(self, sort(self, as_axis(axis, self.ndim), *args, **kwargs))


def partition_in_place(self: Array, kth: Any, axis: Any = -1, *args: Any, **kwargs: Any) -> None:
    store(self, partition(self, kth, as_axis(axis, self.ndim), *args, **kwargs))


@implements(np.lexsort)
def lexsort(keys: Any, axis: Any = -1) -> Array:
    columns = [asarray(key) for key in keys]
    if not columns:
        raise FunctransTypeError(f"lexsort needs at least one key (at {user_line()}).")
    if len({column.shape for column in columns}) > 1:
        raise invalid("The keys of lexsort must all have the same shape")
    if not columns[0].ndim:
        return INDEX.type(0)

    def refine(order: Value, key: Value) -> Value:
        return ordering.pick(order, ordering.stable_order(ordering.pick(key, order)))

    first, *later = (ops.stop_gradient(_rows(column, axis)[0]) for column in columns)
    return _restored(functools.reduce(refine, later, ordering.stable_order(first)), as_axis(axis, first.ndim))


@implements(np.searchsorted)
def searchsorted(a: Array, v: Array, side: str = "left", sorter: Array = None) -> Array:
    table, queries = promote([to_value(a), to_value(v)])
    if table.ndim != 1:
        raise invalid(f"searchsorted needs a sorted array with one axis, not of shape {table.shape}")
    if side not in ("left", "right"):
        raise invalid(f"side must be 'left' or 'right', not {side!r}")
    if sorter is not None:
        order = to_value(sorter)
        if order.shape != table.shape or order.dtype.kind not in "iu":
            raise invalid("`sorter` must hold one integer for each entry of the array")
        table = ordering.pick(table, ops.check_index(order, table.size))
    return wrap(ordering.searchsorted(table, queries, side=side))


@implements(np.digitize)
def digitize(x: Array, bins: Array, right: bool = False) -> Array:
    x, bins = asarray(x), asarray(bins)
    if "c" in (x.dtype.kind, bins.dtype.kind):
        raise FunctransTypeError(f"digitize needs real numbers (at {user_line()}).")
    if bins.ndim != 1:
        raise invalid(f"bins must have one axis, not the shape {bins.shape}")
    rises, falls = np.any(bins[1:] > bins[:-1]), np.any(bins[1:] < bins[:-1])
    require(~(rises & falls), "bins must be monotonically increasing or decreasing")
    found = searchsorted(np.where(falls, bins[::-1], bins), x, "left" if right else "right")
    return np.where(falls, len(bins) - found, found)[()]
