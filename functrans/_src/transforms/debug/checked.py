"""A call of one operation that raises if a result is NaN. It knows the user's line, and so do its derivatives.

Only results are checked, so a NaN derivative that a zero cotangent masks is no fault.
"""

import dataclasses
import functools
import linecache
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from functrans._src import primitives as ops
from functrans._src.control.bodies import check_types, ring_ties, split_by_replay
from functrans._src.control.call import prune_call
from functrans._src.core import Linear, ProgramPrimitive, Tangent, Value, derived
from functrans._src.ir import ArrayType, Concrete, Equation, Program, walk
from functrans._src.primitives.rules import batch_size
from functrans._src.rewrites import batch_program, degrees, jvp_program, restrict, transpose_program
from functrans._src.rewrites.masks import Mask, compact, omit, pick, present, spread
from functrans._src.staging import stage
from functrans.errors import FunctransFloatingPointError

# What a checked Program computes. Of an ENTRY, only the backward pass is checked.
ENTRY, VALUE, TANGENT, COTANGENT = "entry", "the result", "the forward derivative", "the backward pass"


class Site(NamedTuple):
    operation: str
    file: str
    line: int
    strict: bool

    def __repr__(self) -> str:
        return f"{self.operation} at {self.file}:{self.line}"


def fault(what: str, site: Site, phase: str, advice: str) -> FunctransFloatingPointError:
    source = linecache.getline(site.file, site.line).strip()
    shown = f"\n    {source}" if source else ""
    return FunctransFloatingPointError(f"{what} in {phase} of {site!r}{shown}\n{advice}")


def _has_nan(values: Sequence[Any]) -> bool:
    return any(x.dtype.kind in "fc" and np.isnan(x).any() for x in values)


def _needed_strong_zero(equation: Equation, operands: list[Concrete], results: Sequence[Concrete]) -> bool:
    if equation.primitive is ops.strong_multiply:
        ordinary = np.multiply(*operands)
    elif equation.primitive is ops.strong_divide:
        ordinary = np.divide(*operands)
    elif equation.params.get("strong"):
        ordinary = equation.primitive.impl(*operands, **equation.params | {"strong": False})
    else:
        return False
    return bool((np.isnan(ordinary) & ~np.isnan(results[0])).any())


def _nan_advice(operands: Sequence[Any], results: Sequence[Any], phase: str) -> str:
    if _has_nan(operands):
        if phase == VALUE:
            return "An operand was NaN already: check the arguments and constants that this line uses."
        return "It arrived there: from a custom rule, from the seed, or as inf - inf between two uses of a value."
    if phase != VALUE:
        return "The derivative is undefined there, or infinite slopes cancel. Keep the operands away from that point."
    result = next(y for y in results if _has_nan([y]))
    index = tuple(np.argwhere(np.isnan(result))[0].tolist())
    where = f"The first is at index {list(index)}. " if index else ""
    if all(x.shape in ((), result.shape) for x in operands):
        where += f"The operands there are {', '.join(str(x[index if x.shape else ()]) for x in operands)}. "
    return f"{where}Keep the operands in its domain, also on the unselected side of a where."


def _run(*operands: Any, program: Program, site: Site, phase: str) -> list[Any]:
    overflows, masked = [], False

    def step(equation: Equation, operands: list[Concrete]) -> Sequence[Concrete]:
        nonlocal masked
        results = equation.primitive.compute(operands, equation.params)
        masked |= site.strict and _needed_strong_zero(equation, operands, results)
        return results

    with np.errstate(all="ignore", over="call", call=lambda kind, flag: overflows.append(kind)):
        results = walk(program, operands, lambda literal: literal.value, step)
    if phase == ENTRY:
        return results
    if _has_nan(results):
        raise fault("NaN", site, phase, _nan_advice(operands, results, phase))
    if site.strict and overflows and any(np.isinf(y).any() for y in results):
        raise fault("Overflow", site, phase, "Rescale the operands, or work with logarithms.")
    if masked:
        advice = "0 × inf or 0 × NaN was taken as 0. That is sure to be right only if a where discards it."
        raise fault("A strong zero was needed", site, phase, advice)
    return results


def _types(*types: ArrayType, program: Program, **params: Any) -> list[ArrayType]:
    check_types(types, program.input_types, "the operands")
    return program.output_types


@derived
def _tangents_alone(program: Program, active: Mask) -> tuple[Program, Mask, Mask]:
    joint, nonzero = jvp_program(program, active)
    return *restrict(joint, (False,) * len(nonzero) + (True,) * sum(nonzero)), nonzero


def _jvp(tangents: Sequence[Tangent], *operands: Value, program: Program, site: Site, phase: str) -> Any:
    results = checked_call(*operands, program=program, site=site, phase=phase)
    ring_ties(program, operands, present(tangents))
    linear, needed, nonzero = _tangents_alone(program, present(tangents))
    if not any(nonzero):
        return results, [None] * len(results)
    args = pick([*operands, *compact(tangents)], needed)
    pushed = checked_call(*args, program=linear, site=site, phase=ENTRY if phase == ENTRY else TANGENT)
    return results, spread(pushed, nonzero)


def _transpose(
    cotangents: Sequence[Tangent], *operands: Any, program: Program, site: Site, phase: str
) -> Any:
    linear = tuple([isinstance(x, Linear) for x in operands])
    transposed, nonzero = transpose_program(program, linear, present(cotangents))
    args = [*omit(operands, linear), *compact(cotangents)]
    return spread(
        spread(checked_call(*args, program=transposed, site=site, phase=COTANGENT), nonzero), linear
    )


def _batch(batched: Mask, *operands: Value, program: Program, **params: Any) -> Any:
    vectorised, flags = batch_program(program, batched, batch_size(batched, operands))
    return checked_call(*operands, program=vectorised, **params), flags


def _split(equation: Equation, unknown: Mask) -> tuple[list[Equation], list[Equation]]:
    """Nothing is passed from one half to the other, since a derivative on its own must not be checked."""
    primitive, inputs, outputs, params = equation
    first, replay, late = split_by_replay(params["program"], unknown, (False,) * len(outputs))
    if all(late):
        return [], [equation]
    return (
        [Equation(primitive, omit(inputs, unknown), omit(outputs, late), params | {"program": first})],
        [Equation(primitive, inputs, pick(outputs, late), params | {"program": replay})],
    )


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class _Checked(ProgramPrimitive):
    def has_effect(self, params: dict[str, Any]) -> bool:
        """The user's operation is checked even where only its derivative is used, as under `jit(grad(f))`."""
        return params["phase"] == VALUE or super().has_effect(params)


checked_call: ProgramPrimitive = _Checked(
    "checked_call",
    impl=_run,
    type_rule=_types,
    jvp=_jvp,
    transpose=_transpose,
    batch=_batch,
    linearity=lambda given, program, **params: degrees(program, given),
    split=_split,
    prune=lambda equation, used: (
        equation if equation.params["phase"] == VALUE else prune_call(equation, used)
    ),
)


@functools.lru_cache(maxsize=256)
def identity_program(type: ArrayType) -> Program:
    return stage(lambda x: [x], [type])
