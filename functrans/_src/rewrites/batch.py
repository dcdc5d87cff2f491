"""Vectorising a Program over a leading axis."""

from collections.abc import Iterable, Sequence

from functrans._src.core import JointPrimitive, Value, bind_all, derived
from functrans._src.ir import ArrayType, Equation, Program, walk
from functrans._src.rewrites.masks import Mask, unzip
from functrans._src.rewrites.simplify import simplify
from functrans._src.staging import stage


def expansion(equation: Equation) -> Program | None:
    """The equation in simpler primitives, if its `expand` rule has a way."""
    primitive, expand = equation.primitive, equation.primitive.expand
    if expand is None:
        return None
    declined = False

    def function(*operands: Value) -> Sequence[Value]:
        nonlocal declined
        result = expand(*operands, **equation.params)
        declined = result is None
        return [] if declined else result if primitive.multiple else [result]

    program = stage(function, [atom.type for atom in equation.inputs])
    return None if declined else program


def _batch_equation(equation: Equation, pairs: list[tuple[Value, bool]]) -> Iterable[tuple[Value, bool]]:
    primitive, params = equation.primitive, equation.params
    operands, batched = unzip(pairs)
    if not any(batched):
        return [(y, False) for y in bind_all(primitive, operands, params)]
    result = primitive.batch(tuple(batched), *operands, **params)
    if isinstance(primitive, JointPrimitive):
        return zip(*result, strict=True)
    if result is None:
        simpler = expansion(equation)
        assert simpler is not None
        return _batch(simpler, pairs)
    return [(y, True) for y in (result if primitive.multiple else [result])]


def _batch(program: Program, pairs: Iterable[tuple[Value, bool]]) -> list[tuple[Value, bool]]:
    return walk(program, pairs, lambda literal: (literal.value, False), _batch_equation)


@derived
def batch_program(program: Program, batched: Mask, size: int) -> tuple[Program, Mask]:
    """The Program with a leading axis of `size` on the flagged inputs, and which outputs then have it."""
    flags: list[bool] = []

    def function(*args: Value) -> list[Value]:
        outputs, found = unzip(_batch(program, zip(args, batched, strict=True)))
        flags.extend(found)
        return outputs

    types = [
        ArrayType((size, *t.shape), t.dtype) if flag else t
        for t, flag in zip(program.input_types, batched, strict=True)
    ]
    return simplify(stage(function, types)), tuple(flags)
