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
_consume_quietly = np.errstate(all="ignore")(consume)


class Forward(Interpreter):
    def pair(self, primal: Value, tangent: Tangent) -> Value:
        return primal if tangent is None else Dual(self, type_of(primal), primal, tangent)

    def unpair(self, value: Value) -> tuple[Value, Tangent]:
        return (
            (value.primal, value.tangent)
            if type(value) is Dual and value.interpreter is self
            else (value, None)
        )

    def apply(self, program: Program, args: Sequence[Value], *, given_up: bool = False) -> Sequence[Value]:
        values, tangents, active = [], [], []
        for arg in args:
            if type(arg) is Dual and arg.interpreter is self:
                active.append(True)
                values.append(arg.primal)
                tangents.append(arg.tangent)
            else:
                active.append(False)
                values.append(arg)
        slope, joint, pairs, outputs = _plan(program, tuple(active))
        if given_up:
            values += tangents
            del arg, tangents, args[:]  # type: ignore[attr-defined]
            results = [*_consume_quietly(jvp_program(program, tuple(active))[0], values)]
        elif joint is not None:
            results = [*_run_quietly(joint, values + tangents)]
        else:
            results = [*run(program, values)]
            if slope is not None:
                results += _run_quietly(slope, values + results + tangents)
        for i, result_type, k in pairs:
            results[i] = Dual(self, result_type, results[i], results[k])
        del results[outputs:]
        return results

    def consume(self, program: Program, args: list[Value]) -> Sequence[Value]:
        return self.apply(program, args, given_up=True)
