"""Bounded caches. They take no locks: a race costs a repeated computation, and nothing can block a fork."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from functrans._src.ir import Atom, Literal, Program

K = TypeVar("K")
V = TypeVar("V")
P = ParamSpec("P")

_MAX_DERIVED = 256


class BoundedCache(dict[K, V], Generic[K, V]):
    """A dict that drops its older half when it is full. Reading costs no more than in a plain dict."""

    def __init__(self, limit: int, on_drop: Callable[[V], object] | None = None) -> None:
        self.limit = limit
        self._on_drop = on_drop

    def drop(self, count: int) -> None:
        """Forget the oldest entries."""
        for key in list(self)[:count]:
            if (value := self.pop(key, None)) is not None and self._on_drop is not None:
                self._on_drop(value)

    def remember(self, key: K, value: V) -> V:
        if len(self) >= self.limit:
            self.drop((self.limit + 1) // 2)
        self[key] = value
        return value


def derived(rewrite: Callable[Concatenate[Program, P], V]) -> Callable[Concatenate[Program, P], V]:
    """Remember `rewrite(program, *hashable arguments)` on the Program itself."""

    @functools.wraps(rewrite)
    def cached(program: Program, /, *args: Any) -> Any:
        key = (rewrite, args)
        result = program.derived.get(key)
        if result is None:
            result = _remember(program, key, rewrite(program, *args))  # type: ignore[call-arg]
        return result

    return cached  # type: ignore[return-value]


def plan_for(program: Program, key: Sequence[Any]) -> Any:
    """Make and remember `kind(program, flags)` under `(kind, *flags)`.

    An interpreter probes `program.derived` for that key itself: a call would slow each of its operations.
    """
    return _remember(program, tuple(key), key[0](program, tuple(key[1:])))


def _remember(program: Program, key: Hashable, value: V) -> V:
    if len(program.derived) >= _MAX_DERIVED:
        program.derived.clear()
    program.derived[key] = value
    return value


# A loop that is derived from its body holds that body, which would be a cycle that only the collector frees.
_INTERNED: BoundedCache[Hashable, Program] = BoundedCache(128, lambda program: program.derived.clear())


def intern(program: Program) -> Program:
    """A recently seen Program with the same equations, so that what was derived from it is reused."""
    numbers: dict[Atom, int] = {v: i for i, v in enumerate(program.inputs)}

    def identify(atom: Atom) -> Hashable:
        return atom.key if isinstance(atom, Literal) else numbers[atom]

    parts: list[Hashable] = [tuple(program.input_types)]
    for primitive, inputs, outputs, params in program.equations:
        parts.append((primitive, tuple(params.items()), *map(identify, inputs)))
        for v in outputs:
            numbers[v] = len(numbers)
    key = (*parts, tuple(map(identify, program.outputs)))
    return _INTERNED.get(key) or _INTERNED.remember(key, program)
