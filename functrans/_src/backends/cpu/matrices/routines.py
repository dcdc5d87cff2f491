"""Functions that only call a library: NumPy's loops over stacks of matrices, or LAPACK."""

from typing import NamedTuple

import numpy as np

from functrans._src.backends.cpu.llvm.function import CHUNK, Frame
from functrans._src.backends.cpu.numpy_loops import numpy_loop
from functrans._src.ir import DType


class LoopCall(NamedTuple):
    """One call of a generalised ufunc's loop. The parameters are its operands and results."""

    ufunc: np.ufunc
    dtypes: tuple[DType, ...]
    sizes: tuple[int, ...]  # of one chunk's part of the stack, then of the core axes
    strides: tuple[int, ...]  # in bytes: each array's along the stack, then each one's own
    work: int
    chunks: int = 1

    def emit(self) -> Frame:
        frame = Frame(len(self.dtypes))
        pointers = [
            frame.assign(
                f"getelementptr i8, ptr {pointer}, i64 {frame.assign(f'mul {CHUNK}, {self.sizes[0] * stride}')}"
            )
            for pointer, stride in zip(frame.pointers, self.strides, strict=False)
        ]
        frame.call_loop(numpy_loop(self.ufunc, self.dtypes), pointers, self.sizes, self.strides)
        return frame


class FortranCall(NamedTuple):
    """One call of a LAPACK routine. Each argument is the next parameter (None), an integer or a letter."""

    address: int
    integer_bits: int
    arguments: tuple[int | str | None, ...]
    work: int
    chunks: int = 1

    def emit(self) -> Frame:
        frame = Frame(self.arguments.count(None))
        parameters, passed = iter(frame.pointers), []
        for argument in self.arguments:
            cell = next(parameters) if argument is None else frame.reserve("i64")
            if argument is not None:
                value = (
                    f"i8 {ord(argument)}" if isinstance(argument, str) else f"i{self.integer_bits} {argument}"
                )
                frame.lines.append(f"store {value}, ptr {cell}")
            passed.append(f"ptr {cell}")
        # Fortran's hidden lengths
        passed += ["i64 1" for argument in self.arguments if isinstance(argument, str)]
        frame.lines.append(f"call void inttoptr (i64 {self.address} to ptr)({', '.join(passed)})")
        return frame
