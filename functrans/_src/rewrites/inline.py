"""Replacing equations by Programs, as calls are by their bodies in the last step before a back end."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from functrans._src.core import ProgramPrimitive
from functrans._src.ir import Atom, Equation, Program, Var, map_programs, walk

# Gives the Program to put in an equation's place, or None to keep it.
Replace: TypeAlias = Callable[[Equation], Program | None]


def spliced(program: Program, replace: Replace, *, deep: bool = True) -> Program:
    """The Program with equations replaced, and so again in what replaces them. With `deep`, in all bodies too."""
    equations: list[Equation] = []
    outputs = _splice(equations, program, program.inputs, replace, deep)
    return Program(program.inputs, equations, outputs)


def _splice(
    equations: list[Equation], program: Program, args: Sequence[Atom], replace: Replace, deep: bool
) -> list[Atom]:
    def step(equation: Equation, inputs: list[Atom]) -> Sequence[Atom]:
        primitive, _, outputs, params = equation
        if (body := replace(equation)) is not None:
            return _splice(equations, body, inputs, replace, deep)
        if deep and isinstance(primitive, ProgramPrimitive):
            params = map_programs(params, lambda inner: spliced(inner, replace))
        equations.append(Equation(primitive, inputs, [Var(v.type) for v in outputs], params))
        return equations[-1].outputs

    return walk(program, args, lambda literal: literal, step)


def body_of(equation: Equation) -> Program | None:
    primitive = equation.primitive
    return primitive.body(**equation.params) if isinstance(primitive, ProgramPrimitive) else None


def inline_calls(program: Program) -> Program:
    """The Program with each call's equations in its place.

    Nothing is shared afterwards, so a recomputation stays one: `simplify` must not follow this.
    """
    has_calls = any(isinstance(equation.primitive, ProgramPrimitive) for equation in program.equations)
    return spliced(program, body_of, deep=False) if has_calls else program
