"""The same Program in a wider dtype, where what overflowed or underflowed may be in range."""

from collections.abc import Sequence

import numpy as np

from functrans._src import primitives as ops
from functrans._src.control import scan_p, switch_p, while_p
from functrans._src.core import ProgramPrimitive, Value, bind_all, derived, guard
from functrans._src.ir import ArrayType, DType, Equation, Program, is_inexact, map_programs, walk
from functrans._src.primitives.aggregates import shares
from functrans._src.primitives.joining import concatenate_p, stack_p
from functrans._src.primitives.reduction import Reduction
from functrans._src.staging import stage
from functrans.errors import FunctransTypeError

DOUBLE: DType = np.dtype(np.float64)
# On x86 it reaches 1e4932. Elsewhere it may be float64 again.
LONG: DType = np.dtype(np.longdouble)
_GENERIC = (concatenate_p, stack_p, shares)


def wider(dtype: DType, least: DType) -> DType:
    return np.promote_types(dtype, least) if is_inexact(dtype) else dtype


def _takes(equation: Equation, operands: Sequence[Value], least: DType) -> bool:
    """LAPACK, SciPy and the user's own functions have no long double."""
    primitive = equation.primitive
    if least == DOUBLE or isinstance(primitive, ProgramPrimitive):
        return not isinstance(primitive, ProgramPrimitive)
    if isinstance(primitive, ops.Elementwise):
        try:
            return bool(
                primitive.result_types([ArrayType(x.shape, x.dtype) for x in operands], equation.params)
            )
        except FunctransTypeError:
            return False
    return bool(primitive.role) or isinstance(primitive, Reduction) or primitive in _GENERIC


@derived
def widened(program: Program, least: DType) -> Program:
    def widen(x: Value) -> Value:
        return ops.convert(x, wider(x.dtype, least))

    def step(equation: Equation, operands: list[Value]) -> Sequence[Value]:
        primitive, inputs, _, params = equation
        if primitive is guard:
            return []
        if primitive is ops.convert_p:
            return [ops.convert(operands[0], wider(params["dtype"], least))]
        if primitive in (scan_p, while_p, switch_p):
            params = map_programs(params, lambda body: widened(body, least))
        elif not _takes(equation, operands, least):
            operands = [ops.convert(x, atom.type.dtype) for x, atom in zip(operands, inputs, strict=True)]
        return list(map(widen, bind_all(primitive, operands, params)))

    types = [t._replace(dtype=wider(t.dtype, least)) for t in program.input_types]
    return stage(lambda *args: walk(program, args, lambda literal: widen(literal.value), step), types)
