"""A call that stores only its operands for the backward pass, and runs again there."""

from functrans.control.call import call_primitive, prune_call
from functrans.core import derived, evaluate, guard
from functrans.ir import Equation, Program
from functrans.rewrites import partial_eval
from functrans.rewrites.masks import Mask, omit, pick


@derived
def _halves(program: Program, unknown: Mask) -> tuple[Program, Program, Mask]:
    """The Program for its known outputs alone, the one for the others, and which outputs those are."""
    split = partial_eval(program, unknown, (False,) * len(program.outputs))
    known = split.known
    count = len(program.outputs) - sum(split.unknown_outputs)
    # The replay is the split Program put together again, so that nested calls are split in it too.
    replayed = [e for e in known.equations if e.primitive is not guard]
    done = {v for e in replayed for v in e.outputs}
    replayed += [e for e in split.rest.equations if done.isdisjoint(e.outputs)]
    first = Program(known.inputs, known.equations, known.outputs[:count])
    return first, Program(program.inputs, replayed, split.rest.outputs), split.unknown_outputs


def _split(equation: Equation, unknown: Mask) -> tuple[list[Equation], list[Equation]]:
    primitive, inputs, outputs, params = equation
    first, replay, late = _halves(params["program"], unknown)
    halves = (
        Equation(primitive, omit(inputs, unknown), omit(outputs, late), {"program": first}),
        Equation(primitive, inputs, pick(outputs, late), {"program": replay}),
    )
    early, later = (prune_call(half, (True,) * len(half.outputs)) for half in halves)
    return [early], [later]


recompute = call_primitive(
    "recompute",
    impl=lambda *operands, program: evaluate(program, operands, plain=True),
    body=lambda program: program,
    split=_split,
)
