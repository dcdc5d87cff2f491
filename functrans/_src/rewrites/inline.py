"""Replacing calls by their bodies, as the last step before a back end."""

from collections.abc import Sequence

from functrans._src.core import ProgramPrimitive
from functrans._src.ir import Atom, Equation, Program, Var


def _splice(body: Program, args: Sequence[Atom], equations: list[Equation]) -> list[Atom]:
    renamed: dict[Atom, Atom] = dict(zip(body.inputs, args, strict=True))
    for primitive, inputs, outputs, params in body.equations:
        operands = [renamed.get(atom, atom) for atom in inputs]
        if isinstance(primitive, ProgramPrimitive) and (inner := primitive.body(**params)) is not None:
            renamed.update(zip(outputs, _splice(inner, operands, equations), strict=True))
        else:
            equations.append(Equation(primitive, operands, [Var(v.type) for v in outputs], params))
            renamed.update(zip(outputs, equations[-1].outputs, strict=True))
    return [renamed.get(atom, atom) for atom in body.outputs]


def inline_calls(program: Program) -> Program:
    """The Program with each call's equations in its place.

    Nothing is shared afterwards, so a recomputation stays one: `simplify` must not follow this.
    """
    if not any(isinstance(equation.primitive, ProgramPrimitive) for equation in program.equations):
        return program
    equations: list[Equation] = []
    outputs = _splice(program, program.inputs, equations)
    return Program(program.inputs, equations, outputs)
