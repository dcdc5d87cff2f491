"""The Program for a user's scan: what stays the same is computed before the loop, and steps may be recomputed."""

import math
from collections.abc import Sequence

from functrans._src import primitives as ops
from functrans._src.control.loops import sections
from functrans._src.control.recompute import recomputed
from functrans._src.control.scan import scan, stacked
from functrans._src.core import Value, derived, evaluate
from functrans._src.core.callbacks import calls_back
from functrans._src.ir import Atom, Literal, Program, Var
from functrans._src.rewrites import simplify
from functrans._src.staging import stage


def _hoist(body: Program, consts: int) -> tuple[Program, Program]:
    """The Program from the constants to all that depends on them alone, and the body that takes those instead.

    Left inside, such a value would be stored again for every step of the backward pass.
    """
    fixed: dict[Atom, None] = dict.fromkeys(body.inputs[:consts])
    before, inside = [], []
    for equation in body.equations:
        is_fixed = all(isinstance(atom, Literal) or atom in fixed for atom in equation.inputs)
        is_fixed = is_fixed and not calls_back(equation.primitive, equation.params)
        if is_fixed:
            before.append(equation)
            fixed.update(dict.fromkeys(equation.outputs))
        if not is_fixed or equation.primitive.view:  # a view costs less than its copy
            inside.append(equation)
    views = {v for equation in inside for v in equation.outputs}
    shared = [v for v in fixed if isinstance(v, Var) and v not in views]
    return Program(body.inputs[:consts], before, shared), Program(
        [*shared, *body.inputs[consts:]], inside, body.outputs
    )


def _in_blocks(
    body: Program, fixed: list[Value], init: list[Value], xs: list[Value], length: int, reverse: bool
) -> list[Value]:
    """A scan of about √n recomputed blocks, each a scan of about √n recomputed steps."""

    def step(carry: list[Value], x: list[Value]) -> list[list[Value]]:
        return sections(recomputed(lambda: evaluate(body, fixed + carry + x)), len(init))

    def block(steps: int, carry: list[Value], xs: list[Value]) -> list[list[Value]]:
        return sections(
            recomputed(lambda: [y for part in scan(step, carry, xs, steps, reverse) for y in part]), len(init)
        )

    def cut(part: slice) -> list[Value]:
        return [ops.slice_axis(x, 0, part) for x in xs]

    width = math.isqrt(length - 1) + 1
    blocks, extra = divmod(length, width)
    main, rest = (
        (slice(extra, None), slice(extra))
        if reverse
        else (slice(length - extra), slice(length - extra, None))
    )
    grouped = [ops.reshape(x, (blocks, width, *x.shape[1:])) for x in cut(main)]
    carry, ys = scan(lambda carry, xs: block(width, carry, xs), init, grouped, blocks, reverse)
    ys = [ops.reshape(y, (blocks * width, *y.shape[2:])) for y in ys]
    if extra:
        carry, last = block(extra, carry, cut(rest))
        ys = [ops.concatenate(pair[::-1] if reverse else pair, 0) for pair in zip(ys, last, strict=True)]
    return carry + ys


@derived
def scan_program(
    body: Program, consts: int, carries: int, length: int, reverse: bool, recompute: bool
) -> Program:
    """From `(*constants, *carries, *xs)` to `(*carries, *ys)`."""
    before, inside = _hoist(body, consts)

    def function(*args: Value) -> Sequence[Value]:
        given, init, xs = sections(args, consts, carries)
        if not length:
            return init + [ops.zeros(*stacked(t, 0)) for t in body.output_types[carries:]]
        fixed = evaluate(before, given)
        if recompute:
            return _in_blocks(inside, fixed, init, xs, length, reverse)
        carry, ys = scan(
            lambda carry, x: sections(evaluate(inside, fixed + carry + x), carries), init, xs, length, reverse
        )
        return carry + ys

    given, sliced = sections(body.input_types, consts + carries)
    return simplify(stage(function, given + [stacked(t, length) for t in sliced]))
