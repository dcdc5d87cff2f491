"""The intermediate representation: a flat list of typed equations."""

from functrans._src.ir.check import check_program
from functrans._src.ir.printer import format_program
from functrans._src.ir.program import Atom, Equation, Literal, Program, Var, last_uses, programs_in
from functrans._src.ir.types import (
    BOOL,
    INDEX,
    ArrayType,
    DType,
    Shape,
    broadcast_shapes,
    is_inexact,
    real_dtype,
)

__all__ = [
    "BOOL",
    "INDEX",
    "ArrayType",
    "Atom",
    "DType",
    "Equation",
    "Literal",
    "Program",
    "Shape",
    "Var",
    "broadcast_shapes",
    "check_program",
    "format_program",
    "is_inexact",
    "last_uses",
    "programs_in",
    "real_dtype",
]
