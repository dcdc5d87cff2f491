"""Calling a Program through a back end. Any transform of such a call is compiled too."""

import functools
import importlib.util
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from functrans._src.backends.numpy.source import numpy_function, numpy_source
from functrans._src.control import call_primitive
from functrans._src.core import derived
from functrans._src.interpreters.execute import owned
from functrans._src.ir import Program
from functrans.errors import FunctransValueError, missing_extra

BACKENDS = ("auto", "native", "numpy")

# A fork waits for any compilation: in the child, llvmlite's own lock would belong to a thread that is gone.
_COMPILING = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_COMPILING.acquire, after_in_parent=_COMPILING.release, after_in_child=_COMPILING.release
    )


@functools.cache
def _has_llvmlite() -> bool:
    return importlib.util.find_spec("llvmlite") is not None


def resolve_backend(backend: str) -> str:
    """ "native" or "numpy"."""
    if backend not in BACKENDS:
        raise FunctransValueError(
            f"backend must be one of {', '.join(map(repr, BACKENDS))}, not {backend!r}."
        )
    if backend == "native" and not _has_llvmlite():
        raise missing_extra('jit(backend="native")', "llvmlite", "native")
    return backend if backend != "auto" else "native" if _has_llvmlite() else "numpy"


@derived
def executable(program: Program, backend: str) -> Callable[[Sequence[Any]], list[Any]]:
    """The Program as a function from plain arrays to new ones. It gives no floating-point warnings."""
    if backend == "native":
        with _COMPILING:
            from functrans._src.backends.cpu import compile_program

            return compile_program(program)
    function = numpy_function(program)

    def call(args: Sequence[Any]) -> list[Any]:
        with np.errstate(all="ignore"):
            return owned(function(*args), args)

    return call


def explain(program: Program, backend: str) -> str:
    """What the back end makes of the Program."""
    if backend == "native":
        from functrans._src.backends.cpu import describe_program

        return describe_program(program)
    return f"back end: numpy\nno kernels: every operation is left to NumPy\n\n{numpy_source(program)}"


compiled_call = call_primitive(
    "compiled_call",
    impl=lambda *operands, program, backend: executable(program, backend)(operands),
    body=lambda program, backend: None,
)
