"""Vectorisation, on line: each value carries a batch on its first axis."""

from collections.abc import Sequence
from typing import TypeGuard

from functrans._src.core import Interpreter, Tracer, Value
from functrans._src.core.guards import batched_value_error
from functrans._src.interpreters.execute import run
from functrans._src.ir import ArrayType, Concrete, Program
from functrans._src.ir.types import MAX_DIMENSIONS, dimensions_error
from functrans._src.primitives.rules import with_batch
from functrans._src.rewrites import batch_program
from functrans._src.usercode import user_line


class Batched(Tracer):
    __slots__ = ("batch",)

    def __init__(self, interpreter: "Batching", batch: Value) -> None:
        if len(batch.shape) > MAX_DIMENSIONS:
            raise dimensions_error(batch.ndim)
        self.interpreter = interpreter
        self.type = ArrayType(batch.shape[1:], batch.dtype)
        self.batch = batch

    def peek(self) -> Concrete:
        raise batched_value_error(user_line())


class Batching(Interpreter):
    def __init__(self, name: str, size: int) -> None:
        super().__init__(name)
        self.size = size

    def example(self, batch: Value) -> Batched:
        return Batched(self, batch)

    def owns(self, value: Value) -> TypeGuard[Batched]:
        return type(value) is Batched and value.interpreter is self

    def batch_of(self, value: Value) -> Value:
        return value.batch if self.owns(value) else with_batch(value, False, self.size)

    def apply(self, program: Program, args: Sequence[Value]) -> Sequence[Value]:
        batched = tuple(map(self.owns, args))
        vectorised, flags = batch_program(program, batched, self.size)
        results = run(vectorised, [arg.batch if self.owns(arg) else arg for arg in args])
        return [
            Batched(self, result) if flag else result for result, flag in zip(results, flags, strict=True)
        ]
