"""A task: code to compile with its arguments, or a call through Python."""

from collections.abc import Sequence
from typing import NamedTuple

from functrans._src.backends.cpu.chunking import AT_ONCE
from functrans._src.backends.cpu.code import Code, detach
from functrans._src.backends.cpu.llvm.function import Routine
from functrans._src.backends.cpu.scheduling import schedule
from functrans._src.backends.fuser.fusion import ExternalCall
from functrans._src.backends.fuser.kernel import Kernel
from functrans._src.ir import Atom, Equation


class Task(NamedTuple):
    code: Code | Routine | None
    arguments: Sequence[tuple[Atom, int]] = ()  # a buffer, and the entry that the parameter points at
    checks: Sequence[Equation] = ()  # the equation behind each check
    call: ExternalCall | None = None  # made through Python if there is no code, or if the code fails
    # In a loop or branch: how many tasks ahead to go on, and how many after a failure.
    jumps: tuple[int, int | None] = (1, None)
    holds: Sequence[Atom] = ()  # buffers that must still be alive here
    span: range | None = None  # the chunks that it runs, if not all

    @property
    def work(self) -> int:
        """About how many instructions it takes."""
        return 20 + (0 if self.code is None else self.code.work * len(self.chunks) // self.code.chunks)

    @property
    def chunks(self) -> range:
        return self.span or range(1 if self.code is None else self.code.chunks)

    @property
    def is_scalar(self) -> bool:
        return isinstance(self.code, Code) and not self.code.domain

    @property
    def buffers(self) -> list[Atom]:
        called = [] if self.call is None else [*self.call.reads, *self.call.writes]
        return [*[buffer for buffer, _ in self.arguments], *called, *self.holds]


def kernel_tasks(kernel: Kernel, vector_bytes: int) -> list[Task]:
    """A very long kernel is several tasks, between which the driver can pause."""
    whole = [Task(*detach(part, loops), part.checks) for part, loops in schedule(kernel, vector_bytes)]
    return [
        task._replace(span=task.chunks[first : first + AT_ONCE])
        for task in whole
        for first in task.chunks[::AT_ONCE]
    ]
