"""The short way from the most common NumPy calls to their Programs: one look-up by the operands' types."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.handle import Array, TracedArray, read
from functrans._src.array.promotion import is_supported
from functrans._src.array.views import Sliced
from functrans._src.core import BoundedCache, Tracer, Value, current_staging, innermost, inside_transform
from functrans._src.core.caching import plan_for
from functrans._src.core.interpreter import operation, running
from functrans._src.interpreters.recorder import Recorder, recorder_for
from functrans._src.interpreters.sweep import ReversePlan
from functrans._src.interpreters.tape import Recorded, Tape
from functrans._src.ir import ArrayType, Program, Role
from functrans._src.primitives.indexing.slicing import Window, slice_p
from functrans._src.primitives.pointwise import WEAK_KINDS
from functrans._src.staging import stage


class Shortcut(NamedTuple):
    program: Program
    numbers: list[tuple[int, type]]  # the position of each Python number, and the scalar type that it takes
    is_scalar: bool
    record: Recorder | None = None  # for the operands that are on the running tape


# (what is applied, the type of each operand: a pair, or a Python number's class) -> the Shortcut, if any
Finder: TypeAlias = Callable[[Any, Sequence[Any]], Shortcut | None]

_FOUND: BoundedCache[tuple[Any, ...], Shortcut | None] = BoundedCache(2048)


def by_shortcut(find: Finder, what: Hashable, inputs: Sequence[Array]) -> Array | None:
    """The result, or None if the operands need the general way. `what` must tell all finders' cases apart.

    Under a tape that is not staged, the same look-up finds the code that records the operation.
    """
    tape = running()
    if type(tape) is not Tape or tape.staging is not None or tape.checker is not None:
        tape = None
    key: list[Any] = [what]  # then each operand's type, and whether it is on that tape
    values, outer = [], None
    for x in inputs:
        kind = type(x)
        if kind is TracedArray and not x._weak:
            value = x._value if x._root is None and not x._exclusive else _read(x)
            values.append(value)
            if type(value) is not Recorded or tape is None or value.interpreter is not tape:
                key += x._type, False
                tape = None
                continue
            key += x._type, True
            if not tape.is_plain and isinstance(primal := value.primal, Tracer):
                outer = outer if outer and outer.level > primal.interpreter.level else primal.interpreter
            continue
        if kind in WEAK_KINDS:
            key += kind, False
        elif (kind is np.ndarray and x.ndim) or isinstance(x, np.number):
            key += (x.shape, x.dtype), False
        else:
            return None
        values.append(x)
    if (shortcut := _FOUND.get(tuple(key)) or _find(find, tuple(key))) is None:
        return None
    program, numbers, is_scalar, record = shortcut
    if tape is not None and record is not None and (outer is None or outer.alive):
        return TracedArray(record(tape, outer, *values), is_scalar)
    top = innermost(values)
    if top is None or top.checker is not None:
        return None
    for i, scalar_type in numbers:
        values[i] = scalar_type(values[i])
    (result,) = top.apply(program, values)
    return TracedArray(result, is_scalar) if isinstance(result, Tracer) else untraced(result)


def _read(x: TracedArray) -> Value:
    """`read`, with a shortcut for the commonest view: a slice of a root that is not written in place."""
    root = x._root
    is_stale_slice = root is not None and x._parent is root and x._version != root._version
    if root is None or not is_stale_slice or type(x._step) is not Sliced or root._exclusive:
        return read(x)
    window, starts = x._step.where
    is_simple = starts and type(root._value) is Recorded and x._scope is None is current_staging()
    if not is_simple or (part := by_shortcut(_find_window, window, (root, *starts))) is None:
        return read(x)
    x._value, x._version = part._value, root._version
    return read(x)


def _find_window(window: Window, operands: Sequence[Any]) -> Shortcut:
    return Shortcut(operation(slice_p, operands, {"window": window}), [], False)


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
        if plan.sole_type is not None and plan.role in (None, Role.READ):
            shortcut = shortcut._replace(record=recorder_for(plan, dict(shortcut.numbers)))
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
