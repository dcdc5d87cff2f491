"""A plan's steps as tasks, where a loop or a branch holds those of its bodies."""

from collections.abc import Sequence

from functrans._src.backends.cuda.libraries import Libraries
from functrans._src.backends.cuda.matrices import matrix_tasks
from functrans._src.backends.cuda.target import FACTORISATIONS, has_routine
from functrans._src.backends.cuda.tasks import Control, Launch, PythonCall, Task, copy_tasks, kernel_tasks
from functrans._src.backends.fuser.fusion import ExternalCall
from functrans._src.backends.fuser.kernel import Kernel
from functrans._src.backends.fuser.layout import Layout
from functrans._src.backends.fuser.lu import KnownFactors, search
from functrans._src.backends.fuser.target import Strategy
from functrans._src.ir import Atom


class CudaLayout(Layout[Task]):
    def __init__(self, libraries: Libraries) -> None:
        super().__init__()
        self._libraries = libraries

    def kernel(self, kernel: Kernel) -> list[Task]:
        return kernel_tasks(kernel)

    def copies(self, pairs: Sequence[tuple[Atom, Atom]]) -> list[Task]:
        return copy_tasks(pairs)

    def call(self, step: ExternalCall, known: KnownFactors) -> list[Task]:
        equation, is_library = step.equations[0], step.strategy is Strategy.LIBRARY
        if is_library and has_routine(equation):
            return matrix_tasks(step, known, self._libraries)
        if is_library and equation.primitive in FACTORISATIONS:
            return [PythonCall(step), *kernel_tasks(search(step, equation.outputs[-1], or_infinity=True))]
        return [PythonCall(step)]

    def loop(self, step: ExternalCall, body: list[Task], held: list[Atom]) -> list[Task]:
        return [Control(step.writes[0], [body], [*held, *step.writes], is_loop=True, trips=step.trips)]

    def branches(self, step: ExternalCall, bodies: list[list[Task]]) -> list[Task]:
        operands = step.equations[0].inputs
        return [Control(operands[0], bodies, [*operands, *step.writes], is_loop=False)]

    def reads_first(self, body: list[Task], position: int) -> bool:
        return isinstance(task := body[position], Launch) and task.is_scalar
