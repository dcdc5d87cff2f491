"""Primitives for a matrix function f(A), differentiated once along each further operand."""

from collections.abc import Callable, Sequence
from typing import Any

from functrans._src.core import Linear, Primitive, Tangent, Value
from functrans._src.primitives.linalg.matrices import adjoint, square_type
from functrans._src.primitives.rules import stacking
from functrans._src.primitives.tangents import total
from functrans._src.scipy.linalg.operands import each
from functrans.errors import FunctransTypeError


def matrix_function(name: str, value: Callable[[Any], Any], derivative: Callable[..., Any]) -> Primitive:
    """`value(a)` and `derivative(a, *directions)` take single plain matrices."""

    def jvp(tangents: Sequence[Tangent], y: Value, a: Value, *directions: Value) -> Tangent:
        da, *moves = tangents
        terms = [
            primitive(a, *directions[:i], e, *directions[i + 1 :])
            for i, e in enumerate(moves)
            if e is not None
        ]
        return total(None if da is None else primitive(a, *directions, da), *terms)

    def transpose(ct: Value, *matrices: Any) -> list[Tangent]:
        unknown = [isinstance(x, Linear) for x in matrices]
        if unknown[0] or sum(unknown) > 1:
            raise FunctransTypeError(f"A derivative of {name} is linear only in one direction at a time.")
        # The matrix itself is not conjugated: that would move a negative eigenvalue across logm's branch cut.
        result = adjoint(primitive(*[x for x in matrices if not isinstance(x, Linear)], adjoint(ct)))
        return [result if flag else None for flag in unknown]

    primitive: Primitive = Primitive(
        f"scipy_{name}",
        impl=lambda a, *directions: each(derivative if directions else value, a, *directions),
        type_rule=square_type,
        jvp=jvp,
        transpose=transpose,
        batch=stacking,
    )
    return primitive
