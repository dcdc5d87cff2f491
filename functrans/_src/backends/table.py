"""What a back end offers, and the table of them."""

import functools
import importlib.util
import os
import threading
from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

import numpy as np

from functrans._src.backends.numpy.results import owned
from functrans._src.backends.numpy.source import numpy_function, numpy_source
from functrans._src.core.alarms import ALARMS
from functrans._src.ir import Concrete, Program
from functrans._src.passes.alarms import alarms_as_outputs
from functrans.errors import FunctransValueError, missing_extra

Runner: TypeAlias = Callable[[Sequence[Concrete]], list[Concrete]]

# A fork waits for any compilation: in the child, llvmlite's own lock would belong to a thread that is gone.
_COMPILING = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_COMPILING.acquire, after_in_parent=_COMPILING.release, after_in_child=_COMPILING.release
    )


class Backend(Protocol):
    name: str  # what users pass as `backend=`, and the extra that installs `package`
    package: str

    def available(self) -> bool:
        """Whether it can run here. Asking loads nothing."""
        return _is_installed(self.package)

    def compile(self, program: Program) -> Runner:
        """The Program as a function from plain arrays to new ones. It gives no floating-point warnings."""

    def explain(self, program: Program) -> str:
        """What it makes of the Program."""


@functools.cache
def _is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


class NativeBackend(Backend):
    name, package = "native", "llvmlite"

    def compile(self, program: Program) -> Runner:
        with _COMPILING:
            from functrans._src.backends.cpu import runtime

            flagged, labels = alarms_as_outputs(program)
            run = runtime.Executable(flagged)

        def ringing(args: Sequence[Concrete]) -> list[Concrete]:
            results = run(args)
            for label in reversed(labels):
                if results.pop():
                    ALARMS.ring(label)
            return results

        return ringing if labels else run

    def explain(self, program: Program) -> str:
        from functrans._src.backends.cpu import report

        return report.report(alarms_as_outputs(program)[0])


class NumpyBackend(Backend):
    name = package = "numpy"

    def compile(self, program: Program) -> Runner:
        function = numpy_function(program)

        def call(args: Sequence[Concrete]) -> list[Concrete]:
            with np.errstate(all="ignore"):
                return owned(function(*args), args)

        return call

    def explain(self, program: Program) -> str:
        return f"back end: numpy\nno kernels: every operation is left to NumPy\n\n{numpy_source(program)}"


# "auto" takes the first that is available.
BACKENDS: dict[str, Backend] = {backend.name: backend for backend in (NativeBackend(), NumpyBackend())}


def choose_backend(name: str) -> Backend:
    """The back end that a user's `backend=` stands for."""
    if name not in (names := ("auto", *BACKENDS)):
        raise FunctransValueError(f"backend must be one of {', '.join(map(repr, names))}, not {name!r}.")
    backend = BACKENDS.get(name) or next(backend for backend in BACKENDS.values() if backend.available())
    if not backend.available():
        raise missing_extra(f'jit(backend="{name}")', backend.package, name)
    return backend
