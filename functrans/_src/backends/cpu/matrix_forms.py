"""Bringing matrix operations into the form that NumPy's loops take: one stack axis, then the matrix."""

import math
from collections.abc import Sequence

import numpy as np

from functrans._src import primitives as ops
from functrans._src.backends.cpu.numpy_loops import numpy_loop
from functrans._src.backends.cpu.products import MAX_INNER, is_tiled
from functrans._src.core import Value
from functrans._src.ir import ArrayType, DType, Equation, Program
from functrans._src.primitives.contraction import layout
from functrans._src.primitives.linalg.lapack import gufunc, lapack
from functrans._src.staging import stage

_MAX_INLINE_PRODUCT = 256  # multiplications in one matrix product
MATMUL_LABELS = ((0, 1, 2), (0, 2, 3), (0, 1, 3))
# By primitive: the name of its generalised ufunc.
FACTORISATIONS = {"solve": "solve", "inverse": "inv", "cholesky": "cholesky_lo", "slogdet": "slogdet"}
# NumPy has no triangular solver. Up to this size, its general one wastes less than a call through Python costs.
_MAX_TRIANGLE = 48
_MIN_SHARED_LU = 24  # below this size, a factorisation costs less than the copies around it
# NumPy factorises in this dtype whatever it is given. In float32, cond(a) would multiply the rounding error.
WORKING: DType = np.dtype(np.float64)


def loop_for(equation: Equation) -> np.ufunc | None:
    """The generalised ufunc that native code can call for this equation."""
    primitive, inputs, outputs, params = equation
    ufunc = np.matmul if primitive.name == "contract" else gufunc(FACTORISATIONS.get(primitive.name, ""))
    if ufunc is None or inputs[0].type.dtype.char not in "fd":
        return None
    if params.get("structure", "general") != "general" and inputs[0].type.shape[-1] > _MAX_TRIANGLE:
        return None
    return ufunc if numpy_loop(ufunc, tuple([atom.type.dtype for atom in (*inputs, *outputs)])) else None


def shares_lu(equation: Equation) -> bool:
    """Whether a solve, inverse or determinant takes LU factors that others of its matrix can use too."""
    primitive, inputs, _, params = equation
    *stack, size, _ = inputs[0].type.shape
    has_lu = primitive.name != "cholesky" and params.get("structure", "general") == "general"
    return has_lu and math.prod(stack) == 1 and size >= _MIN_SHARED_LU and lapack() is not None


def is_blas(equation: Equation) -> bool:
    """Whether a contraction is better left to BLAS than fused. With a vector, memory sets the pace."""
    a, b = (atom.type for atom in equation.inputs)
    plan = layout(a.shape, b.shape, equation.params["labels"])
    rows, inner, columns = *plan.left_shape[-2:], plan.right_shape[-1]
    return (
        a.dtype.kind == "f"
        and inner > 1
        and min(rows, columns) > 1
        and rows * inner * columns > _MAX_INLINE_PRODUCT
    )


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
    structure = params.get("structure", "general")
    # Shared factors are found by their matrix's buffer, so they convert it as they copy it.
    dtype = inputs[0].type.dtype if shares_lu(equation) else WORKING

    def function(*operands: Value) -> Sequence[Value]:
        a, *rest = (
            ops.convert(ops.reshape(x, (math.prod(x.shape[:-2]), *x.shape[-2:])), dtype) for x in operands
        )
        if structure == "lower":  # reverse the unknowns and the equations
            a, rest = a[:, ::-1, ::-1], [rest[0][:, ::-1]]
        if structure == "general":
            results = primitive(a, *rest, **params)
        else:
            upper = ops.select(~np.tri(a.shape[-1], k=-1, dtype=bool), a, 0)
            results = primitive(upper, *rest, **params | {"structure": "upper"})
        results = results if primitive.multiple else [results[:, ::-1] if structure == "lower" else results]
        return [
            ops.reshape(ops.convert(y, v.type.dtype), v.type.shape)
            for y, v in zip(results, outputs, strict=True)
        ]

    return stage(function, [atom.type for atom in inputs])
