"""Vectorising a derivative over many directions, within a bound on memory.

Operations run at once on all directions while what is alive fits in one chunk. From then on their batched parts
are put off, and are replayed for one chunk after another. What does not depend on the direction always runs at
once, and only once.
"""

import weakref
from collections.abc import Sequence
from typing import NamedTuple, TypeGuard

import numpy as np

from functrans._src.control import chunks
from functrans._src.core import Constants, Interpreter, Tracer, Value, derived, innermost, intern, type_of
from functrans._src.core.guards import batched_value_error
from functrans._src.interpreters.execute import run
from functrans._src.ir import ArrayType, Concrete, Program
from functrans._src.primitives.rules import with_batch
from functrans._src.rewrites import batch_program, partial_eval
from functrans._src.rewrites.masks import Mask, omit
from functrans._src.staging import Staging
from functrans._src.usercode import user_line

# So few directions hold about what the function itself does, and a loop over them would only be slower.
_FEW = 4


class Directed(Tracer):
    """`batch` has a row for each direction. It is the number of a slot while its operation is put off."""

    __slots__ = ("__weakref__", "batch")

    def __init__(self, interpreter: "Directions", type: ArrayType, batch: Value | int) -> None:
        self.interpreter, self.type, self.batch = interpreter, type, batch

    def peek(self) -> Concrete:
        raise batched_value_error(user_line())


class _Vectorised(NamedTuple):
    program: Program
    types: list[ArrayType | None]  # of one direction, for each output that has the batch
    peak_bytes: int


@derived
def _vectorised(program: Program, batched: Mask, size: int) -> _Vectorised:
    whole, flags = batch_program(program, batched, size)
    types = [t if flag else None for t, flag in zip(program.output_types, flags, strict=True)]
    return _Vectorised(whole, types, chunks.peak_bytes(whole))


class _Step(NamedTuple):
    program: Program  # (*operands, *shared) -> the values of the slots from `first` on
    shared: list[Value]
    operands: list[int]
    first: int


