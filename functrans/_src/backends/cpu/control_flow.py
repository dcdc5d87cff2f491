"""Laying out a Program's tasks in one list, where loops and branches are jumps."""

from collections.abc import Sequence

import numpy as np

from functrans._src import primitives as ops
from functrans._src.backends.cpu.matrices.tasks import MatrixTasks
from functrans._src.backends.cpu.tasks import Task, kernel_tasks
from functrans._src.backends.fuser.fusion import ExternalCall, FusionPlan
from functrans._src.backends.fuser.kernel import Affine, Graph, Kernel, Node, Op, Store
from functrans._src.backends.fuser.lowering import TINY
from functrans._src.backends.fuser.target import Strategy
from functrans._src.control import while_p
from functrans._src.ir import BOOL, Atom, Var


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
                    matrices.tasks(step) if step.strategy is Strategy.LIBRARY else [Task(None, call=step)]
                )
        return tasks

    def _jump(
        self, selector: Atom, value: int, if_equal: int, otherwise: int, holds: Sequence[Atom] = ()
    ) -> Task:
        graph = Graph(())
        found, wanted = graph.load(selector, Affine()), graph.constant(value, selector.type.dtype)
        differs = graph.apply(ops.not_equal, found, wanted, dtype=BOOL)
        (task,) = kernel_tasks(Kernel(graph, [Store.check(differs)]), self._vector_bytes)
        return task._replace(jumps=(if_equal, otherwise), holds=holds)

    def _bodies(self, step: ExternalCall) -> list[list[Task]]:
        """The tasks of each body, which leave its results in the buffers of the step's."""
        bodies = []
        for plan in step.bodies:
            tasks = self.tasks(plan)
            bodies.append(tasks + self._pass_on(tasks, plan.outputs, [self.owner(y) for y in step.writes]))
        return bodies

    def _branches(self, step: ExternalCall) -> list[Task]:
        index = step.equations[0].inputs[0]
        tasks: list[Task] = []
        for number, own in reversed(list(enumerate(self._bodies(step)))):
            if tasks:
                own = [
                    self._jump(index, number, 1, len(own) + 2),
                    *own,
                    self._jump(index, number, len(tasks) + 1, len(tasks) + 1),
                ]
            tasks = own + tasks or [self._jump(index, number, 1, 1)]
        return tasks

    def _loop(self, step: ExternalCall) -> list[Task]:
        (body,) = self._bodies(step)
        flag, held = step.writes[0], step.equations[0].inputs
        enter = self._jump(flag, True, 1, len(body) + 2, held)
        return [enter, *body, self._jump(flag, True, -len(body), 1, held)]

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
