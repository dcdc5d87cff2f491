"""One trace for `jit`, and whether its Program can stand for later calls."""

import contextlib
import gc
import time
import timeit
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from functrans import tree
from functrans._src.core.interpreter import CHECKER
from functrans._src.ir import Program, programs_in
from functrans._src.passes.rolling import WORTH_ROLLING, roll
from functrans._src.rewrites import eliminate_dead_code, simplify
from functrans._src.rewrites.masks import Mask, omit
from functrans._src.transforms.boundary.staged import Staged, objects_in, stage_call
from functrans._src.transforms.boundary.transformed import Function, name_of
from functrans._src.watch.checks import Watch
from functrans._src.watch.observer import Observer, draw_error
from functrans._src.watch.repeats import same_programs

# A check that takes less than this is never a reason to give up.
_NOTICEABLE_SECONDS = 5e-3
_NUMPY_BYTES_PER_SECOND = 2e9
_OBJECTS_PER_COLLECTION = 200_000


class Trace(NamedTuple):
    staged: Staged
    watch: Watch
    changed: str  # something that the function has changed after reading it
    obstacle: str  # why it is better to run it uncompiled
    is_right: bool  # for this call, at least


@contextlib.contextmanager
def collecting_seldom() -> Iterator[None]:
    """A long trace makes many objects that stay, and Python's collector would spend a third of the time on them."""
    before = gc.get_threshold()
    is_raised = 0 < before[0] < _OBJECTS_PER_COLLECTION
    if is_raised:
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        if is_raised and gc.get_threshold()[0] == _OBJECTS_PER_COLLECTION:
            gc.set_threshold(before[0])


def observed_trace(f: Function, structure: tree.Structure, leaves: Sequence[Any], dynamic: Mask) -> Trace:
    roots = [f, *objects_in(structure, omit(leaves, dynamic))]
    first: Program | None = None
    while True:
        observer, start = Observer(roots, arguments=omit(leaves, dynamic)), time.perf_counter()
        staged = observer.run(lambda: stage_call("jit", f, structure, leaves, dynamic, lasting=True))
        seconds, drawn = time.perf_counter() - start - observer.seconds, observer.drawn()
        if first is None and (observer.may_reseed if drawn else observer.took_entropy):
            first = staged.program  # a generator that it seeds gives the same again
            continue
        if drawn or (first is not None and not same_programs(first, staged.program)):
            raise draw_error(name_of(f), drawn or "a generator without a seed", "every call under jit")
        break
    observer.reach.add(staged.outputs.constants)  # each call hands out these same objects
    watch, start = observer.reach.watch(), time.perf_counter()
    holds = watch.unchanged()
    if (checking := time.perf_counter() - start) > _NOTICEABLE_SECONDS:  # a busy machine may have held it up
        checking = min(checking, *timeit.repeat(watch.unchanged, number=1, repeat=2))
    changed = observer.advanced or ("" if holds else watch.changed())
    obstacle = ""
    if unseen := observer.outside or observer.reach.unwatchable:
        obstacle = f"it depends on {unseen}"
    elif observer.reach.catches_overflow:
        obstacle = "it handles FloatingPointError, which compiled code never raises"
    elif checking > _NOTICEABLE_SECONDS and checking > 2 * (seconds + _seconds_in_numpy(staged.program)):
        obstacle = "comparing all that it captures takes longer than running it"
    return Trace(
        staged._replace(program=simplify(_rolled(staged.program))),
        watch,
        changed,
        obstacle,
        not observer.reach.catches_overflow,
    )


def _rolled(program: Program) -> Program:
    if len(program.equations) < WORTH_ROLLING or CHECKER.get() is not None:
        return program
    equations = eliminate_dead_code(program, prune=False).equations
    return Program(program.inputs, roll(equations, program.outputs), program.outputs)


def _seconds_in_numpy(program: Program) -> float:
    if any(programs_in(equation.params) for equation in program.equations):
        return float("inf")
    return (
        sum(x.type.nbytes for e in program.equations for x in (*e.inputs, *e.outputs))
        / _NUMPY_BYTES_PER_SECOND
    )
