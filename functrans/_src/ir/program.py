"""Variables, literals, equations and Programs. None is changed once built."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from functrans._src.ir.declaration import Declaration, Params
from functrans._src.ir.types import ArrayType, Concrete


class Var:
    """A value that is a Program's input or the result of exactly one equation."""

    __slots__ = ("type",)

    def __init__(self, type: ArrayType) -> None:
        self.type = type

    def __repr__(self) -> str:
        return f"Var({self.type})"


class Literal:
    """A constant: a NumPy scalar, or an array that nobody writes to."""

    __slots__ = ("type", "value")

    def __init__(self, value: Concrete) -> None:
        if isinstance(value, np.ndarray):
            if value.ndim:
                value = value.view()
                value.flags.writeable = False
            else:
                value = value[()]
        self.value: Concrete = value
        self.type = tuple.__new__(ArrayType, (value.shape, value.dtype))  # its own constructor is slow

    @property
    def key(self) -> Hashable:
        """Equal for literals that are interchangeable. Bytes tell -0.0 from 0.0, and match NaN with NaN."""
        return (self.type, self.value.tobytes()) if self.value.size <= 64 else self

    def __repr__(self) -> str:
        return f"Literal({self.value!r})"


Atom: TypeAlias = Var | Literal
T = TypeVar("T")


class Equation(NamedTuple):
    """`outputs = primitive(*inputs, **params)`. Params are static and hashable, and may be Programs."""

    primitive: Declaration
    inputs: Sequence[Atom]
    outputs: Sequence[Var]
    params: Params


class Program:
    """A pure function of arrays, as equations in the order of their evaluation."""

    __slots__ = ("derived", "equations", "inputs", "outputs")

    def __init__(self, inputs: Sequence[Var], equations: Sequence[Equation], outputs: Sequence[Atom]) -> None:
        self.inputs = tuple(inputs)
        self.equations = tuple(equations)
        self.outputs = tuple(outputs)
        # Rewrites and compiled forms of this Program, which live exactly as long as it does.
        self.derived: dict[Hashable, Any] = {}

    def copy(self) -> "Program":
        """The same Program, for what is derived from this one to hold without making a cycle."""
        return Program(self.inputs, self.equations, self.outputs)

    @property
    def input_types(self) -> list[ArrayType]:
        return [v.type for v in self.inputs]

    @property
    def output_types(self) -> list[ArrayType]:
        return [v.type for v in self.outputs]

    @property
    def has_effect(self) -> bool:
        """Whether it checks something, and so must run even if no output is used."""
        return any(e.primitive.has_effect(e.params) for e in self.equations)


def programs_in(params: Params) -> list[Program]:
    """The Programs that an equation holds."""
    values = [item for value in params.values() for item in (value if type(value) is tuple else [value])]
    return [value for value in values if isinstance(value, Program)]


def map_programs(params: Params, rewrite: Callable[[Program], Program]) -> Params:
    """An equation's params, with each Program that they hold rewritten."""
    return {name: _mapped(value, rewrite) for name, value in params.items()}


def _mapped(value: object, rewrite: Callable[[Program], Program]) -> object:
    if type(value) is tuple:
        return tuple([_mapped(item, rewrite) for item in value])
    return rewrite(value) if isinstance(value, Program) else value


def all_equations(program: Program) -> Iterator[Equation]:
    """Those of a Program and of all the bodies in it."""
    for equation in program.equations:
        yield equation
        if equation.primitive.multiple:
            for body in programs_in(equation.params):
                yield from all_equations(body)


def walk(
    program: Program,
    args: Iterable[T],
    literal: Callable[[Literal], T],
    step: Callable[[Equation, list[T]], Iterable[T]],
    dying: Sequence[Sequence[Var]] = (),
) -> list[T]:
    """Interpret a Program: each atom gets a meaning, and `step` gives those of an equation's results.

    Returns those of the outputs. With `dying` from `last_uses`, each is dropped after its last use.
    """
    meanings: dict[Atom, T] = dict(zip(program.inputs, args, strict=True))
    for position, equation in enumerate(program.equations):
        operands = [literal(a) if type(a) is Literal else meanings[a] for a in equation.inputs]
        meanings.update(zip(equation.outputs, step(equation, operands), strict=True))
        for v in dying[position] if dying else ():
            del meanings[v]
    return [literal(a) if type(a) is Literal else meanings[a] for a in program.outputs]


def last_uses(program: Program) -> list[list[Var]]:
    """For each equation, the variables that are not needed after it. Outputs are needed to the end."""
    needed: set[Atom] = set(program.outputs)
    dying: list[list[Var]] = []
    for equation in reversed(program.equations):
        atoms = dict.fromkeys([*equation.inputs, *equation.outputs])
        dying.append([v for v in atoms if isinstance(v, Var) and v not in needed])
        needed.update(atoms)
    return dying[::-1]
