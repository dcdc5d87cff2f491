"""What a Program compiles to, as text."""

from functrans._src.backends.cpu.llvm import machine
from functrans._src.backends.cpu.matrices.forms import FACTORISATIONS
from functrans._src.backends.cpu.matrices.products import is_tiled
from functrans._src.backends.cpu.scheduling import schedule
from functrans._src.backends.cpu.target import CpuTarget
from functrans._src.backends.fuser.fusion import fuse
from functrans._src.backends.fuser.kernel import Kernel
from functrans._src.backends.fuser.report import all_steps, calls, left_to_numpy, outline
from functrans._src.backends.fuser.target import Strategy
from functrans._src.ir import Equation, Program
from functrans._src.primitives.contraction import contract_p


def _loops(kernel: Kernel) -> str:
    final, (order, vector, lanes, chunks, *_) = next(
        pair for pair in schedule(kernel, machine.host().vector_bytes) if pair[0].equations
    )
    loops = [f"{final.domain[axis]}{f' ({lanes} lanes)' if axis == vector else ''}" for axis in order]
    return f"in loops of {' × '.join(loops)}{f', in {chunks} chunks' if chunks > 1 else ''}"


def _library(equation: Equation) -> str:
    if equation.primitive is contract_p:
        return "tiled product" if is_tiled(equation.inputs[1].type) else "BLAS"
    return "LAPACK" if equation.primitive in FACTORISATIONS else "FFT"


def report(program: Program) -> str:
    processor, plan = machine.host(), fuse(program, CpuTarget())
    libraries = [_library(call.equations[0]) for call in calls(plan, Strategy.LIBRARY)]
    return "\n".join(
        [
            f"back end: native ({processor.cpu or 'baseline CPU'}, {8 * processor.vector_bytes}-bit vectors)",
            f"kernels: {sum(isinstance(step, Kernel) for step in all_steps(plan))}",
            f"matrix products and factorisations: {len(libraries) - libraries.count('FFT')}",
            f"left to NumPy: {left_to_numpy(plan) or 'nothing'}",
            "",
            outline(plan, _loops, _library),
        ]
    )
