"""Bringing every loop into one form: a `while_loop` whose test is its first carry."""

from collections.abc import Sequence

from functrans._src import primitives as ops
from functrans._src.control.loops import sections
from functrans._src.control.while_loop import while_loop
from functrans._src.core import Value, evaluate
from functrans._src.ir import BOOL, INDEX, Atom, Declaration, Equation, Literal, Program
from functrans._src.staging import stage

# The direction of a count, by its test and its step.
_COUNTING: dict[tuple[Declaration, ...], int] = {(ops.less, ops.add): 1, (ops.greater, ops.subtract): -1}


def as_flagged_loop(equation: Equation) -> Program | None:
    """The body computes the test for the next step, and so shares work and kernels with it."""
    test, body, consts = (equation.params[name] for name in ("test", "body", "consts"))
    if not test.equations and test.outputs == test.inputs[consts : consts + 1]:
        return None

    def function(*operands: Value) -> Sequence[Value]:
        def step(goes_on: Value, *carry: Value) -> list[Value]:
            new = evaluate(body, [*operands[:consts], *carry])
            return [*evaluate(test, [*operands[:consts], *new]), *new]

        return while_loop(
            lambda goes_on, *carry: goes_on, step, [*evaluate(test, operands), *operands[consts:]]
        )[1:]

    return stage(function, body.input_types)


def scan_as_loop(equation: Equation) -> Program:
    """The results are carried too, and each step writes its row of them in place."""
    body, consts, carries, length, reverse = (
        equation.params[name] for name in ("body", "consts", "carries", "length", "reverse")
    )

    def function(*operands: Value) -> Sequence[Value]:
        fixed, init, xs = sections(operands, consts, carries)

        def step(goes_on: Value, i: Value, *state: Value) -> list[Value]:
            row = [ops.take_slice(x, ops.Slice.of(x.shape, [i])) for x in xs]
            carry, rows = sections(evaluate(body, [*fixed, *state[:carries], *row]), carries)
            ys = [
                ops.update_slice(y, new, ops.Slice.of(y.shape, [i]))
                for y, new in zip(state[carries:], rows, strict=True)
            ]
            return [i > 0, i - 1, *carry, *ys] if reverse else [i < length - 1, i + 1, *carry, *ys]

        start = [BOOL.type(length > 0), INDEX.type(length - 1 if reverse else 0), *init]
        return while_loop(
            lambda goes_on, *state: goes_on,
            step,
            start + [ops.blank(ops.zeros(*y.type)) for y in equation.outputs[carries:]],
        )[2:]

    return stage(function, [atom.type for atom in equation.inputs])


def trips_of(loop: Equation, starts: Sequence[Atom]) -> int | None:
    """The number of steps of a loop that counts as those from `scan_as_loop` do, given its first carries."""
    body, consts = loop.params["body"], loop.params["consts"]
    enters, first = (*starts, None)[:2]
    if not (isinstance(enters, Literal) and isinstance(first, Literal) and first.type == ((), INDEX)):
        return None
    makers = {e.outputs[0]: e for e in body.equations if e.outputs}
    found = [makers[y] for y in body.outputs[:2] if y in makers]
    found = [e for e in found if e.inputs[0] is body.inputs[consts + 1] and isinstance(e.inputs[-1], Literal)]
    sign = _COUNTING.get(tuple([e.primitive for e in found]))
    if sign is None or found[1].inputs[1].value != 1:
        return None
    return 1 + max(sign * (int(found[0].inputs[1].value) - int(first.value)), 0) if enters.value else 0
