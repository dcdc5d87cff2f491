"""Ordering a Program's work into steps, and merging the kernels that walk the same domain."""

import dataclasses
import math
from collections.abc import Collection, Sequence
from typing import TypeAlias

from functrans._src import primitives as ops
from functrans._src.backends.fuser.bundling import bundle_scalars
from functrans._src.backends.fuser.expressions import kernel_for
from functrans._src.backends.fuser.kernel import Affine, Kernel, Node, Op
from functrans._src.backends.fuser.lowering import lower, overwritten
from functrans._src.backends.fuser.placement import Placement, Strided
from functrans._src.backends.fuser.target import Strategy, Target
from functrans._src.control import while_p
from functrans._src.ir import Atom, Equation, Literal, Program, Var
from functrans._src.passes.loops import trips_of

# How many steps back a kernel may move to join another. A longer way would keep more buffers alive.
_REACH = 8


@dataclasses.dataclass
class ExternalCall:
    """Equations that no kernel computes: one for a library, a loop, a branch, or a run that is left to NumPy."""

    strategy: Strategy
    equations: list[Equation]
    operands: dict[Atom, Strided]  # what they read from outside
    writes: list[Var]
    # The plan of a loop's body, or of each branch. Their inputs are aliases of the operands.
    bodies: list["FusionPlan"]
    trips: int | None = None  # a loop's number of steps, if that is known

    @property
    def reads(self) -> list[Atom]:
        return [view.base for view in self.operands.values()]

    @property
    def program(self) -> Program:
        """From the operands that are variables to `writes`."""
        return Program([atom for atom in self.operands if isinstance(atom, Var)], self.equations, self.writes)


Step: TypeAlias = Kernel | ExternalCall


@dataclasses.dataclass
class FusionPlan:
    steps: list[Step]
    outputs: list[Atom]  # a buffer for each output, which holds its entries in C order
    aliases: dict[Atom, Atom]  # a variable that takes over the buffer of an earlier one
    steady: int = 0  # so many of a loop's first steps do the same each time, and may run once, before it


class _Group:
    """A kernel that may still grow."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.touched = {*kernel.reads, *kernel.writes}
        self.written = set(kernel.writes)
        self.entries: dict[tuple[Atom, Affine | None], int] = {
            (s.buffer, s.at): s.node for s in kernel.stores if not s.combine
        }

    def accepts(self, other: Kernel, target: Target) -> bool:
        """Whether merging pays, and `other` reads of this kernel's results only the entries of its own point."""
        domain, loads = other.domain, other.graph.loads
        if domain != self.kernel.domain or not target.can_merge(self.kernel, other):
            return False
        if not all((node.data, node.at) in self.entries for node in loads if node.data in self.written):
            return False
        is_related = any(node.data in self.touched and node.data.type.shape for node in loads)
        return is_related or math.prod(domain) <= target.small_domain

    def absorb(self, other: Kernel) -> None:
        def forward(node: Node) -> int | None:
            return self.entries.get((node.data, node.at)) if node.op is Op.LOAD else None

        stores = other.copy_into(self.kernel.graph, replace=forward)
        self.kernel.stores += stores
        self.kernel.checks += other.checks
        self.kernel.equations += other.equations
        self.touched.update(other.reads, other.writes)
        self.written.update(other.writes)
        self.entries.update({(s.buffer, s.at): s.node for s in stores if not s.combine})


class _Sequence:
    def __init__(self, placement: Placement, donated: Sequence[Var], fixed: Collection[Var]) -> None:
        self.placement, self.target = placement, placement.target
        self.steady: list[Kernel] = []
        self._fixed, self._outputs = set[Atom](fixed), set(placement.outputs)
        self.steps: list[Step] = []
        self.aliases: dict[Atom, Atom] = {}
        self.copies: dict[int, tuple[Atom, Atom]] = {}  # by step: a whole buffer, and its copy for an update
        self._groups: dict[int, _Group] = {}
        self._made_in: dict[Atom, int] = dict.fromkeys(donated, -1)

    def _append(self, step: Step) -> int:
        self.steps.append(step)
        self._made_in.update(dict.fromkeys(step.writes, len(self.steps) - 1))
        return len(self.steps) - 1

    def add_kernel(self, equation: Equation, strategy: Strategy) -> None:
        kernel = kernel_for(equation, strategy, self.placement)
        if strategy is Strategy.UPDATE:
            self.aliases[equation.outputs[0]] = equation.inputs[0]
            self._append(kernel)
            return
        is_fixed = self._fixed and all(x in self._fixed or isinstance(x, Literal) for x in kernel.reads)
        is_scratch = equation.primitive is not ops.copy and self._outputs.isdisjoint(kernel.writes)
        if is_fixed and is_scratch and not kernel.checks:
            self.steady.append(kernel)
            self._fixed.update(kernel.writes)
            return
        if equation.primitive is ops.copy and equation.inputs[0] in self._made_in and kernel.domain:
            self.copies[self._append(kernel)] = (equation.inputs[0], equation.outputs[0])
            return
        first = max([0, len(self.steps) - _REACH, *[self._made_in.get(buffer, 0) for buffer in kernel.reads]])
        for position in range(len(self.steps) - 1, first - 1, -1):
            if (group := self._groups.get(position)) is not None and group.accepts(kernel, self.target):
                group.absorb(kernel)
                self._made_in.update(dict.fromkeys(kernel.writes, position))
                return
        self._groups[self._append(kernel)] = _Group(kernel)

    def add_call(self, equation: Equation, strategy: Strategy) -> None:
        operands = {x: self.placement.view(x) for x in equation.inputs}
        updated = overwritten(equation, strategy)
        self.aliases.update({equation.outputs[k]: equation.inputs[i] for i, k in updated.items()})
        last = self.steps[-1] if self.steps else None
        if strategy is Strategy.NUMPY and isinstance(last, ExternalCall) and last.strategy is Strategy.NUMPY:
            own = [x for x, view in operands.items() if self._made_in.get(view.base) == len(self.steps) - 1]
            if all(operands[x].base is x for x in own):
                last.equations.append(equation)
                last.operands.update({x: view for x, view in operands.items() if x not in own})
                last.writes += equation.outputs
                self._made_in.update(dict.fromkeys(equation.outputs, len(self.steps) - 1))
                return
        bodies = _plan_bodies(equation, updated, self.target) if strategy is Strategy.CONTROL else []
        call = ExternalCall(strategy, [equation], operands, list(equation.outputs), bodies)
        if equation.primitive is while_p:  # each carry starts as a copy
            call.trips = trips_of(
                equation, [self.placement.makers[equation.inputs[i]].inputs[0] for i in updated]
            )
        self._append(call)


