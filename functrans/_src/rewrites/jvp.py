"""Forward-mode differentiation of a Program."""

from collections.abc import Sequence

from functrans._src.core import ProgramPrimitive, Tangent, Value, bind, derived, stage
from functrans._src.ir import Atom, Equation, Literal, Program, is_inexact
from functrans._src.rewrites.masks import Mask, compact, pick, present, spread
from functrans._src.rewrites.simplify import simplify


def _tangents(
    equation: Equation, tangents: list[Tangent], results: Sequence[Value], operands: Sequence[Value]
) -> list[Tangent]:
    """The tangents of an ordinary equation's results."""
    primitive, params = equation.primitive, equation.params
    if results and not any(is_inexact(y.dtype) for y in results):
        return [None] * len(results)
    if not primitive.multiple:
        return [primitive.jvp(tangents, results[0], *operands, **params)]
    return list(primitive.jvp(tangents, results, *operands, **params) or [None] * len(results))


@derived
def jvp_program(program: Program, active: Mask) -> tuple[Program, Mask]:
    """`(*inputs, *tangents of the active ones) -> (*outputs, *nonzero tangents)`, and which those are."""
    count = len(program.inputs)
    nonzero: list[bool] = []

    def function(*args: Value) -> list[Value]:
        pairs: dict[Atom, tuple[Value, Tangent]] = dict(
            zip(program.inputs, zip(args[:count], spread(args[count:], active), strict=True), strict=True)
        )

        def read(atoms: Sequence[Atom]) -> tuple[list[Value], list[Tangent]]:
            found = [(a.value, None) if isinstance(a, Literal) else pairs[a] for a in atoms]
            return [value for value, _ in found], [tangent for _, tangent in found]

        for equation in program.equations:
            primitive, params = equation.primitive, equation.params
            operands, tangents = read(equation.inputs)
            is_active = any(present(tangents))
            if is_active and isinstance(primitive, ProgramPrimitive):
                results, tangents = primitive.jvp(tangents, *operands, **params)
            else:
                results = bind(primitive, operands, params)
                results = results if primitive.multiple else [results]
                tangents = (
                    _tangents(equation, tangents, results, operands) if is_active else [None] * len(results)
                )
            pairs.update(zip(equation.outputs, zip(results, tangents, strict=True), strict=True))
        outputs, tangents = read(program.outputs)
        nonzero.extend(present(tangents))
        return outputs + compact(tangents)

    return simplify(stage(function, program.input_types + pick(program.input_types, active))), tuple(nonzero)


@derived
def tangent_program(program: Program, active: Mask) -> tuple[Program, Mask] | None:
    """`(*inputs, *outputs, *tangents) -> nonzero tangents`, and which those are.

    None unless `program` is one ordinary equation on its inputs.
    """
    if len(program.equations) != 1 or isinstance(program.equations[0].primitive, ProgramPrimitive):
        return None
    (equation,) = program.equations
    if (tuple(equation.inputs), tuple(equation.outputs)) != (program.inputs, program.outputs):
        return None
    inputs, known = len(program.inputs), len(program.inputs) + len(program.outputs)
    nonzero: list[bool] = []

    def function(*args: Value) -> list[Value]:
        tangents = _tangents(equation, spread(args[known:], active), args[inputs:known], args[:inputs])
        nonzero.extend(present(tangents))
        return compact(tangents)

    types = program.input_types + program.output_types + pick(program.input_types, active)
    return simplify(stage(function, types)), tuple(nonzero)
