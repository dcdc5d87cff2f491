"""What a derivative notes down as the user's function runs, to look beside a tie without calling it again."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from functrans._src.core import Interpreter, Tangent, Tracer, Value, intern, peek, type_of
from functrans._src.core.alarms import ALARMS
from functrans._src.core.constants import SMALL_BYTES
from functrans._src.ir import ArrayType, Atom, Concrete, Equation, Program, Var, all_equations, walk
from functrans._src.primitives import Elementwise
from functrans._src.rewrites.masks import Mask, compact, omit, pick, present, spread
from functrans._src.singular.derivative import Derivative
from functrans._src.singular.settle import has_nans, is_singular, settle
from functrans.errors import FunctransValueError


class Decision(Tracer):
    """A value without a derivative that comes from a tie, such as the mask `x > 0` where `x` is 0."""

    __slots__ = ("primal", "slot")

    def __init__(self, interpreter: Interpreter, primal: Value, slot: int) -> None:
        self.interpreter, self.type, self.primal, self.slot = interpreter, type_of(primal), primal, slot

    def peek(self) -> Concrete:
        return peek(self.primal)

    def untraced(self) -> Concrete | None:
        return self.primal.untraced() if isinstance(self.primal, Tracer) else self.primal


class Operation:
    """A Program, with the operands that are `active`, and the results that then have a tangent."""

    def __init__(self, program: Program, active: Mask, nonzero: Mask, derivative: Program | None) -> None:
        self.program = program.copy()
        self.active, self.nonzero = active, nonzero
        self.fixed = [i for i, flag in enumerate(active) if not flag]
        self.may_ring = derivative is not None and derivative.has_effect
        self.may_decide = self.may_ring and not all(nonzero)
        self.is_entrywise = all(isinstance(equation.primitive, Elementwise) for equation in program.equations)
        self.donates = any(equation.primitive.hint for equation in program.equations)


class _Borrowed(NamedTuple):
    """A large constant is not copied. A few of its entries show whether it has been refilled."""

    array: Concrete
    sample: bytes


def _sample(array: Concrete) -> bytes:
    return array.flat[:: array.size // 31 + 1].tobytes()


def kept_array(x: Concrete) -> "Concrete | _Borrowed":
    return x.copy() if x.nbytes <= SMALL_BYTES else _Borrowed(x, _sample(x))


# An operand without a tangent, or the slot of a Decision.
Fixed: TypeAlias = "Value | _Borrowed | int"
# The arguments of `Journal.write`, and what it returned.
Entry: TypeAlias = tuple[Operation, Sequence[int], Sequence[Fixed], int, bool]


class Journal:
    """The operations of one derivative. Each value that depends on an origin has a slot."""

    def __init__(self, owner: Interpreter) -> None:
        self.is_open = True
        self._is_staged = owner.staging is not None
        self._origins: dict[int, Value] = {}
        self._entries: list[Entry] = []
        self._start = ALARMS.count
        self._derivative: Derivative | None = None

    def begin(self, slot: int, value: Value) -> None:
        self._origins[slot] = value

    def keep(
        self, operation: Operation, operands: Sequence[Value], decisions: dict[int, int] | None
    ) -> list[Fixed]:
        """The operands that are not active, before the operation runs. `decisions` has slots by position."""
        fixed: list[Fixed] = []
        for i in operation.fixed if self.is_open else ():
            x = operands[i]
            if decisions and i in decisions:
                fixed.append(decisions[i])
            elif type(x) is not np.ndarray:
                fixed.append(x)
            else:
                fixed.append(x.copy() if operation.donates else kept_array(x))
        return fixed

    def write(
        self,
        operation: Operation,
        slots: Sequence[int],
        fixed: Sequence[Fixed],
        first: int,
        has_decisions: bool = False,
        before: int | None = None,
    ) -> bool:
        """Note an operation whose results with tangents have the slots from `first` on.

        Returns whether its other results are Decisions, in the slots after those. They are if an operand is one,
        or if an alarm may have rung since the count was `before`.
        """
        if not self.is_open:
            return False
        decides = has_decisions or (before is not None and (self._is_staged or ALARMS.count != before))
        self._entries.append((operation, slots, fixed, first, decides))
        return decides

    def is_entrywise(self) -> bool:
        """Whether no operation so far has moved or combined entries."""
        return self.is_open and all(entry[0].is_entrywise for entry in reversed(self._entries))

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        before, self.is_open = self.is_open, False
        try:
            yield
        finally:
            self.is_open = before

    def close(self, outputs: Sequence[int | None], *, lasting: bool = False) -> None:
        """Keep what `settled` needs, if it may need anything. These are the slots of the function's results."""
        if not self.is_open:
            return
        entries, origins, self._rang = self._entries, self._origins, ALARMS.count != self._start
        self.is_open, self._entries, self._origins = False, [], {}
        if not (self._rang or (self._is_staged and any(entry[0].may_ring for entry in entries))):
            return
        function, self._args = _function(origins, entries, compact(outputs))
        derivative, self._varied = Derivative(function, len(origins)), present(outputs)
        self._backend = next(
            (e.params["backend"] for e in all_equations(function) if e.params.get("backend")), None
        )
        self._is_plain = not any(isinstance(x, Tracer) for x in self._args)
        self._is_shut = self._is_plain and not is_singular(
            derivative, list(map(peek, self._args)), self._backend
        )
        if self._is_shut and lasting:
            return
        if lasting:
            self._args = [x.copy() if isinstance(x, np.ndarray) else x for x in self._args]
        self._derivative = derivative

    def settled(
        self, seeds: Sequence[Tangent], usual: Sequence[Tangent], *, is_reverse: bool
    ) -> list[Tangent]:
        """The derivatives for these seeds, given the `usual` ones. Forward, there is a seed for each origin."""
        if self._derivative is None:
            return list(usual)
        if self._is_shut and not has_nans([y for y in compact(usual) if not isinstance(y, Tracer)]):
            return list(usual)
        seeds = pick(seeds, self._varied) if is_reverse else seeds
        wanted = present(usual if is_reverse else pick(usual, self._varied))
        function, origins = self._derivative.function, self._derivative.origins
        results = settle(
            *compact(usual),
            *self._args,
            *compact(seeds),
            derivative=Derivative(function, origins, is_reverse, present(seeds), wanted),
            rang=self._rang,
            opens=self._is_plain,
            backend=self._backend,
        )
        return spread(results, present(usual))


