"""Forward mode, on line: each value carries its tangent."""

from collections.abc import Sequence

import numpy as np

from functrans.core import Interpreter, Tangent, Tracer, Value, peek, type_of
from functrans.ir import ArrayType, Program
from functrans.rewrites import jvp_program, tangent_program
from functrans.transforms.execute import run


class Dual(Tracer):
    __slots__ = ("primal", "tangent")

    def __init__(self, interpreter: "Forward", type: ArrayType, primal: Value, tangent: Value) -> None:
        self.interpreter = interpreter
        self.type = type
        self.primal = primal
        self.tangent = tangent

    def peek(self) -> Value:
        return peek(self.primal)


class Forward(Interpreter):
    def pair(self, primal: Value, tangent: Tangent) -> Value:
        return primal if tangent is None else Dual(self, type_of(primal), primal, tangent)

    def unpair(self, value: Value) -> tuple[Value, Tangent]:
        return (
            (value.primal, value.tangent)
            if type(value) is Dual and value.interpreter is self
            else (value, None)
        )

    def apply(self, program: Program, args: Sequence[Value]) -> Sequence[Value]:
        primals, tangents, active = [], [], []
        for arg in args:
            is_own = type(arg) is Dual and arg.interpreter is self
            active.append(is_own)
            primals.append(arg.primal if is_own else arg)
            if is_own:
                tangents.append(arg.tangent)

        # The user's own operation warns as it does in NumPy. Its derivative never does.
        if separate := tangent_program(program, tuple(active)):
            slope, nonzero = separate
            results = run(program, primals)
            if not slope.outputs:
                return results
            with np.errstate(all="ignore"):
                changes = iter(run(slope, [*primals, *results, *tangents]))
        else:
            joint, nonzero = jvp_program(program, tuple(active))
            with np.errstate(all="ignore"):
                results = run(joint, primals + tangents)
            changes = iter(results[len(nonzero) :])
        return [
            Dual(self, atom.type, result, next(changes)) if flag else result
            for atom, result, flag in zip(program.outputs, results, nonzero, strict=False)
        ]
