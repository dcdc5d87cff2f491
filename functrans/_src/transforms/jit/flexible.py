"""Tracing again without the guards that keep failing: of a loop's end, a mask, or an index into a table."""

from collections.abc import Callable

from functrans._src.core.guards import FLEXIBLE, Flexible
from functrans._src.recompiling.session import SESSION, recompiling
from functrans._src.transforms.jit.rolled import HOOKS
from functrans._src.transforms.jit.tracing import Trace


def flexible_trace(trace: Callable[[], Trace], lines: frozenset[str]) -> Trace | None:
    """`trace()` with the function recompiled, if that does away with a guard at one of these lines."""
    return _attempt(trace, Flexible(lines, True)) or _attempt(trace, Flexible(lines, False))


def _attempt(trace: Callable[[], Trace], flexible: Flexible) -> Trace | None:
    tokens = FLEXIBLE.set(flexible), SESSION.set(None)
    try:
        with recompiling(HOOKS.call):
            found = trace()
    except Exception:  # an error of the function's own comes again in the ordinary trace
        return None
    finally:
        FLEXIBLE.reset(tokens[0])
        SESSION.reset(tokens[1])
    is_lasting = not (found.changed or found.obstacle or found.staged.captured)
    return found if flexible.is_used and is_lasting and not found.staged.outputs.effects.written else None
