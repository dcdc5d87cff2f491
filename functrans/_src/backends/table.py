"""What a back end offers, and the table of them."""

import functools
import importlib.util
import os
import re
import threading
from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

import numpy as np

from functrans._src.backends.numpy.results import owned
from functrans._src.backends.numpy.source import numpy_function, numpy_source
from functrans._src.core.alarms import ALARMS
from functrans._src.core.callbacks import Attempts, has_callbacks
from functrans._src.ir import Concrete, Program
from functrans._src.passes.alarms import alarms_as_outputs
from functrans._src.passes.sums import widen_long_sums
from functrans.errors import FunctransError, FunctransImportError, FunctransValueError, missing_extra

Runner: TypeAlias = Callable[[Sequence[Concrete]], list[Concrete]]

_OLDEST_LLVMLITE = (0, 45)

# A fork waits for any compilation: in the child, llvmlite's own lock would belong to a thread that is gone.
_COMPILING = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_COMPILING.acquire, after_in_parent=_COMPILING.release, after_in_child=_COMPILING.release
    )


class Backend(Protocol):
    name: str  # what users pass as `backend=`

    def obstacle(self) -> FunctransError | None:
        """Why it cannot run here, if it cannot."""
        return None

    def compile(self, program: Program) -> Runner:
        """The Program as a function from plain arrays to new ones. It gives no floating-point warnings."""

    def explain(self, program: Program) -> str:
        """What it makes of the Program."""


@functools.cache
def _llvm_problem() -> str:
    with _COMPILING:
        version = importlib.import_module("llvmlite").__version__
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_LLVMLITE:
            return f"needs llvmlite 0.{_OLDEST_LLVMLITE[1]} or later, but finds {version}.\nUpgrade it, or"
        try:
            importlib.import_module("llvmlite.binding").check_jit_execution()
        except OSError as error:
            return f"cannot run machine code here: {error}\nLift that restriction, or"
    return ""


def _with_alarms(program: Program, compile: Callable[[Program], Runner]) -> Runner:
    """Machine code gives its alarms as flags, which are rung here."""
    flagged, labels = alarms_as_outputs(program)
    compiled = compile(flagged)

    def attempting(args: Sequence[Concrete]) -> list[Concrete]:
        with Attempts():  # after a failed check, NumPy makes the call again
            return compiled(args)

    run = attempting if has_callbacks(program) else compiled

    def ringing(args: Sequence[Concrete]) -> list[Concrete]:
        results = run(args)
        for label in reversed(labels):
            if results.pop():
                ALARMS.ring(label)
        return results

    return ringing if labels else run


class NativeBackend(Backend):
    name = "native"

    def obstacle(self) -> FunctransError | None:
        if importlib.util.find_spec("llvmlite") is None:
            return missing_extra('jit(backend="native")', "llvmlite", "native")
        problem = _llvm_problem()
        return (
            FunctransImportError(f'jit(backend="native") {problem} use backend="numpy".') if problem else None
        )

    def compile(self, program: Program) -> Runner:
        with _COMPILING:
            from functrans._src.backends.cpu import runtime

            return _with_alarms(
                widen_long_sums(program), lambda flagged: runtime.Executable(flagged).function()
            )

    def explain(self, program: Program) -> str:
        from functrans._src.backends.cpu import report

        return report.report(alarms_as_outputs(widen_long_sums(program))[0])


class CudaBackend(Backend):
    """It takes NumPy's arrays or CuPy's, and gives CuPy's if it got any."""

    name = "cuda"

    def obstacle(self) -> FunctransError | None:
        """The device is not asked before the first call, so that a process may still fork."""
        try:
            importlib.import_module("cupy")
        except ImportError as error:
            missing = missing_extra('backend="cuda"', '"cupy-cuda13x[ctk]"', "cuda")
            missing.__cause__ = error
            return missing
        return None

    def compile(self, program: Program) -> Runner:
        from functrans._src.backends.cuda.runtime import Executable

        return _with_alarms(program, Executable)

    def explain(self, program: Program) -> str:
        from functrans._src.backends.cuda.report import report

        return report(*alarms_as_outputs(program))


class NumpyBackend(Backend):
    name = "numpy"

    def compile(self, program: Program) -> Runner:
        function = numpy_function(program)

        def call(args: Sequence[Concrete]) -> list[Concrete]:
            with np.errstate(all="ignore"):
                return owned(function(*args), args)

        return call

    def explain(self, program: Program) -> str:
        return f"back end: numpy\nno kernels: every operation is left to NumPy\n\n{numpy_source(program)}"


# "auto" takes the first that is available.
BACKENDS: dict[str, Backend] = {
    backend.name: backend for backend in (NativeBackend(), NumpyBackend(), CudaBackend())
}


def choose_backend(name: str) -> Backend:
    """The back end that a user's `backend=` stands for."""
    if name not in (names := ("auto", *BACKENDS)):
        raise FunctransValueError(f"backend must be one of {', '.join(map(repr, names))}, not {name!r}.")
    backend = BACKENDS.get(name) or next(backend for backend in BACKENDS.values() if not backend.obstacle())
    if error := backend.obstacle():
        raise error
    return backend
