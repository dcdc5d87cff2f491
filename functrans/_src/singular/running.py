"""Running a function of primitives on plain arrays: at once, or through a back end."""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

import numpy as np

from functrans._src.backends.table import BACKENDS, Runner
from functrans._src.core import Value, derived, peek, suspended
from functrans._src.core.alarms import listening
from functrans._src.core.callbacks import muted
from functrans._src.ir import ArrayType, Concrete, Program, programs_in
from functrans._src.rewrites import simplify
from functrans._src.staging import stage

# (a Program, its arguments, further float64 numbers) -> results
Look: TypeAlias = Callable[[Program, Sequence[Value], Sequence[Value]], Sequence[Value]]


@derived
def _runner(program: Program, look: Look, numbers: int, backend: str | None) -> Runner:
    count, program = len(program.inputs), program.copy()
    if backend is None and not any(programs_in(equation.params) for equation in program.equations):
        # Staging takes far longer than a run, and an uncompiled function may never come again.
        return lambda args: list(map(peek, look(program, args[:count], args[count:])))
    types = program.input_types + [ArrayType((), np.dtype(float))] * numbers
    staged = simplify(stage(lambda *args: look(program, args[:count], args[count:]), types))
    return BACKENDS[backend or "numpy"].compile(staged)


def run_look(
    look: Look, program: Program, args: Sequence[Concrete], numbers: Sequence[float], backend: str | None
) -> tuple[list[Concrete], set[Hashable]]:
    """The results, and the labels of the alarms that rang."""
    with suspended(), listening() as labels, np.errstate(all="ignore"), muted():
        runner = _runner(program, look, len(numbers), backend)
        return runner([*args, *[np.asarray(x, float)[()] for x in numbers]]), labels
