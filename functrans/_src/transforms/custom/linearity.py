"""Checking a rule as it runs. Its transpose is its derivative at 0, which is only right if it is linear.

An iteration that runs until a tangent converges, for one, would stop at once there and give zeros.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

from functrans._src.control.forward_only import nonlinear_error
from functrans._src.core import Interpreter, Tangent, Tracer, Value, guard, peek, type_of
from functrans._src.interpreters import run
from functrans._src.ir import Concrete, Degree, Program
from functrans._src.rewrites import degrees

T = TypeVar("T", bound=Tangent)


class Dependent(Tracer):
    """A value that depends on the tangents."""

    __slots__ = ("degree", "value")

    def __init__(self, interpreter: "Linearity", value: Value, degree: Degree) -> None:
        self.interpreter = interpreter
        self.type = type_of(value)
        self.value = value
        self.degree = degree

    def peek(self) -> Concrete:
        return peek(self.value)


class Linearity(Interpreter):
    """Follows the degree of each value. Its name is that of the rule."""

    def mark(self, tangents: Sequence[T]) -> list[Value | T]:
        return [t if t is None else Dependent(self, t, Degree.LINEAR) for t in tangents]

    def checked(self, results: Sequence[T]) -> list[Value | T]:
        values, found = self.open(results)
        if Degree.NONLINEAR in found:
            raise nonlinear_error(self.name)
        return values

    def apply(self, program: Program, args: Sequence[Value]) -> Sequence[Value]:
        values, given = self.open(args)
        if len(program.equations) == 1 and program.equations[0].primitive is guard:
            raise nonlinear_error(self.name)
        pairs = zip(run(program, values), degrees(program, given), strict=True)
        return [Dependent(self, y, degree) if degree else y for y, degree in pairs]

    def trusting(
        self, function: Callable[[list[Value]], Sequence[Value]], args: Sequence[Value]
    ) -> list[Value]:
        """The results of a custom function, which has been probed where it can be."""
        values, given = self.open(args)
        return [Dependent(self, y, max(given)) for y in function(values)]

    def open(self, args: Sequence[T]) -> tuple[list[Value | T], tuple[Degree, ...]]:
        pairs: list[tuple[Value | T, Degree]] = [
            (x.value, x.degree)
            if isinstance(x, Dependent) and x.interpreter is self
            else (x, Degree.CONSTANT)
            for x in args
        ]
        return [value for value, _ in pairs], tuple([degree for _, degree in pairs])
