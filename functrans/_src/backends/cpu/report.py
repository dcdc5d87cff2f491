"""What a Program compiles to, as text."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from functrans._src.backends.cpu.llvm import machine
from functrans._src.backends.cpu.matrices.forms import FACTORISATIONS
from functrans._src.backends.cpu.matrices.products import is_tiled
from functrans._src.backends.cpu.scheduling import schedule
from functrans._src.backends.cpu.target import CpuTarget
from functrans._src.backends.fuser.fusion import ExternalCall, FusionPlan, Step, fuse
from functrans._src.backends.fuser.kernel import Kernel
from functrans._src.backends.fuser.target import Strategy
from functrans._src.control import while_p
from functrans._src.ir import Equation, Program
from functrans._src.primitives.contraction import contract_p


def _operations(equations: Sequence[Equation]) -> str:
    counts = Counter(e.primitive.name for e in {id(e): e for e in equations}.values())
    return ", ".join(name if count == 1 else f"{name} ×{count}" for name, count in counts.items())


def _loops(kernel: Kernel) -> str:
    if not kernel.domain:
        return "scalar code"
    final, (order, vector, lanes, chunks, *_) = next(
        pair for pair in schedule(kernel, machine.host().vector_bytes) if pair[0].equations
    )
    loops = [f"{final.domain[axis]}{f' ({lanes} lanes)' if axis == vector else ''}" for axis in order]
    return f"over {list(kernel.domain)}, in loops of {' × '.join(loops)}{f', in {chunks} chunks' if chunks > 1 else ''}"


def _describe(step: Step) -> str:
    results = ", ".join(str(v.type) for v in step.writes[:6]) + (", ..." if len(step.writes) > 6 else "")
    if isinstance(step, Kernel):
        return f"kernel {_loops(step)} -> {results or 'checks'}\n  {_operations(step.equations)}"
    if step.strategy is Strategy.LIBRARY:
        primitive, inputs, _, _ = step.equations[0]
        if primitive is contract_p:
            way = "tiled product" if is_tiled(inputs[1].type) else "BLAS"
            return f"{way} {inputs[0].type} @ {inputs[1].type} -> {results}"
        return f"{'LAPACK' if primitive in FACTORISATIONS else 'FFT'} {primitive.name} {inputs[0].type} -> {results}"
    return f"NumPy {_operations(step.equations)} -> {results or 'checks'}"


def _is_for_matrices(call: ExternalCall) -> bool:
    return call.strategy is Strategy.LIBRARY and call.equations[0].primitive in (contract_p, *FACTORISATIONS)


def _outline(plan: FusionPlan, indent: str = "") -> Iterator[tuple[str, Step | str]]:
    """Each step or heading, with its indentation."""
    for step in plan.steps:
        if isinstance(step, ExternalCall) and step.strategy is Strategy.CONTROL:
            for number, body in enumerate(step.bodies):
                yield indent, "loop:" if step.equations[0].primitive is while_p else f"branch {number}:"
                yield from _outline(body, indent + "    ")
        else:
            yield indent, step


def report(program: Program) -> str:
    processor, outline = machine.host(), list(_outline(fuse(program, CpuTarget())))
    calls = [step for _, step in outline if isinstance(step, ExternalCall)]
    left = [equation for call in calls if call.strategy is Strategy.NUMPY for equation in call.equations]
    return "\n".join(
        [
            f"back end: native ({processor.cpu or 'baseline CPU'}, {8 * processor.vector_bytes}-bit vectors)",
            f"kernels: {sum(isinstance(step, Kernel) for _, step in outline)}",
            f"matrix products and factorisations: {sum(map(_is_for_matrices, calls))}",
            f"left to NumPy: {_operations(left) or 'nothing'}",
            "",
            *[
                textwrap.indent(step if isinstance(step, str) else _describe(step), indent)
                for indent, step in outline
            ],
        ]
    )
