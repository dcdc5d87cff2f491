"""The short way from the most common NumPy calls to their Programs: one look-up by the operands' types."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.handle import Array, TracedArray, read
from functrans._src.array.promotion import is_supported
from functrans._src.core import BoundedCache, Tracer, innermost, inside_transform
from functrans._src.core.caching import plan_for
from functrans._src.core.interpreter import operation, running
from functrans._src.interpreters.sweep import Plan
from functrans._src.interpreters.tape import Recorded, Tape
from functrans._src.ir import ArrayType, Program
from functrans._src.primitives.pointwise import WEAK_KINDS
from functrans._src.staging import stage


class Shortcut(NamedTuple):
    program: Program
    numbers: list[tuple[int, Any]]  # the position of each Python number, and the scalar type that it takes
    is_scalar: bool


# (what is applied, the type of each operand: a pair, or a Python number's class) -> the Shortcut, if any
Finder: TypeAlias = Callable[[Any, Sequence[Any]], Shortcut | None]

_Planned: TypeAlias = tuple[Plan, list[tuple[int, Any]], bool]

_PLANNED: BoundedCache[tuple[Any, ...], _Planned | None] = BoundedCache(1024)
_FOUND: BoundedCache[tuple[Any, ...], Shortcut | None] = BoundedCache(2048)


def by_shortcut(find: Finder, what: Hashable, inputs: Sequence[Array]) -> Array | None:
    """The result, or None if the operands need the general way. `what` must tell all finders' cases apart."""
    tape = running()
    if type(tape) is Tape and tape.is_plain and (found := _on_tape(tape, find, what, inputs)) is not None:
        return found
    parts: list[Any] = [what]
    values = []
    for x in inputs:
        kind = type(x)
        if kind is TracedArray and not x._weak:
            parts.append(x._type)
            values.append(x._value if x._root is None and not x._exclusive else read(x))
        elif kind in WEAK_KINDS:
            parts.append(kind)
            values.append(x)
        elif (kind is np.ndarray and x.ndim) or isinstance(x, np.number):
            parts.append((x.shape, x.dtype))
            values.append(x)
        else:
            return None
    top = innermost(values)
    if top is None or top.checker is not None:
        return None
    shortcut = _FOUND.get(tuple(parts)) or _find(find, parts)
    if shortcut is None:
        return None
    program, numbers, is_scalar = shortcut
    for i, scalar_type in numbers:
        values[i] = scalar_type(values[i])
    (result,) = top.apply(program, values)
    return TracedArray(result, is_scalar) if isinstance(result, Tracer) else untraced(result)


def _on_tape(tape: Tape, find: Finder, what: Hashable, inputs: Sequence[Array]) -> Array | None:
    """In a plain `grad`, the same look-up finds the tape's plan too, which saves a fifth of the time."""
    parts: list[Any] = [what]  # then each operand's type, and whether it is on the tape
    values, slots = [], []
    for x in inputs:
        kind = type(x)
        if kind is TracedArray and not x._weak:
            value = x._value if x._root is None and not x._exclusive else read(x)
            if type(value) is not Recorded or value.interpreter is not tape:
                return None
            parts += x._type, True
            values.append(value.primal)
            slots.append(value.slot)
        elif kind in WEAK_KINDS:
            parts += kind, False
            values.append(x)
        elif (kind is np.ndarray and x.ndim) or isinstance(x, np.number):
            parts += (x.shape, x.dtype), False
            values.append(x)
        else:
            return None
    planned = _PLANNED.get(tuple(parts)) or _plan(find, parts)
    if planned is None or not tape.is_plain:  # reading a view may have brought in an outer transform
        return None
    plan, numbers, is_scalar = planned
    for i, scalar_type in numbers:
        values[i] = scalar_type(values[i])
    return TracedArray(tape.record(plan, values, slots, plan.compute(*values))[0], is_scalar)


def _plan(find: Finder, parts: list[Any]) -> _Planned | None:
    key, active = tuple(parts), parts[2::2]
    if key in _PLANNED or True not in active:
        return _PLANNED.get(key)
    if (shortcut := _find(find, [parts[0], *parts[1::2]])) is None:
        return _PLANNED.remember(key, None)
    plan = shortcut.program.derived.get((Plan, *active)) or plan_for(shortcut.program, (Plan, *active))
    return _PLANNED.remember(key, None if plan.only is None else (plan, *shortcut[1:]))


def untraced(result: Any) -> Array:
    """A new plain result for the user."""
    return TracedArray(result, exclusive=True) if result.ndim and inside_transform() else result


def _find(find: Finder, parts: list[Any]) -> Shortcut | None:
    key, (what, *operands) = tuple(parts), parts
    if key in _FOUND:
        return _FOUND.get(key)
    is_usable = all(isinstance(x, type) or (is_supported(x[1]) and x[1].isnative) for x in operands)
    return _FOUND.remember(key, find(what, operands) if is_usable else None)


def find_elementwise(primitive: ops.Elementwise, operands: Sequence[Any]) -> Shortcut | None:
    """There is none if an array has to be converted first."""
    kinds = tuple([WEAK_KINDS[x] if isinstance(x, type) else x[1] for x in operands])
    pairs = list(zip(operands, primitive.signature(kinds), strict=False))
    if any(not isinstance(x, type) and x[1] != dtype for x, dtype in pairs):
        return None
    program = operation(primitive, [((), dtype) if isinstance(x, type) else x for x, dtype in pairs], {})
    numbers = [(i, dtype.type) for i, (x, dtype) in enumerate(pairs) if isinstance(x, type)]
    return Shortcut(program, numbers, not program.outputs[0].type.shape)


def find_single(call: tuple[Any, ...], operands: Sequence[Any]) -> Shortcut | None:
    """For `(function of values, *its further arguments)`, if that is one operation, on inexact operands."""
    function, *options = call
    if any(isinstance(x, type) or x[1].kind not in "fc" for x in operands):
        return None
    types = [ArrayType(*x) for x in operands]
    staged = stage(lambda *values: [function(*values, *options)], types)
    if len(staged.equations) != 1:
        return None
    ((primitive, inputs, outputs, params),) = staged.equations
    if tuple(inputs) != tuple(staged.inputs) or primitive.view:
        return None
    return Shortcut(operation(primitive, types, params), [], not outputs[0].type.shape)
