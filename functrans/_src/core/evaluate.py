"""The reference evaluation of a Program, one equation at a time."""

from collections.abc import Sequence

from functrans._src.core.caching import derived
from functrans._src.core.interpreter import Value, bind
from functrans._src.ir import Atom, Literal, Program, last_uses

_last_uses = derived(last_uses)


def evaluate(program: Program, args: Sequence[Value], *, plain: bool = False) -> list[Value]:
    """The Program's outputs. With `plain`, NumPy computes them whatever interpreters are running."""
    values: dict[Atom, Value] = dict(zip(program.inputs, args, strict=True))

    def read(atom: Atom) -> Value:
        return atom.value if isinstance(atom, Literal) else values[atom]

    for (primitive, inputs, outputs, params), dead in zip(
        program.equations, _last_uses(program), strict=True
    ):
        operands = [read(atom) for atom in inputs]
        result = primitive.impl(*operands, **params) if plain else bind(primitive, operands, params)
        values.update(zip(outputs, result if primitive.multiple else (result,), strict=True))
        for v in dead:
            del values[v]
    return [read(atom) for atom in program.outputs]
