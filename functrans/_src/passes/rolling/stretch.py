"""One scan in the place of a run of repeated equations, if every operand in it follows a rule that a scan can express.

An operand is the same in every repeat, or a constant that varies, or a result of this repeat or of one shortly
before it, or one of many values from before the run. Constants all become operands of the scan, so that the inner
loops of an outer one have equal bodies.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from functrans._src.control import scan_p
from functrans._src.control.scan import stacked
from functrans._src.core import Value, bind_all, intern
from functrans._src.ir import ArrayType, Atom, Concrete, Equation, Literal, Var
from functrans._src.passes.rolling.listing import LITERAL, Integers, Listing
from functrans._src.passes.rolling.padding import Irregular, Padded, edge_padded, longest
from functrans._src.passes.rolling.repeats import Run
from functrans._src.passes.rolling.stacks import Stacks
from functrans._src.staging import stage

_MOST_LAG = 8
# Copies of more than this into one array cost more than rolling saves, unless nearly all of it is needed anyway.
_SPARE_BYTES = 2**20


class _Carry(NamedTuple):
    """The result `slot` of the repeat that lies as many back as there are `firsts`, which stand in at the start."""

    slot: int
    firsts: tuple[Atom, ...]

    @property
    def following(self) -> "_Carry | int":
        return _Carry(self.slot, self.firsts[1:]) if self.firsts[1:] else self.slot


class _Given(NamedTuple):
    atom: Atom
    is_sliced: bool


# Where an operand of the body comes from. An int is the slot of a result of the same repeat.
_Source = _Given | _Carry | int


class Stretch:
    """Raises Irregular if the run is no loop. Otherwise `equations` define all its results that are used after it."""

    def __init__(self, listing: Listing, run: Run, stacks: Stacks) -> None:
        self._listing, self._run, self._stacks = listing, run, stacks
        self._first = int(listing.slots[run.start])
        self._width = int(listing.slots[run.start + run.period]) - self._first
        self._carries: dict[_Carry, Var | None] = {}  # each with the variable for its last value
        self._before: list[Equation] = []
        self._separate = 0  # the operands that take an equation for each repeat to join
        tokens = listing.tokens[run.start : run.stop].reshape(run.repeats, run.period)
        self._columns = [listing.equations[run.start + k : run.stop : run.period] for k in range(run.period)]
        self._padded = {
            k: Padded(self._columns[k]) for k in np.flatnonzero((tokens != tokens[0]).any(0)).tolist()
        }
        table, start = listing.table(*run), listing.starts[run.start]
        sources = [
            self._source(table[:, j], listing.operands[start + j : listing.starts[run.stop] : table.shape[1]])
            for j in range(table.shape[1])
        ]
        if 3 * self._separate >= run.period:
            raise Irregular
        self._kept = self._results_used_later()
        # Each result that is used later takes an equation, so this also keeps those from being rolled for ever.
        if 4 * sum(map(len, self._kept.values())) > 3 * run.period * run.repeats:
            raise Irregular
        # Joining is costly, so it waits until the run is known to be a loop.
        self._sources: list[_Source] = [
            _Given(stacks.joined(s, self._before), True) if isinstance(s, list) else s for s in sources
        ]
        self.equations = self._build()

    def _source(self, slots: Integers, atoms: Sequence[Atom]) -> _Source | list[Atom]:
        """A list holds values from before the run, to be stacked."""
        count, last = len(atoms), int(slots[-1]) - self._first
        if (slots == LITERAL).all():
            return self._constants([atom for atom in atoms if isinstance(atom, Literal)])
        if (slots < self._first).all():
            return _Given(atoms[0], False) if (slots == slots[0]).all() else self._joinable(atoms)
        lag = count - 1 - last // self._width
        if not (last >= 0 and lag <= _MOST_LAG and (slots[:lag] < self._first).all()):
            raise Irregular
        if (np.diff(slots[lag:]) != self._width).any():
            raise Irregular
        return self._carried(last % self._width, tuple(atoms[:lag])) if lag else last % self._width

    def _constants(self, literals: list[Literal]) -> _Given:
        first, distinct = literals[0], set(literals)
        if len(distinct) == 1:
            return _Given(first, False)
        if first.type.nbytes * (len(literals) - 2 * len(distinct)) > _SPARE_BYTES:
            raise Irregular
        values: list[Concrete] = [literal.value for literal in literals]
        if first.type.shape and any(literal.type != first.type for literal in literals):
            shape = longest([literal.type for literal in literals]).shape
            return _Given(Literal(np.array([edge_padded(value, shape) for value in values])), True)
        table = np.array(values, first.type.dtype)
        is_steady = table.tobytes() == first.value.tobytes() * len(values)
        return _Given(first, False) if is_steady else _Given(Literal(table), True)

    def _joinable(self, atoms: Sequence[Atom]) -> list[Atom]:
        if len({atom.type for atom in atoms}) > 1:
            raise Irregular
        if not self._stacks.holds(atoms):
            self._separate += 1
            if atoms[0].type.nbytes * len(atoms) > _SPARE_BYTES or 2 * len(set(atoms)) <= len(atoms):
                raise Irregular
        return list(atoms)

    def _results(self, slot: int) -> Sequence[Var]:
        """That of each repeat, which must all have one type."""
        results = self._listing.results[
            self._first + slot : self._listing.slots[self._run.stop] : self._width
        ]
        if self._padded and len({v.type for v in results}) > 1:
            raise Irregular
        return results

    def _carried(self, slot: int, firsts: tuple[Atom, ...]) -> _Carry:
        if any(atom.type != self._results(slot)[0].type for atom in firsts):
            raise Irregular
        for lag in range(len(firsts)):
            self._carries.setdefault(_Carry(slot, firsts[lag:]))
        return _Carry(slot, firsts)

    def _results_used_later(self) -> dict[int, list[int]]:
        """The slots that must be stacked, each with the repeats that are used. One of the last few is carried out."""
        listing, count, kept = self._listing, self._run.repeats, {}
        uses = listing.last_use[self._first : listing.slots[self._run.stop]].reshape(count, self._width)
        is_used = uses >= listing.starts[self._run.stop]
        for slot in np.flatnonzero(is_used.any(0)).tolist():
            used, results = np.flatnonzero(is_used[:, slot]).tolist(), self._results(slot)
            if used[0] < max(count - _MOST_LAG, count // 2):
                if results[0].type.nbytes * (count - 2 * len(used)) > _SPARE_BYTES:
                    raise Irregular
                kept[slot] = used
                continue
            for i in used:
                carry = next((c for c in self._carries if (c.slot, len(c.firsts)) == (slot, count - i)), None)
                blank = Literal(np.zeros(*results[0].type))
                self._carries[carry or self._carried(slot, (blank,) * (count - i))] = results[i]
        return kept

    def _build(self) -> list[Equation]:
        count, carries = self._run.repeats, list(self._carries)
        lengths = {
            sizes: _Given(Literal(np.array(sizes)), True)
            for p in self._padded.values()
            for sizes in p.lengths
        }
        given = list(dict.fromkeys([*[s for s in self._sources if isinstance(s, _Given)], *lengths.values()]))
        fixed, sliced = ([s for s in given if s.is_sliced == flag] for flag in (False, True))

        def step(*args: Value) -> list[Value]:
            values: dict[_Source, Value] = dict(zip([*fixed, *carries, *sliced], args, strict=True))
            sources, slots = iter(self._sources), itertools.count()
            for k, (equation, *_) in enumerate(self._columns):
                operands = [values[next(sources)] for _ in equation.inputs]
                if k in self._padded:
                    results = self._padded[k].apply(operands, lambda sizes: values[lengths[sizes]])
                else:
                    results = bind_all(equation.primitive, operands, equation.params)
                values.update({next(slots): y for y in results})
            return [values[source] for source in (*[carry.following for carry in carries], *self._kept)]

        whole = [*[s.atom for s in fixed], *[carry.firsts[0] for carry in carries]]
        rows = [ArrayType(s.atom.type.shape[1:], s.atom.type.dtype) for s in sliced]
        body = intern(stage(step, [atom.type for atom in whole] + rows))
        ends = [v or Var(carry.firsts[0].type) for carry, v in self._carries.items()]
        stacks = [Var(stacked(t, count)) for t in body.output_types[len(carries) :]]
        params = {
            "body": body,
            "consts": len(fixed),
            "carries": len(carries),
            "length": count,
            "reverse": False,
        }
        equations = [*self._before, Equation(scan_p, whole + [s.atom for s in sliced], ends + stacks, params)]
        for (slot, used), stack in zip(self._kept.items(), stacks, strict=True):
            results = self._results(slot)
            equations += [self._stacks.row(stack, i, results[i]) for i in used]
        return equations