def _function(
    origins: dict[int, Value], entries: list[Entry], outputs: list[int]
) -> tuple[Program, list[Value]]:
    """The Program that the entries make, and its arguments: the origins, then the constants."""
    atoms: dict[int, Atom] = {}
    inputs, args, equations = [], [], []
    constants: dict[int, Var] = {}  # by id

    def new_input(value: Value) -> Var:
        args.append(value)
        inputs.append(Var(type_of(value)))
        return inputs[-1]

    def atom_of(x: Fixed) -> Atom:
        if isinstance(x, int):
            return atoms[x]
        if isinstance(x, _Borrowed):
            x = _unchanged(x)
        return constants.get(id(x)) or constants.setdefault(id(x), new_input(x))

    def copy(equation: Equation, operands: list[Atom]) -> Sequence[Atom]:
        if equation.primitive.hint:
            return operands
        equations.append(
            Equation(equation.primitive, operands, [Var(v.type) for v in equation.outputs], equation.params)
        )
        return equations[-1].outputs

    atoms.update({slot: new_input(value) for slot, value in origins.items()})
    for operation, slots, fixed, first, decides in entries:
        varied, others = iter(slots), iter(fixed)
        operands = [atom_of(next(varied if flag else others)) for flag in operation.active]
        results = walk(operation.program, operands, lambda literal: literal, copy)
        kept = pick(results, operation.nonzero) + omit(results, operation.nonzero) * decides
        atoms.update(enumerate(kept, first))
    return intern(Program(inputs, equations, [atoms[slot] for slot in outputs])), args


def _unchanged(borrowed: _Borrowed) -> Concrete:
    if _sample(borrowed.array) != borrowed.sample:
        raise FunctransValueError(
            f"A {ArrayType(borrowed.array.shape, borrowed.array.dtype)} array was changed in place after its use, and "
            "its old values are needed to check the derivative at a tie.\n"
            "Use `array.copy()` there, or make a new array instead of refilling this one."
        )
    return borrowed.array


def as_decisions(owner: Interpreter, results: list[Value], nonzero: Mask, first: int) -> int:
    """Replace the results without a tangent by Decisions in the slots from `first` on. Returns the next slot."""
    for i, flag in enumerate(nonzero):
        if not flag:
            results[i], first = Decision(owner, results[i], first), first + 1
    return first
