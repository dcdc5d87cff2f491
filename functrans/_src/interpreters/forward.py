"""Forward mode, on line: each value carries its tangent."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.backends.numpy.source import numpy_function
from functrans._src.core import (
    Interpreter,
    Tangent,
    Tracer,
    Value,
    derived,
    evaluate,
    innermost,
    peek,
    type_of,
)
from functrans._src.core.alarms import ALARMS
from functrans._src.core.caching import plan_for
from functrans._src.interpreters.execute import consume, large_inputs, run
from functrans._src.interpreters.journal import Decision, Journal, Operation, as_decisions
from functrans._src.ir import ArrayType, Concrete, Program
from functrans._src.rewrites import eliminate_dead_code, jvp_program, tangent_program
from functrans._src.staging import stage


class Dual(Tracer):
    __slots__ = ("primal", "slot", "tangent")

    def __init__(
        self, interpreter: "Forward", type: ArrayType, primal: Value, tangent: Value, slot: int
    ) -> None:
        self.interpreter = interpreter
        self.type = type
        self.primal = primal
        self.tangent = tangent
        self.slot = slot

    def peek(self) -> Concrete:
        return peek(self.primal)


class ForwardPlan(Operation):
    """How a Program is applied when the `active` operands have tangents."""

    def __init__(self, program: Program, active: tuple[bool, ...]) -> None:
        separate = tangent_program(program, active)
        rewritten, nonzero = separate or jvp_program(program, active)
        super().__init__(program, active, nonzero, rewritten)
        # For a single operation, `(*operands, *results, *tangents) -> tangents`.
        self.tangents = rewritten if separate else None
        self.outputs = len(nonzero)
        # For each result with a tangent: its position, its type, and the tangent's position after the results.
        varied = [i for i, flag in enumerate(nonzero) if flag]
        self.pairs = [(i, program.outputs[i].type, self.outputs + k) for k, i in enumerate(varied)]

    @functools.cached_property
    def joint(self) -> Program:
        """`(*operands, *tangents) -> (*results, *tangents)`"""
        return jvp_program(self.program, self.active)[0]

    @functools.cached_property
    def compute(self) -> Callable[..., list[Value]]:
        """`joint` for plain arrays. The user's own operation warns as it does in NumPy; its derivative never does."""
        if self.tangents is None:
            return _quietly(numpy_function(self.joint))
        operation, tangents = numpy_function(self.program), _quietly(numpy_function(self.tangents))
        count = len(self.active)

        def compute(*args: Value) -> list[Value]:
            operands = args[:count]
            results = operation(*operands)
            return [*results, *tangents(*operands, *results, *args[count:])]

        return compute

    @functools.cached_property
    def small_joint(self) -> Callable[..., list[Value]] | None:
        """`joint` for plain arrays while NumPy's warnings are off, if no buffer is worth reusing."""
        return None if large_inputs(self.joint) else numpy_function(self.joint)

    def run(self, args: list[Value]) -> list[Value]:
        """`compute`, for values that an outer transform traces."""
        if self.tangents is None:
            return [*_run_quietly(self.joint, args)]
        operands, tangents = args[: len(self.active)], args[len(self.active) :]
        results = [*run(self.program, operands)]
        if not (self.pairs or self.may_ring):
            return results
        return [*results, *_run_quietly(self.tangents, operands + results + tangents)]


@derived
def _without(program: Program, unwanted: tuple[int, ...]) -> Program:
    def function(*args: Value) -> list[Value]:
        return [
            ops.zeros(y.shape, y.dtype) if i in unwanted else y for i, y in enumerate(evaluate(program, args))
        ]

    return eliminate_dead_code(stage(function, program.input_types))


def _quietly(function: Callable[..., Any]) -> Callable[..., Any]:
    return np.errstate(all="ignore")(function)


_run_quietly = _quietly(run)


class Forward(Interpreter):
    """With `of_gradient`, it runs one backward pass, of whose results only the tangents are used, as in `hvp`.

    That pass may then leave out the gradient's own last products: see `Cotangents`.
    """

    def __init__(self, name: str, *, of_gradient: bool = False) -> None:
        super().__init__(name)
        self.of_gradient = of_gradient
        self.journal = Journal(self)
        self._slots = 0

    def watch(self, primal: Value, tangent: Tangent) -> Value:
        """A new independent variable."""
        if tangent is not None:
            self.journal.begin(self._slots, primal)
        return self.pair(primal, tangent)

    def pair(self, primal: Value, tangent: Tangent) -> Value:
        if tangent is None:
            return primal
        self._slots += 1
        return Dual(self, type_of(primal), primal, tangent, self._slots - 1)

    def unpair(self, value: Value) -> tuple[Value, Tangent]:
        if isinstance(value, Dual | Decision) and value.interpreter is self:
            return value.primal, value.tangent if type(value) is Dual else None
        return value, None

    def slot_of(self, value: Value) -> int | None:
        return value.slot if type(value) is Dual and value.interpreter is self else None

    def apply(
        self, program: Program, args: Sequence[Value], given_up: bool = False, unwanted: tuple[int, ...] = ()
    ) -> Sequence[Value]:
        values: list[Value] = []
        tangents, slots, decisions = [], [], {}
        key: list[Any] = [ForwardPlan]
        is_outermost = self.staging is None
        for value in args:
            if type(value) is Dual and value.interpreter is self:
                key.append(True)
                tangents.append(value.tangent)
                slots.append(value.slot)
                if isinstance(value.tangent, Tracer):
                    is_outermost = False
                value = value.primal
            else:
                key.append(False)
                if type(value) is Decision and value.interpreter is self:
                    decisions[len(values)], value = value.slot, value.primal
            if isinstance(value, Tracer):
                is_outermost = False
            values.append(value)
        plan: ForwardPlan = program.derived.get(tuple(key)) or plan_for(program, key)
        fixed = self.journal.keep(plan, values, decisions) if plan.fixed else ()
        before = ALARMS.count if plan.may_decide else None
        values += tangents
        if given_up and is_outermost and not unwanted and plan.small_joint is not None:
            results = plan.small_joint(*values)
        elif given_up:
            del value, tangents, args[:]  # so that `consume` finds what only these held
            results = [*consume(_without(plan.joint, unwanted) if unwanted else plan.joint, values)]
        else:
            results = plan.compute(*values) if is_outermost or innermost(values) is None else plan.run(values)
        slot = self._slots
        decides = self.journal.write(plan, slots, fixed, slot, bool(decisions), before)
        for i, result_type, k in plan.pairs:
            results[i], slot = Dual(self, result_type, results[i], results[k], slot), slot + 1
        self._slots = as_decisions(self, results, plan.nonzero, slot) if decides else slot
        del results[plan.outputs :]
        return results

    def consume(self, program: Program, args: list[Value], unwanted: tuple[int, ...] = ()) -> Sequence[Value]:
        """Of the `unwanted` results only the tangents are computed. Their values are zeros."""
        return self.apply(program, args, True, unwanted)
