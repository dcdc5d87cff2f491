"""The intermediate representation: a flat list of typed equations."""

from functrans._src.ir.check import check_program as check_program
from functrans._src.ir.declaration import (
    ALL_KINDS as ALL_KINDS,
    Declaration as Declaration,
    Degree as Degree,
    Degrees as Degrees,
    Params as Params,
    Role as Role,
    Rule as Rule,
    SharedRule as SharedRule,
)
from functrans._src.ir.printer import format_program as format_program
from functrans._src.ir.program import (
    Atom as Atom,
    Equation as Equation,
    Literal as Literal,
    Program as Program,
    Var as Var,
    all_equations as all_equations,
    last_uses as last_uses,
    map_programs as map_programs,
    programs_in as programs_in,
    walk as walk,
)
from functrans._src.ir.types import (
    BOOL as BOOL,
    INDEX as INDEX,
    ArrayType as ArrayType,
    Concrete as Concrete,
    DType as DType,
    Shape as Shape,
    Shaped as Shaped,
    broadcast_shapes as broadcast_shapes,
    is_bfloat16 as is_bfloat16,
    is_inexact as is_inexact,
    real_dtype as real_dtype,
)
