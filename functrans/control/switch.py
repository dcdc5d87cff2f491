"""Running one of several Programs. The operands are an index that is in range, and what every branch takes."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from functrans import primitives as ops
from functrans.control.bodies import (
    Compile,
    check_types,
    either,
    filled,
    halves,
    interpret,
    only_examples,
    pull,
    push,
    select_examples,
    stage_closures,
    vectorise,
)
from functrans.control.call import restrict
from functrans.core import Linear, ProgramPrimitive, Tangent, Value
from functrans.ir import INDEX, ArrayType, Equation, Program
from functrans.primitives.reduction import Reduction
from functrans.primitives.rules import batch_size
from functrans.rewrites import batch_program, jvp_program, transpose_program
from functrans.rewrites.masks import Mask, omit, pick, present, spread

Branches = tuple[Program, ...]


def switch(index: Value, functions: Sequence[Callable[[], Sequence[Value]]]) -> list[Value]:
    """For use in rules: the results of one of the functions, which close over what they need."""
    branches, captured = stage_closures(functions, [])
    return list(switch_p(index, *captured, branches=tuple(branches)))


def _each(
    function: Callable[[Program], Sequence[Value]], branches: Branches
) -> list[Callable[[], Sequence[Value]]]:
    return [functools.partial(function, branch) for branch in branches]


def _runner(
    compile: Compile, donated: Collection[int], *, branches: Branches
) -> Callable[..., Sequence[Any]]:
    functions = [compile(branch) for branch in branches]
    return lambda index, *operands: functions[index](*operands)


def _types(index: ArrayType, *types: ArrayType, branches: Branches) -> list[ArrayType]:
    check_types([index], [ArrayType((), INDEX)], "the indices")
    for branch in branches:
        check_types(branch.input_types, types, "a branch's inputs")
        check_types(branch.output_types, branches[0].output_types, "a branch's outputs")
    return branches[0].output_types


def _jvp(tangents: Sequence[Tangent], index: Value, *operands: Value, branches: Branches) -> Any:
    nonzero = either(*[jvp_program(branch, present(tangents[1:]))[1] for branch in branches])

    def joint(branch: Program) -> list[Value]:
        results, changes = push(branch, operands, tangents[1:])
        return results + filled(changes, results, nonzero)

    results = switch(index, _each(joint, branches))
    return results[: len(nonzero)], spread(results[len(nonzero) :], nonzero)


def _split(equation: Equation, unknown: Mask) -> tuple[list[Equation], list[Equation]]:
    """Nothing is stored, as branches would store different things: the one that was taken runs again."""
    _, operands, results, params = equation
    if unknown[0]:
        return [], [equation]
    late = either(*[halves(branch, unknown[1:], (False,) * len(results))[2] for branch in params["branches"]])
    firsts, replays, _ = zip(
        *[halves(branch, unknown[1:], late) for branch in params["branches"]], strict=True
    )
    early = Equation(switch_p, omit(operands, unknown), omit(results, late), {"branches": firsts})
    later = Equation(switch_p, operands, pick(results, late), {"branches": replays})
    return [_prune(early, (True,) * len(early.outputs))], [_prune(later, (True,) * len(later.outputs))]


def _transpose(
    cotangents: Sequence[Tangent], index: Value, *operands: Any, branches: Branches
) -> list[Tangent]:
    linear = tuple([isinstance(x, Linear) for x in operands])
    reached = either(*[transpose_program(branch, linear, present(cotangents))[1] for branch in branches])

    def transposed(branch: Program) -> list[Value]:
        return filled(
            pull(branch, linear, omit(operands, linear), cotangents), pick(operands, linear), reached
        )

    return [None, *spread(spread(switch(index, _each(transposed, branches)), reached), linear)]


def _always_works(branch: Program) -> bool:
    """Whether it gives some result for any operands."""
    return all(
        e.primitive.view
        or isinstance(e.primitive, Reduction)
        or (
            isinstance(e.primitive, ops.Elementwise)
            and (e.primitive is not ops.power or e.outputs[0].type.dtype.kind in "fc")
        )
        or e.primitive.name in ("contract", "concatenate", "stack")
        for e in branch.equations
    )


def _batch(batched: Mask, index: Value, *operands: Value, branches: Branches) -> Any:
    size = batch_size(batched, (index, *operands))
    flags = either(*[batch_program(branch, batched[1:], size)[1] for branch in branches])
    if not batched[0]:
        return switch(
            index, _each(lambda b: vectorise(b, operands, batched[1:], size, flags), branches)
        ), flags
    flags = (True,) * len(flags)
    results = blank = [ops.zeros((size, *t.shape), t.dtype) for t in branches[0].output_types]

    def for_examples(mask: Value, branch: Program) -> list[Value]:
        if _always_works(branch):
            return vectorise(branch, operands, batched[1:], size, flags)
        taken = ops.convert(ops.reduce_any(mask, [0]), INDEX)
        return switch(
            taken,
            [
                lambda: blank,
                lambda: vectorise(
                    branch, only_examples(mask, operands, batched[1:]), batched[1:], size, flags
                ),
            ],
        )

    for number, branch in enumerate(branches if size else ()):
        own = for_examples(index == number, branch)
        results = select_examples(index == number, own, results) if number else own
    return results, flags


def _prune(equation: Equation, used: Mask) -> Equation:
    _, (index, *operands), results, params = equation
    restricted = [restrict(branch, used) for branch in params["branches"]]
    needed = either(*[mask for _, mask in restricted])
    branches = tuple(
        Program(pick(branch.inputs, needed), smaller.equations, smaller.outputs)
        for branch, (smaller, _) in zip(params["branches"], restricted, strict=True)
    )
    return Equation(switch_p, [index, *pick(operands, needed)], pick(results, used), {"branches": branches})


switch_p: ProgramPrimitive = ProgramPrimitive(
    "switch",
    impl=lambda *operands, branches: _runner(interpret, (), branches=branches)(*operands),
    runner=_runner,
    type_rule=_types,
    jvp=_jvp,
    split=_split,
    transpose=_transpose,
    batch=_batch,
    prune=_prune,
)
