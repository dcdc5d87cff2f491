"""A loop of a fixed length over the leading axis of some arrays, which stacks some results.

Its operands are `(*constants, *carries, *xs)`, and its results `(*carries, *ys)`.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.control.bodies import (
    Compile,
    added,
    check_types,
    filled,
    interpret,
    pull,
    push,
    stage_closures,
    summing,
    vectorise,
)
from functrans._src.control.loops import (
    Loop,
    in_place_body,
    loop_degrees,
    needed_parts,
    own_carries,
    sections,
    settle,
    settle_unknown,
)
from functrans._src.core import Linear, Tangent, Value, type_of
from functrans._src.ir import ArrayType, Equation, Program, Var
from functrans._src.primitives.rules import batch_size, with_batch
from functrans._src.rewrites import batch_program, jvp_program, partial_eval, transpose_program
from functrans._src.rewrites.masks import Mask, compact, omit, pick, present, spread

Step = Callable[[list[Value], list[Value]], Sequence[Sequence[Value]]]


def stacked(type: ArrayType, length: int) -> ArrayType:
    return ArrayType((length, *type.shape), type.dtype)


def scan(
    step: Step, init: Sequence[Value], xs: Sequence[Value], length: int, reverse: bool
) -> list[list[Value]]:
    """For use in rules: the last carry and the stacked results of `step(carry, x) -> (carry, y)`."""

    def function(*args: Value) -> list[Value]:
        carry, ys = step(*sections(args, len(init)))
        return [*carry, *ys]

    (body,), captured = stage_closures(
        [function], [*map(type_of, init), *[ArrayType(x.shape[1:], x.dtype) for x in xs]]
    )
    results = scan_p(
        *captured,
        *init,
        *xs,
        body=body,
        consts=len(captured),
        carries=len(init),
        length=length,
        reverse=reverse,
    )
    return sections(results, len(init))


def one_by_one(
    function: Callable[..., Sequence[Value]], batched: Mask, operands: Sequence[Value]
) -> list[Value]:
    """For a batch whose examples must each take their own path, as they must where there are callbacks."""

    def step(carry: list[Value], example: list[Value]) -> list[Sequence[Value]]:
        own = iter(example)
        return [[], function(*[next(own) if flag else x for x, flag in zip(operands, batched, strict=True)])]

    return scan(step, [], pick(operands, batched), batch_size(batched, operands), False)[1]


def _runner(
    compile: Compile,
    donated: Collection[int],
    *,
    body: Program,
    consts: int,
    carries: int,
    length: int,
    reverse: bool,
) -> Callable[..., list[Any]]:
    program, overwritten = in_place_body(body, consts, carries)
    step, y_types = compile(program), body.output_types[carries:]

    def run(*operands: Any) -> list[Any]:
        fixed, carry, xs = sections(operands, consts, carries)
        carry = own_carries(carry, overwritten, consts, donated)
        ys = [np.empty(*stacked(t, length)) for t in y_types]
        for i in range(length)[:: -1 if reverse else 1]:
            results = step(*fixed, *carry, *[x[i] for x in xs])
            carry = list(results[:carries])
            for y, result in zip(ys, results[carries:], strict=True):
                y[i] = result
        return carry + ys

    return run


def _types(
    *types: ArrayType, body: Program, consts: int, carries: int, length: int, reverse: bool
) -> list[ArrayType]:
    fixed, carry, xs = sections(body.input_types, consts, carries)
    check_types(types, [*fixed, *carry, *[stacked(t, length) for t in xs]], "the operands")
    check_types(body.output_types[:carries], carry, "the body's carries")
    return [*carry, *[stacked(t, length) for t in body.output_types[carries:]]]


def _jvp(
    tangents: Sequence[Tangent], *operands: Value, body: Program, consts: int, carries: int, **loop: Any
) -> Any:
    active = settle(present(tangents), consts, carries, lambda mask: jvp_program(body, mask)[1])
    nonzero = jvp_program(body, active)[1][carries:]
    fixed, init, xs = sections(operands, consts, carries)
    d_fixed, d_init, d_xs = sections(tangents, consts, carries)
    moving = active[consts : consts + carries]

    def step(state: list[Value], sliced: list[Value]) -> tuple[list[Value], list[Value]]:
        (carry, d_carry), (x, d_x) = sections(state, carries), sections(sliced, len(xs))
        results, pushed = push(
            body, fixed + carry + x, d_fixed + spread(d_carry, moving) + spread(d_x, present(d_xs))
        )
        (carry, y), (d_next, d_y) = sections(results, carries), sections(pushed, carries)
        return carry + filled(d_next, carry, moving), y + compact(d_y)

    state, stacks = scan(step, init + filled(d_init, init, moving), xs + compact(d_xs), **loop)
    (carry, d_carry), (ys, d_ys) = sections(state, carries), sections(stacks, len(nonzero))
    return carry + ys, spread(d_carry, moving) + spread(d_ys, nonzero)


def _split(equation: Equation, unknown: Mask) -> tuple[list[Equation], list[Equation]]:
    """The first loop stacks what the second needs from each step."""
    _, operands, results, params = equation
    body, consts, carries, length = params["body"], params["consts"], params["carries"], params["length"]
    unknown = settle_unknown(body, unknown, consts, carries)
    late_consts, late_carries, _ = (sum(flags) for flags in sections(unknown, consts, carries))
    deferred = (*unknown[consts : consts + carries], *[False] * (len(results) - carries))
    known, rest, forwarded, late = partial_eval(body, unknown, deferred, range(consts, consts + carries))
    early_consts, early_carries = consts - late_consts, carries - late_carries

    known_operands, known_results = omit(operands, unknown), omit(results, late)
    fixed = [i for i in forwarded if i < early_consts]
    saved = [known.inputs[i] for i in forwarded if early_consts <= i < early_consts + early_carries]
    sliced = [i for i in forwarded if i >= early_consts + early_carries]
    residuals = known.outputs[len(known_results) :]
    stacks = [Var(stacked(atom.type, length)) for atom in (*saved, *residuals)]
    first_body = Program(
        known.inputs, known.equations, [*known.outputs[: len(known_results)], *saved, *residuals]
    )
    first = params | {"body": first_body, "consts": early_consts, "carries": early_carries}

    # Pairs of an input of the second body and its operand.
    pairs = [(known.inputs[i], known_operands[i]) for i in fixed]
    pairs += zip(pick(body.inputs, unknown), pick(operands, unknown), strict=True)
    pairs += [(known.inputs[i], known_operands[i]) for i in sliced]
    pairs += zip((*saved, *residuals), stacks, strict=True)  # type: ignore[arg-type]
    second_body = Program([v for v, _ in pairs], rest.equations, rest.outputs)
    second = params | {"body": second_body, "consts": len(fixed) + late_consts, "carries": late_carries}
    return (
        [Equation(scan_p, known_operands, known_results + stacks, first)],
        [Equation(scan_p, [operand for _, operand in pairs], pick(results, late), second)],
    )


def _transpose(
    cotangents: Sequence[Tangent],
    *operands: Any,
    sums: Sequence[Tangent],
    body: Program,
    consts: int,
    carries: int,
    length: int,
    reverse: bool,
) -> list[Tangent]:
    fixed, init, xs = sections(operands, consts, carries)
    in_fixed, in_xs = (tuple([isinstance(x, Linear) for x in part]) for part in (fixed, xs))
    linear, (ct_carry, ct_ys) = (*in_fixed, *[True] * carries, *in_xs), sections(cotangents, carries)
    whole, shared = summing(body, (*in_fixed, *[False] * (len(operands) - consts))), pick(fixed, in_fixed)
    given = (*[True] * carries, *present(ct_ys), *[True] * len(shared))
    reached = transpose_program(whole, linear, given)[1][len(shared) + carries :]

    def step(state: list[Value], sliced: list[Value]) -> tuple[list[Value], list[Value]]:
        (totals, ct), (x, ct_y) = sections(state, len(shared)), sections(sliced, len(xs) - sum(in_xs))
        results = pull(whole, linear, omit(fixed, in_fixed) + x, ct + spread(ct_y, present(ct_ys)) + totals)
        return list(map(ops.instantiate, results, state)), compact(results[len(state) :])

    start = list(map(ops.instantiate, pick(sums[:consts], in_fixed) + ct_carry, shared + init))
    state, ct_xs = scan(step, start, omit(xs, in_xs) + compact(ct_ys), length, not reverse)
    others = state[len(shared) :] + spread(spread(ct_xs, reached), in_xs)
    return spread(state[: len(shared)], in_fixed) + added(others, sums[consts:])


def _batch(batched: Mask, *operands: Value, body: Program, consts: int, carries: int, **loop: Any) -> Any:
    size = batch_size(batched, operands)
    settled = settle(batched, consts, carries, lambda mask: batch_program(body, mask, size)[1])
    flags = (*settled[consts : consts + carries], *batch_program(body, settled, size)[1][carries:])
    fixed, init, xs = sections(operands, consts, carries)
    _, had, in_xs = sections(batched, consts, carries)

    def step(carry: list[Value], x: list[Value]) -> tuple[list[Value], list[Value]]:
        results = vectorise(body, fixed + carry + x, settled, size, flags)
        return results[:carries], results[carries:]

    def swapped(values: list[Value], mask: Sequence[bool]) -> list[Value]:
        return [ops.moveaxis(x, 0, 1) if flag else x for x, flag in zip(values, mask, strict=True)]

    start = [
        with_batch(x, has, size) if needs else x for x, has, needs in zip(init, had, flags, strict=False)
    ]
    carry, ys = scan(step, start, swapped(xs, in_xs), **loop)
    return carry + swapped(ys, flags[carries:]), flags


def _prune(equation: Equation, used: Mask) -> Equation:
    _, operands, results, params = equation
    body, needed, kept = needed_parts(params["body"], used, params["consts"], params["carries"])
    counts = {"consts": sum(needed[: params["consts"]]), "carries": sum(kept[: params["carries"]])}
    return Equation(scan_p, pick(operands, needed), pick(results, kept), params | counts | {"body": body})


scan_p: Loop = Loop(
    "scan",
    impl=lambda *operands, **params: _runner(interpret, (), **params)(*operands),
    runner=_runner,
    type_rule=_types,
    jvp=_jvp,
    linearity=loop_degrees,
    split=_split,
    transpose=_transpose,
    batch=_batch,
    prune=_prune,
)
