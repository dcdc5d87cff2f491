"""Reverse mode, one operation at a time.

Each operation's signature is linearized and transposed once. The tape is a flat list that holds only what
those Programs need: values are concrete, and nothing refers to a tracer, so freeing it never recurses.
"""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import Constants, Interpreter, Tangent, Tracer, Value, innermost, peek, type_of
from functrans._src.core.alarms import ALARMS
from functrans._src.core.caching import plan_for
from functrans._src.core.interpreter import operation, running
from functrans._src.interpreters.deferral import Deferral
from functrans._src.interpreters.execute import run
from functrans._src.interpreters.forward import Forward
from functrans._src.interpreters.journal import Decision, Journal, as_decisions
from functrans._src.interpreters.sweep import Cotangents, LinearMap, Opaque, Record, ReversePlan
from functrans._src.ir import ArrayType, Concrete, Program, Role, is_inexact
from functrans._src.rewrites.masks import compact, pick, present, spread

T = TypeVar("T", bound=Tangent)


class Recorded(Tracer):
    __slots__ = ("primal", "slot")

    def __init__(self, tape: "Tape", type: ArrayType, primal: Value, slot: int) -> None:
        self.interpreter = tape
        self.type = type
        self.primal = primal
        self.slot = slot

    def peek(self) -> Concrete:
        return peek(self.primal)


