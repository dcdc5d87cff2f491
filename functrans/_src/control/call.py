"""The rules of a primitive that calls the Program in its param `program`."""

from collections.abc import Sequence
from typing import Any

from functrans._src.control.bodies import summing
from functrans._src.core import Linear, ProgramPrimitive, Tangent, Value
from functrans._src.ir import ArrayType, Equation, Program, Rule, Var
from functrans._src.primitives.rules import batch_size
from functrans._src.rewrites import (
    batch_program,
    degrees,
    jvp_program,
    partial_eval,
    restrict,
    transpose_program,
)
from functrans._src.rewrites.masks import Mask, compact, omit, pick, present, spread
from functrans._src.rewrites.transpose import Summing
from functrans.errors import FunctransTypeError


def prune_call(equation: Equation, used: Mask) -> Equation:
    program, needed = restrict(equation.params["program"], used)
    inputs, outputs = pick(equation.inputs, needed), pick(equation.outputs, used)
    return Equation(equation.primitive, inputs, outputs, equation.params | {"program": program})


def split_call(equation: Equation, unknown: Mask) -> tuple[list[Equation], list[Equation]]:
    """Two calls, where the first passes what it has computed on to the second."""
    primitive, inputs, outputs, params = equation
    split = partial_eval(params["program"], unknown, (False,) * len(outputs))
    known_inputs, known_outputs = omit(inputs, unknown), omit(outputs, split.unknown_outputs)
    residuals = [Var(t) for t in split.known.output_types[len(known_outputs) :]]
    rest_inputs = [*[known_inputs[i] for i in split.forwarded], *residuals, *pick(inputs, unknown)]
    return (
        [Equation(primitive, known_inputs, known_outputs + residuals, params | {"program": split.known})],
        [
            Equation(
                primitive, rest_inputs, pick(outputs, split.unknown_outputs), params | {"program": split.rest}
            )
        ],
    )


def _types(*types: ArrayType, program: Program, **params: Any) -> list[ArrayType]:
    if list(types) != program.input_types:
        raise FunctransTypeError("the operands do not have the types of the Program's inputs")
    return program.output_types


def call_primitive(
    name: str, *, impl: Rule, body: Rule, split: Rule = split_call, expand: Rule | None = None
) -> ProgramPrimitive:
    """Declare a call. Every transform of it is the same kind of call, of the transformed Program."""

    def jvp(tangents: Sequence[Tangent], *operands: Value, program: Program, **params: Any) -> Any:
        joint, nonzero = jvp_program(program, present(tangents))
        results = primitive(*operands, *compact(tangents), program=joint, **params)
        return results[: len(nonzero)], spread(results[len(nonzero) :], nonzero)

    def transpose(
        cotangents: Sequence[Tangent],
        *operands: Any,
        sums: Sequence[Tangent],
        program: Program,
        **params: Any,
    ) -> Any:
        linear, given = tuple([isinstance(x, Linear) for x in operands]), [*cotangents, *compact(sums)]
        transposed, nonzero = transpose_program(summing(program, present(sums)), linear, present(given))
        results = primitive(*omit(operands, linear), *compact(given), program=transposed, **params)
        return spread(spread(results, nonzero), linear)

    def batch(batched: Mask, *operands: Value, program: Program, **params: Any) -> Any:
        vectorised, flags = batch_program(program, batched, batch_size(batched, operands))
        return primitive(*operands, program=vectorised, **params), flags

    primitive: ProgramPrimitive = Summing(
        name,
        impl=impl,
        type_rule=_types,
        jvp=jvp,
        transpose=transpose,
        batch=batch,
        linearity=lambda given, program, **params: degrees(program, given),
        split=split,
        prune=prune_call,
        body=body,
        expand=expand,
    )
    return primitive
