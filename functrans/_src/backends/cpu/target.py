"""The CPU's answers to the fuser."""

from functrans._src import primitives as ops
from functrans._src.backends.cpu import fourier
from functrans._src.backends.cpu.llvm.instructions import has_instruction
from functrans._src.backends.cpu.matrices import forms
from functrans._src.backends.cpu.numpy_loops import numpy_loop
from functrans._src.backends.fuser.kernel import Kernel
from functrans._src.backends.fuser.matrices import as_matmul, as_stack, is_blas
from functrans._src.backends.fuser.target import Strategy, Target
from functrans._src.ir import DType, Equation, Program
from functrans._src.primitives.contraction import contract_p
from functrans._src.primitives.indexing.gathering import gather_p

_EXPENSIVE = 12
_MAX_LOOP_NODES = 300
_MAX_SCALAR_NODES = 1000


class CpuTarget(Target):
    dtype_chars = "?bBhHiIlLqQfd"
    worth_repeating = (11, 11, 2, 0)
    cache_bytes = 2**20
    small_domain = 4096
    has_instruction = staticmethod(has_instruction)
    accepts_strides = staticmethod(forms.accepts_strides)

    def has_function(self, primitive: ops.Elementwise, dtypes: tuple[DType, ...]) -> bool:
        return primitive.ufunc is not None and numpy_loop(primitive.ufunc, dtypes) is not None

    def offload(self, equation: Equation) -> Strategy | None:
        if equation.primitive in forms.FACTORISATIONS or is_blas(equation):
            return Strategy.LIBRARY if forms.loop_for(equation) else Strategy.NUMPY
        return Strategy.LIBRARY if fourier.loop_for(equation) else None

    def library_form(self, equation: Equation) -> Program | None:
        if fourier.loop_for(equation):
            return fourier.as_rows(equation)
        if equation.primitive is contract_p:
            return as_matmul(equation, forms.cut_product)
        return as_stack(equation, shares_lu=forms.shares_lu(equation)) if forms.loop_for(equation) else None

    def cost(self, equation: Equation) -> int:
        primitive, inputs, _, _ = equation
        is_call = isinstance(primitive, ops.Elementwise) and not has_instruction(
            primitive, inputs[-1].type.dtype
        )
        return _EXPENSIVE if is_call or primitive in (ops.divide, ops.sqrt, gather_p) else 1

    def can_merge(self, first: Kernel, second: Kernel) -> bool:
        size = len(first.graph.nodes) + len(second.graph.nodes)
        return size <= (_MAX_LOOP_NODES if first.domain else _MAX_SCALAR_NODES)
