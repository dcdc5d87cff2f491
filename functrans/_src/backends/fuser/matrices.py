"""Bringing matrix operations into the form that libraries take: one stack axis, then the matrix."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import Value, bind_all
from functrans._src.ir import DType, Equation, Program, Shape
from functrans._src.primitives.contraction import contract_p, layout
from functrans._src.primitives.linalg.systems import solve_p
from functrans._src.staging import stage

_MAX_INLINE_PRODUCT = 256  # multiplications in one matrix product
_MATMUL_LABELS = ((0, 1, 2), (0, 2, 3), (0, 1, 3))
# NumPy factorises in this dtype whatever it is given. In float32, cond(a) would multiply the rounding error.
WORKING: DType = np.dtype(np.float64)


def structure_of(equation: Equation) -> str:
    return str(equation.params["structure"]) if equation.primitive is solve_p else "general"


def is_blas(equation: Equation) -> bool:
    """Whether it is a contraction that is better left to BLAS than fused. With a vector, memory sets the pace."""
    if equation.primitive is not contract_p:
        return False
    a, b = (atom.type for atom in equation.inputs)
    plan = layout(a.shape, b.shape, equation.params["labels"])
    rows, inner, columns = *plan.left_shape[-2:], plan.right_shape[-1]
    is_large = inner > 1 and min(rows, columns) > 1 and rows * inner * columns > _MAX_INLINE_PRODUCT
    return a.dtype.kind == "f" and is_large


def suits_blas(shape: Shape, strides: Shape) -> bool:
    (rows, columns), (row_stride, column_stride) = shape[-2:], strides[-2:]
    if 1 in (rows, columns):
        return (column_stride if rows == 1 else row_stride) > 0
    return (column_stride == 1 and row_stride >= columns) or (row_stride == 1 and column_stride >= rows)


def matmul(left: Value, right: Value, strong: bool) -> Value:
    return ops.contract(left, right, *_MATMUL_LABELS, strong=strong)


def as_matmul(equation: Equation, multiply: Callable[[Value, Value, bool], Value] = matmul) -> Program | None:
    """A contraction as a stack of products, unless it is one."""
    if equation.params["labels"] == _MATMUL_LABELS:
        return None
    a, b = (atom.type for atom in equation.inputs)
    plan = layout(a.shape, b.shape, equation.params["labels"])

    def function(*operands: Value) -> list[Value]:
        left, right = operands[::-1] if plan.swapped else operands
        stack = math.prod(plan.left_shape[:-2])
        left = ops.reshape(ops.transpose(left, plan.left_order), (stack, *plan.left_shape[-2:]))
        right = ops.reshape(ops.transpose(right, plan.right_order), (stack, *plan.right_shape[-2:]))
        product = multiply(left, right, equation.params["strong"])
        return [ops.transpose(ops.reshape(product, plan.product_shape), plan.result_order)]

    return stage(function, [a, b])


def as_stack(equation: Equation, *, shares_lu: bool) -> Program:
    """A factorisation or solve on one stack axis. A triangular matrix becomes an upper one, which is never pivoted."""
    primitive, inputs, outputs, params = equation
    structure = structure_of(equation)
    # Shared factors are found by their matrix's buffer, so they convert it as they copy it.
    dtype = inputs[0].type.dtype if shares_lu else WORKING

    def function(*operands: Value) -> Sequence[Value]:
        a, *rest = (
            ops.convert(ops.reshape(x, (math.prod(x.shape[:-2]), *x.shape[-2:])), dtype) for x in operands
        )
        if structure == "lower":  # reverse the unknowns and the equations
            a, rest = a[:, ::-1, ::-1], [rest[0][:, ::-1]]
        if structure != "general":
            a = ops.select(~np.tri(a.shape[-1], k=-1, dtype=bool), a, 0)
        own = params if structure == "general" else params | {"structure": "upper"}
        results = [y[:, ::-1] if structure == "lower" else y for y in bind_all(primitive, [a, *rest], own)]
        return [
            ops.reshape(ops.convert(y, v.type.dtype), v.type.shape)
            for y, v in zip(results, outputs, strict=True)
        ]

    return stage(function, [atom.type for atom in inputs])
