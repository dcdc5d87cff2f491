"""What a Program compiles to, as text. It needs no device."""

import math
from collections.abc import Hashable, Sequence

from functrans._src.backends.cuda.emit import emit
from functrans._src.backends.cuda.scheduling import schedule
from functrans._src.backends.cuda.target import FACTORISATIONS, CudaTarget, has_routine
from functrans._src.backends.fuser.fusion import fuse
from functrans._src.backends.fuser.kernel import Kernel
from functrans._src.backends.fuser.matrices import structure_of
from functrans._src.backends.fuser.report import all_steps, calls, left_to_numpy, operations, outline
from functrans._src.backends.fuser.target import Strategy
from functrans._src.ir import Equation, Program
from functrans._src.primitives.contraction import contract_p


def _launches(kernel: Kernel) -> str:
    sources = [emit(*pair)[0] for pair in schedule(kernel)]
    return f"in {', then '.join(f'{math.prod(s.blocks)} × {s.threads}' for s in sources)} threads"


def _library(equation: Equation) -> str:
    if not has_routine(equation):
        return "CuPy"
    return "cuBLAS" if equation.primitive is contract_p or structure_of(equation) != "general" else "cuSOLVER"


def report(program: Program, alarms: Sequence[Hashable]) -> str:
    plan = fuse(program, CudaTarget())
    kernels = [step for step in all_steps(plan) if isinstance(step, Kernel)]
    offloaded = [call.equations[0] for call in calls(plan, Strategy.LIBRARY)]
    waits = [operations(call.equations[0] for call in calls(plan, Strategy.CONTROL) if call.trips is None)]
    if any(kernel.checks for kernel in kernels) or any(e.primitive in FACTORISATIONS for e in offloaded):
        waits.append("checks")
    waits += ["singular points"] if alarms else []
    return "\n".join(
        [
            "back end: cuda",
            f"kernels: {len(kernels)}",
            f"matrix products and factorisations: {sum(map(has_routine, offloaded))}",
            f"left to CuPy: {operations(e for e in offloaded if not has_routine(e)) or 'nothing'}",
            f"left to NumPy, on the host: {left_to_numpy(plan) or 'nothing'}",
            f"the host waits for: {', '.join(filter(None, waits)) or 'nothing'}",
            "",
            outline(plan, _launches, _library),
        ]
    )
