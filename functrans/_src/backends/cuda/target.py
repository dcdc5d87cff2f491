"""A GPU's answers to the fuser."""

import math

from functrans._src import primitives as ops
from functrans._src.backends.cuda import functions
from functrans._src.backends.cuda.operations import has_instruction
from functrans._src.backends.cuda.rewrites import rewritten
from functrans._src.backends.fuser.kernel import Kernel
from functrans._src.backends.fuser.matrices import as_matmul, as_stack, is_blas, structure_of, suits_blas
from functrans._src.backends.fuser.target import Strategy, Target
from functrans._src.ir import DType, Equation, Program, Shape
from functrans._src.primitives.contraction import contract_p, layout
from functrans._src.primitives.indexing.gathering import gather_p
from functrans._src.primitives.linalg.determinant import slogdet
from functrans._src.primitives.linalg.systems import cholesky, inverse, solve_p

FACTORISATIONS = (solve_p, inverse, cholesky, slogdet)
# Up to this many multiplications, a fused sum ends sooner than cuBLAS and the repair of its strong zeros.
_MAX_FUSED_PRODUCT = 2**19
_MAX_INT = 2**31 - 1  # cuBLAS takes its sizes as ints
_EXPENSIVE = 12
_CHEAP = (
    ops.add,
    ops.subtract,
    ops.multiply,
    ops.strong_multiply,
    ops.negative,
    ops.select,
    ops.convert_p,
    ops.absolute,
)
_MAX_LOOP_NODES, _MAX_SCALAR_NODES = 300, 1000


def has_routine(equation: Equation) -> bool:
    """Whether cuBLAS or cuSOLVER computes it: a large product, or a factorisation of one matrix."""
    primitive, inputs, _, params = equation
    if primitive not in (contract_p, *FACTORISATIONS) or inputs[0].type.dtype.char not in "fd":
        return False
    if primitive is not contract_p:
        return math.prod(inputs[0].type.shape[:-2]) == 1
    plan = layout(inputs[0].type.shape, inputs[1].type.shape, params["labels"])
    sizes = math.prod(plan.left_shape[:-2]), *plan.left_shape[-2:], plan.right_shape[-1]
    return is_blas(equation) and math.prod(sizes) > _MAX_FUSED_PRODUCT and max(sizes) <= _MAX_INT


class CudaTarget(Target):
    dtype_chars = "?bBhHiIlLqQeEfd"
    worth_repeating = (11, 11, 2, 0)
    cache_bytes = 2**20
    small_domain = 4096
    has_instruction = staticmethod(has_instruction)
    rewritten = staticmethod(rewritten)

    def has_function(self, primitive: ops.Elementwise, dtypes: tuple[DType, ...]) -> bool:
        return False

    def offload(self, equation: Equation) -> Strategy | None:
        return Strategy.LIBRARY if has_routine(equation) or functions.has_function(equation) else None

    def library_form(self, equation: Equation) -> Program | None:
        if equation.primitive not in FACTORISATIONS:
            return as_matmul(equation) if equation.primitive is contract_p else None
        has_lu = equation.primitive is not cholesky and structure_of(equation) == "general"
        return as_stack(equation, shares_lu=has_lu and has_routine(equation))

    def accepts_strides(self, equation: Equation, position: int, strides: Shape) -> bool:
        shape = equation.inputs[position].type.shape
        if equation.primitive is contract_p:
            return suits_blas(shape, strides) and strides[0] >= 0 and max(strides[1:]) <= _MAX_INT
        return structure_of(equation) == "general" or position > 0 or strides[1:] == (shape[-1], 1)

    def cost(self, equation: Equation) -> int:
        primitive, _, outputs, _ = equation
        is_function = isinstance(primitive, ops.Elementwise) and outputs[0].type.dtype.kind == "f"
        return _EXPENSIVE if primitive is gather_p or (is_function and primitive not in _CHEAP) else 1

    def can_merge(self, first: Kernel, second: Kernel) -> bool:
        size = len(first.graph.nodes) + len(second.graph.nodes)
        return size <= (_MAX_LOOP_NODES if first.domain else _MAX_SCALAR_NODES)
