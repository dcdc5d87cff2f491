"""Keeping the digits of a long float32 sum that a back end would add one row after another."""

import numpy as np

from functrans._src import primitives as ops
from functrans._src.ir import Equation, Program, all_equations
from functrans._src.primitives.reduction import running_dtype
from functrans._src.rewrites.inline import spliced
from functrans._src.staging import stage


def _is_long(equation: Equation) -> bool:
    x = equation.inputs[0].type if equation.primitive is ops.reduce_sum else None
    return x is not None and running_dtype(x, equation.params["axes"]) == np.float64 != x.dtype


def _widened(equation: Equation) -> Program | None:
    if not _is_long(equation):
        return None
    x = equation.inputs[0].type
    return stage(
        lambda a: [ops.convert(ops.reduce_sum(ops.convert(a, np.dtype(float)), **equation.params), x.dtype)],
        [x],
    )


def widen_long_sums(program: Program) -> Program:
    return spliced(program, _widened) if any(map(_is_long, all_equations(program))) else program
