"""Vectorising a Program over a leading axis."""

from collections.abc import Sequence

from functrans._src.core import ProgramPrimitive, Value, bind, derived, stage
from functrans._src.ir import ArrayType, Atom, Equation, Literal, Program
from functrans._src.rewrites.masks import Mask
from functrans._src.rewrites.simplify import simplify


def expansion(equation: Equation) -> Program | None:
    """The equation in simpler primitives, if its `expand` rule has a way."""
    primitive = equation.primitive
    declined = False

    def function(*operands: Value) -> Sequence[Value]:
        nonlocal declined
        result = primitive.expand(*operands, **equation.params)
        declined = result is NotImplemented
        return [] if declined else result if primitive.multiple else [result]

    if primitive.expand is None:
        return None
    program = stage(function, [atom.type for atom in equation.inputs])
    return None if declined else program


def _batch_equation(equation: Equation, operands: list[Value], batched: Mask) -> tuple[Sequence[Value], Mask]:
    primitive, params = equation.primitive, equation.params
    if not any(batched):
        result = bind(primitive, operands, params)
    elif isinstance(primitive, ProgramPrimitive):
        return primitive.batch(batched, *operands, **params)  # type: ignore[no-any-return]
    elif (result := primitive.batch(batched, *operands, **params)) is NotImplemented:
        simpler = expansion(equation)
        assert simpler is not None
        return _evaluate(simpler, batched, *operands)
    return result if primitive.multiple else [result], (any(batched),) * len(equation.outputs)


def _evaluate(program: Program, batched: Mask, *args: Value) -> tuple[list[Value], Mask]:
    pairs: dict[Atom, tuple[Value, bool]] = dict(
        zip(program.inputs, zip(args, batched, strict=True), strict=True)
    )

    def read(atoms: Sequence[Atom]) -> tuple[list[Value], Mask]:
        found = [(a.value, False) if isinstance(a, Literal) else pairs[a] for a in atoms]
        return [value for value, _ in found], tuple([flag for _, flag in found])

    for equation in program.equations:
        results, flags = _batch_equation(equation, *read(equation.inputs))
        pairs.update(zip(equation.outputs, zip(results, flags, strict=True), strict=True))
    return read(program.outputs)


@derived
def batch_program(program: Program, batched: Mask, size: int) -> tuple[Program, Mask]:
    """The Program with a leading axis of `size` on the flagged inputs, and which outputs then have it."""
    flags: list[bool] = []

    def function(*args: Value) -> list[Value]:
        outputs, found = _evaluate(program, batched, *args)
        flags.extend(found)
        return outputs

    types = [
        ArrayType((size, *t.shape), t.dtype) if flag else t
        for t, flag in zip(program.input_types, batched, strict=True)
    ]
    return simplify(stage(function, types)), tuple(flags)
