"""The back end that compiles a Program to fused machine code.

lowering -> placement -> expressions -> fusion -> scheduling -> emit -> machine -> runtime
"""

from collections.abc import Callable, Sequence
from typing import Any

from functrans.backends.native.machine import host
from functrans.backends.native.report import report
from functrans.backends.native.runtime import Executable
from functrans.ir import Program


def compile_program(program: Program) -> Callable[[Sequence[Any]], list[Any]]:
    """The Program as a function from plain arrays to new ones, in machine code for this processor."""
    return Executable(program, host())


def describe_program(program: Program) -> str:
    return report(program, host())
