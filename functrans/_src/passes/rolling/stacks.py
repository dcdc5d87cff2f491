"""Values that a loop has stacked stay stacked, where the function collects them in a list and uses them together."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import Value
from functrans._src.ir import INDEX, Atom, Equation, Literal, Var
from functrans._src.primitives.indexing.slicing import ENTRY, slice_p
from functrans._src.primitives.joining import concatenate_p
from functrans._src.primitives.shape import reshape_p
from functrans._src.rewrites.builder import Builder
from functrans._src.staging import stage


def _emit(function: Callable[..., Value], atoms: Sequence[Atom], equations: list[Equation]) -> Atom:
    builder = Builder(lambda primitive: ())
    (result,) = builder.inline(stage(lambda *args: [function(*args)], [atom.type for atom in atoms]), atoms)
    equations += builder.equations
    return result


def _rows(stack: Value, numbers: list[int]) -> Value:
    first, step = numbers[0], numbers[1] - numbers[0]
    if step and numbers == list(range(first, numbers[-1] + step, step)):
        stop = numbers[-1] + step
        return ops.slice_axis(stack, 0, slice(first, None if stop < 0 else stop, step))
    return ops.gather(stack, [np.array(numbers)], [0])


class Stacks:
    def __init__(self) -> None:
        self._places: dict[Atom, tuple[Atom, int]] = {}  # a stack, and the row of it that has these entries

    def row(self, stack: Var, number: int, result: Var) -> Equation:
        window = (ENTRY, *[None] * result.type.ndim)
        return Equation(slice_p, [stack, Literal(INDEX.type(number))], [result], {"window": window})

    def note(self, equations: Sequence[Equation]) -> None:
        for primitive, inputs, outputs, params in equations:
            if primitive is reshape_p and inputs[0] in self._places:
                self._places[outputs[0]] = self._places[inputs[0]]
            elif (
                primitive is slice_p
                and len(inputs) == 2
                and params["window"][0] == ENTRY
                and isinstance(inputs[1], Literal)
            ):
                self._places[outputs[0]] = inputs[0], int(inputs[1].value)

    def _source(self, atom: Atom) -> object:
        return (self._places[atom][0], atom.type) if atom in self._places else atom

    def holds(self, atoms: Sequence[Atom]) -> bool:
        """Whether they are the rows of a few stacks, so that joining them takes a few equations."""
        return len(list(itertools.groupby(map(self._source, atoms)))) <= 4 + len(atoms) // 8

    def _pieces(self, atoms: Sequence[Atom], axis: int | None, equations: list[Equation]) -> list[Atom]:
        """Fewer arrays with the same concatenation along `axis`, or along a new first one."""
        pieces = []
        for _, group in itertools.groupby(
            enumerate(atoms), lambda p: self._source(p[1]) if p[1] in self._places else p[0]
        ):
            first, *rest = [atom for _, atom in group]
            numbers = [self._places[atom][1] for atom in (first, *rest)] if rest else []

            def piece(
                x: Value, numbers: list[int] = numbers, shape: tuple[int, ...] = first.type.shape
            ) -> Value:
                rows = ops.reshape(_rows(x, numbers) if numbers else x, (len(numbers) or 1, *shape))
                if axis is None:
                    return rows
                merged = (*shape[:axis], len(numbers) * shape[axis], *shape[axis + 1 :])
                return ops.reshape(ops.moveaxis(rows, 0, axis), merged)

            is_ready = not rest and axis is not None
            pieces.append(
                first if is_ready else _emit(piece, [self._places[first][0] if rest else first], equations)
            )
        return pieces

    def joined(self, atoms: Sequence[Atom], equations: list[Equation]) -> Atom:
        """The stack of these values, by further `equations`."""
        pieces = self._pieces(atoms, None, equations)
        return _emit(lambda *parts: ops.concatenate(parts, 0), pieces, equations) if pieces[1:] else pieces[0]

    def shortened(self, equations: Sequence[Equation]) -> list[Equation]:
        """The equations, where a long concatenation takes whole stretches of rows."""
        result: list[Equation] = []
        for equation in equations:
            if equation.primitive is concatenate_p and len(equation.inputs) > 8:
                equation = equation._replace(
                    inputs=self._pieces(equation.inputs, equation.params["axis"], result)
                )
            result.append(equation)
        return result
