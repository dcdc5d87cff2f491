"""What a compiled Program is made of."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from functrans._src.backends.cuda.emit import Source, emit
from functrans._src.backends.cuda.scheduling import CudaOp, schedule
from functrans._src.backends.fuser.fusion import ExternalCall
from functrans._src.backends.fuser.kernel import Affine, Graph, Kernel, Node, Op, Store
from functrans._src.backends.fuser.parameters import Pointer
from functrans._src.ir import BOOL, Atom, Equation

_COPIES_AT_ONCE = 64


class Launch(NamedTuple):
    source: Source
    arguments: Sequence[Pointer]
    checks: Sequence[Equation] = ()  # the equation behind each check
    is_scalar: bool = False

    @property
    def buffers(self) -> list[Atom]:
        return [pointer.buffer for pointer in self.arguments]


class Routine(NamedTuple):
    """A call of cuBLAS or cuSOLVER."""

    name: str
    arguments: Sequence[Pointer | int]

    @property
    def buffers(self) -> list[Atom]:
        return [argument.buffer for argument in self.arguments if isinstance(argument, Pointer)]


class PythonCall(NamedTuple):
    """Of a function of CuPy's, or of NumPy on the host. No graph can hold either."""

    call: ExternalCall

    @property
    def buffers(self) -> list[Atom]:
        return [*self.call.reads, *self.call.writes]


class Control(NamedTuple):
    """A loop whose one body runs while the selector is true, or branches of which the selector picks one."""

    selector: Atom
    bodies: Sequence[Sequence["Task"]]
    held: Sequence[Atom]  # the buffers that are alive throughout
    is_loop: bool
    trips: int | None = None  # if they are known, the host need not wait for the selector

    @property
    def buffers(self) -> list[Atom]:
        return [*self.held, *[atom for body in self.bodies for task in body for atom in task.buffers]]


Task: TypeAlias = Launch | Routine | PythonCall | Control


def walk(tasks: Sequence[Task]) -> Iterator[Task]:
    """Every task in its order. A loop or branch comes both before and after those that it holds."""
    for task in tasks:
        yield task
        if isinstance(task, Control):
            for body in task.bodies:
                yield from walk(body)
            yield task


def launch_count(tasks: Sequence[Task]) -> float:
    """How many launches they make, which is infinite if the host has to take part."""

    def count(task: Task) -> float:
        if isinstance(task, Control) and task.trips is not None:
            return max(task.trips, 1) * launch_count(task.bodies[0])
        return 1 if isinstance(task, Launch | Routine) else np.inf

    return sum(map(count, tasks))


def kernel_tasks(kernel: Kernel) -> list[Task]:
    return [Launch(*emit(part, grid), part.checks, not part.domain) for part, grid in schedule(kernel)]


def copy_tasks(pairs: Sequence[tuple[Atom, Atom]]) -> list[Task]:
    """Whole buffers from source to target, many in each launch. Raw words serve every dtype."""
    pairs, launches = [pair for pair in pairs if pair[0].type.size], []
    for first in range(0, len(pairs), _COPIES_AT_ONCE):
        some = pairs[first : first + _COPIES_AT_ONCE]
        words = [np.dtype(f"u{min(source.type.dtype.itemsize, 8)}") for source, _ in some]
        counts = [source.type.nbytes // word.itemsize for (source, _), word in zip(some, words, strict=True)]
        graph, at, stores = Graph((max(counts),)), Affine.of(0), []
        for (source, target), word, count in zip(some, words, counts, strict=True):
            inside = graph.add(Node(Op.INSIDE, BOOL, data=count, at=at))
            entry = graph.add(Node(Op.LOAD, word, (inside,), source, at))
            stores.append(Store(target, at, graph.apply(CudaOp.ONLY_IF, inside, entry)))
        launches += kernel_tasks(Kernel(graph, stores))
    return launches
