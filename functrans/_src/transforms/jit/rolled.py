"""The hooks with which a Python loop that ends on a traced condition becomes a `while_loop`.

Whatever could make the two differ raises, and `jit` then goes back to guards.
"""

import ast
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from functrans._src.array.handle import TracedArray, base_of, holds_tracer, is_written, root_of
from functrans._src.core.guards import is_flexible
from functrans._src.functions.views import read_only_view
from functrans._src.recompiling.exits import with_exits
from functrans._src.recompiling.hooks import Hooks
from functrans._src.recompiling.session import SESSION
from functrans._src.transforms.control.branches import cond
from functrans._src.transforms.control.loops import while_loop
from functrans.errors import ConcretizationError

State: TypeAlias = tuple[Any, ...]
Piece: TypeAlias = Callable[..., tuple[State, Any]]

_EXHAUSTED = -1


def _is_traced(x: object) -> bool:
    return type(x) is TracedArray and holds_tracer(x)


def _truth(x: Any) -> Any:
    return (x != 0).reshape(())[()] if _is_traced(x) else bool(x)


def _holders(state: State) -> list[int]:
    return [sys.getrefcount(x) for x in state]


def _from(pieces: Sequence[Piece], number: int, shared: list[bool], state: State) -> tuple[Any, State]:
    """The rest of a step from one piece on: the number of the exit that is taken or 0, and the variables."""
    if number == len(pieces):
        return 0, state
    state = tuple([x.copy() if type(x) is TracedArray and x.shape else x for x in state])
    new, leaves = pieces[number](*state)
    written = [flag for x, flag in zip(state, shared, strict=True) if _is_array(x) and is_written(x)]
    roots = [id(root_of(x)) for x in new if _is_array(x)]
    if any(written) or (written and len(set(roots)) < len(roots)):
        raise ConcretizationError("The loop writes into an array that has another name.")
    for i, x in enumerate(new):
        shared[i] |= _is_array(x) and roots.count(id(root_of(x))) > 1
    rest = functools.partial(_from, pieces, number + 1, shared)
    if _is_traced(leaves := _truth(leaves)):
        return cond(leaves, lambda state: (number + 1, state), rest, new)
    return (number + 1, new) if leaves else rest(new)


def _is_array(x: object) -> bool:
    return type(x) is TracedArray and bool(x.shape)


def _step(pieces: Sequence[Piece], steps: range | None, shared: list[bool], carry: tuple[Any, State]) -> Any:
    state, start = carry[1], functools.partial(_from, pieces, 0, shared)
    if steps is None:
        return start(state)
    is_last = state[0] == steps[-1]
    return cond(
        is_last, lambda state: (_EXHAUSTED, state), lambda s: start((s[0] + steps.step, *s[1:])), state
    )


class RollingHooks(Hooks):
    def rewrite(self, statement: ast.stmt) -> ast.stmt:
        return with_exits(statement)

    def rolls(self, steps: object, *lines: int) -> bool:
        file = sys._getframe(1).f_code.co_filename
        return (steps is None or type(steps) is range) and is_flexible(*[f"{file}:{line}" for line in lines])

    def negated(self, x: object) -> Any:
        return ~truth if _is_traced(truth := _truth(x)) else not truth

    def either(self, is_or: bool, *operands: Callable[[], object]) -> Any:
        """`or`, or else `and`."""
        result = not is_or
        for operand in operands:
            if not _is_traced(truth := _truth(operand())) and truth == is_or:
                return is_or
            result = (np.logical_or if is_or else np.logical_and)(result, truth)
        return result

    def finish(self, pieces: Sequence[Piece], state: State, steps: range | None) -> tuple[Any, State]:
        """The remaining steps. The first of the variables of a `for` loop is its counter."""
        session = SESSION.get()
        assert session is not None
        alone, stores = _holders((object(),))[0] + 1, session.stores  # the loop's frame holds each too
        shared = [
            n > alone or (_is_array(x) and base_of(x) is not None)
            for n, x in zip(_holders(state), state, strict=True)
        ]
        step = functools.partial(_step, pieces, steps, shared)
        leaves, state = while_loop(lambda carry: carry[0] == 0, step, (0, state))
        if session.stores != stores:
            raise ConcretizationError("The loop changes a Python object.")
        # Arrays that may have two names are apart now, so a write into one must not happen.
        return leaves, tuple(
            read_only_view(x, lambda value: value, x.shape) if flag and _is_array(x) else x
            for x, flag in zip(state, shared, strict=True)
        )


HOOKS = RollingHooks()
