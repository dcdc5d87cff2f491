"""Reverse mode, one operation at a time.

Each operation's signature is linearized and transposed once. The tape is a flat list that holds only what
those Programs need: values are concrete, and nothing refers to a tracer, so freeing it never recurses.
"""

from collections.abc import Callable, Iterable, Sequence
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
from functrans.ir import ArrayType, Equation, Program, Var, is_inexact
from functrans.rewrites import eliminate_dead_code, linearize_program, transpose_program
from functrans.rewrites.masks import Mask, compact, pick, present, spread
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
    kind: str  # "read" or "write" of some entries of its first operand, a "move" of them all, or "dense"


class _Opaque(NamedTuple):
    """A linear map that is known only as two functions, each from and to a list with gaps."""

    pull: Callable[[list[Tangent]], list[Tangent]]
    push: Callable[[list[Tangent]], list[Tangent]]
    active: Mask  # the operands that have slots
    nonzero: Mask


_KINDS = {
    **dict.fromkeys(["slice", "gather"], "read"),
    **dict.fromkeys(["update_slice", "add_slice", "scatter", "scatter_add", "donate"], "write"),
    **dict.fromkeys(["reshape", "transpose"], "move"),
}


def _kind(linear: Program, residuals: int) -> str:
    """What a linear Program does to its first tangent."""
    tangents = linear.inputs[residuals:]
    if len(linear.outputs) != 1 or not tangents:
        return "dense"
    path: list[Equation] = []  # the equations that it goes through, each of which must be its only use
    value = tangents[0]
    for equation in linear.equations:
        if any(atom is value for atom in equation.inputs[1:]) or any(
            e.inputs[0] in equation.inputs for e in path
        ):
            return "dense"
        if equation.inputs and equation.inputs[0] is value:
            if equation.primitive.name not in _KINDS:
                return "dense"
            path.append(equation)
            value = equation.outputs[0]
    kinds = [_KINDS[e.primitive.name] for e in path if e.primitive is not ops.donate]
    if value is not linear.outputs[0] or not kinds:
        return "dense"
    if kinds == ["write"]:
        return "write"
    is_alone = len(tangents) == 1 and kinds[0] != "write" and all(kind == "move" for kind in kinds[1:])
    # A move is replayed on cotangents, so it may neither donate nor need a residual.
    is_pure = len(kinds) == len(path) and (kinds[0] == "read" or not residuals)
    return kinds[0] if is_alone and is_pure else "dense"


@derived
def _plan(program: Program, active: Mask) -> _Plan:
    forward, residuals, linear, nonzero = linearize_program(program, active)
    constants = [
        k
        for k, i in enumerate(residuals)
        if i < len(active) and not active[i] and program.inputs[i].type.shape
    ]
    kind = _kind(linear, len(residuals))
    largest = max((v.type.size for e in program.equations for v in e.outputs), default=1)
    return _Plan(forward, residuals, tuple(constants), linear, nonzero, sum(nonzero), largest, kind)


@derived
def _backward(linear: Program, residuals: int, given: Mask) -> tuple[Program, Mask]:
    return transpose_program(linear, tuple([i >= residuals for i in range(len(linear.inputs))]), given)


@derived
def _adding_to(backward: Program, donate: bool) -> Program:
    """The backward Program of a read, which adds its few entries to a further input in place of zeros."""
    *equations, last = backward.equations
    total = target = Var(backward.output_types[0])
    if donate:
        target = Var(total.type)
        equations.append(Equation(ops.donate, [total], [target], {}))
    equations.append(last._replace(inputs=[target, *last.inputs[1:]]))
    return eliminate_dead_code(Program([*backward.inputs, total], equations, backward.outputs))


@derived
def _overwriting(backward: Program) -> Program:
    """The backward Program of a write, which may reuse the buffer of its cotangent."""
    return stage(lambda *args: evaluate(backward, [*args[:-1], ops.donate(args[-1])]), backward.input_types)


class _Cotangents(dict[int, Value]):
    """The cotangent of each slot so far. Those in `exclusive` are held by nothing else, and change in place."""

    def __init__(self, moves: dict[int, tuple[int, Program]]) -> None:
        self.exclusive: set[int] = set()
        self._moves = moves

    def add(self, slots: Iterable[int], parts: Iterable[Value]) -> None:
        for slot, part in zip(slots, parts, strict=True):
            if slot in self:
                self[slot] = self[slot] + part
                self.exclusive.discard(slot)
            else:
                self[slot] = part

    def _take_over(self, slot: int) -> None:
        """Move here the cotangent of what this slot rearranges. It returns there with this slot's own.

        A read through a new view, as in `a.T[i]`, then adds to a cotangent that exists already.
        """
        source, path = slot, []
        while source not in self and source in self._moves:
            source, move = self._moves[source]
            path.append(move)
        if source in self:
            value = self.pop(source)
            for move in reversed(path):
                (value,) = run(move, [value])
            self[slot] = value
            if source in self.exclusive:
                self.exclusive.remove(source)
                self.exclusive.add(slot)

    def through_move(self, backward: Program, args: list[Value], slot: int, exclusive: bool) -> None:
        is_first = slot not in self
        self.add([slot], run(backward, args))
        if is_first and exclusive:
            self.exclusive.add(slot)

    def through_read(self, backward: Program, args: list[Value], slot: int) -> None:
        if slot not in self:
            self._take_over(slot)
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
        self._records: list[tuple[_Plan | _Opaque, list[Value], list[int], int]] = []
        self._moves: dict[int, tuple[int, Program]] = {}  # the slot that each rearranges, and how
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
        if plan.kind == "move":
            self._moves[self._slots] = (slots[0], plan.linear)
        if plan.largest > self.largest:
            self.largest = plan.largest
        outputs = []
        for atom, result, flag in zip(program.outputs, results, plan.nonzero, strict=False):
            outputs.append(Recorded(self, atom.type, result, self._slots) if flag else result)
            self._slots += flag
        return outputs

    def record_opaque(
        self, slots: Sequence[int | None], results: Sequence[Value], pull: Any, push: Any
    ) -> list[Value]:
        """Trace `results`, whose derivative in the values of these slots is given in both directions."""
        nonzero = tuple([is_inexact(y.dtype) for y in results])
        self._records.append((_Opaque(pull, push, present(slots), nonzero), [], compact(slots), self._slots))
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
        cotangents = _Cotangents(self._moves)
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
                if any(present(incoming)) and isinstance(plan, _Opaque):
                    tangents.update(
                        enumerate(pick(plan.push(spread(incoming, plan.active)), plan.nonzero), first)
                    )
                elif any(present(incoming)) and isinstance(plan, _Plan):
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
    cotangents: _Cotangents, plan: _Plan | _Opaque, residuals: list[Value], slots: list[int], first: int
) -> None:
    if isinstance(plan, _Opaque):
        incoming = [cotangents.pop(slot, None) for slot in range(first, first + sum(plan.nonzero))]
        if any(present(incoming)):
            parts = pick(plan.pull(spread(incoming, plan.nonzero)), plan.active)
            cotangents.add(pick(slots, present(parts)), compact(parts))
        return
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
    if not all(nonzero):
        cotangents.add(pick(slots, nonzero), run(backward, args))
    elif plan.kind == "dense":
        cotangents.add(slots, run(backward, args))
    elif plan.kind == "read":
        cotangents.through_read(backward, args, slots[0])
    elif plan.kind == "move":
        cotangents.through_move(backward, args, slots[0], first in cotangents.exclusive)
    else:
        cotangents.through_write(backward, args, slots, first in cotangents.exclusive)
