"""Tracing the function that a solver is given, with every way through its Python branches."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from functrans._src import primitives as ops
from functrans._src.control.bodies import share_captures, stage_closures
from functrans._src.control.switch import switch
from functrans._src.core import Value, current_staging, evaluate, intern
from functrans._src.ir import INDEX, ArrayType, Program
from functrans._src.primitives.requirement import require_p
from functrans._src.staging import Staging
from functrans._src.transforms.boundary.calling import as_called
from functrans._src.transforms.boundary.transformed import Function, name_of
from functrans._src.transforms.control.bodies import Form, trace_body
from functrans._src.usercode import user_line
from functrans._src.watch.repeats import once_for_many, same_programs
from functrans.errors import ConcretizationError, FunctransError, FunctransValueError

_MOST_TESTS, _MOST_WAYS = 32, 128

# A Program whose last inputs are the values beside it.
Closure: TypeAlias = tuple[Program, Sequence[Value]]


class _Fork(NamedTuple):
    test: Closure
    line: str
    ways: tuple["_Way", "_Way"]


_Way: TypeAlias = _Fork | Closure | Exception


class _Exploration:
    def __init__(
        self, owner: str, f: Function, forms: Sequence[Form], result: Callable[[Any], Value]
    ) -> None:
        self._owner, self._f, self._forms, self._result = owner, f, forms, result
        self._types: list[ArrayType] = []
        self._count = 0

    def closure(self) -> Closure:
        self._types, self._count = [], 0
        way = self._explore(())
        if not isinstance(way, _Fork) or not self._types:
            while isinstance(way, _Fork):
                way = way.ways[1]
            if isinstance(way, Exception):
                raise way
            return way
        if len(set(self._types)) > 1:
            raise FunctransValueError(
                f"The branches of `{name_of(self._f)}` give results of different shapes."
            )
        (program,), captured = stage_closures(
            [functools.partial(self._follow, way)], [x.type for x in self._forms]
        )
        inputs = [*program.inputs[len(captured) :], *program.inputs[: len(captured)]]
        return Program(inputs, program.equations, program.outputs), captured

    def _explore(self, answers: tuple[bool, ...]) -> _Way:
        """What follows these answers to the first tests."""
        tests: list[tuple[Closure, str]] = []
        self._count += 1

        def decide(staging: Staging, truth: Value) -> bool:
            if len(tests) > _MOST_TESTS or self._count > _MOST_WAYS:
                raise ConcretizationError(
                    f"{self._owner} traces each way through the branches of `{name_of(self._f)}`, and there are too "
                    f"many (at {user_line()}).\nUse np.where or while_loop there."
                )
            tests.append(((staging.finish([truth]), list(staging.captured)), user_line()))
            return answers[len(tests) - 1] if len(tests) <= len(answers) else True

        def call(*args: Any) -> Any:
            staging = current_staging()
            assert isinstance(staging, Staging)
            staging.decide = functools.partial(decide, staging)
            return as_called(self._f)(*args)

        try:
            body = trace_body(
                self._owner, call, self._forms, list, lambda y: ([self._result(y)], []), len(self._forms)
            )
            way: _Way = body.program, body.captured
            self._types += body.program.output_types
        except FunctransError:
            raise
        except Exception as error:  # perhaps only on a way that is never taken
            way = error
        for k in reversed(range(len(answers), len(tests))):
            other = self._explore((*answers, *[True] * (k - len(answers)), False))
            way = _Fork(*tests[k], (other, way))
        return way

    def _follow(self, way: _Way, *args: Value) -> Sequence[Value]:
        if isinstance(way, Exception):
            kind = type(way) if type(way).__module__ == "builtins" else RuntimeError
            require_p(np.zeros((), bool), error=kind, message=str(way))
            return [ops.zeros(*self._types[0])]
        if not isinstance(way, _Fork):
            return evaluate(way[0], [*args, *way[1]])
        index = ops.convert(ops.branch_on(self._follow(way.test, *args)[0], line=way.line), INDEX)
        return switch(index, [functools.partial(self._follow, own, *args) for own in way.ways])


def traced_functions(
    owner: str, functions: Sequence[Function], forms: Sequence[Form], result: Callable[[Any], Value]
) -> tuple[list[Program], list[Value]]:
    """Programs that take all that the functions close over and then arguments of these forms, and those values."""
    closures = [
        once_for_many(
            name_of(f),
            f"the steps of {owner}",
            [f],
            _Exploration(owner, f, forms, result).closure,
            lambda a, b: same_programs(a[0], b[0]),
        )
        for f in functions
    ]
    programs, captured = share_captures(closures)
    return list(map(intern, programs)), captured
