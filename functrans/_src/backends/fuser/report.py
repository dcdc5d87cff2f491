"""A plan as text, for `explain`."""

import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from functrans._src.backends.fuser.fusion import ExternalCall, FusionPlan, Step
from functrans._src.backends.fuser.kernel import Kernel
from functrans._src.backends.fuser.target import Strategy
from functrans._src.control import while_p
from functrans._src.ir import Equation
from functrans._src.primitives.contraction import contract_p


def operations(equations: Iterable[Equation]) -> str:
    counts = Counter(e.primitive.name for e in {id(e): e for e in equations}.values())
    return ", ".join(name if count == 1 else f"{name} ×{count}" for name, count in counts.items())


def all_steps(plan: FusionPlan) -> Iterator[Step]:
    for step in plan.steps:
        yield step
        for body in step.bodies if isinstance(step, ExternalCall) else ():
            yield from all_steps(body)


def calls(plan: FusionPlan, strategy: Strategy) -> list[ExternalCall]:
    return [step for step in all_steps(plan) if isinstance(step, ExternalCall) and step.strategy is strategy]


def left_to_numpy(plan: FusionPlan) -> str:
    return operations(e for call in calls(plan, Strategy.NUMPY) for e in call.equations)


def outline(plan: FusionPlan, loops: Callable[[Kernel], str], library: Callable[[Equation], str]) -> str:
    """A line for each step. The target describes a kernel's loops, and names the library for an equation."""
    lines = []
    for step in plan.steps:
        results = ", ".join(str(v.type) for v in step.writes[:6]) + (", ..." if len(step.writes) > 6 else "")
        if isinstance(step, Kernel):
            how = f"over {list(step.domain)}, {loops(step)}" if step.domain else "scalar code"
            lines.append(f"kernel {how} -> {results or 'checks'}\n  {operations(step.equations)}")
        elif step.strategy is Strategy.LIBRARY:
            primitive, inputs, _, _ = step.equations[0]
            what = (
                f"{inputs[0].type} @ {inputs[1].type}"
                if primitive is contract_p
                else f"{primitive.name} {inputs[0].type}"
            )
            lines.append(f"{library(step.equations[0])} {what} -> {results}")
        elif step.strategy is Strategy.NUMPY:
            lines.append(f"NumPy {operations(step.equations)} -> {results or 'checks'}")
        else:
            for number, body in enumerate(step.bodies):
                lines.append("loop:" if step.equations[0].primitive is while_p else f"branch {number}:")
                lines += textwrap.indent(outline(body, loops, library), "    ").splitlines()
    return "\n".join(lines)
