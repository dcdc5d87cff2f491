"""A list of equations as arrays of integers, in which repeats can be sought at the speed of NumPy."""

import functools
import itertools
from collections.abc import Hashable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from functrans._src.control import scan_p
from functrans._src.ir import Atom, Equation, Literal, Var
from functrans._src.passes.rolling.padding import without_lengths

Integers: TypeAlias = NDArray[np.int64]

LITERAL = -1
_LOOP_COST = 60


def _numbered(keys: Sequence[Hashable]) -> Integers:
    distinct: dict[Hashable, int] = {}
    return np.array([distinct.setdefault(key, len(distinct)) for key in keys], np.int64)


class Listing:
    """Each result of an equation has a slot, in order. An operand's source is a slot, LITERAL, or less: an input."""

    def __init__(self, equations: Sequence[Equation], outputs: Sequence[Atom]) -> None:
        self.equations = equations
        self.results = [v for equation in equations for v in equation.outputs]
        self.operands = [atom for equation in equations for atom in equation.inputs]
        # Where each equation's results and operands start, and then where the last ones end.
        self.slots = np.cumsum([0, *[len(equation.outputs) for equation in equations]])
        self.starts = np.cumsum([0, *[len(equation.inputs) for equation in equations]])
        places: dict[Var, int] = dict(zip(self.results, itertools.count()))
        self.sources: Integers = np.array(
            [
                LITERAL if isinstance(x, Literal) else places.setdefault(x, -2 - len(places))
                for x in (*self.operands, *outputs)
            ],
            np.int64,
        )
        # For each slot, the position among the operands of its last use. The outputs come after all of them.
        self.last_use = np.full(len(self.results), -1)
        used = np.flatnonzero(self.sources >= 0)
        np.maximum.at(self.last_use, self.sources[used], used)
        # What compiling all the equations before each would cost, counted in ordinary ones.
        self.costs = np.cumsum([0, *[_LOOP_COST if e.primitive is scan_p else 1 for e in equations]])
        # Equal for equations that differ only in their operands.
        self.tokens = _numbered(
            [(e.primitive, tuple(e.params.items()), *[x.type for x in e.inputs]) for e in equations]
        )

    @functools.cached_property
    def loose_tokens(self) -> Integers:
        """Equal also where only the lengths of axes differ."""
        first = np.unique(self.tokens, return_index=True)[1]
        return _numbered([without_lengths(self.equations[i]) for i in first])[self.tokens]

    def table(self, start: int, period: int, count: int) -> Integers:
        """The sources in a stretch, with a row for each repeat."""
        return self.sources[self.starts[start] : self.starts[start + period * count]].reshape(count, -1)

    def maker(self, slots: Integers) -> Integers:
        """The equations that define these slots."""
        return np.searchsorted(self.slots, slots, "right") - 1
