"""Reverse mode, one operation at a time.

Each operation's signature is linearized and transposed once. The tape is a flat list that holds only what
those Programs need: values are concrete, and nothing refers to a tracer, so freeing it never recurses.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from functrans import primitives as ops
from functrans.core import (
    Constants,
    Interpreter,
    Tangent,
    Tracer,
    Value,
    derived,
    evaluate,
    peek,
    stage,
    type_of,
)
from functrans.ir import ArrayType, Program
from functrans.rewrites import linearize_program, simplify, transpose_program
from functrans.rewrites.masks import Mask, compact, pick, present
from functrans.transforms.execute import run


class Recorded(Tracer):
    __slots__ = ("primal", "slot")

    def __init__(self, tape: "Tape", type: ArrayType, primal: Value, slot: int) -> None:
        self.interpreter = tape
        self.type = type
        self.primal = primal
        self.slot = slot

    def peek(self) -> Value:
        return peek(self.primal)


class _Plan(NamedTuple):
    forward: Program
    residuals: tuple[int, ...]  # positions in (*operands, *results of forward)
    constants: tuple[int, ...]  # the residuals that are inactive array operands, and so may be the user's
    linear: Program
    nonzero: Mask
    outputs: int  # how many results have a tangent
    largest: int  # the size of the largest value
    kind: str  # "read" or "write" if it touches only some entries of its first operand, else "dense"


@derived
def _plan(program: Program, active: Mask) -> _Plan:
    forward, residuals, linear, nonzero = linearize_program(program, active)
    constants = [
        k
        for k, i in enumerate(residuals)
        if i < len(active) and not active[i] and program.inputs[i].type.shape
    ]
    steps = [e for e in linear.equations if e.primitive.name not in ("donate", "broadcast")]
    kind = "dense"
    if len(steps) == 1 and len(program.outputs) == 1 and active[0]:
        primitive = steps[0].primitive
        if program.equations[-1].primitive is primitive:
            kind = (
                "write" if primitive.in_place else "read" if primitive.name in ("slice", "gather") else kind
            )
    largest = max((v.type.size for e in program.equations for v in e.outputs), default=1)
    return _Plan(forward, residuals, tuple(constants), linear, nonzero, sum(nonzero), largest, kind)


@derived
def _backward(linear: Program, residuals: int, given: Mask) -> tuple[Program, Mask]:
    return transpose_program(linear, tuple([i >= residuals for i in range(len(linear.inputs))]), given)


@derived
def _adding_to(backward: Program, donate: bool) -> Program:
    """The backward Program of a read, which adds its few entries to a further input."""

    def function(*args: Value) -> list[Value]:
        total = ops.donate(args[-1]) if donate else args[-1]
        return [total + evaluate(backward, args[:-1])[0]]

    return simplify(stage(function, backward.input_types + backward.output_types))


@derived
def _overwriting(backward: Program) -> Program:
    """The backward Program of a write, which may reuse the buffer of its cotangent."""
    return stage(lambda *args: evaluate(backward, [*args[:-1], ops.donate(args[-1])]), backward.input_types)


class _Cotangents(dict[int, Value]):
    """The cotangent of each slot so far. Those in `exclusive` are held by nothing else, and change in place."""

    def __init__(self) -> None:
        self.exclusive: set[int] = set()

    def add(self, slots: Iterable[int], parts: Iterable[Value]) -> None:
        for slot, part in zip(slots, parts, strict=True):
            if slot in self:
                self[slot] = self[slot] + part
                self.exclusive.discard(slot)
            else:
                self[slot] = part

    def through_read(self, backward: Program, args: list[Value], slot: int) -> None:
        if slot in self:
            backward, args = _adding_to(backward, slot in self.exclusive), [*args, self[slot]]
        (self[slot],) = run(backward, args)
        self.exclusive.add(slot)

    def through_write(self, backward: Program, args: list[Value], slots: list[int], donate: bool) -> None:
        is_first = slots[0] not in self and slots.count(slots[0]) == 1
        self.add(slots, run(_overwriting(backward) if donate else backward, args))
        # Without donation, a view of the old cotangent stays with the old buffer; the new one is exclusive.
        if is_first and (donate or backward.outputs[0] is not backward.inputs[-1]):
            self.exclusive.add(slots[0])


class Tape(Interpreter):
    """Records linear maps. With `own_constants` it holds nothing of the user's, and may outlive the call."""

    def __init__(self, name: str, *, own_constants: bool) -> None:
        super().__init__(name)
        self.largest = 1  # the size of the largest recorded value
        self._constants = Constants(own=own_constants)
        self._records: list[tuple[_Plan, list[Value], list[int], int]] = []
        self._slots = 0

    def watch(self, value: Value) -> Recorded:
        """A new independent variable."""
        self._slots += 1
        kept = self._constants.keep(value) if isinstance(value, np.ndarray) else value
        return Recorded(self, type_of(value), kept, self._slots - 1)

    def split(self, value: Value) -> tuple[Value, int | None]:
        """The value without this tape's tracing, and its slot if it depends on a watched one."""
        return (
            (value.primal, value.slot)
            if type(value) is Recorded and value.interpreter is self
            else (value, None)
        )

    def apply(self, program: Program, args: Sequence[Value]) -> Sequence[Value]:
        values, slots, active = [], [], []
        for arg in args:
            is_own = type(arg) is Recorded and arg.interpreter is self
            active.append(is_own)
            values.append(arg.primal if is_own else arg)
            if is_own:
                slots.append(arg.slot)
        plan = _plan(program, tuple(active))
        results = run(plan.forward, values)
        if not plan.outputs:
            return results[: len(plan.nonzero)]

        values += results
        residuals = [values[i] for i in plan.residuals]
        for k in plan.constants:
            if not isinstance(residuals[k], Tracer):
                residuals[k] = self._constants.keep(residuals[k])
        self._records.append((plan, residuals, slots, self._slots))
        if plan.largest > self.largest:
            self.largest = plan.largest
        outputs = []
        for atom, result, flag in zip(program.outputs, results, plan.nonzero, strict=False):
            outputs.append(Recorded(self, atom.type, result, self._slots) if flag else result)
            self._slots += flag
        return outputs

    def pull_back(
        self, seeds: Iterable[tuple[int | None, Tangent]], wanted: Sequence[int], *, consume: bool = False
    ) -> list[Tangent]:
        """The cotangents of the `wanted` slots. With `consume`, each record is freed once it has been used."""
        self._constants.verify()
        cotangents = _Cotangents()
        with np.errstate(all="ignore"):
            for slot, seed in seeds:
                if slot is not None and seed is not None:
                    cotangents.add([slot], [seed])
            records = self._records if consume else list(self._records)
            while records:
                _step_back(cotangents, *records.pop())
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
                if any(present(incoming)):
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


def _step_back(
    cotangents: _Cotangents, plan: _Plan, residuals: list[Value], slots: list[int], first: int
) -> None:
    if plan.outputs == 1:
        if first not in cotangents:
            return
        given, args = (True,), [*residuals, cotangents.pop(first)]
    else:
        incoming = [cotangents.pop(slot, None) for slot in range(first, first + plan.outputs)]
        given, args = present(incoming), [*residuals, *compact(incoming)]  # type: ignore[assignment]
        if not any(given):
            return
    backward, nonzero = _backward(plan.linear, len(residuals), given)
    if plan.kind == "dense":
        cotangents.add(slots if all(nonzero) else pick(slots, nonzero), run(backward, args))
    elif plan.kind == "read":
        cotangents.through_read(backward, args, slots[0])
    else:
        cotangents.through_write(backward, args, slots, first in cotangents.exclusive)
