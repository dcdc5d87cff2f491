"""Rolling from the inner loops outwards, for as long as any is found."""

from collections.abc import Sequence

import numpy as np

from functrans._src.control import scan_p
from functrans._src.ir import Atom, Equation, Program
from functrans._src.passes.rolling.finishing import finish
from functrans._src.passes.rolling.listing import Listing
from functrans._src.passes.rolling.padding import Irregular
from functrans._src.passes.rolling.repeats import MIN_REPEATS, Run, candidates
from functrans._src.passes.rolling.stacks import Stacks
from functrans._src.passes.rolling.stretch import Stretch
from functrans._src.rewrites import eliminate_dead_code

# A shorter loop compiles quickly as it is, and its steps can then be fused. In a long Program even that is too slow.
WORTH_ROLLING, _LONG_PROGRAM, _WORTH_IT_THEN = 256, 2000, 40


def _round(listing: Listing, size: int, is_loose: bool, rolled: set[Program]) -> list[Equation] | None:
    """The equations with some loops rolled, whose bodies join `rolled`."""
    equations, free, stacks = listing.equations, np.ones(len(listing.equations), bool), Stacks()
    found: list[tuple[Run, list[Equation]]] = []
    stacks.note(equations)
    for run in candidates(listing, listing.loose_tokens if is_loose else listing.tokens, free, size):
        try:
            found.append((run, Stretch(listing, run, stacks).equations))
        except Irregular:
            continue
        free[run.start : run.stop] = False
    result: list[Equation] = []
    done = 0
    for run, replacement in sorted(found, key=lambda pair: pair[0]):
        result += [*equations[done : run.start], *replacement]
        rolled.update(e.params["body"] for e in replacement if e.primitive is scan_p)
        done = run.stop
    result += equations[done:]
    return result if found else None


def roll(equations: Sequence[Equation], outputs: Sequence[Atom]) -> Sequence[Equation]:
    """Equations that define the same outputs and make the same checks, with scans in the place of long repeats."""
    rolled: set[Program] = set()
    listing = None
    for least, size in ((WORTH_ROLLING, WORTH_ROLLING), (_LONG_PROGRAM, _WORTH_IT_THEN)):
        for is_loose in (False, True):
            # An outer loop is short once its inner ones are rolled.
            while len(equations) >= (MIN_REPEATS if rolled and least == size else least):
                listing = listing or Listing(equations, outputs)
                if (shorter := _round(listing, size, is_loose, rolled)) is None:
                    break
                stacks = Stacks()
                stacks.note(shorter)
                program = Program((), stacks.shortened(shorter), outputs)
                before, listing = len(equations), None
                equations = eliminate_dead_code(program, prune=False).equations
                if len(equations) >= before:
                    break
    return finish(equations, rolled) if rolled else equations
