"""Sorting, partitioning and searching, all along the last axis. NaN comes last, as in NumPy."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import Primitive, Tangent, Value, no_derivative
from functrans._src.ir import INDEX, ArrayType, Concrete, Rule
from functrans._src.primitives.rules import same_type, stacking
from functrans.errors import FunctransTypeError

# From this length on, NumPy's vectorised sort and a look for ties together beat its stable sort.
_LONG = 512


def pick(x: Value, positions: Value) -> Value:
    """The entries of each row of `x` at that row's `positions`, which must be in range."""
    if positions.ndim == 1 and x.ndim > 1:
        return ops.moveaxis(ops.gather(x, [positions], [x.ndim - 1]), 0, x.ndim - 1)
    rows = [np.arange(size).reshape(size, *(1,) * (x.ndim - 1 - i)) for i, size in enumerate(x.shape[:-1])]
    return ops.gather(x, [*rows, positions], range(x.ndim))


def _rowwise(name: str, impl: Rule, type_rule: Rule, jvp: Rule) -> Primitive:
    return Primitive(name, impl=impl, type_rule=type_rule, jvp=jvp, batch=stacking)


def _positions_type(x: ArrayType, **params: Any) -> ArrayType:
    return ArrayType(x.shape, INDEX)


def _argsort(x: Concrete, *, kind: Literal["stable", "quicksort"]) -> Concrete:
    if kind == "stable" and x.dtype.char in "fd" and x.shape[-1] >= _LONG:
        order = np.argsort(x)
        ranked = np.take_along_axis(x, order, -1)
        if (ranked[..., :-1] < ranked[..., 1:]).all():
            return order
    return np.argsort(x, -1, kind)


argsort = _rowwise("argsort", _argsort, _positions_type, no_derivative)


def stable_order(x: Value) -> Value:
    return argsort(x, kind="stable")


def _partition_jvp(tangents: Sequence[Value], y: Value, x: Value, *, kth: tuple[int, ...]) -> Tangent:
    """NumPy's argpartition may arrange the entries otherwise than its partition, so match them by rank."""
    return pick(tangents[0], pick(stable_order(x), stable_order(stable_order(y))))


sort = _rowwise(
    "sort",
    lambda x, kind: np.sort(x, -1, kind),
    same_type,
    lambda tangents, y, x, kind: pick(tangents[0], stable_order(x)),
)
partition = _rowwise("partition", lambda x, kth: np.partition(x, kth), same_type, _partition_jvp)
argpartition = _rowwise(
    "argpartition", lambda x, kth: np.argpartition(x, kth), _positions_type, no_derivative
)


def _search(table: Concrete, queries: Concrete, *, side: Literal["left", "right"]) -> Concrete:
    found = np.empty(queries.shape, INDEX)
    for row in np.ndindex(table.shape[:-1]):
        found[row] = table[row].searchsorted(queries[row], side)
    return found[()]


def _search_type(table: ArrayType, queries: ArrayType, *, side: str) -> ArrayType:
    if table.dtype != queries.dtype or queries.shape[: table.ndim - 1] != table.shape[:-1]:
        raise FunctransTypeError(f"{queries} cannot be looked up in the rows of {table}")
    return ArrayType(queries.shape, INDEX)


def _search_batch(batched: Sequence[bool], table: Value, queries: Value, *, side: str) -> Value:
    if batched[0]:
        return searchsorted(*ops.batch_all(batched, (table, queries)), side=side)
    rank = table.ndim - 1
    return ops.moveaxis(searchsorted(table, ops.moveaxis(queries, 0, rank), side=side), rank, 0)


# Each sorted row of the table has its own queries: their leading axes are the table's, and any may follow.
searchsorted: Primitive = Primitive(
    "searchsorted", impl=_search, type_rule=_search_type, jvp=no_derivative, batch=_search_batch
)
