"""Functions that only call a library: NumPy's loops over stacks of matrices, or LAPACK."""

from typing import NamedTuple, TypeAlias

import numpy as np

from functrans._src.backends.cpu.function import Frame
from functrans._src.backends.cpu.numpy_loops import numpy_loop
from functrans._src.backends.cpu.products import TiledProduct
from functrans._src.ir import DType


class LoopCall(NamedTuple):
    """One call of a generalised ufunc's loop. The parameters are its operands and results."""

    ufunc: np.ufunc
    dtypes: tuple[DType, ...]
    sizes: tuple[int, ...]  # of the stack, then of the core axes
    strides: tuple[int, ...]  # in bytes: each array's along the stack, then each one's own
    work: int
    chunks: int = 1

    def write(self, frame: Frame) -> None:
        frame.call_loop(numpy_loop(self.ufunc, self.dtypes), frame.pointers, self.sizes, self.strides)


class FortranCall(NamedTuple):
    """One call of a LAPACK routine. Each argument is the next parameter (None), an integer or a letter."""

    address: int
    integer_bits: int
    arguments: tuple[int | str | None, ...]
    work: int
    chunks: int = 1

    def write(self, frame: Frame) -> None:
        parameters, passed = iter(frame.pointers), []
        for argument in self.arguments:
            cell = next(parameters) if argument is None else frame.reserve("i64")
            if argument is not None:
                value = (
                    f"i8 {ord(argument)}" if isinstance(argument, str) else f"i{self.integer_bits} {argument}"
                )
                frame.lines.append(f"store {value}, ptr {cell}")
            passed.append(f"ptr {cell}")
        passed += [
            "i64 1" for argument in self.arguments if isinstance(argument, str)
        ]  # Fortran's hidden lengths
        frame.lines.append(f"call void inttoptr (i64 {self.address} to ptr)({', '.join(passed)})")


Routine: TypeAlias = LoopCall | TiledProduct | FortranCall


def emit_routine(name: str, routine: Routine) -> tuple[str, set[str]]:
    """The function's text, and the declarations that it needs."""
    if isinstance(routine, TiledProduct):
        frame = Frame(3)
        return frame.text(name, routine.write(frame)), frame.declarations
    frame = Frame(routine.arguments.count(None) if isinstance(routine, FortranCall) else len(routine.dtypes))
    routine.write(frame)
    return frame.text(name, "0"), frame.declarations
