"""Forward mode, on line: each value carries its tangent."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from functrans.core import Interpreter, Tangent, Tracer, Value, derived, peek, type_of
from functrans.ir import ArrayType, Program
from functrans.rewrites import jvp_program, tangent_program
from functrans.transforms.execute import consume, run


class Dual(Tracer):
    __slots__ = ("primal", "tangent")

    def __init__(self, interpreter: "Forward", type: ArrayType, primal: Value, tangent: Value) -> None:
        self.interpreter = interpreter
        self.type = type
        self.primal = primal
        self.tangent = tangent

    def peek(self) -> Value:
        return peek(self.primal)


class _Plan(NamedTuple):
    slope: Program | None  # (*operands, *results, *tangents) -> tangents, for a single operation
    joint: Program | None  # otherwise, (*operands, *tangents) -> (*results, *tangents)
    pairs: list[tuple[int, ArrayType, int]]  # for each result with a tangent: its position, type, and that's
    outputs: int


@derived
def _plan(program: Program, active: tuple[bool, ...]) -> _Plan:
    separate = tangent_program(program, active)
    rewritten, nonzero = separate or jvp_program(program, active)
    varied = [i for i, flag in enumerate(nonzero) if flag]
    pairs = [(i, program.outputs[i].type, len(nonzero) + k) for k, i in enumerate(varied)]
    return _Plan(
        rewritten if separate and varied else None, None if separate else rewritten, pairs, len(nonzero)
    )


# The user's own operation warns as it does in NumPy. Its derivative never does.
_run_quietly = np.errstate(all="ignore")(run)


class Forward(Interpreter):
    def pair(self, primal: Value, tangent: Tangent) -> Value:
        return primal if tangent is None else Dual(self, type_of(primal), primal, tangent)

    def unpair(self, value: Value) -> tuple[Value, Tangent]:
        return (
            (value.primal, value.tangent)
            if type(value) is Dual and value.interpreter is self
            else (value, None)
        )

    def _split(self, program: Program, args: Sequence[Value]) -> tuple[_Plan, list[Value], list[Value]]:
        primals, tangents, active = [], [], []
        for arg in args:
            if type(arg) is Dual and arg.interpreter is self:
                active.append(True)
                primals.append(arg.primal)
                tangents.append(arg.tangent)
            else:
                active.append(False)
                primals.append(arg)
        return _plan(program, tuple(active)), primals, tangents

    def _join(self, plan: _Plan, values: Sequence[Value]) -> Sequence[Value]:
        results = list(values[: plan.outputs])
        for i, result_type, k in plan.pairs:
            results[i] = Dual(self, result_type, values[i], values[k])
        return results

    def apply(self, program: Program, args: Sequence[Value]) -> Sequence[Value]:
        plan, primals, tangents = self._split(program, args)
        if plan.joint is not None:
            return self._join(plan, _run_quietly(plan.joint, primals + tangents))
        results = run(program, primals)
        if plan.slope is None:
            return results
        return self._join(plan, [*results, *_run_quietly(plan.slope, [*primals, *results, *tangents])])

    def consume(self, program: Program, args: list[Value]) -> Sequence[Value]:
        active = tuple([type(arg) is Dual and arg.interpreter is self for arg in args])
        plan, values, tangents = self._split(program, args)
        values += tangents
        args.clear()
        tangents.clear()
        with np.errstate(all="ignore"):
            return self._join(plan, consume(jvp_program(program, active)[0], values))
