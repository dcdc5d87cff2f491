"""The reference evaluation of a Program, one equation at a time."""

import operator
from collections.abc import Sequence

from functrans._src.core.caching import derived
from functrans._src.core.interpreter import Value, bind_all
from functrans._src.ir import Equation, Program, last_uses, walk

_last_uses = derived(last_uses)


def _bind(equation: Equation, operands: list[Value]) -> Sequence[Value]:
    return bind_all(equation.primitive, operands, equation.params)


def _compute(equation: Equation, operands: list[Value]) -> Sequence[Value]:
    return equation.primitive.compute(operands, equation.params)


def evaluate(program: Program, args: Sequence[Value], *, plain: bool = False) -> list[Value]:
    """The Program's outputs. With `plain`, NumPy computes them whatever interpreters are running."""
    return walk(
        program, args, operator.attrgetter("value"), _compute if plain else _bind, _last_uses(program)
    )
