"""A call that stores only its operands for the backward pass, and runs again there."""

from collections.abc import Callable, Sequence

from functrans._src.control.bodies import split_by_replay, stage_closures
from functrans._src.control.call import call_primitive, prune_call
from functrans._src.core import Value, evaluate
from functrans._src.ir import Equation
from functrans._src.rewrites.masks import Mask, omit, pick


def recomputed(function: Callable[[], Sequence[Value]]) -> list[Value]:
    """For use in rules: the results of a function that closes over what it needs."""
    (program,), captured = stage_closures([function], [])
    return list(recompute(*captured, program=program))


def _split(equation: Equation, unknown: Mask) -> tuple[list[Equation], list[Equation]]:
    primitive, inputs, outputs, params = equation
    first, replay, late = split_by_replay(params["program"], unknown, (False,) * len(outputs))
    pair = (
        Equation(primitive, omit(inputs, unknown), omit(outputs, late), {"program": first}),
        Equation(primitive, inputs, pick(outputs, late), {"program": replay}),
    )
    early, later = (prune_call(half, (True,) * len(half.outputs)) for half in pair)
    return [early], [later]


recompute = call_primitive(
    "recompute",
    impl=lambda *operands, program: evaluate(program, operands, plain=True),
    body=lambda program: program,
    split=_split,
)
