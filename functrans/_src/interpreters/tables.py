"""Reverse mode in the rows that are read from a table, each read being a variable of its own."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import (
    Interpreter,
    ProgramPrimitive,
    Tracer,
    Value,
    bind_all,
    evaluate,
    peek,
    type_of,
)
from functrans._src.interpreters.journal import Decision
from functrans._src.ir import Concrete, Declaration, Params, Program
from functrans._src.primitives.indexing.gathering import gather_p
from functrans._src.primitives.indexing.slicing import slice_p


@dataclasses.dataclass
class Reads:
    """The variables that one table has given, by their numbers."""

    rows: list[tuple[Value, int]] = dataclasses.field(default_factory=list)
    whole: tuple[Value, int] | None = None  # the table as one variable, if it is used in any other way


class Table(Tracer):
    __slots__ = ("primal", "reads")

    def __init__(self, interpreter: "Tables", primal: Value) -> None:
        self.interpreter, self.type, self.primal, self.reads = interpreter, type_of(primal), primal, Reads()

    def peek(self) -> Concrete:
        return peek(self.primal)


class Tables(Interpreter):
    """It runs inside a tape. `watch` makes a variable on that tape, and gives its number too."""

    def __init__(self, name: str, watch: Callable[[Value], tuple[Value, int]]) -> None:
        super().__init__(name)
        self._watch = watch

    def process(self, primitive: Declaration, args: Sequence[Value], params: Params) -> Sequence[Value]:
        table, *where = args
        # A row that is chosen at a tie needs the whole table, to be compared with its rival.
        if isinstance(table, Table) and table.interpreter is self and Decision not in map(type, where):
            if primitive is gather_p and params["axes"] == (0,):
                return [self._read(table, where[0])]
            if primitive is slice_p and (first := params["window"][0]) is not None:
                rows = where[0] + np.arange(first[0]) * first[1] if first[1] else where[0]
                part, rest = self._read(table, rows), (None,) * rows.ndim + params["window"][1:]
                return [ops.take_slice(part, ops.Slice(rest, tuple(where[1:])))]
        if isinstance(primitive, ProgramPrimitive) and primitive.expand is not None:
            return primitive.expand(*args, **params)  # type: ignore[no-any-return]
        return bind_all(primitive, list(map(self.whole, args)), params)

    def apply(self, program: Program, args: Sequence[Value]) -> Sequence[Value]:
        return evaluate(program, args)

    def _read(self, table: Table, rows: Value) -> Value:
        part, number = self._watch(ops.gather(table.primal, [rows], [0]))
        table.reads.rows.append((ops.copy(rows), number))
        return part

    def whole(self, value: Value) -> Value:
        """`value`, as the tape knows it."""
        if not isinstance(value, Table) or value.interpreter is not self:
            return value
        value.reads.whole = value.reads.whole or self._watch(value.primal)
        return value.reads.whole[0]