class Tape(Interpreter):
    """Records linear maps. With `own_constants` it holds nothing of the user's, and may outlive the call."""

    def __init__(self, name: str, *, own_constants: bool) -> None:
        super().__init__(name)
        self._constants = Constants(own=own_constants)
        self._records: list[Record] = []
        self._moves: dict[int, tuple[int, Program]] = {}  # the slot that each rearranges, and how
        self._slots = 0
        self.journal = Journal(self)
        self.deferral: Deferral | None = None
        self._under = outer if isinstance(outer := running(), Forward) and outer.of_gradient else None
        self.journal.is_open = self._under is None  # that pass settles its own results, and drops this one's
        # Whether no other transform is involved so far, so that every primal and residual is a plain array.
        self.is_plain = self.staging is None and self.checker is None

    def watch(self, value: Value) -> Recorded:
        """A new independent variable."""
        self._slots += 1
        self.is_plain &= not isinstance(value, Tracer)
        kept = self._constants.keep_argument(value)
        self.journal.begin(self._slots - 1, kept)
        return Recorded(self, type_of(value), kept, self._slots - 1)

    def split(self, value: T) -> tuple[Value | T, int | None]:
        """The value without this tape's tracing, and its slot if it depends on a watched one."""
        if isinstance(value, Recorded) and value.interpreter is self:
            return value.primal, value.slot
        return value.primal if isinstance(value, Decision) and value.interpreter is self else value, None

    def apply(self, program: Program, args: Sequence[Value]) -> Sequence[Value]:
        if (deferral := self.deferral) is not None and deferral.takes(self._slots):
            return deferral.apply(program, args)
        values: list[Value] = []
        slots, decisions = [], {}
        key: list[Any] = [ReversePlan]
        is_outermost = self.staging is None
        for value in args:
            if type(value) is Recorded and value.interpreter is self:
                key.append(True)
                slots.append(value.slot)
                value = value.primal
            else:
                key.append(False)
                if type(value) is Decision and value.interpreter is self:
                    decisions[len(values)], value = value.slot, value.primal
            if isinstance(value, Tracer):
                is_outermost = False
            values.append(value)
        plan: ReversePlan = program.derived.get(tuple(key)) or plan_for(program, key)
        outer = None if is_outermost else innermost(values)
        self.is_plain &= outer is None
        return self.record(plan, values, slots, outer, decisions)

    def record(
        self,
        plan: ReversePlan,
        values: list[Value],
        slots: list[int],
        outer: Interpreter | None = None,
        decisions: dict[int, int] | None = None,
    ) -> Sequence[Value]:
        """Run the plan's forward Program, through the `outer` interpreter if there is one, and trace its results.

        `slots` are those of the active operands, and `decisions` those of some others, by position.
        """
        fixed = self.journal.keep(plan, values, decisions) if plan.fixed else ()
        before = ALARMS.count if plan.may_decide else None
        results = plan.compute(*values) if outer is None else [*outer.apply(plan.forward, values)]
        slot = self._slots
        decides = self.journal.write(plan, slots, fixed, slot, bool(decisions), before)
        if plan.varied:
            for i in plan.constants:
                if not isinstance(value := values[i], Tracer):
                    values[i] = self._constants.keep(value)
            self._records.append((plan, plan.keep(values + results), slots, slot))
        if plan.role is Role.MOVE:
            self._moves[slot] = (slots[0], plan.linear)
        if plan.sole_type is not None:
            self._slots = slot + 1
            return (Recorded(self, plan.sole_type, results[0], slot),)
        for i, result_type in plan.varied:
            results[i] = Recorded(self, result_type, results[i], self._slots)
            self._slots += 1
        if decides:
            self._slots = as_decisions(self, results, plan.nonzero, self._slots)
        return results[: plan.outputs]

    def slot_of(self, value: Value) -> int | None:
        return self.split(value)[1]

    def renamed(self, primal: Value, slot: int) -> Value:
        """`primal` in a slot of its own, with the derivative of `slot`."""
        (copy,) = self.apply(
            operation(ops.origin, [type_of(primal)], {"number": 0}),
            [Recorded(self, type_of(primal), primal, slot)],
        )
        return copy

    def record_opaque(
        self, slots: Sequence[int | None], results: Sequence[Value], pull: LinearMap, push: LinearMap
    ) -> list[Value]:
        """Trace `results`, whose derivative in the values of these slots is given in both directions."""
        self.is_plain = False
        nonzero = tuple([is_inexact(y.dtype) for y in results])
        self._records.append((Opaque(pull, push, present(slots), nonzero), [], compact(slots), self._slots))
        numbers = spread(range(self._slots, self._slots + sum(nonzero)), nonzero)
        self._slots += sum(nonzero)
        return [
            y if n is None else Recorded(self, type_of(y), y, n)
            for y, n in zip(results, numbers, strict=True)
        ]

    def pull_back(
        self, seeds: Iterable[tuple[int | None, Tangent]], wanted: Sequence[int], *, consume: bool = False
    ) -> list[Tangent]:
        """The cotangents of the `wanted` slots. With `consume`, each record is freed once it has been used."""
        self._constants.verify()
        cotangents = Cotangents(self._moves, self._under, wanted)
        with np.errstate(all="ignore"):
            for slot, seed in seeds:
                if slot is not None and seed is not None:
                    cotangents.add([slot], [seed])
            plain = self.is_plain and innermost(list(cotangents.values())) is None
            cotangents.sweep(self._records if consume else list(self._records), plain=plain)
        return [cotangents.get(slot) for slot in wanted]

    def push_forward(self, seeds: dict[int, Tangent], wanted: Sequence[int | None]) -> list[Tangent]:
        """The tangents of the `wanted` slots, given those of the watched ones."""
        self._constants.verify()
        tangents: dict[Any, Tangent] = dict(seeds)
        last_use = {slot: i for i, record in enumerate(self._records) for slot in record[2]}
        last_use.update(dict.fromkeys(compact(wanted), -1))
        with np.errstate(all="ignore"):
            for i, (plan, residuals, slots, first) in enumerate(self._records):
                incoming = [tangents.get(slot) for slot in slots]
                if any(present(incoming)) and isinstance(plan, Opaque):
                    tangents.update(
                        enumerate(pick(plan.push(spread(incoming, plan.active)), plan.nonzero), first)
                    )
                elif any(present(incoming)) and isinstance(plan, ReversePlan):
                    likes = plan.linear.input_types[len(residuals) :]
                    results = run(plan.linear, [*residuals, *map(_private_zeros, incoming, likes)])
                    tangents.update(enumerate(results, first))
                for slot in slots:
                    if last_use[slot] == i:
                        tangents.pop(slot, None)
        return [tangents.get(slot) for slot in wanted]


def _private_zeros(tangent: Tangent, like: ArrayType) -> Value:
    """A linear Program may have been given its operand to overwrite, so shared zeros will not do."""
    return np.zeros(*like)[()] if tangent is None else tangent
