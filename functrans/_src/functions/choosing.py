"""Choosing each entry from several arrays or functions."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array, TracedArray, new_array, wrap
from functrans._src.array.promotion import as_handle, asarray, cast, promote, to_value
from functrans._src.array.validation import invalid
from functrans._src.core import Tracer, Value
from functrans._src.functions.positions import as_positions, from_zero
from functrans._src.ir import BOOL, ArrayType, Atom, Literal, broadcast_shapes
from functrans._src.primitives.shape import broadcast_p
from functrans._src.staging import Staging
from functrans._src.usercode import user_line
from functrans.errors import FunctransTypeError


@implements(np.choose)
def choose(a: Array, choices: Any, out: Array = None, mode: str = "raise") -> Array:
    if not len(choices):
        raise invalid("np.choose needs at least one choice")
    which = from_zero(as_positions(a), len(choices), mode, "np.choose")
    if not isinstance(choices, list | tuple):  # one array, of which only the chosen entries are read
        choices = as_handle(choices)
        return choices[(which, *np.indices(choices.shape[1:], sparse=True))].copy()
    chosen, *others = promote(choices)
    chosen = ops.broadcast(chosen, broadcast_shapes(chosen.shape, which.shape))
    for number, other in enumerate(others, 1):
        chosen = ops.select(which == number, other, chosen)
    return wrap(chosen)


@implements(np.select)
def select(condlist: Sequence[Array], choicelist: Sequence[Array], default: Array = 0) -> Array:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise invalid("np.select needs at least one condition, and one choice for each")
    *choices, chosen = promote([*choicelist, default])
    for condition, choice in reversed(list(zip(map(to_value, condlist), choices, strict=True))):
        if condition.dtype != BOOL:
            raise FunctransTypeError(
                f"The conditions of np.select must be boolean, not {condition.dtype} (at {user_line()})."
            )
        chosen = ops.select(condition, choice, chosen)
    return new_array(chosen)


def _entrywise_steps(function: Callable[[Array], Array], type: ArrayType) -> list[Hashable] | None:
    """What `function` does to a vector of this type, or None unless it treats each entry on its own."""
    try:
        with Staging("np.piecewise", own_constants=True) as staging:
            program = staging.finish([to_value(function(TracedArray(staging.new_input(type))))])
    except Exception:  # it may need the values or their number; a real error comes again with those
        return None
    per_entry: set[Atom] = {program.inputs[0]}

    def fits(atoms: Sequence[Atom]) -> bool:
        return all(atom in per_entry or not atom.type.shape for atom in atoms)

    def constants(atoms: Sequence[Atom]) -> list[Hashable]:
        return [atom.key for atom in atoms if isinstance(atom, Literal)]

    steps: list[Hashable] = []
    for primitive, inputs, outputs, params in program.equations:
        if primitive is broadcast_p and not inputs[0].type.shape and params["shape"] == type.shape:
            per_entry.update(outputs)
            params = {}
        elif not per_entry.isdisjoint(inputs):
            if not (isinstance(primitive, ops.Elementwise) and fits(inputs)):
                return None
            per_entry.update(outputs)
        steps += [primitive, *params.items(), *constants(inputs)]
    return steps + constants(program.outputs) if fits(program.outputs) else None


def _is_entrywise(function: Callable[[Array], Array], x: Value) -> bool:
    """Two lengths are tried, since the function may compute with `len` of its argument."""
    short, long = (_entrywise_steps(function, ArrayType((n,), x.dtype)) for n in (2, x.size + 3))
    return short is not None and short == long


def _apply_piece(result: Array, x: Array, mask: Value, function: Callable[[Array], Array]) -> None:
    """NumPy passes the function the selected entries alone. How many there are is a guard, which vmap refuses.

    So under a traced mask, a function that cannot tell the difference gets all the entries.
    """
    if isinstance(mask, Tracer) and mask.shape == x.shape and x.size and _is_entrywise(function, x):
        flat, selected = x.reshape(-1), as_handle(mask).reshape(-1)
        # A selected entry stands in for the others, which may lie outside the function's domain.
        entries = np.where(selected, flat, flat[np.argmax(selected)])
        with np.errstate(all="ignore"):
            values = ops.broadcast(cast(function(entries), x.dtype), (x.size,))
        result[...] = ops.select(mask, ops.reshape(values, x.shape), to_value(result))
    elif (entries := x[mask]).size:
        result[mask] = function(entries)


@implements(np.piecewise)
def piecewise(x: Array, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Array:
    x, masks = as_handle(asarray(x)), cast(condlist, BOOL)
    if not masks.ndim or (masks.ndim == 1 and x.ndim):  # a single condition
        masks = masks[None]
    conditions = [masks[i] for i in range(masks.shape[0])]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~ops.reduce_any(masks, [0]))
    if len(funclist) != len(conditions):
        raise invalid(f"np.piecewise needs as many functions as conditions ({len(conditions)}), or one more")
    result = TracedArray(ops.zeros(x.shape, x.dtype))
    for mask, piece in zip(conditions, funclist, strict=True):
        if callable(piece):
            _apply_piece(result, x, mask, lambda entries, f=piece: f(entries, *args, **kw))  # type: ignore[misc]
        else:
            result[as_handle(mask)] = piece
    return new_array(to_value(result))
