"""Replacing calls by their bodies, as the last step before a back end."""

from collections.abc import Sequence

from functrans._src.core import ProgramPrimitive
from functrans._src.ir import Atom, Equation, Program, Var, walk


def _splice(equations: list[Equation], program: Program, args: Sequence[Atom]) -> list[Atom]:
    def step(equation: Equation, inputs: list[Atom]) -> Sequence[Atom]:
        primitive, _, outputs, params = equation
        if isinstance(primitive, ProgramPrimitive) and (body := primitive.body(**params)) is not None:
            return _splice(equations, body, inputs)
        equations.append(Equation(primitive, inputs, [Var(v.type) for v in outputs], params))
        return equations[-1].outputs

    return walk(program, args, lambda literal: literal, step)


def inline_calls(program: Program) -> Program:
    """The Program with each call's equations in its place.

    Nothing is shared afterwards, so a recomputation stays one: `simplify` must not follow this.
    """
    if not any(isinstance(equation.primitive, ProgramPrimitive) for equation in program.equations):
        return program
    equations: list[Equation] = []
    outputs = _splice(equations, program, program.inputs)
    return Program(program.inputs, equations, outputs)
