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
from functrans._src.interpreters.sweep import ReversePlan
from functrans._src.interpreters.tape import Recorded, Tape
from functrans._src.ir import ArrayType, Program
from functrans._src.primitives.pointwise import WEAK_KINDS
from functrans._src.staging import stage


class Shortcut(NamedTuple):
    program: Program
    numbers: list[tuple[int, type]]  # the position of each Python number, and the scalar type that it takes
    is_scalar: bool
    plan: ReversePlan | None = None  # for the operands that are on the running tape


# (what is applied, the type of each operand: a pair, or a Python number's class) -> the Shortcut, if any
Finder: TypeAlias = Callable[[Any, Sequence[Any]], Shortcut | None]

_FOUND: BoundedCache[tuple[Any, ...], Shortcut | None] = BoundedCache(2048)


def by_shortcut(find: Finder, what: Hashable, inputs: Sequence[Array]) -> Array | None:
    """The result, or None if the operands need the general way. `what` must tell all finders' cases apart.

    In a plain `grad`, the same look-up finds the tape's plan too, which saves a fifth of the time.
    """
    tape = inner if type(inner := running()) is Tape and inner.is_plain else None
    key: list[Any] = [what]  # then each operand's type, and whether it is on that tape
    values, primals, slots = [], [], []
    for x in inputs:
        kind = type(x)
        if kind is TracedArray and not x._weak:
            value = x._value if x._root is None and not x._exclusive else read(x)
            values.append(value)
            if type(value) is Recorded and value.interpreter is tape:
                key += x._type, True
                primals.append(value.primal)
                slots.append(value.slot)
            else:
                key += x._type, False
                tape = None
            continue
        if kind in WEAK_KINDS:
            key += kind, False
        elif (kind is np.ndarray and x.ndim) or isinstance(x, np.number):
            key += (x.shape, x.dtype), False
        else:
            return None
        values.append(x)
        primals.append(x)
    if (shortcut := _FOUND.get(tuple(key)) or _find(find, tuple(key))) is None:
        return None
    program, numbers, is_scalar, plan = shortcut
    # Reading a view may have brought in an outer transform.
    if tape is not None and plan is not None and tape.is_plain:
        for i, scalar_type in numbers:
            primals[i] = scalar_type(primals[i])
        return TracedArray(tape.record(plan, primals, slots)[0], is_scalar)
    top = innermost(values)
    if top is None or top.checker is not None:
        return None
    for i, scalar_type in numbers:
        values[i] = scalar_type(values[i])
    (result,) = top.apply(program, values)
    return TracedArray(result, is_scalar) if isinstance(result, Tracer) else untraced(result)


def untraced(result: Any) -> Array:
    """A new plain result for the user."""
    return TracedArray(result, exclusive=True) if result.ndim and inside_transform() else result


def _find(find: Finder, key: tuple[Any, ...]) -> Shortcut | None:
    if key in _FOUND:
        return _FOUND.get(key)
    operands, active = key[1::2], key[2::2]
    is_usable = all(isinstance(x, type) or (is_supported(x[1]) and x[1].isnative) for x in operands)
    if (shortcut := find(key[0], operands) if is_usable else None) and True in active:
        program, plan_key = shortcut.program, (ReversePlan, *active)
        plan = program.derived.get(plan_key) or plan_for(program, plan_key)
        shortcut = shortcut._replace(plan=None if plan.sole_type is None else plan)
    return _FOUND.remember(key, shortcut)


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
