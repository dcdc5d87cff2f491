"""What a custom function and its rules close over. Inside a Program they run later than they were called."""

import dis
import functools
from collections.abc import Iterable
from types import CodeType, FunctionType
from typing import Any

from functrans._src.watch.checks import MISSING, contents, is_same
from functrans._src.watch.observer import is_bound
from functrans.errors import FunctransTypeError, FunctransValueError


def closure_error(name: str) -> FunctransTypeError:
    return FunctransTypeError(
        f"`{name}` has a custom derivative, and it or its rule closes over a traced value, whose derivative "
        "would be lost.\nPass that value as an argument."
    )


@functools.lru_cache(maxsize=256)
def _assigned(code: CodeType) -> frozenset[str]:
    return frozenset(i.argval for i in dis.get_instructions(code) if i.opname == "STORE_DEREF")


class Bindings:
    """The closed-over variables of some functions at the time of a call, apart from those that they assign."""

    def __init__(self, name: str, functions: Iterable[Any]) -> None:
        self._name = name
        own = [f for f in functions if type(f) is FunctionType and f.__closure__]
        assigned = {variable for f in own for variable in _assigned(f.__code__)}
        self._cells = [
            (variable, cell, contents(cell))
            for f in own
            for variable, cell in zip(f.__code__.co_freevars, f.__closure__ or (), strict=True)
            if variable not in assigned
        ]

    def watch(self) -> None:
        """Have `jit` trace again if one changes between calls."""
        for variable, cell, _ in self._cells:
            is_bound(variable, cell)

    def verify(self) -> None:
        for variable, cell, before in self._cells:
            now = contents(cell)
            if not (is_same(now, before) or before is MISSING or _is_redefinition(now, before)):
                raise FunctransValueError(
                    f"`{self._name}` has a custom derivative, and closes over `{variable}`, which was given "
                    "another value after the call. Under jit, vmap, recompute_grad and loops, it and its rule "
                    "run later.\nPass that value as an argument."
                )


def _is_redefinition(now: Any, before: Any) -> bool:
    """Whether a `def` in a loop has made the same function again, on the same variables."""
    now, before = (getattr(f, "__wrapped__", f) for f in (now, before))
    return (
        type(now) is type(before) is FunctionType
        and now.__code__ is before.__code__
        and not (now.__defaults__ or now.__kwdefaults__)
        and list(map(id, now.__closure__ or ())) == list(map(id, before.__closure__ or ()))
    )
