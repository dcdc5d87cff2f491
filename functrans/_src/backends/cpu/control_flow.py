"""Laying out a Program's tasks in one list, where loops and branches are jumps."""

from collections.abc import Sequence

import numpy as np

from functrans._src import primitives as ops
from functrans._src.backends.cpu import fourier
from functrans._src.backends.cpu.code import Code
from functrans._src.backends.cpu.llvm.loop import Buffer, MachineLoop, Part
from functrans._src.backends.cpu.matrices.tasks import matrix_tasks
from functrans._src.backends.cpu.tasks import Task, kernel_tasks
from functrans._src.backends.fuser.fusion import ExternalCall
from functrans._src.backends.fuser.kernel import Affine, Graph, Kernel, Node, Op, Store
from functrans._src.backends.fuser.layout import Layout
from functrans._src.backends.fuser.lowering import TINY
from functrans._src.backends.fuser.lu import KnownFactors
from functrans._src.backends.fuser.target import Strategy
from functrans._src.ir import BOOL, Atom, Equation

# Beyond these, calling each kernel of a step costs little beside its work, and equal kernels share their code.
_MAX_LOOP_WORK, _MAX_LOOP_NODES = 20_000, 1500


class TaskBuilder(Layout[Task]):
    def __init__(self, vector_bytes: int) -> None:
        super().__init__()
        self._vector_bytes = vector_bytes

    def kernel(self, kernel: Kernel) -> list[Task]:
        return kernel_tasks(kernel, self._vector_bytes)

    def call(self, step: ExternalCall, known: KnownFactors) -> list[Task]:
        if step.strategy is Strategy.NUMPY:
            return [Task(None, call=step)]
        if fourier.loop_for(step.equations[0]):
            return [fourier.task(step)]
        return matrix_tasks(step, known, self._vector_bytes)

    def reads_first(self, body: list[Task], position: int) -> bool:
        return body[position].is_scalar and all(task.jumps == (1, None) for task in body)

    def _jump(
        self, selector: Atom, value: int, if_equal: int, otherwise: int, holds: Sequence[Atom] = ()
    ) -> Task:
        graph = Graph(())
        found, wanted = graph.load(selector, Affine()), graph.constant(value, selector.type.dtype)
        differs = graph.apply(ops.not_equal, found, wanted, dtype=BOOL)
        (task,) = kernel_tasks(Kernel(graph, [Store.check(differs)]), self._vector_bytes)
        return task._replace(jumps=(if_equal, otherwise), holds=holds)

    def branches(self, step: ExternalCall, bodies: list[list[Task]]) -> list[Task]:
        index = step.equations[0].inputs[0]
        tasks: list[Task] = []
        for number, own in reversed(list(enumerate(bodies))):
            if tasks:
                own = [
                    self._jump(index, number, 1, len(own) + 2),
                    *own,
                    self._jump(index, number, len(tasks) + 1, len(tasks) + 1),
                ]
            tasks = own + tasks or [self._jump(index, number, 1, 1)]
        return tasks

    def loop(self, step: ExternalCall, body: list[Task], held: list[Atom]) -> list[Task]:
        flag = step.writes[0]
        body = self._as_one(body, flag, held) or body
        enter = self._jump(flag, True, 1, len(body) + 2, held)
        return [enter, *body, self._jump(flag, True, -len(body), 1, held)]

    def _as_one(self, body: list[Task], flag: Atom, held: Sequence[Atom]) -> list[Task] | None:
        """A short body as one task, which runs many steps."""
        codes = [task.code for task in body if isinstance(task.code, Code) and not task.call]
        work = sum(code.work for code in codes)
        is_short = work <= _MAX_LOOP_WORK and sum(len(code.nodes) for code in codes) <= _MAX_LOOP_NODES
        if not (body and is_short and len(codes) == len(body)) or any(
            t.chunks.stop > 1 or t.holds for t in body
        ):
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

    def copies(self, pairs: Sequence[tuple[Atom, Atom]]) -> list[Task]:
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
