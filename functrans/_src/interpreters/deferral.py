"""Holding back a function's operations under `jit`, so that its loops are rolled before they are differentiated."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from functrans._src.core import Tracer, Value, bind_all, evaluate, guard
from functrans._src.ir import Atom, Declaration, Equation, Literal, Params, Program, is_inexact
from functrans._src.passes.rolling import roll
from functrans._src.staging import StagedTracer, Staging

# How far back to copy what the enclosing trace computes for a step, such as `x[t]`.
_MOST_DEPTH = 12
# The first operations go to the tape at once, so that a short function pays nothing.
_AT_ONCE = 24


class Deferral(Staging):
    """It stands just above a tape. Its values are lazy: `force` applies the operations that they need.

    It opens no scope of its own, and its values last as long as those that they stand for.
    """

    def __init__(self, name: str, outer: Staging, watched: int) -> None:
        super().__init__(name, own_constants=True)
        self.staging, self.alive, self.is_open = outer, True, False
        self._trace, self._depth = outer, 0
        self._threshold: float = watched + _AT_ONCE
        self._forced: dict[Atom, Value] = {}
        self._makers: dict[Atom, int] = {}
        self._indexed = self._captured = 0

    def takes(self, recorded: int) -> bool:
        """Whether it takes the next operation of a tape that has recorded so many values."""
        if recorded >= self._threshold:
            self._threshold, self.is_open, self._is_listening = math.inf, True, self._trace.recent is None
            if self._is_listening:
                self._trace.recent = {}
        return self.is_open

    @property
    def may_take(self) -> bool:
        return self.is_open or self._threshold < math.inf

    def close(self) -> None:
        if self.is_open and self._is_listening:
            self._trace.recent = None
        self.is_open, self._threshold = False, math.inf
        self._lifted.clear()
        self._uncomputed.clear()

    @contextmanager
    def paused(self) -> Iterator[None]:
        before, self.is_open, self._threshold = (self.is_open, self._threshold), False, math.inf
        try:
            yield
        finally:
            self.is_open, self._threshold = before

    def process(self, primitive: Declaration, args: Sequence[Value], params: Params) -> Sequence[Value]:
        # Whether a number may become a plain one must be known at once.
        if self.is_open and not (primitive is guard and is_inexact(args[0].dtype)):
            return super().process(primitive, args, params)
        with self.paused():
            return bind_all(primitive, self.force(args), params)

    def apply(self, program: Program, args: Sequence[Value]) -> Sequence[Value]:
        return Staging.apply(self, program, args) if self.is_open else evaluate(program, self.force(args))

    def _lift(self, value: Value) -> StagedTracer:
        if type(value) is StagedTracer and value.interpreter is self:
            return value
        made = type(value) is StagedTracer and self._trace.recent and self._trace.recent.get(value.atom)
        if made and id(value) not in self._lifted and self._depth < _MOST_DEPTH:
            (primitive, _, outputs, params), operands = made
            self._depth += 1
            own = [self._lift(x.atom.value if isinstance(x.atom, Literal) else x) for x in operands]
            self._depth -= 1
            self._lifted[id(value)] = value, self._record(primitive, own, params, [outputs[0].type])[0]
        return Staging._lift(self, value)

    def settled(self, value: Tracer) -> Value:
        return value if self.is_open else self.force([value])[0]

    def force(self, values: Sequence[Value]) -> list[Value]:
        """The values as the tape knows them. Every check so far is made too."""
        forced = self._forced
        forced.update(zip(self._captures[self._captured :], self.captured[self._captured :], strict=True))
        self._captured = len(self.captured)
        atoms = {id(x): x.atom for x in values if type(x) is StagedTracer and x.interpreter is self}
        outputs = list(atoms.values())

        def read(atom: Atom) -> Value:
            return atom.value if isinstance(atom, Literal) else forced[atom]

        with self.paused():
            for primitive, inputs, results, params in roll(self._needed(outputs), outputs):
                forced.update(zip(results, bind_all(primitive, list(map(read, inputs)), params), strict=True))
        return [read(atoms[id(x)]) if id(x) in atoms else x for x in values]

    def _needed(self, outputs: list[Atom]) -> list[Equation]:
        equations, makers, forced = self._equations, self._makers, self._forced
        new = range(self._indexed, len(equations))
        makers.update({v: i for i in new for v in equations[i].outputs})
        needed = {i for i in new if equations[i].primitive.has_effect(equations[i].params)}
        self._indexed = len(equations)
        pending = [*outputs, *[atom for i in needed for atom in equations[i].inputs]]
        while pending:
            if (
                (i := makers.get(atom := pending.pop())) is not None
                and i not in needed
                and atom not in forced
            ):
                needed.add(i)
                pending += equations[i].inputs
        return [equations[i] for i in sorted(needed)]
