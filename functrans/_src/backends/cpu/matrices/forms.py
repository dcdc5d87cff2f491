"""Bringing matrix operations into the form that NumPy's loops take: one stack axis, then the matrix."""

import math
from collections.abc import Sequence

import numpy as np

from functrans._src import primitives as ops
from functrans._src.backends.cpu.matrices.products import MAX_INNER, is_tiled
from functrans._src.backends.cpu.numpy_loops import numpy_loop
from functrans._src.core import Value, bind_all
from functrans._src.ir import ArrayType, Declaration, DType, Equation, Program, Shape
from functrans._src.primitives.contraction import contract_p, layout
from functrans._src.primitives.linalg.determinant import slogdet
from functrans._src.primitives.linalg.lapack import gufunc, lapack
from functrans._src.primitives.linalg.systems import cholesky, inverse, solve_p
from functrans._src.staging import stage

_MAX_INLINE_PRODUCT = 256  # multiplications in one matrix product
MATMUL_LABELS = ((0, 1, 2), (0, 2, 3), (0, 1, 3))
# Each with NumPy's name for its generalised ufunc.
FACTORISATIONS: dict[Declaration, str] = {
    solve_p: "solve",
    inverse: "inv",
    cholesky: "cholesky_lo",
    slogdet: "slogdet",
}
# NumPy has no triangular solver. Up to this size, its general one wastes less than a call through Python costs.
_MAX_TRIANGLE = 48
_MIN_SHARED_LU = 24  # below this size, a factorisation costs less than the copies around it
# NumPy factorises in this dtype whatever it is given. In float32, cond(a) would multiply the rounding error.
WORKING: DType = np.dtype(np.float64)


def _structure(equation: Equation) -> str:
    return str(equation.params["structure"]) if equation.primitive is solve_p else "general"


def loop_for(equation: Equation) -> np.ufunc | None:
    """The generalised ufunc that native code can call for this equation."""
    primitive, inputs, outputs, _ = equation
    ufunc = np.matmul if primitive is contract_p else gufunc(FACTORISATIONS[primitive])
    if ufunc is None or inputs[0].type.dtype.char not in "fd":
        return None
    if _structure(equation) != "general" and inputs[0].type.shape[-1] > _MAX_TRIANGLE:
        return None
    return ufunc if numpy_loop(ufunc, tuple([atom.type.dtype for atom in (*inputs, *outputs)])) else None


def shares_lu(equation: Equation) -> bool:
    """Whether a solve, inverse or determinant takes LU factors that others of its matrix can use too."""
    *stack, size, _ = equation.inputs[0].type.shape
    has_lu = equation.primitive is not cholesky and _structure(equation) == "general"
    return has_lu and math.prod(stack) == 1 and size >= _MIN_SHARED_LU and lapack() is not None


def is_blas(equation: Equation) -> bool:
    """Whether it is a contraction that is better left to BLAS than fused. With a vector, memory sets the pace."""
    if equation.primitive is not contract_p:
        return False
    a, b = (atom.type for atom in equation.inputs)
    plan = layout(a.shape, b.shape, equation.params["labels"])
    rows, inner, columns = *plan.left_shape[-2:], plan.right_shape[-1]
    is_large = inner > 1 and min(rows, columns) > 1 and rows * inner * columns > _MAX_INLINE_PRODUCT
    return a.dtype.kind == "f" and is_large


def accepts_strides(equation: Equation, position: int, strides: Shape) -> bool:
    """Whether an operand can stay where it lies. NumPy's factorisations copy theirs anyway."""
    if equation.primitive is not contract_p:
        return True
    if is_tiled(equation.inputs[1].type):
        return position == 0 or strides[-1] == 1
    (rows, columns), (row_stride, column_stride) = equation.inputs[position].type.shape[-2:], strides[-2:]
    if 1 in (rows, columns):
        return (column_stride if rows == 1 else row_stride) > 0
    return (column_stride == 1 and row_stride >= columns) or (row_stride == 1 and column_stride >= rows)


def _product(left: Value, right: Value, strong: bool) -> Value:
    """A sum that is too long for a tiled product is cut into pieces, if their results are small beside the operands."""
    (stack, rows, inner), columns = left.shape, right.shape[2]
    piece = next((size for size in range(128, 63, -1) if inner % size == 0), 0)
    is_cut = (
        stack == 1
        and inner > MAX_INNER
        and 2 * rows * columns <= piece * (rows + columns)
        and is_tiled(ArrayType((1, piece, columns), right.dtype))
    )
    if not is_cut:
        return ops.contract(left, right, *MATMUL_LABELS, strong=strong)
    left = ops.transpose(ops.reshape(left, (rows, inner // piece, piece)), (1, 0, 2))
    right = ops.reshape(right, (inner // piece, piece, columns))
    return ops.reduce_sum(ops.contract(left, right, *MATMUL_LABELS, strong=strong), [0], True)


def as_matmul(equation: Equation) -> Program:
    a, b = (atom.type for atom in equation.inputs)
    plan = layout(a.shape, b.shape, equation.params["labels"])

    def function(*operands: Value) -> list[Value]:
        left, right = operands[::-1] if plan.swapped else operands
        stack = math.prod(plan.left_shape[:-2])
        left = ops.reshape(ops.transpose(left, plan.left_order), (stack, *plan.left_shape[-2:]))
        right = ops.reshape(ops.transpose(right, plan.right_order), (stack, *plan.right_shape[-2:]))
        product = _product(left, right, equation.params["strong"])
        return [ops.transpose(ops.reshape(product, plan.product_shape), plan.result_order)]

    return stage(function, [a, b])


def as_stack(equation: Equation) -> Program:
    """A factorisation or solve on one stack axis. A triangular matrix becomes an upper one, which is never pivoted."""
    primitive, inputs, outputs, params = equation
    structure = _structure(equation)
    # Shared factors are found by their matrix's buffer, so they convert it as they copy it.
    dtype = inputs[0].type.dtype if shares_lu(equation) else WORKING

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
