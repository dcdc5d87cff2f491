"""Removing work from a Program: dead code, common subexpressions, constants and identities."""

from functrans._src.core import ProgramPrimitive, derived
from functrans._src.ir import Atom, Equation, Program
from functrans._src.rewrites.algebra import algebra
from functrans._src.rewrites.builder import Builder
from functrans._src.rewrites.masks import Mask, pick


def eliminate_dead_code(program: Program, *, prune: bool = True) -> Program:
    """Drop equations that neither check something nor lead to an output. `prune` also looks inside them."""
    live: set[Atom] = set(program.outputs)
    kept: list[Equation] = []
    for equation in reversed(program.equations):
        primitive = equation.primitive
        used = tuple([v in live for v in equation.outputs])
        if any(used) or primitive.has_effect(equation.params):
            if prune and not all(used) and isinstance(primitive, ProgramPrimitive):
                equation = primitive.prune(equation, used)
            kept.append(equation)
            live.update(equation.inputs)
    return Program(program.inputs, kept[::-1], program.outputs)


def simplify(program: Program) -> Program:
    """An equal Program with the same inputs that does less."""
    builder = Builder(algebra)
    outputs = builder.inline(eliminate_dead_code(program), program.inputs)
    return eliminate_dead_code(Program(program.inputs, builder.equations, outputs))


@derived
def restrict(program: Program, used: Mask) -> tuple[Program, Mask]:
    """The Program with only the used outputs and the inputs that they need, and which inputs those are."""
    smaller = eliminate_dead_code(Program(program.inputs, program.equations, pick(program.outputs, used)))
    read = {*smaller.outputs, *[atom for equation in smaller.equations for atom in equation.inputs]}
    needed = tuple([v in read for v in program.inputs])
    return Program(pick(program.inputs, needed), smaller.equations, smaller.outputs), needed
