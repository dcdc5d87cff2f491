"""Laying out a Program's tasks in one list, where loops and branches are jumps."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from functrans._src import primitives as ops
from functrans._src.backends.cpu import fourier
from functrans._src.backends.cpu.code import Code
from functrans._src.backends.cpu.llvm.loop import Buffer, MachineLoop, Part
from functrans._src.backends.cpu.matrices.tasks import MatrixTasks
from functrans._src.backends.cpu.tasks import Task, kernel_tasks
from functrans._src.backends.fuser.fusion import ExternalCall, FusionPlan
from functrans._src.backends.fuser.kernel import Affine, Graph, Kernel, Node, Op, Store
from functrans._src.backends.fuser.lowering import TINY
from functrans._src.backends.fuser.target import Strategy
from functrans._src.control import while_p
from functrans._src.ir import BOOL, Atom, Equation, Var

# Beyond these, calling each kernel of a step costs little beside its work, and equal kernels share their code.
_MAX_LOOP_WORK, _MAX_LOOP_NODES = 20_000, 1500


class TaskBuilder:
    def __init__(self, vector_bytes: int) -> None:
        self._vector_bytes = vector_bytes
        self._shares: dict[Atom, Atom] = {}

    def owner(self, atom: Atom) -> Atom:
        """The one among the variables that share a buffer that stands for it."""
        chain = []
        while atom in self._shares:
            chain.append(atom)
            atom = self._shares[atom]
        self._shares.update(dict.fromkeys(chain, atom))
        return atom

    def tasks(self, plan: FusionPlan) -> list[Task]:
        self._shares.update(plan.aliases)
        tasks, matrices = [], MatrixTasks(self._vector_bytes)
        for step in plan.steps:
            if isinstance(step, Kernel):
                tasks += kernel_tasks(step, self._vector_bytes)
            elif step.strategy is Strategy.CONTROL:
                tasks += self._loop(step) if step.equations[0].primitive is while_p else self._branches(step)
            else:
                tasks += (
                    self._library(step, matrices)
                    if step.strategy is Strategy.LIBRARY
                    else [Task(None, call=step)]
                )
        return tasks

    def _library(self, step: ExternalCall, matrices: MatrixTasks) -> list[Task]:
        return [fourier.task(step)] if fourier.loop_for(step.equations[0]) else matrices.tasks(step)

    def _jump(
        self, selector: Atom, value: int, if_equal: int, otherwise: int, holds: Sequence[Atom] = ()
    ) -> Task:
        graph = Graph(())
        found, wanted = graph.load(selector, Affine()), graph.constant(value, selector.type.dtype)
        differs = graph.apply(ops.not_equal, found, wanted, dtype=BOOL)
        (task,) = kernel_tasks(Kernel(graph, [Store.check(differs)]), self._vector_bytes)
        return task._replace(jumps=(if_equal, otherwise), holds=holds)

    def _body(self, plan: FusionPlan, step: ExternalCall) -> list[Task]:
        """The tasks of a body, which leave its results in the buffers of the step's."""
        tasks = self.tasks(plan)
        return tasks + self._pass_on(tasks, plan.outputs, [self.owner(y) for y in step.writes])

    def _branches(self, step: ExternalCall) -> list[Task]:
        index = step.equations[0].inputs[0]
        tasks: list[Task] = []
        for number, own in reversed(list(enumerate([self._body(plan, step) for plan in step.bodies]))):
            if tasks:
                own = [
                    self._jump(index, number, 1, len(own) + 2),
                    *own,
                    self._jump(index, number, len(tasks) + 1, len(tasks) + 1),
                ]
            tasks = own + tasks or [self._jump(index, number, 1, 1)]
        return tasks

    def _loop(self, step: ExternalCall) -> list[Task]:
        (plan,) = step.bodies
        before = self.tasks(dataclasses.replace(plan, steps=plan.steps[: plan.steady]))
        body = self._body(dataclasses.replace(plan, steps=plan.steps[plan.steady :], aliases={}), step)
        flag = step.writes[0]
        held = [*step.equations[0].inputs, *[v for once in plan.steps[: plan.steady] for v in once.writes]]
        body = self._as_one(body, flag, held) or body
        enter = self._jump(flag, True, 1, len(body) + 2, held)
        return [*before, enter, *body, self._jump(flag, True, -len(body), 1, held)]

    def _as_one(self, body: list[Task], flag: Atom, held: Sequence[Atom]) -> list[Task] | None:
        """A short body as one task, which runs many steps."""
        codes = [task.code for task in body if isinstance(task.code, Code) and not task.call]
        work = sum(code.work for code in codes)
        is_short = work <= _MAX_LOOP_WORK and sum(len(code.nodes) for code in codes) <= _MAX_LOOP_NODES
        if not (body and is_short and len(codes) == len(body)) or any(t.chunks > 1 or t.holds for t in body):
            return None
        numbers, outside = {self.owner(flag): 0}, set(map(self.owner, held))
        parts: list[Part] = []
        checks: list[Equation] = []
        written: set[int] = set()
        for code, task in zip(codes, body, strict=True):
            places = [
                (numbers.setdefault(self.owner(atom), len(numbers)), entry * atom.type.dtype.itemsize)
                for atom, entry in task.arguments
            ]
            written.update(places[store.buffer][0] for store in code.stores if store.buffer is not None)
            parts.append(Part(code, tuple(places), task.jumps, len(checks)))
            checks += task.checks
        buffers, arguments = [], []
        for atom, number in numbers.items():
            local_bytes = atom.type.nbytes if atom.type.size <= TINY else 0
            buffers.append(
                Buffer(
                    local_bytes,
                    not local_bytes or atom in outside or number not in written,
                    number in written,
                )
            )
            arguments += [(atom, 0)] * buffers[-1].is_parameter
        return [Task(MachineLoop(tuple(buffers), tuple(parts), max(work, 1)), arguments, checks)]

    def _pass_on(self, body: list[Task], results: Sequence[Atom], carries: Sequence[Atom]) -> list[Task]:
        """Make a step's results the next carries: in the same buffers where that is safe, else by these copies."""
        uses: dict[Atom, list[int]] = {}
        for position, task in enumerate(body):
            for atom in task.buffers:
                uses.setdefault(self.owner(atom), []).append(position)
        sources = [self.owner(atom) for atom in results]
        is_straight = all(task.jumps == (1, None) for task in body)
        saves, moves = [], []
        for source, carry in zip(sources, carries, strict=True):
            if source is carry:
                continue
            if source in carries:  # another carry's buffer, which is about to be overwritten
                saves.append((source, source := Var(source.type)))
            elif carry not in sources and source in uses:
                born, last = uses[source][0], uses.get(carry, [-1])[-1]
                # Scalar code reads all that it needs before it writes.
                if last < born or (is_straight and last == born and body[born].is_scalar):
                    self._shares[source] = carry
                    continue
            moves.append((source, carry))
        return self._copies(saves) + self._copies(moves)

    def _copies(self, pairs: Sequence[tuple[Atom, Atom]]) -> list[Task]:
        """As raw words, which serves every dtype. All tiny copies share one kernel."""
        kernels = [Kernel(Graph(()), [])]
        for source, target in pairs:
            word = np.dtype(f"u{min(source.type.dtype.itemsize, 8)}")
            count = source.type.nbytes // word.itemsize
            if count > TINY:
                kernels.append(kernel := Kernel(Graph((count,)), []))
                entries = [Affine.of(0)]
            else:
                kernel, entries = kernels[0], list(map(Affine, range(count)))
            kernel.stores += [
                Store(target, at, kernel.graph.add(Node(Op.LOAD, word, (), source, at))) for at in entries
            ]
        return [
            task for kernel in kernels if kernel.stores for task in kernel_tasks(kernel, self._vector_bytes)
        ]
