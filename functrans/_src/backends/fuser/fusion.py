"""Ordering a Program's work into steps, and merging the kernels that walk the same domain."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from functrans._src.backends.fuser.bundling import bundle_scalars
from functrans._src.backends.fuser.expressions import kernel_for
from functrans._src.backends.fuser.kernel import Affine, Kernel, Node
from functrans._src.backends.fuser.lowering import Kind, overwritten
from functrans._src.backends.fuser.placement import Placement, Strided
from functrans._src.ir import Atom, Equation, Program, Var

# How many steps back a kernel may move to join another. A longer way would keep more buffers alive.
_REACH = 8
_MAX_LOOP_NODES = 300
_MAX_SCALAR_NODES = 1000
# In a domain up to this size, saving a call is reason enough to merge.
_SMALL_DOMAIN = 4096


@dataclasses.dataclass
class Call:
    """Equations that no kernel computes: a matrix operation, a loop, a branch, or a run of operations left to NumPy."""

    kind: Kind
    equations: list[Equation]
    operands: dict[Atom, Strided]  # what they read from outside
    writes: list[Var]

    @property
    def reads(self) -> list[Atom]:
        return [view.base for view in self.operands.values()]

    @property
    def program(self) -> Program:
        """From the operands that are variables to `writes`."""
        return Program([atom for atom in self.operands if isinstance(atom, Var)], self.equations, self.writes)


Step: TypeAlias = Kernel | Call


@dataclasses.dataclass
class Plan:
    steps: list[Step]
    outputs: list[Atom]
    aliases: dict[Atom, Atom]  # a variable that takes over the buffer of an earlier one


class _Group:
    """A kernel that may still grow."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.touched = {*kernel.reads, *kernel.writes}
        self.written = set(kernel.writes)
        self.entries: dict[tuple[Any, Affine | None], int] = {
            (s.buffer, s.at): s.node for s in kernel.stores if not s.combine
        }

    def accepts(self, other: Kernel) -> bool:
        """Whether `other` reads of this kernel's results only the entries of its own point."""
        domain = self.kernel.domain
        size = len(self.kernel.graph.nodes) + len(other.graph.nodes)
        if other.domain != domain or size > (_MAX_LOOP_NODES if domain else _MAX_SCALAR_NODES):
            return False
        loads = [node for node in other.graph.nodes if node.op == "load"]
        if not all((node.data, node.at) in self.entries for node in loads if node.data in self.written):
            return False
        is_related = any(node.data in self.touched and node.data.type.shape for node in loads)
        return is_related or math.prod(domain) <= _SMALL_DOMAIN

    def absorb(self, other: Kernel) -> None:
        def forward(node: Node) -> int | None:
            return self.entries.get((node.data, node.at)) if node.op == "load" else None

        stores = other.copy_into(self.kernel.graph, replace=forward)
        self.kernel.stores += stores
        self.kernel.checks += other.checks
        self.kernel.equations += other.equations
        self.touched.update(other.reads, other.writes)
        self.written.update(other.writes)
        self.entries.update({(s.buffer, s.at): s.node for s in stores if not s.combine})


class _Sequence:
    def __init__(self, placement: Placement, donated: Sequence[Var]) -> None:
        self.placement = placement
        self.steps: list[Step] = []
        self.aliases: dict[Atom, Atom] = {}
        self.copies: dict[int, tuple[Atom, Atom]] = {}  # by step: a whole buffer, and its copy for an update
        self._groups: dict[int, _Group] = {}
        self._made_in: dict[Atom, int] = dict.fromkeys(donated, -1)

    def _append(self, step: Step) -> int:
        self.steps.append(step)
        self._made_in.update(dict.fromkeys(step.writes, len(self.steps) - 1))
        return len(self.steps) - 1

    def add_kernel(self, equation: Equation, kind: Kind) -> None:
        kernel = kernel_for(equation, kind, self.placement)
        if kind is Kind.UPDATE:
            self.aliases[equation.outputs[0]] = equation.inputs[0]
            self._append(kernel)
            return
        if equation.primitive.name == "copy" and equation.inputs[0] in self._made_in and kernel.domain:
            self.copies[self._append(kernel)] = (equation.inputs[0], equation.outputs[0])
            return
        first = max([0, len(self.steps) - _REACH, *[self._made_in.get(buffer, 0) for buffer in kernel.reads]])
        for position in range(len(self.steps) - 1, first - 1, -1):
            if (group := self._groups.get(position)) is not None and group.accepts(kernel):
                group.absorb(kernel)
                self._made_in.update(dict.fromkeys(kernel.writes, position))
                return
        self._groups[self._append(kernel)] = _Group(kernel)

    def add_call(self, equation: Equation, kind: Kind) -> None:
        operands = {x: self.placement.view(x) for x in equation.inputs}
        self.aliases.update(
            {equation.outputs[k]: equation.inputs[i] for i, k in overwritten(equation).items()}
        )
        last = self.steps[-1] if self.steps else None
        if kind is Kind.NUMPY and isinstance(last, Call) and last.kind is Kind.NUMPY:
            own = [x for x, view in operands.items() if self._made_in.get(view.base) == len(self.steps) - 1]
            if all(operands[x].base is x for x in own):
                last.equations.append(equation)
                last.operands.update({x: view for x, view in operands.items() if x not in own})
                last.writes += equation.outputs
                self._made_in.update(dict.fromkeys(equation.outputs, len(self.steps) - 1))
                return
        self._append(Call(kind, [equation], operands, list(equation.outputs)))


def _drop_unread_results(sequence: _Sequence, outputs: list[Atom]) -> None:
    """A value that only its own step reads needs no buffer after all."""
    needed = set(outputs)
    for position in range(len(sequence.steps) - 1, -1, -1):
        step = sequence.steps[position]
        needed.update(sequence.aliases[v] for v in step.writes if v in needed and v in sequence.aliases)
        if isinstance(step, Kernel):
            step.stores = [store for store in step.stores if store.buffer is None or store.buffer in needed]
            step = sequence.steps[position] = step.rebuilt()
        elif step.kind is Kind.NUMPY:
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
        if i not in elided and (isinstance(step, Call) or step.stores)
    ]


def _with_bundled_scalars(plan: Plan) -> Plan:
    """Only values that pass from one scalar kernel to others can move."""
    scalar = {i: step for i, step in enumerate(plan.steps) if isinstance(step, Kernel) and not step.domain}
    pinned = {*plan.outputs, *plan.aliases, *plan.aliases.values()}
    for i, step in enumerate(plan.steps):
        if i not in scalar:
            pinned.update(step.reads, step.writes)
    bundled = dict(zip(scalar, bundle_scalars(list(scalar.values()), pinned), strict=True))
    return dataclasses.replace(plan, steps=[bundled.get(i, step) for i, step in enumerate(plan.steps)])


def fuse(program: Program, donated: Sequence[Var] = ()) -> Plan:
    """The steps of a lowered Program. It may overwrite the `donated` inputs, and return their buffers."""
    placement = Placement(program, donated)
    sequence = _Sequence(placement, donated)
    for equation, kind in zip(placement.equations, placement.kinds, strict=True):
        if kind in (Kind.MATRIX, Kind.CONTROL, Kind.NUMPY):
            sequence.add_call(equation, kind)
        elif kind is Kind.CHECK or equation.outputs[0] in placement.stored:
            sequence.add_kernel(equation, kind)
    _drop_unread_results(sequence, placement.outputs)
    steps = _elide_copies(sequence, placement.outputs)
    return _with_bundled_scalars(Plan(steps, placement.outputs, sequence.aliases))
