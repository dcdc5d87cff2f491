"""The primitive through which every derivative passes, and which mends it at a singular point.

Its operands are the usual results, then the inputs of the function and the seeds.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from functrans._src.backends.table import Runner
from functrans._src.core import ProgramPrimitive, Tangent, Value
from functrans._src.core.alarms import ALARMS
from functrans._src.core.callbacks import muted
from functrans._src.ir import Concrete, Equation, Params, Program, Var, all_equations
from functrans._src.primitives.rules import batch_size, with_batch
from functrans._src.primitives.strong_zeros import has_nan
from functrans._src.rewrites import eliminate_dead_code
from functrans._src.rewrites.inline import spliced
from functrans._src.rewrites.masks import Mask, pick, spread
from functrans._src.singular.checks import has_branches, has_open_tie, refuse_slivers
from functrans._src.singular.derivative import Derivative
from functrans._src.singular.sides import Sides
from functrans.errors import FunctransError

T = TypeVar("T")


def is_singular(derivative: Derivative, args: Sequence[Concrete], backend: str | None) -> bool:
    """Whether a tie of the function opens. Raises at a sliver."""
    program = derivative.primal()
    args = args[: len(program.inputs)]
    try:
        refuse_slivers(program, args, backend)
        return has_open_tie(program, args, backend)
    except np.linalg.LinAlgError:  # the function has no neighbourhood to be smooth in
        return False


def has_nans(results: Sequence[Concrete]) -> bool:
    return any(map(has_nan, results))


def _settle(
    *operands: Concrete, derivative: Derivative, rang: bool, opens: bool, backend: str | None
) -> Sequence[Concrete]:
    count = sum(derivative.wanted)
    usual, args = operands[:count], operands[count:]
    if rang:
        ALARMS.ring()  # for an enclosing derivative
    if not (opens or is_singular(derivative, args, backend) or has_nans(usual)) or not usual:
        return usual
    try:
        program = derivative.program()
    except FunctransError:  # a custom rule that needs plain values
        return usual
    with contextlib.suppress(np.linalg.LinAlgError), np.errstate(all="ignore"), muted():
        return Sides(program, args, derivative.is_shared, backend).settled(usual)
    return usual


def _first(items: Sequence[T], derivative: Derivative) -> tuple[T, ...]:
    return tuple(items[: sum(derivative.wanted)])


def _jvp(
    tangents: Sequence[Tangent], *operands: Value, **params: Any
) -> tuple[Sequence[Value], Sequence[Tangent]]:
    """The enclosing derivative settles its own results, with this one in full."""
    return settle(*operands, **params), _first(tangents, params["derivative"])


def _batch(
    batched: Mask, *operands: Value, derivative: Derivative, **params: Any
) -> tuple[Sequence[Value], Mask]:
    count, size = sum(derivative.wanted), batch_size(batched, operands)
    usual = [with_batch(y, flag, size) for y, flag in zip(operands[:count], batched, strict=False)]
    derivative = dataclasses.replace(derivative, batches=(*derivative.batches, (batched[count:], size)))
    return settle(*usual, *operands[count:], derivative=derivative, **params), (True,) * count


def _prune(equation: Equation, used: Mask) -> Equation:
    _, operands, results, params = equation
    wanted = tuple(map(bool, spread(used, params["derivative"].wanted)))
    derivative = dataclasses.replace(params["derivative"], wanted=wanted)
    kept = [*pick(operands[: len(used)], used), *operands[len(used) :]]
    return Equation(settle, kept, pick(results, used), params | {"derivative": derivative})


class _Settle(ProgramPrimitive):
    def has_effect(self, params: Params) -> bool:
        """A sliver is refused even if its branch gives a constant."""
        return has_branches(params["derivative"].function)


# `rang` says that an alarm rang before this Program, and `opens` that `is_singular` has been asked already.
settle: ProgramPrimitive = _Settle(
    "settle",
    impl=_settle,
    type_rule=lambda *types, derivative, **params: _first(types, derivative),
    jvp=_jvp,
    transpose=lambda cotangents, *operands, **params: cotangents,
    batch=_batch,
    linearity=lambda given, derivative, **params: _first(given, derivative),
    split=lambda equation, unknown: ([], [equation]),
    prune=_prune,
)


def _alone(equation: Equation, **params: object) -> Program:
    inputs = [Var(atom.type) for atom in equation.inputs]
    return Program(
        inputs, [Equation(settle, inputs, equation.outputs, equation.params | params)], equation.outputs
    )


def _with_backend(program: Program, backend: str | None) -> Program:
    return spliced(
        program,
        lambda e: (
            _alone(e, backend=backend) if e.primitive is settle and e.params["backend"] != backend else None
        ),
    )


def _passed_on(equation: Equation) -> Program | None:
    if equation.primitive is not settle or equation.params["rang"]:
        return None
    inputs = [Var(atom.type) for atom in equation.inputs]
    return Program(inputs, (), inputs[: len(equation.outputs)])


def without_settling(program: Program) -> Program:
    """The Program that holds unless an alarm rings in it."""
    if not any(equation.primitive is settle for equation in all_equations(program)):
        return program
    return eliminate_dead_code(spliced(program, _passed_on))


def compile_settling(program: Program, compile: Callable[[Program], Runner], backend: str) -> Runner:
    """Run the Program without its `settle` equations, and again with them if an alarm rings.

    After such a call the next starts with them, since masks and padding ring in every call.
    """
    if (quick := without_settling(program)) is program:
        return compile(program)
    runners, rang, program = [compile(quick)], False, program.copy()

    def run(args: Sequence[Concrete]) -> list[Concrete]:
        nonlocal rang
        before = ALARMS.count
        if rang:
            results = runners[1](args)
        else:
            results = runners[0](args)
            if ALARMS.count == before:
                return results
            if len(runners) == 1:
                runners.append(compile(_with_backend(program, backend)))
            with muted():
                results = runners[1](args)
        rang = ALARMS.count != before
        return results

    return run