class Directions(Interpreter):
    def __init__(self, name: str, size: int) -> None:
        super().__init__(name)
        self.size = size
        self._made: list[weakref.ref[Directed]] = []
        self._held = 0  # at least the bytes of those that are alive
        self._restart()

    def _restart(self) -> None:
        self._steps: list[_Step] = []
        self._sources: dict[int, Value] = {}  # the slots that no step fills
        self._sizes: list[int] = []  # each slot's bytes, for all directions
        self._peaks: list[int] = []  # each step's
        self._constants = Constants(own=False)
        self._kept, self._next_look = 0, chunks.CHUNK_BYTES  # the bytes that the steps keep alive

    def example(self, batch: Value) -> Directed:
        return self._new(ArrayType(batch.shape[1:], batch.dtype), batch)

    def _new(self, type: ArrayType, batch: Value | int) -> Directed:
        value = Directed(self, type, batch)
        self._made.append(weakref.ref(value))
        return value

    def _owns(self, value: Value) -> TypeGuard[Directed]:
        return type(value) is Directed and value.interpreter is self

    def _alive(self) -> list[Directed]:
        alive = [value for reference in self._made if (value := reference()) is not None]
        self._made = list(map(weakref.ref, alive))
        self._held = self.size * sum(value.type.nbytes for value in alive)
        return alive

    def _is_full(self, more: int) -> bool:
        if self.size <= _FEW:
            self._made.clear()
            self._held = 0
            return False
        self._alive()
        # The margin keeps these counts rare.
        return self._held + more > chunks.CHUNK_BYTES * 3 // 4

    def apply(self, program: Program, args: Sequence[Value]) -> Sequence[Value]:
        batched = tuple([type(x) is Directed and x.interpreter is self for x in args])
        whole, types, peak = _vectorised(program, batched, self.size)
        if self._steps or (self._held + peak > chunks.CHUNK_BYTES and self._is_full(peak)):
            return self._put_off(program, args, batched)
        self._held += peak
        results = run(whole, [x.batch if flag else x for x, flag in zip(args, batched, strict=True)])  # type: ignore[union-attr]
        return [y if t is None else self._new(t, y) for y, t in zip(results, types, strict=True)]

    def _put_off(self, program: Program, args: Sequence[Value], batched: Mask) -> list[Value]:
        known, rest, forwarded, late = partial_eval(program, batched, (False,) * len(program.outputs))
        fixed, count = omit(args, batched), len(late) - sum(late)
        operands = [self._slot(x) for x in args if self._owns(x)]
        slopes, rest = chunks.hoist(
            rest, (False,) * (len(rest.inputs) - len(operands)) + (True,) * len(operands)
        )
        with np.errstate(all="ignore"):
            early = run(known, fixed) if known.outputs or known.equations else ()
            residuals = [*[fixed[i] for i in forwarded], *early[count:]]
            shared = [self._keep(x, fixed) for x in run(slopes, residuals)]
        first, mask = len(self._sizes), (True,) * len(operands) + (False,) * len(shared)
        self._steps.append(_Step(rest, shared, operands, first))
        self._peaks.append(_vectorised(rest, mask, self.size).peak_bytes)
        self._sizes += [self.size * t.nbytes for t in rest.output_types]
        now, later = iter(early), iter([self._new(t, i) for i, t in enumerate(rest.output_types, first)])
        results: list[Value] = [next(later if flag else now) for flag in late]
        self._kept += sum(type_of(x).nbytes for x in shared)
        if self._kept > self._next_look:
            self._look_at_kept()
        return results

    def _keep(self, value: Value, operands: Sequence[Value]) -> Value:
        """An operand or a view may be of the user's array, and change before the replay."""
        if isinstance(value, np.ndarray) and (value.base is not None or any(value is x for x in operands)):
            return self._constants.keep(value)
        return value

    def _slot(self, value: Directed) -> int:
        if isinstance(value.batch, int):
            return value.batch
        self._sources[len(self._sizes)] = value.batch
        self._sizes.append(0)
        return len(self._sizes) - 1

    def _look_at_kept(self) -> None:
        """The steps of a long loop keep more than its current tangents would, so those are computed."""
        alive = self._alive()
        self._next_look = max(self._kept + chunks.CHUNK_BYTES, self._held)
        if self._kept > 2 * self._held:
            self._catch_up(alive)

    def batches_of(self, values: Sequence[Value]) -> list[Value]:
        """The values with a row for each direction. No other value can be used afterwards."""
        if self._steps:
            self._catch_up([x for x in values if self._owns(x)])
        return [x.batch if self._owns(x) else with_batch(x, False, self.size) for x in values]  # type: ignore[misc]

    def _catch_up(self, values: Sequence[Directed]) -> None:
        self._constants.verify()
        waiting = [(x, x.batch) for x in values if isinstance(x.batch, int)]
        wanted = list(dict.fromkeys([slot for _, slot in waiting]))
        steps, sources, dying = self._steps, self._sources, _last_uses(self._steps, wanted)
        held = peak = 0
        for step, inside, dead in zip(steps, self._peaks, dying, strict=True):
            peak = max(peak, held + inside)
            held += sum(self._sizes[step.first : step.first + len(step.program.outputs)])
            held -= sum(self._sizes[slot] for slot in dead)
        self._restart()
        # Each chunk pays Python for every step, so those of a long replay may be up to three times as large.
        chunk = chunks.fitting_chunk(self.size, peak // min(1 + len(steps) // 512, 3))
        replay = _Replay(steps, dying, wanted)
        is_plain = innermost([*sources.values(), *[x for step in steps for x in step.shared]]) is None
        found = (_in_python if is_plain else _in_a_scan)(replay, sources, self.size, chunk)
        batches = dict(zip(wanted, found, strict=True))
        for value, slot in waiting:
            value.batch = batches[slot]


def _last_uses(steps: Sequence[_Step], wanted: Sequence[int]) -> list[set[int]]:
    needed, dying = set(wanted), []
    for program, _, operands, first in reversed(steps):
        dying.append({*operands, *range(first, first + len(program.outputs))} - needed)
        needed.update(operands)
    return dying[::-1]


class _Replay(NamedTuple):
    steps: list[_Step]
    dying: list[set[int]]
    wanted: list[int]

    def __call__(self, slots: dict[int, Value], size: int | None) -> list[Value]:
        """The wanted values for a chunk of this size, or for one direction."""
        for (program, shared, operands, first), dead in zip(self.steps, self.dying, strict=True):
            args = [*[slots[slot] for slot in operands], *shared]
            if size is None:
                slots.update(enumerate(run(program, args), first))
            else:
                mask = (True,) * len(operands) + (False,) * len(shared)
                whole, flags = batch_program(program, mask, size)
                slots.update(enumerate(map(with_batch, run(whole, args), flags, [size] * len(flags)), first))
            for slot in dead:
                del slots[slot]
        return [slots[slot] for slot in self.wanted]


def _in_python(replay: _Replay, sources: dict[int, Value], size: int, chunk: int) -> Sequence[Value]:
    """Each step's code exists already, and a long function would take far longer to compile than to run."""
    results: list[np.ndarray] = []
    for start in range(0, size, chunk):
        rows = slice(start, min(start + chunk, size))
        with np.errstate(all="ignore"):
            parts = replay({slot: batch[rows] for slot, batch in sources.items()}, rows.stop - start)
        results = results or [np.empty((size, *part.shape[1:]), part.dtype) for part in parts]
        for result in results:
            result[rows] = parts.pop(0)
    return results


def _in_a_scan(replay: _Replay, sources: dict[int, Value], size: int, chunk: int) -> Sequence[Value]:
    with Staging("a derivative", own_constants=False) as staging:
        inputs: dict[int, Value] = {
            slot: staging.new_input(ArrayType(x.shape[1:], x.dtype)) for slot, x in sources.items()
        }
        program = intern(staging.finish(replay(inputs, None)))
    mask = (True,) * len(sources) + (False,) * len(staging.captured)
    loop, flags = chunks.batch_in_chunks(program, mask, size, chunk)
    return list(
        map(with_batch, run(loop, [*sources.values(), *staging.captured]), flags, [size] * len(flags))
    )
