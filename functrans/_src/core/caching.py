"""Bounded caches. They take no locks: a race costs a repeated computation, and nothing can block a fork."""

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from functrans._src.ir import Atom, Literal, Params, Program, all_equations, programs_in

K = TypeVar("K")
V = TypeVar("V")
P = ParamSpec("P")

_MAX_DERIVED = 256
_TRIFLING_BYTES = 2**14


class BoundedCache(dict[K, V], Generic[K, V]):
    """A dict that drops its older half when it is full. Reading costs no more than in a plain dict.

    Entries that hold data give their size, and the older ones also go while those sum to more than `max_bytes`.
    """

    def __init__(
        self, limit: int, on_drop: Callable[[V], object] | None = None, max_bytes: int = 2**29
    ) -> None:
        self.limit, self.max_bytes = limit, max_bytes
        self._on_drop = on_drop
        self._sizes: dict[K, int] = {}

    def drop(self, count: int) -> None:
        """Forget the oldest entries."""
        for key in list(self)[:count]:
            if (value := self.pop(key, None)) is not None and self._on_drop is not None:
                self._on_drop(value)

    def remember(self, key: K, value: V, size: int = 0) -> V:
        self.pop(key, None)
        if len(self) >= self.limit:
            self.drop((self.limit + 1) // 2)
        self[key] = value
        if size:
            sizes = self._sizes = {k: n for k, n in list(self._sizes.items()) if k in self} | {key: size}
            totals = itertools.accumulate([sizes.get(k, 0) for k in reversed(list(self))])
            self.drop(min(sum(total > self.max_bytes for total in totals), len(self) - 1))
        return value


def derived(rewrite: Callable[Concatenate[Program, P], V]) -> Callable[Concatenate[Program, P], V]:
    """Remember `rewrite(program, *hashable arguments)` on the Program itself."""

    @functools.wraps(rewrite)
    def cached(program: Program, /, *args: Any) -> Any:
        key = (rewrite, args)
        result = program.derived.get(key)
        if result is None:
            result = remember_on(program, key, rewrite(program, *args))  # type: ignore[call-arg]
        return result

    return cached  # type: ignore[return-value]


def plan_for(program: Program, key: Sequence[Any]) -> Any:
    """Make and remember `kind(program, flags)` under `(kind, *flags)`.

    An interpreter probes `program.derived` for that key itself: a call would slow each of its operations.
    """
    return remember_on(program, tuple(key), key[0](program, tuple(key[1:])))


def remember_on(program: Program, key: Hashable, value: V) -> V:
    if len(program.derived) >= _MAX_DERIVED:
        program.derived.clear()
    program.derived[key] = value
    return value


def literals_in(program: Program) -> list[Literal]:
    """Those that are arrays, at any depth."""
    atoms = [*program.outputs, *[x for e in all_equations(program) for x in e.inputs]]
    return [x for x in dict.fromkeys(atoms) if isinstance(x, Literal) and x.type.shape]


def is_transient(params: Params) -> bool:
    """Whether they hold something of the user's that belongs to one call, and which no cache may keep alive."""
    return any(getattr(value, "is_transient", False) for value in params.values()) or any(
        map(_holds_transient, programs_in(params))
    )


@derived
def _holds_transient(program: Program) -> bool:
    return any(e.primitive.multiple and is_transient(e.params) for e in program.equations)


@derived
def _holds_data(program: Program) -> bool:
    return sum(x.type.nbytes for x in literals_in(program)) > _TRIFLING_BYTES


# A loop that is derived from its body holds that body, which would be a cycle that only the collector frees.
_INTERNED: BoundedCache[Hashable, Program] = BoundedCache(128, lambda program: program.derived.clear(), 2**26)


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
    if (found := _INTERNED.get(key)) is not None or _holds_transient(program):
        return found or program
    # One that calls a Program with data lives as long as that does.
    inner = [body for e in program.equations if e.primitive.multiple for body in programs_in(e.params)]
    if (holder := next(filter(_holds_data, inner), None)) is not None:
        return holder.derived.get(key) or remember_on(holder, key, program)
    return _INTERNED.remember(key, program, sum(x.type.nbytes for x in literals_in(program)))