def _plan_bodies(equation: Equation, updated: Collection[int], target: Target) -> list[FusionPlan]:
    primitive, operands, _, params = equation
    # A branch does not take the index.
    bodies, first = ([params["body"]], 0) if primitive is while_p else (params["branches"], 1)
    plans = []
    for body in bodies:
        inputs = [Var(v.type) for v in body.inputs]  # new ones, since several equations may hold one body
        donated, fixed = [inputs[i - first] for i in updated], inputs[: params.get("consts", 0)]
        plans.append(_plan(lower(body, inputs, target), target, donated, fixed))
        plans[-1].aliases.update(zip(inputs, operands[first:], strict=True))
    return plans


def _drop_unread_results(sequence: _Sequence, outputs: list[Atom]) -> None:
    """A value that only its own step reads needs no buffer after all."""
    needed = set(outputs)
    for position in range(len(sequence.steps) - 1, -1, -1):
        step = sequence.steps[position]
        needed.update(sequence.aliases[v] for v in step.writes if v in needed and v in sequence.aliases)
        if isinstance(step, Kernel):
            step.stores = [store for store in step.stores if store.buffer is None or store.buffer in needed]
            step = sequence.steps[position] = step.rebuilt()
        elif step.strategy is Strategy.NUMPY:
            step.writes = [v for v in step.writes if v in needed]
        needed.update(step.reads)


def _elide_copies(sequence: _Sequence, outputs: list[Atom]) -> list[Step]:
    """Where nothing reads a buffer after its copy, the copy takes it over."""
    last_read: dict[Atom, int] = {atom: i for i, step in enumerate(sequence.steps) for atom in step.reads}
    last_read.update(dict.fromkeys(outputs, len(sequence.steps)))
    elided = {i: pair for i, pair in sequence.copies.items() if last_read.get(pair[0]) == i}
    sequence.aliases.update({copy: source for source, copy in elided.values()})
    return [
        step
        for i, step in enumerate(sequence.steps)
        if i not in elided and (isinstance(step, ExternalCall) or step.stores)
    ]


def _with_bundled_scalars(plan: FusionPlan) -> FusionPlan:
    """Only values that pass from one scalar kernel to others can move."""
    scalar = {i: step for i, step in enumerate(plan.steps) if isinstance(step, Kernel) and not step.domain}
    pinned = {*plan.outputs, *plan.aliases, *plan.aliases.values()}
    for i, step in enumerate(plan.steps):
        if i not in scalar:
            pinned.update(step.reads, step.writes)
    bundled = dict(zip(scalar, bundle_scalars(list(scalar.values()), pinned), strict=True))
    return dataclasses.replace(plan, steps=[bundled.get(i, step) for i, step in enumerate(plan.steps)])


def _plan(program: Program, target: Target, donated: Sequence[Var], fixed: Sequence[Var]) -> FusionPlan:
    """The steps of a lowered Program. It may overwrite the `donated` inputs, and return their buffers.

    In a loop, the `fixed` inputs are the same at each step.
    """
    placement = Placement(program, target, donated)
    sequence = _Sequence(placement, donated, fixed)
    for equation, strategy in placement.work:
        if strategy in (Strategy.LIBRARY, Strategy.CONTROL, Strategy.NUMPY):
            sequence.add_call(equation, strategy)
        elif strategy is Strategy.CHECK or (
            strategy is not Strategy.BLANK and equation.outputs[0] in placement.stored
        ):
            sequence.add_kernel(equation, strategy)
    _drop_unread_results(sequence, placement.outputs)
    steps = [*sequence.steady, *_elide_copies(sequence, placement.outputs)]
    return _with_bundled_scalars(FusionPlan(steps, placement.outputs, sequence.aliases, len(sequence.steady)))


def fuse(program: Program, target: Target) -> FusionPlan:
    """The steps that compute the Program on this target. Every loop among them tests its first carry."""
    return _plan(lower(program, program.inputs, target), target, (), ())
