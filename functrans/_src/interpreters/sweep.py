"""The backward sweep over a tape, and the plan that each recorded operation follows."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from functrans._src import primitives as ops
from functrans._src.backends.numpy.source import REUSE_BYTES, numpy_function
from functrans._src.core import Tangent, Tracer, Value, derived, evaluate, innermost
from functrans._src.core.interpreter import operation
from functrans._src.interpreters.execute import consume, large_inputs, run
from functrans._src.interpreters.forward import Forward
from functrans._src.interpreters.journal import Operation
from functrans._src.ir import Equation, Program, Role, Var
from functrans._src.rewrites import eliminate_dead_code, linearize_program, transpose_program
from functrans._src.rewrites.masks import Mask, compact, pick, present, spread
from functrans._src.staging import stage


def _role(linear: Program, residuals: int) -> Role | None:
    """What a linear Program does to the entries of its first tangent, if it computes nothing from them."""
    tangents = linear.inputs[residuals:]
    if len(linear.outputs) != 1 or not tangents:
        return None
    path: list[Equation] = []  # the equations that it goes through, each of which must be its only use
    value = tangents[0]
    for equation in linear.equations:
        if any(atom is value for atom in equation.inputs[1:]) or any(
            e.inputs[0] in equation.inputs for e in path
        ):
            return None
        if equation.inputs and equation.inputs[0] is value:
            if equation.primitive.role in (None, Role.REPEAT) and equation.primitive is not ops.donate:
                return None
            path.append(equation)
            value = equation.outputs[0]
    roles = [e.primitive.role for e in path if e.primitive is not ops.donate]
    if value is not linear.outputs[0] or not roles:
        return None
    if roles == [Role.WRITE]:
        return Role.WRITE
    is_alone = (
        len(tangents) == 1 and roles[0] is not Role.WRITE and all(role is Role.MOVE for role in roles[1:])
    )
    # A move is replayed on cotangents, so it may neither donate nor need a residual.
    is_pure = len(roles) == len(path) and (roles[0] is Role.READ or not residuals)
    return roles[0] if is_alone and is_pure else None


def _picker(positions: Sequence[int]) -> Callable[[list[Value]], Sequence[Value]]:
    """A function that takes these items of a list. `itemgetter` alone would not put a single one in a sequence."""
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


class ReversePlan(Operation):
    """How a Program is recorded and swept when the `active` operands are traced."""

    def __init__(self, program: Program, active: Mask) -> None:
        # `residuals` are positions in (*operands, *results of forward).
        self.forward, self.residuals, self.linear, nonzero = linearize_program(program, active)
        super().__init__(program, active, nonzero, self.forward)
        # The residuals that are inactive array operands, and so may be the user's.
        self.constants = [
            i for i in self.residuals if i < len(active) and not active[i] and program.inputs[i].type.shape
        ]
        # The position and type of each result that has a tangent.
        self.varied = pick(enumerate(program.output_types), self.nonzero)
        self.role = _role(self.linear, len(self.residuals))

        self.outputs = len(self.nonzero)
        # The type of the result, if there is just one and it has a tangent.
        self.sole_type = program.outputs[0].type if self.nonzero == (True,) else None
        self.keep = _picker(self.residuals)

    @functools.cached_property
    def compute(self) -> Callable[..., list[Value]]:
        """`forward`, for plain arrays."""
        return numpy_function(self.forward)

    @functools.cached_property
    def pull(self) -> Callable[..., list[Value]] | None:
        """The backward Program for plain arrays, if running it and adding its results is all that there is to do."""
        if self.role is not None or self.full_backward is None or large_inputs(self.full_backward):
            return None
        return numpy_function(self.full_backward)

    @functools.cached_property
    def pull_into(self) -> Callable[..., list[Value]] | None:
        """For a read from a plain array: `(*residuals, cotangent, total) -> [total]`, which adds in place."""
        if self.role is not Role.READ or self.full_backward is None:
            return None
        return numpy_function(_adding_to(self.full_backward, True))

    def backward(self, given: Mask) -> tuple[Program, Mask]:
        """`(*residuals, *given cotangents) -> nonzero cotangents of the active operands`, and which those are."""
        count = len(self.residuals)
        return transpose_program(
            self.linear, tuple([i >= count for i in range(len(self.linear.inputs))]), given
        )

    @functools.cached_property
    def full_backward(self) -> Program | None:
        """The backward Program, if there is one result with a tangent and it reaches each active operand."""
        if len(self.varied) != 1:
            return None
        backward, nonzero = self.backward((True,))
        return backward if all(nonzero) else None


LinearMap: TypeAlias = Callable[[list[Tangent]], list[Tangent]]


class Opaque(NamedTuple):
    """A linear map that is known only as two functions, each from and to a list with gaps."""

    pull: LinearMap
    push: LinearMap
    active: Mask  # the operands that have slots
    nonzero: Mask


# The map, its residuals, the slots of its active operands, and the first slot of its results.
Record: TypeAlias = tuple[ReversePlan | Opaque, Sequence[Value], list[int], int]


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
def _accumulating(backward: Program, started: Mask) -> Program:
    """A backward Program that adds the `started` results to further inputs, their totals so far."""
    equations, outputs, totals = list(backward.equations), list(backward.outputs), []
    for i, part in pick(enumerate(backward.outputs), started):
        totals.append(Var(part.type))
        outputs[i] = total = Var(part.type)
        equations.append(Equation(ops.add, [totals[-1], part], [total], {}))
    return Program([*backward.inputs, *totals], equations, outputs)


@derived
def _overwriting(backward: Program) -> Program:
    """The backward Program of a write, which may reuse the buffer of its cotangent."""
    return stage(lambda *args: evaluate(backward, [*args[:-1], ops.donate(args[-1])]), backward.input_types)


class Cotangents(dict[int, Value]):
    """The cotangent of each slot so far. Those in `exclusive` are held by nothing else, and change in place.

    `under` is a forward pass that uses only the tangents of the `final` slots' cotangents, so their values are
    not computed. That saves up to a quarter of the matrix products of an uncompiled `hvp`.
    """

    def __init__(
        self, moves: dict[int, tuple[int, Program]], under: Forward | None, final: Iterable[int]
    ) -> None:
        self._under, self._final = under, frozenset(() if under is None else final)
        self.exclusive: set[int] = set()
        self._moves = moves

    def add(self, slots: Iterable[int], parts: Iterable[Value]) -> None:
        for slot, part in zip(slots, parts):  # noqa: B905 - the keyword would double the cost of a scalar's step
            if slot not in self:
                self[slot] = part
                continue
            self.exclusive.discard(slot)
            if isinstance(part, np.generic) or (not isinstance(part, Tracer) and part.nbytes < REUSE_BYTES):
                self[slot] = self[slot] + part
            else:
                addition = operation(ops.add, [(part.shape, part.dtype)] * 2, {})
                (self[slot],) = consume(addition, [self.pop(slot), part])

    def sweep(self, records: list[Record], *, plain: bool) -> None:
        """Pull back through the records from the last, and drop each from the list as it is used.

        With `plain`, no residual or cotangent is traced.
        """
        while records:
            plan, residuals, slots, first = records.pop()
            if type(plan) is not ReversePlan or len(plan.varied) != 1:
                self._through_any(plan, residuals, slots, first)
            elif first not in self:
                continue
            elif plain and (pull := plan.pull) is not None:
                parts = pull(*residuals, self.pop(first))
                if len(slots) == 1 and slots[0] not in self:
                    (self[slots[0]],) = parts
                else:
                    self.add(slots, parts)
                del parts
            elif plain and slots[0] in self.exclusive and slots[0] in self and plan.pull_into is not None:
                (self[slots[0]],) = plan.pull_into(*residuals, self.pop(first), self[slots[0]])
            elif plan.full_backward is None:
                self._through_any(plan, residuals, slots, first)
            else:
                args = [*residuals, self.pop(first)]
                del residuals  # so that `consume` finds what only the tape held
                if plan.role is None:
                    self._through_dense(plan.full_backward, args, slots)
                elif plan.role is Role.READ:
                    self._through_read(plan.full_backward, args, slots[0])
                elif plan.role is Role.MOVE:
                    self._through_move(plan.full_backward, args, slots[0], first in self.exclusive)
                else:
                    self._through_write(plan.full_backward, args, slots, first in self.exclusive)

    def _through_dense(self, backward: Program, args: list[Value], slots: list[int]) -> None:
        started = tuple([slot in self for slot in slots])
        if True in started and len(set(slots)) == len(slots):
            backward = _accumulating(backward, started)
            args += [self.pop(slot) for slot in slots if slot in self]
            self.exclusive.difference_update(slots)
        if not backward.equations and backward.outputs == backward.inputs[-1:] * len(slots):
            self.add(slots, args[-1:] * len(slots))
        elif (top := innermost(args)) is None:
            self.add(slots, consume(backward, args))
        elif self._under is not None and top is self._under:
            unwanted = tuple([i for i, slot in enumerate(slots) if slot in self._final])
            self.add(slots, self._under.consume(backward, args, unwanted))
        else:
            self.add(slots, top.consume(backward, args))

    def _through_any(
        self, plan: ReversePlan | Opaque, residuals: Sequence[Value], slots: list[int], first: int
    ) -> None:
        incoming = [self.pop(slot, None) for slot in range(first, first + sum(plan.nonzero))]
        if not any(present(incoming)):
            return
        if isinstance(plan, Opaque):
            parts = pick(plan.pull(spread(incoming, plan.nonzero)), plan.active)
            self.add(pick(slots, present(parts)), compact(parts))
        else:
            backward, nonzero = plan.backward(present(incoming))
            self.add(pick(slots, nonzero), run(backward, [*residuals, *compact(incoming)]))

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

    def _through_move(self, backward: Program, args: list[Value], slot: int, exclusive: bool) -> None:
        is_first = slot not in self
        self.add([slot], run(backward, args))
        if is_first and exclusive:
            self.exclusive.add(slot)

    def _through_read(self, backward: Program, args: list[Value], slot: int) -> None:
        if slot not in self:
            self._take_over(slot)
        if slot in self:
            backward = _adding_to(backward, slot in self.exclusive)
            args.append(self.pop(slot))
        (self[slot],) = consume(backward, args)
        self.exclusive.add(slot)

    def _through_write(self, backward: Program, args: list[Value], slots: list[int], donate: bool) -> None:
        is_first = slots[0] not in self and slots.count(slots[0]) == 1
        self.add(slots, run(_overwriting(backward) if donate else backward, args))
        # Without donation, a view of the old cotangent stays with the old buffer; the new one is exclusive.
        if is_first and (donate or backward.outputs[0] is not backward.inputs[-1]):
            self.exclusive.add(slots[0])
