"""The back end that compiles a Program to fused machine code.

lowering -> placement -> expressions -> fusion -> scheduling -> emit -> machine -> runtime
"""

from collections.abc import Callable, Sequence
from typing import Any

from functrans._src.backends.cpu.machine import host
from functrans._src.backends.cpu.report import report
from functrans._src.backends.cpu.runtime import Executable
from functrans._src.ir import Program


def compile_program(program: Program) -> Callable[[Sequence[Any]], list[Any]]:
    """The Program as a function from plain arrays to new ones, in machine code for this processor."""
    return Executable(program, host())


def describe_program(program: Program) -> str:
    return report(program, host())
