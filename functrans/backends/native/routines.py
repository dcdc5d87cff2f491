"""Functions that only call a library: NumPy's loops over stacks of matrices, or LAPACK."""

from typing import NamedTuple, TypeAlias

import numpy as np

from functrans.backends.native.function import CHUNK, I64, Frame, Partials
from functrans.backends.native.instructions import Register, constant
from functrans.backends.native.numpy_loops import numpy_loop
from functrans.ir import DType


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


class BandedProduct(NamedTuple):
    """A stack of matrix products, in bands of `rows` rows that threads share."""

    whole: LoopCall
    rows: int
    chunks: int

    @property
    def work(self) -> int:
        return self.whole.work

    def write(self, frame: Frame) -> None:
        ufunc, dtypes, (stack, rows, *rest), strides, *_ = self.whole
        bands = -(-rows // self.rows)

        def compute(op: str, a: Register, b: Register | int) -> Register:
            return frame.apply(op, a, constant(b, I64) if isinstance(b, int) else b)

        def bound(chunk: Register) -> Register:
            return frame.value(f"udiv {compute('multiply', chunk, stack * bands)}, {self.chunks}", I64)

        def band(number: Register) -> Partials:
            member = frame.value(f"udiv {number}, {bands}", I64)
            row = compute("multiply", frame.value(f"urem {number}, {bands}", I64), self.rows)
            pointers = []
            for pointer, by_member, by_row in zip(
                frame.pointers, strides, (strides[3], 0, strides[7]), strict=False
            ):
                offset = compute(
                    "add", compute("multiply", member, by_member), compute("multiply", row, by_row)
                )
                pointers.append(frame.assign(f"getelementptr i8, ptr {pointer}, {offset}"))
            height = compute("minimum", compute("subtract", constant(rows, I64), row), self.rows)
            frame.call_loop(numpy_loop(ufunc, dtypes), pointers, [1, height.name, *rest], strides)
            return {}

        frame.loop(bound(CHUNK), bound(compute("add", CHUNK, 1)), 1, band)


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


Routine: TypeAlias = LoopCall | BandedProduct | FortranCall


def emit_routine(name: str, routine: Routine) -> tuple[str, set[str]]:
    """The function's text, and the declarations that it needs."""
    call = routine.whole if isinstance(routine, BandedProduct) else routine
    frame = Frame(call.arguments.count(None) if isinstance(call, FortranCall) else len(call.dtypes))
    routine.write(frame)
    return frame.text(name, "0"), frame.declarations
