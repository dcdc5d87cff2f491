"""Forward-mode differentiation of a Program."""

from collections.abc import Iterable, Sequence

from functrans._src import primitives as ops
from functrans._src.core import JointPrimitive, Tangent, Value, bind_all, derived
from functrans._src.ir import Equation, Program, is_inexact, walk
from functrans._src.rewrites.masks import Mask, compact, pick, present, spread, unzip
from functrans._src.rewrites.simplify import simplify
from functrans._src.staging import stage


def ties_of(
    equation: Equation, varies: Mask, results: Sequence[Value], operands: Sequence[Value]
) -> Value | None:
    """A mask of the places where an equation is not smooth in the operands that vary, or None if it has none."""
    primitive = equation.primitive
    if primitive.ties is None:
        return None
    result = results if primitive.multiple else results[0]
    tied: Value | None = primitive.ties(varies, result, *operands, **equation.params)
    return tied


def _tangents(
    equation: Equation, tangents: list[Tangent], results: Sequence[Value], operands: Sequence[Value]
) -> list[Tangent]:
    """The tangents of an ordinary equation's results. They hold unless its alarm rings."""
    primitive, params = equation.primitive, equation.params
    if not any(present(tangents)):
        return [None] * len(results)
    if primitive.ties is not None:
        fixed = [list(map(ops.stop_gradient, values)) for values in (results, operands)]
        if (tied := ties_of(equation, present(tangents), *fixed)) is not None:
            ops.alarm(tied)
    if results and not any(is_inexact(y.dtype) for y in results):
        return [None] * len(results)
    if not primitive.multiple:
        return [primitive.jvp(tangents, results[0], *operands, **params)]
    return list(primitive.jvp(tangents, results, *operands, **params) or [None] * len(results))


def _jvp_equation(equation: Equation, pairs: list[tuple[Value, Tangent]]) -> Iterable[tuple[Value, Tangent]]:
    primitive, params = equation.primitive, equation.params
    operands, tangents = unzip(pairs)
    if not any(present(tangents)):
        return [(y, None) for y in bind_all(primitive, operands, params)]
    if isinstance(primitive, JointPrimitive):
        return zip(*primitive.jvp(tangents, *operands, **params), strict=True)
    results = bind_all(primitive, operands, params)
    return zip(results, _tangents(equation, tangents, results, operands), strict=True)


@derived
def jvp_program(program: Program, active: Mask) -> tuple[Program, Mask]:
    """`(*inputs, *tangents of the active ones) -> (*outputs, *nonzero tangents)`, and which those are."""
    count = len(program.inputs)
    nonzero: list[bool] = []

    def function(*args: Value) -> list[Value]:
        pairs = zip(args[:count], spread(args[count:], active), strict=True)
        outputs, tangents = unzip(walk(program, pairs, lambda literal: (literal.value, None), _jvp_equation))
        nonzero.extend(present(tangents))
        return outputs + compact(tangents)

    return simplify(stage(function, program.input_types + pick(program.input_types, active))), tuple(nonzero)


@derived
def tangent_program(program: Program, active: Mask) -> tuple[Program, Mask] | None:
    """`(*inputs, *outputs, *tangents) -> nonzero tangents`, and which those are.

    None unless `program` is one ordinary equation on its inputs.
    """
    if len(program.equations) != 1 or isinstance(program.equations[0].primitive, JointPrimitive):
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
