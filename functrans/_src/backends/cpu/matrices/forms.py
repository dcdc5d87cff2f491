"""Which matrix operations go to NumPy's loops, to LAPACK and to our tiles, and in what layout."""

import math

import numpy as np

from functrans._src import primitives as ops
from functrans._src.backends.cpu.matrices.products import MAX_INNER, is_tiled
from functrans._src.backends.cpu.numpy_loops import numpy_loop
from functrans._src.backends.fuser.matrices import matmul, structure_of, suits_blas
from functrans._src.core import Value
from functrans._src.ir import ArrayType, Declaration, Equation, Shape
from functrans._src.primitives.contraction import contract_p
from functrans._src.primitives.linalg.determinant import slogdet
from functrans._src.primitives.linalg.lapack import gufunc, lapack
from functrans._src.primitives.linalg.systems import cholesky, inverse, solve_p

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


def loop_for(equation: Equation) -> np.ufunc | None:
    """The generalised ufunc that native code can call for this equation."""
    primitive, inputs, outputs, _ = equation
    ufunc = np.matmul if primitive is contract_p else gufunc(FACTORISATIONS[primitive])
    if ufunc is None or inputs[0].type.dtype.char not in "fd":
        return None
    if structure_of(equation) != "general" and inputs[0].type.shape[-1] > _MAX_TRIANGLE:
        return None
    return ufunc if numpy_loop(ufunc, tuple([atom.type.dtype for atom in (*inputs, *outputs)])) else None


def shares_lu(equation: Equation) -> bool:
    """Whether a solve, inverse or determinant takes LU factors that others of its matrix can use too."""
    *stack, size, _ = equation.inputs[0].type.shape
    has_lu = equation.primitive is not cholesky and structure_of(equation) == "general"
    return has_lu and math.prod(stack) == 1 and size >= _MIN_SHARED_LU and lapack() is not None


def accepts_strides(equation: Equation, position: int, strides: Shape) -> bool:
    """Whether an operand can stay where it lies. NumPy's factorisations copy theirs anyway."""
    if equation.primitive is not contract_p:
        return True
    if is_tiled(equation.inputs[1].type):
        return position == 0 or strides[-1] == 1
    return suits_blas(equation.inputs[position].type.shape, strides)


def cut_product(left: Value, right: Value, strong: bool) -> Value:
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
        return matmul(left, right, strong)
    left = ops.transpose(ops.reshape(left, (rows, inner // piece, piece)), (1, 0, 2))
    right = ops.reshape(right, (inner // piece, piece, columns))
    return ops.reduce_sum(matmul(left, right, strong), [0], True)
