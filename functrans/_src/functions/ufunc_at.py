"""`ufunc.at`, which updates an entry once for each time that it is indexed, at a cost free of the array's size."""

import math
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.dispatch import UFUNC_METHODS, call_numpy, plain_destination_error, store
from functrans._src.array.handle import Array, TracedArray, read_entries, wrap, write
from functrans._src.array.indexing import Selection, scatter, select
from functrans._src.array.promotion import cast, is_traced, to_value
from functrans._src.array.validation import ask_numpy
from functrans._src.array.views import Update
from functrans._src.core import Value
from functrans._src.functions.ufunc_methods import fold
from functrans._src.primitives.indexing.gathering import index_shape, scatter_add_p, scatter_p
from functrans._src.primitives.ordering import searchsorted, stable_order
from functrans._src.primitives.shape import inverse_permutation


def _rows(x: Value, order: Value) -> Value:
    return ops.gather(x, [order], [0])


def _in_runs(ufunc: np.ufunc, keys: Value, current: Value, operand: Value) -> Value:
    """Each entry's own value starts a run, and its operands follow in order."""
    count = keys.shape[0]
    order = stable_order(ops.concatenate([keys, keys], 0))
    results = fold(ufunc, _rows(ops.concatenate([current, operand], 0), order), order < count)
    return _rows(results, stable_order(order)[count:])


def _in_rounds(ufunc: np.ufunc, keys: Value, current: Value, *operands: Value) -> Value:
    """One round for each repeat of an index, with a cast after each. Their number becomes a guard."""
    order = stable_order(keys)
    keys, current = _rows(keys, order), _rows(current, order)
    others = [wrap(_rows(operand, order)) for operand in operands]
    places = np.arange(keys.shape[0])
    repeats = wrap(
        ops.reshape(
            places - searchsorted(keys, keys, side="left"), (places.size,) + (1,) * (current.ndim - 1)
        )
    )
    for turn in range(int(np.max(repeats)) + 1):
        before = _rows(current, np.maximum(places - 1, 0)) if turn else current
        is_due = repeats == turn
        after = ufunc(np.where(is_due, wrap(before), current.dtype.type(1)), *others)
        current = ops.select(to_value(is_due), cast(after, current.dtype), current)
    return _rows(current, stable_order(order))


def _update(ufunc: np.ufunc, selection: Selection, operands: list[Value], is_closed: bool) -> None:
    """Find each entry's value after each of its updates, and write them all, since the last write wins."""
    view, indices, axes, order, _ = selection
    shape, picked = selection.gathered_shape, index_shape(indices)
    flat = (math.prod(picked), *shape[len(picked) :])
    keys = indices[0]
    for index, axis in zip(indices[1:], axes[1:], strict=True):
        keys = keys * view.shape[axis] + index
    keys = ops.reshape(keys, flat[:1])
    as_written = [ops.broadcast(x, [shape[axis] for axis in order]) for x in operands]
    others = [ops.reshape(ops.transpose(x, inverse_permutation(order)), flat) for x in as_written]
    if not math.prod(flat):
        return
    current = ops.reshape(ops.gather(read_entries(view), indices, axes), flat)
    results = (_in_runs if is_closed else _in_rounds)(ufunc, keys, current, *others)
    write(view, Update(scatter_p, (ops.reshape(results, shape), *indices), {"axes": tuple(axes)}))


def at(ufunc: np.ufunc, a: Array, indices: Any, /, *b: Array) -> None:
    if type(a) is not TracedArray:
        if is_traced((indices, b)):
            raise plain_destination_error()
        call_numpy(ufunc.at, (a, indices, *b), {})
        return
    operands = [to_value(x) for x in b]
    *inputs, result = ask_numpy(ufunc.resolve_dtypes, (a.dtype, *[x.dtype for x in operands], None))
    # Whether the updates can be made in the array's own dtype, with no more than rounding lost.
    is_closed = bool(b) and all(d == a.dtype or d.kind == a.dtype.kind in "fc" for d in (*inputs, result))
    if is_closed:
        operands = [cast(operands[0], a.dtype)]
    selection = select(a, indices)
    if not selection.indices:
        store(selection.view, ufunc(selection.view, *map(wrap, operands)), casting="unsafe")
    elif is_closed and ufunc in (np.add, np.subtract):
        scatter(selection, scatter_add_p, operands[0] if ufunc is np.add else ops.negative(operands[0]))
    else:
        _update(ufunc, selection, operands, is_closed)


UFUNC_METHODS["at"] = at
