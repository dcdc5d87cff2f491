"""`Tape.record`, written out for one plan with one result. On small arrays that saves a third of a gradient's time."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from functrans._src.interpreters.journal import kept_array
from functrans._src.interpreters.sweep import ReversePlan
from functrans._src.interpreters.tape import Recorded
from functrans._src.usercode import define

# (tape, the interpreter of the primals or None, *operands). The active ones are on that tape, and the others plain.
Recorder: TypeAlias = Callable[..., Recorded]

_SOURCE = """
def record(tape, outer, {operands}):
    {primals}, = {unwrapped},
    {results}, = plan.compute({primals}) if outer is None else outer.apply(plan.forward, [{primals}])
    y = new(Recorded)
    y.interpreter, y.type, y.primal = tape, result_type, r0
    y.slot = slot = tape._slots
    tape._slots, slots = slot + 1, [{slots}]
    if tape.journal.is_open:
        tape.journal._entries.append((plan, slots, ({fixed}), slot, False))
    tape._records.append((plan, ({residuals}), slots, slot))
    return y
"""


def recorder_for(plan: ReversePlan, numbers: Mapping[int, type]) -> Recorder:
    """For an operation that is no move and no write. `numbers` has the scalar type of each Python number."""
    operands = range(len(plan.active))
    values = [*[f"p{i}" for i in operands], *[f"r{i}" for i in range(len(plan.forward.outputs))]]
    unwrapped = [
        f"x{i}.primal" if plan.active[i] else f"t{i}(x{i})" if i in numbers else f"x{i}" for i in operands
    ]
    fixed = [f"kept(p{i}), " if plan.program.inputs[i].type.shape else f"p{i}, " for i in plan.fixed]
    residuals = [f"tape._constants.keep(p{i})" if i in plan.constants else values[i] for i in plan.residuals]
    source = _SOURCE.format(
        operands=", ".join(f"x{i}" for i in operands),
        primals=", ".join(values[: len(operands)]),
        unwrapped=", ".join(unwrapped),
        results=", ".join(values[len(operands) :]),
        slots=", ".join(f"x{i}.slot" for i in operands if plan.active[i]),
        fixed="".join(fixed),
        residuals="".join(f"{name}, " for name in residuals),
    )
    namespace = {"plan": plan, "result_type": plan.sole_type, "new": object.__new__, "Recorded": Recorded}
    return define(
        "record", source, namespace | {"kept": kept_array} | {f"t{i}": t for i, t in numbers.items()}
    )
