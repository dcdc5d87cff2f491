"""What a Program compiles to, as text."""

from collections import Counter
from collections.abc import Sequence

from functrans.backends.native.fusion import Call, Step, fuse
from functrans.backends.native.kernel import Kernel
from functrans.backends.native.lowering import Kind, lower
from functrans.backends.native.machine import Target
from functrans.backends.native.scheduling import schedule
from functrans.ir import Equation, Program


def _operations(equations: Sequence[Equation]) -> str:
    counts = Counter(e.primitive.name for e in {id(e): e for e in equations}.values())
    return ", ".join(name if count == 1 else f"{name} ×{count}" for name, count in counts.items())


def _loops(kernel: Kernel, target: Target) -> str:
    if not kernel.domain:
        return "scalar code"
    final, (order, vector, lanes) = next(
        pair for pair in schedule(kernel, target.vector_bytes) if pair[0].equations
    )
    loops = [f"{final.domain[axis]}{f' ({lanes} lanes)' if axis == vector else ''}" for axis in order]
    return f"over {list(kernel.domain)}, in loops of {' × '.join(loops)}"


def _describe(step: Step, target: Target) -> str:
    results = ", ".join(str(v.type) for v in step.writes[:6]) + (", ..." if len(step.writes) > 6 else "")
    if isinstance(step, Kernel):
        return f"kernel {_loops(step, target)} -> {results or 'checks'}\n       {_operations(step.equations)}"
    if step.kind is Kind.MATMUL:
        return f"BLAS {' @ '.join(str(x.type) for x in step.equations[0].inputs)} -> {results}"
    return f"NumPy {_operations(step.equations)} -> {results or 'checks'}"


def report(program: Program, target: Target) -> str:
    steps = fuse(lower(program)).steps
    calls = [step for step in steps if isinstance(step, Call)]
    left = [equation for call in calls if call.kind is Kind.NUMPY for equation in call.equations]
    return "\n".join(
        [
            f"back end: native ({target.cpu or 'baseline CPU'}, {8 * target.vector_bytes}-bit vectors)",
            f"kernels: {len(steps) - len(calls)}",
            f"BLAS products: {sum(call.kind is Kind.MATMUL for call in calls)}",
            f"left to NumPy: {_operations(left) or 'nothing'}",
            "",
            *[f"{number:3}. {_describe(step, target)}" for number, step in enumerate(steps, 1)],
        ]
    )
