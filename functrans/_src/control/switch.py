"""Running one of several Programs. The operands are an index that is in range, and what every branch takes."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from functrans._src import primitives as ops
from functrans._src.control.bodies import (
    Compile,
    check_types,
    filled,
    interpret,
    only_examples,
    pull,
    push,
    select_examples,
    split_by_replay,
    stage_closures,
    summing,
    vectorise,
)
from functrans._src.control.loops import own_carries
from functrans._src.control.scan import one_by_one
from functrans._src.core import Linear, ProgramPrimitive, Tangent, Value, derived, evaluate
from functrans._src.core.callbacks import has_callbacks
from functrans._src.ir import INDEX, ArrayType, Atom, Degree, Degrees, Equation, Params, Program, Var
from functrans._src.primitives.rules import batch_size
from functrans._src.rewrites import (
    batch_program,
    degrees,
    inline_calls,
    jvp_program,
    partial_eval,
    restrict,
    transpose_program,
)
from functrans._src.rewrites.aliases import Aliases, donating
from functrans._src.rewrites.masks import Mask, compact, highest, omit, pick, present, spread
from functrans._src.rewrites.transpose import Summing
from functrans._src.staging import stage

Branches = tuple[Program, ...]


def switch(index: Value, functions: Sequence[Callable[[], Sequence[Value]]]) -> list[Value]:
    """For use in rules: the results of one of the functions, which close over what they need."""
    branches, captured = stage_closures(functions, [])
    return list(switch_p(index, *captured, branches=tuple(branches)))


def _each(
    function: Callable[[Program], Sequence[Value]], branches: Branches
) -> list[Callable[[], Sequence[Value]]]:
    return [functools.partial(function, branch) for branch in branches]


@derived
def _kept_buffers(branch: Program) -> dict[tuple[int, int], bool]:
    """The pairs of an input and the one output that ends in its buffer, and whether that has been updated."""
    branch = inline_calls(branch)
    aliases = Aliases(branch.equations)
    origins, holders = aliases.origins, aliases.holders(branch.outputs)
    positions: dict[Atom, int] = {v: i for i, v in enumerate(branch.inputs) if v.type.shape}
    return {
        (positions[origins.get(y, y)], k): y in origins
        for k, y in enumerate(branch.outputs)
        if origins.get(y, y) in positions and holders[y] == 1
    }


class _Switch(Summing):
    def overwrites(self, params: Params) -> dict[int, int]:
        """The operands that some branches update, and the others pass on."""
        kept = [_kept_buffers(branch) for branch in params["branches"]]
        shared = [pair for pair in kept[0] if all(pair in own for own in kept)]
        return {1 + i: k for i, k in shared if any(own[i, k] for own in kept)}


def _runner(
    compile: Compile, donated: Collection[int], *, branches: Branches
) -> Callable[..., Sequence[Any]]:
    updated = tuple([i - 1 for i in switch_p.overwrites({"branches": branches})])
    functions = [compile(donating(branch, updated)) for branch in branches]
    return lambda index, *operands: functions[index](*own_carries(operands, updated, 1, donated))


def _types(index: ArrayType, *types: ArrayType, branches: Branches) -> list[ArrayType]:
    check_types([index], [ArrayType((), INDEX)], "the indices")
    for branch in branches:
        check_types(branch.input_types, types, "a branch's inputs")
        check_types(branch.output_types, branches[0].output_types, "a branch's outputs")
    return branches[0].output_types


def _jvp(tangents: Sequence[Tangent], index: Value, *operands: Value, branches: Branches) -> Any:
    nonzero = highest(*[jvp_program(branch, present(tangents[1:]))[1] for branch in branches])

    def joint(branch: Program) -> list[Value]:
        results, pushed = push(branch, operands, tangents[1:])
        return results + filled(pushed, results, nonzero)

    results = switch(index, _each(joint, branches))
    return results[: len(nonzero)], spread(results[len(nonzero) :], nonzero)


def _degrees(given: Degrees, *, branches: Branches) -> Degrees:
    if given[0]:
        return (Degree.NONLINEAR,) * len(branches[0].outputs)
    return highest(*[degrees(branch, given[1:]) for branch in branches])


def _storing(branches: Branches, unknown: Mask, late: Mask) -> tuple[Branches, Branches, list[ArrayType]]:
    """First halves that also give the residuals of every branch, with zeros for those of the others. Second
    halves that take those after all inputs. And the types of the residuals."""
    splits = [partial_eval(branch, unknown, late, range(len(unknown))) for branch in branches]
    count = late.count(False)
    stored = [split.known.output_types[count:] for split in splits]
    firsts, seconds = [], []
    for branch, split, own in zip(branches, splits, stored, strict=True):

        def first(*args: Value, known: Program = split.known, own: list[ArrayType] = own) -> list[Value]:
            results = evaluate(known, args)
            parts = [results[count:] if types is own else [ops.zeros(*t) for t in types] for types in stored]
            return results[:count] + [y for part in parts for y in part]

        firsts.append(stage(first, split.known.input_types))
        residuals = split.rest.inputs[len(split.forwarded) :][: len(own)]
        extra = [v for types in stored for v in (residuals if types is own else map(Var, types))]
        seconds.append(Program([*branch.inputs, *extra], split.rest.equations, split.rest.outputs))
    return tuple(firsts), tuple(seconds), [t for types in stored for t in types]


def _split(equation: Equation, unknown: Mask) -> tuple[list[Equation], list[Equation]]:
    """Nothing is stored, as branches would store different things: the one that was taken runs again.

    The exception is a branch that updates an array in place, all of whose old values that would keep.
    """
    _, operands, results, params = equation
    if unknown[0]:
        return [], [equation]
    late = highest(
        *[split_by_replay(branch, unknown[1:], (False,) * len(results))[2] for branch in params["branches"]]
    )
    if switch_p.overwrites(params):
        firsts, seconds, types = _storing(params["branches"], unknown[1:], late)
    else:
        firsts, seconds, _ = zip(
            *[split_by_replay(branch, unknown[1:], late) for branch in params["branches"]], strict=True
        )
        types = []
    residuals = [Var(t) for t in types]
    early = Equation(switch_p, omit(operands, unknown), omit(results, late) + residuals, {"branches": firsts})
    later = Equation(switch_p, [*operands, *residuals], pick(results, late), {"branches": seconds})
    return [_prune(early, (True,) * len(early.outputs))], [_prune(later, (True,) * len(later.outputs))]


def _transpose(
    cotangents: Sequence[Tangent], index: Value, *operands: Any, sums: Sequence[Tangent], branches: Branches
) -> list[Tangent]:
    linear, given = tuple([isinstance(x, Linear) for x in operands]), [*cotangents, *compact(sums)]
    branches = tuple([summing(branch, present(sums[1:])) for branch in branches])
    reached = highest(*[transpose_program(branch, linear, present(given))[1] for branch in branches])

    def transposed(branch: Program) -> list[Value]:
        return filled(pull(branch, linear, omit(operands, linear), given), pick(operands, linear), reached)

    return [None, *spread(spread(switch(index, _each(transposed, branches)), reached), linear)]


def _always_works(branch: Program) -> bool:
    """Whether it gives some result for any operands."""
    return all(
        e.primitive.view
        or (e.primitive.total and all(y.type.dtype.kind in e.primitive.total for y in e.outputs))
        for e in branch.equations
    )


def _batch(batched: Mask, index: Value, *operands: Value, branches: Branches) -> Any:
    size = batch_size(batched, (index, *operands))
    flags = highest(*[batch_program(branch, batched[1:], size)[1] for branch in branches])
    if not batched[0]:
        return switch(
            index, _each(lambda b: vectorise(b, operands, batched[1:], size, flags), branches)
        ), flags
    flags = (True,) * len(flags)
    if any(map(has_callbacks, branches)):
        return one_by_one(
            lambda *args: switch_p(*args, branches=branches), batched, (index, *operands)
        ), flags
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
    needed = highest(*[mask for _, mask in restricted])
    branches = tuple(
        Program(pick(branch.inputs, needed), smaller.equations, smaller.outputs)
        for branch, (smaller, _) in zip(params["branches"], restricted, strict=True)
    )
    return Equation(switch_p, [index, *pick(operands, needed)], pick(results, used), {"branches": branches})


switch_p: ProgramPrimitive = _Switch(
    "switch",
    impl=lambda *operands, branches: _runner(interpret, (), branches=branches)(*operands),
    runner=_runner,
    type_rule=_types,
    jvp=_jvp,
    linearity=_degrees,
    split=_split,
    transpose=_transpose,
    batch=_batch,
    prune=_prune,
)
