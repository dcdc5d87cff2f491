"""What the primitives with bodies share: staging closures, and rewrites with results of a required form."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import Tangent, Value, derived, evaluate, guard, type_of
from functrans._src.core.callbacks import has_callbacks
from functrans._src.ir import ArrayType, Equation, Params, Program, Var, map_programs
from functrans._src.primitives.rules import with_batch
from functrans._src.rewrites import (
    batch_program,
    eliminate_dead_code,
    jvp_program,
    linearize_program,
    partial_eval,
    simplify,
    transpose_program,
)
from functrans._src.rewrites.masks import Mask, compact, pick, present, spread
from functrans._src.staging import Staging
from functrans.errors import FunctransTypeError

# A back end's way of making a Program a function of plain arrays.
Compile: TypeAlias = Callable[[Program], Callable[..., Sequence[Any]]]


def interpret(program: Program) -> Callable[..., Sequence[Any]]:
    return lambda *args: evaluate(program, args, plain=True)


def share_captures(closures: Sequence[tuple[Program, Sequence[Value]]]) -> tuple[list[Program], list[Value]]:
    """From Programs whose last inputs are captured values, Programs that all take every such value first."""
    captured = {id(value): value for _, values in closures for value in values}
    programs = []
    for program, values in closures:
        count = len(program.inputs) - len(values)
        own = dict(zip(map(id, values), program.inputs[count:], strict=True))
        shared = [own.get(key) or Var(type_of(value)) for key, value in captured.items()]
        programs.append(
            simplify(Program([*shared, *program.inputs[:count]], program.equations, program.outputs))
        )
    return programs, list(captured.values())


def stage_closures(
    functions: Sequence[Callable[..., Sequence[Value]]], types: Sequence[ArrayType]
) -> tuple[list[Program], list[Value]]:
    """Like `stage`, for functions inside a rule that close over its values."""
    closures = []
    for function in functions:
        with Staging("a rule", own_constants=True) as staging:
            staging.takes_constants = True
            closures.append((staging.finish(function(*map(staging.new_input, types))), staging.captured))
    return share_captures(closures)


def check_types(found: Sequence[ArrayType], wanted: Sequence[ArrayType], what: str) -> None:
    if list(found) != list(wanted):
        raise FunctransTypeError(
            f"{what} are ({', '.join(map(str, found))}), not ({', '.join(map(str, wanted))})"
        )


def filled(tangents: Sequence[Tangent], likes: Sequence[Any], wanted: Sequence[bool]) -> list[Value]:
    """The wanted tangents, with zeros for the symbolic ones."""
    return [ops.instantiate(t, like) for t, like, flag in zip(tangents, likes, wanted, strict=True) if flag]


def push(
    program: Program, args: Sequence[Value], tangents: Sequence[Tangent]
) -> tuple[list[Value], list[Tangent]]:
    """The Program's outputs, and their tangents."""
    joint, nonzero = jvp_program(program, present(tangents))
    results = evaluate(joint, [*args, *compact(tangents)])
    return results[: len(nonzero)], spread(results[len(nonzero) :], nonzero)


def ring_ties(program: Program, args: Sequence[Value], active: Mask) -> None:
    """Run only the alarms that differentiating the Program would."""
    joint, _ = jvp_program(silenced(program), active)
    alarms = [e for e in joint.equations if e.outputs or e.primitive is ops.alarm]
    evaluate(eliminate_dead_code(Program(joint.inputs[: len(args)], alarms, ())), args)


def pull(
    program: Program, linear: Mask, fixed: Sequence[Value], cotangents: Sequence[Tangent]
) -> list[Tangent]:
    """The cotangents of a Program's linear inputs, given its other inputs."""
    transposed, nonzero = transpose_program(program, linear, present(cotangents))
    return spread(evaluate(transposed, [*fixed, *compact(cotangents)]), nonzero)


def pull_back(
    program: Program, args: Sequence[Value], active: Mask, cotangents: Sequence[Tangent]
) -> list[Tangent]:
    """The cotangents of any Program's active inputs, at `args`."""
    forward, residuals, derivative, nonzero = linearize_program(silenced(program), active)
    values = [*args, *evaluate(forward, args)]
    mask = (False,) * len(residuals) + (True,) * sum(active)
    return pull(derivative, mask, [values[i] for i in residuals], pick(cotangents, nonzero))


@derived
def summing(program: Program, inputs: Mask) -> Program:
    """The Program with the flagged inputs as further outputs. Their cotangents then start from the sums so far,
    and a read of a few entries adds only those."""
    return Program(program.inputs, program.equations, [*program.outputs, *pick(program.inputs, inputs)])


def added(parts: Sequence[Tangent], sums: Sequence[Tangent]) -> list[Tangent]:
    return [a if b is None else b if a is None else ops.add(a, b) for a, b in zip(parts, sums, strict=True)]


def vectorise(
    program: Program, args: Sequence[Value], batched: Mask, size: int, wanted: Sequence[bool]
) -> list[Value]:
    """The outputs for a batch, of which exactly the `wanted` ones have its axis."""
    vectorised, flags = batch_program(program, batched, size)
    results = zip(evaluate(vectorised, args), flags, wanted, strict=True)
    return [with_batch(y, flag, size) if is_wanted else y for y, flag, is_wanted in results]


def select_examples(mask: Value, chosen: Sequence[Value], others: Sequence[Value]) -> list[Value]:
    pairs = zip(chosen, others, strict=True)
    return [ops.select(ops.reshape(mask, mask.shape + (1,) * (a.ndim - 1)), a, b) for a, b in pairs]


def only_examples(mask: Value, args: Sequence[Value], batched: Mask) -> list[Value]:
    """The batch with a copy of a chosen example in place of each other one, which might fail or never end."""
    rows = ops.select(mask, np.arange(mask.shape[0]), ops.argmax(mask, axis=0))
    return [ops.gather(x, [rows], [0]) if flag else x for x, flag in zip(args, batched, strict=True)]


def silenced(program: Program) -> Program:
    """The Program without callbacks, for running it a second time."""
    if not has_callbacks(program):
        return program
    return Program(program.inputs, _silent(program.equations), program.outputs)


def _silent(equations: Sequence[Equation]) -> list[Equation]:
    def without_callbacks(params: Params) -> Params:
        own = {name: x.silenced() if getattr(x, "calls_back", False) else x for name, x in params.items()}
        return map_programs(own, silenced)

    return [
        e._replace(params=without_callbacks(e.params)) for e in equations if e.primitive is not ops.callback
    ]


@derived
def split_by_replay(program: Program, unknown: Mask, deferred: Mask) -> tuple[Program, Program, Mask]:
    """A split that stores nothing: the Program for the known outputs alone, from the known inputs; the one
    for the others, from all inputs; and which outputs those others are."""
    split = partial_eval(program, unknown, deferred)
    known = split.known
    count = len(program.outputs) - sum(split.unknown_outputs)
    # The replay is the split Program put together again, so that what it holds is split in it too.
    replayed = [e for e in _silent(known.equations) if e.primitive not in (guard, ops.alarm)]
    done = {v for e in replayed for v in e.outputs}
    replayed += [e for e in split.rest.equations if done.isdisjoint(e.outputs)]
    first = Program(known.inputs, known.equations, known.outputs[:count])
    return first, Program(program.inputs, replayed, split.rest.outputs), split.unknown_outputs
