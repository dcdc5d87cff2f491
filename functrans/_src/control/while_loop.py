"""A loop that runs while a test holds. `test` and `body` both take its operands, `(*constants, *carries)`."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from functrans._src import primitives as ops
from functrans._src.control.bodies import (
    Compile,
    added,
    check_types,
    filled,
    interpret,
    only_examples,
    pull,
    push,
    ring_ties,
    select_examples,
    silenced,
    split_by_replay,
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
from functrans._src.control.scan import one_by_one
from functrans._src.core import Linear, Tangent, Value, evaluate, type_of
from functrans._src.core.callbacks import has_callbacks
from functrans._src.ir import BOOL, INDEX, ArrayType, Atom, Equation, Literal, Program, Var
from functrans._src.primitives.rules import batch_size, with_batch
from functrans._src.rewrites import batch_program, jvp_program, restrict
from functrans._src.rewrites.masks import Mask, highest, omit, pick, present, spread
from functrans._src.staging import stage

_COUNTER = ArrayType((), INDEX)
_ZERO = INDEX.type(0)


def while_loop(
    test: Callable[..., Value], body: Callable[..., Sequence[Value]], init: Sequence[Value]
) -> list[Value]:
    """For use in rules. Both functions take the carries as their arguments."""
    (tests, steps), captured = stage_closures(
        [lambda *carry: [test(*carry)], body], [type_of(x) for x in init]
    )
    return list(while_p(*captured, *init, test=tests, body=steps, consts=len(captured), carries=len(init)))


def _runner(
    compile: Compile, donated: Collection[int], *, test: Program, body: Program, consts: int, carries: int
) -> Callable[..., list[Any]]:
    program, overwritten = in_place_body(body, consts, carries)
    goes_on, step = compile(test), compile(program)

    def run(*operands: Any) -> list[Any]:
        fixed = operands[:consts]
        carry: Sequence[Any] = own_carries(operands[consts:], overwritten, consts, donated)
        while goes_on(*fixed, *carry)[0]:
            carry = step(*fixed, *carry)
        return list(carry)

    return run


def _types(*types: ArrayType, test: Program, body: Program, consts: int, carries: int) -> list[ArrayType]:
    check_types(test.input_types, types, "the test's inputs")
    check_types(test.output_types, [ArrayType((), BOOL)], "the test's outputs")
    check_types(body.input_types, types, "the body's inputs")
    check_types(body.output_types, types[consts : consts + carries], "the body's outputs")
    return body.output_types


def _jvp(
    tangents: Sequence[Tangent], *operands: Value, test: Program, body: Program, consts: int, carries: int
) -> Any:
    moving = settle(present(tangents), consts, carries, lambda mask: jvp_program(body, mask)[1])[consts:]
    (fixed, init), (d_fixed, d_init) = sections(operands, consts), sections(tangents, consts)

    def step(*state: Value) -> list[Value]:
        carry, pushed = push(body, [*fixed, *state[:carries]], d_fixed + spread(state[carries:], moving))
        return carry + filled(pushed, carry, moving)

    start = init + filled(d_init, init, moving)
    state = while_loop(lambda *state: evaluate(test, [*fixed, *state[:carries]])[0], step, start)
    last, d_last = state[:carries], spread(state[carries:], moving)
    ring_ties(test, fixed + last, present(d_fixed + d_last))
    return last, d_last


def _counting(body: Program) -> Program:
    """The body with one more carry, which counts the steps."""
    return stage(lambda *args: [*evaluate(body, args[:-1]), args[-1] + 1], [*body.input_types, _COUNTER])


def _on_known(test: Program, unknown: Mask) -> Program:
    """The test, which reads nothing unknown, on the known operands and a counter."""
    smaller, _ = restrict(test, (True,))
    return Program([*omit(test.inputs, unknown), Var(_COUNTER)], smaller.equations, smaller.outputs)


def _split(equation: Equation, unknown: Mask) -> tuple[list[Equation], list[Equation]]:
    """The first loop counts its steps. How many values to store is not known, so the second does it all again."""
    _, operands, results, params = equation
    test, body, consts, carries = params["test"], params["body"], params["consts"], params["carries"]
    unknown = settle_unknown(body, unknown, consts, carries)
    if any(pick(restrict(test, (True,))[1], unknown)):
        return [], [equation]
    first, _, late = split_by_replay(body, unknown, unknown[consts:])
    count, zero = Var(_COUNTER), Literal(_ZERO)
    early = {"test": _on_known(test, unknown), "body": _counting(first)}
    early_counts = {"consts": consts - sum(unknown[:consts]), "carries": carries - sum(late) + 1}

    again = _counting(silenced(Program([Var(_COUNTER), *body.inputs], body.equations, body.outputs)))
    later = {"test": stage(lambda total, *args: [args[-1] < total], again.input_types), "body": again}
    outputs = [v if flag else Var(v.type) for v, flag in zip(results, late, strict=True)]
    known_operands: list[Atom] = [*omit(operands, unknown), zero]
    return (
        [Equation(while_p, known_operands, [*omit(results, late), count], early | early_counts)],
        [
            Equation(
                while_p,
                [count, *operands, zero],
                [*outputs, Var(_COUNTER)],
                later | {"consts": consts + 1, "carries": carries + 1},
            )
        ],
    )


def _backwards(
    count: Value,
    start: list[Value],
    advance: Callable[..., list[Value]],
    back: Callable[..., list[Value]],
    state: list[Value],
) -> list[Value]:
    """Apply `back(carry, state)` with the carry before each of `count` steps, from the last step to the first.

    Carries come from a stack of checkpoints, which is refilled from the nearest one below. Each new one is
    placed so that the stretch before it fits in the slots that will then be free. With s slots, up to s²/2
    steps are computed twice at most, and more steps a few times.
    """
    slots = 64 if sum(type_of(x).nbytes for x in start) <= 2**20 else 24

    def read(stacks: Sequence[Value], top: Value) -> list[Value]:
        return [ops.take_slice(stack, ops.Slice.of(stack.shape, [top])) for stack in stacks]

    def write(stacks: Sequence[Value], top: Value, entry: Sequence[Value]) -> list[Value]:
        return [
            ops.update_slice(s, x, ops.Slice.of(s.shape, [top])) for s, x in zip(stacks, entry, strict=True)
        ]

    def undo_step(left: Value, top: Value, *rest: Value) -> list[Value]:
        def checkpoint(top: Value, *stacks: Value) -> list[Value]:
            step, *carry = read(stacks, top)
            gap, free = left - 1 - step, slots - 1 - top
            stop = step + ops.select(gap <= free, 1, ops.minimum(gap, 2 * gap // free))
            entry = while_loop(
                lambda i, *carry: i < stop, lambda i, *carry: [i + 1, *advance(carry)], [step, *carry]
            )
            return [top + 1, *write(stacks, top + 1, entry)]

        stacks, state = sections(rest, 1 + len(start))
        top, *stacks = while_loop(
            lambda top, *stacks: read(stacks[:1], top)[0] < left - 1, checkpoint, [top, *stacks]
        )
        return [left - 1, top - 1, *stacks, *back(read(stacks[1:], top), state)]

    entry = [_ZERO, *start]  # a checkpoint is the number of its step, and its carry
    stacks = write([ops.zeros((slots, *x.shape), x.dtype) for x in entry], _ZERO, entry)
    return while_loop(lambda left, *rest: left > 0, undo_step, [count, _ZERO, *stacks, *state])[
        2 + len(stacks) :
    ]


def _transpose(
    cotangents: Sequence[Tangent],
    *operands: Any,
    sums: Sequence[Tangent],
    test: Program,
    body: Program,
    consts: int,
    carries: int,
) -> Any:
    test, body = silenced(test), silenced(body)
    linear = settle_unknown(body, tuple([isinstance(x, Linear) for x in operands]), consts, carries)
    in_fixed, in_carry = linear[:consts], linear[consts:]
    first, replay, _ = split_by_replay(body, linear, in_carry)
    (fixed, start), shared = (
        sections(omit(operands, linear), consts - sum(in_fixed)),
        pick(operands[:consts], in_fixed),
    )
    whole = summing(replay, (*in_fixed, *[False] * carries))

    def back(carry: list[Value], state: list[Value]) -> list[Value]:
        totals, ct = sections(state, len(shared))
        return list(map(ops.instantiate, pull(whole, linear, fixed + carry, ct + totals), state))

    counted = {
        "test": _on_known(test, linear),
        "body": _counting(first),
        "consts": len(fixed),
        "carries": len(start) + 1,
    }
    count = while_p(*fixed, *start, _ZERO, **counted)[-1]
    state = filled([*sums[:consts], *cotangents], operands, linear)
    state = _backwards(count, start, lambda carry: evaluate(first, [*fixed, *carry]), back, state)
    return added(spread(state, linear), [*[None] * consts, *sums[consts:]])


def _batch(batched: Mask, *operands: Value, test: Program, body: Program, consts: int, carries: int) -> Any:
    size = batch_size(batched, operands)
    settled = settle(batched, consts, carries, lambda mask: batch_program(body, mask, size)[1])
    (in_step,) = (not flag for flag in batch_program(test, settled, size)[1])
    if not in_step and (has_callbacks(test) or has_callbacks(body)):
        params = {"test": test, "body": body, "consts": consts, "carries": carries}
        return one_by_one(lambda *args: while_p(*args, **params), batched, operands), (True,) * carries
    settled = settled if in_step else (*batched[:consts], *[True] * carries)
    flags = settled[consts:]
    args = [
        with_batch(x, has, size) if needs else x
        for x, has, needs in zip(operands, batched, settled, strict=True)
    ]

    def tests(args: Sequence[Value]) -> Value:
        return vectorise(test, args, settled, size, [not in_step])[0]

    def steps(args: Sequence[Value]) -> list[Value]:
        return vectorise(body, args, settled, size, flags)

    if in_step:
        fixed, init = sections(args, consts)
        return while_loop(
            lambda *carry: tests([*fixed, *carry]), lambda *carry: steps([*fixed, *carry]), init
        ), flags
    if not size:
        return args[consts:], flags

    # An example that has finished repeats its last step: one step further might fail, or give NaN.
    starts = tests(args)
    fixed, init = sections(only_examples(starts, args, settled), consts)

    def step(goes_on: Value, *state: Value) -> list[Value]:
        before = select_examples(goes_on, state[carries:], state[:carries])
        after = steps(fixed + before)
        return [tests(fixed + after), *before, *after]

    any_starts = ops.broadcast(ops.reduce_any(starts, [0]), starts.shape)
    state = while_loop(lambda goes_on, *state: ops.reduce_any(goes_on, [0]), step, [any_starts, *init, *init])
    return select_examples(starts, state[1 + carries :], args[consts:]), flags


def _prune(equation: Equation, used: Mask) -> Equation:
    _, operands, results, params = equation
    consts = params["consts"]
    test, tested = restrict(params["test"], (True,))
    body, needed, kept = needed_parts(
        params["body"], highest(used, tested[consts:]), consts, params["carries"]
    )
    needed = highest(needed, tested)
    programs = {
        name: Program(pick(params[name].inputs, needed), smaller.equations, smaller.outputs)
        for name, smaller in (("test", test), ("body", body))
    }
    counts = {"consts": sum(needed[:consts]), "carries": sum(kept)}
    return Equation(while_p, pick(operands, needed), pick(results, kept), programs | counts)


while_p: Loop = Loop(
    "while_loop",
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
