"""Compiling a function: one Program for each signature and each outcome of its Python conditions."""

import contextlib
import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Concatenate, NamedTuple, ParamSpec, Protocol, Self, TypeVar, cast, overload

import numpy as np

from functrans import tree
from functrans._src.backends.table import BACKENDS, choose_backend
from functrans._src.core import (
    BoundedCache,
    Interpreter,
    Value,
    current_staging,
    evaluate,
    inside_transform,
    peek,
)
from functrans._src.core.caching import literals_in
from functrans._src.core.callbacks import Attempts, muted, rewind
from functrans._src.core.constants import SMALL_BYTES
from functrans._src.core.device import is_on_device, on_device, on_host
from functrans._src.core.interpreter import CHECKER
from functrans._src.ir import Program
from functrans._src.rewrites.masks import Mask
from functrans._src.singular.settle import without_settling
from functrans._src.transforms.boundary.arguments import Argnums
from functrans._src.transforms.boundary.calling import is_close
from functrans._src.transforms.boundary.staged import call_on_copies, is_array
from functrans._src.transforms.boundary.transformed import Function, P, R, Transformed, name_of, transform
from functrans._src.transforms.boundary.values import (
    copied,
    handle_like,
    value_of,
)
from functrans._src.transforms.jit.matching import MISSED, RERUN, Shortcut
from functrans._src.transforms.jit.signature import Signature, StaticArguments
from functrans._src.transforms.jit.tracing import Trace, collecting_seldom, observed_trace
from functrans._src.transforms.jit.variant import WORTHWHILE_CALLS, Variant
from functrans.errors import GuardError, warn

Q = ParamSpec("Q")
R_co = TypeVar("R_co", covariant=True)

MAX_SIGNATURES = 128
# So many signatures that were forgotten and came back are worth a warning.
MAX_RETURNS = 8
MAX_VARIANTS = 16
# With so many, the next trace tries to do without the guards that have failed.
MAX_RIGID = 3
# Programs for earlier captured values are kept, since a flag may be switched back. They hold those values.
MAX_OUTDATED = 3
# A function may fill a cache or set itself up in its first calls.
MAX_UNSETTLED = 3


class _Call(NamedTuple):
    """A call's arguments, taken apart for tracing."""

    structure: tree.Structure
    leaves: Sequence[Any]
    dynamic: Mask


@dataclasses.dataclass
class _Entry:
    """The variants of one signature, with the one that last held in front."""

    key: Hashable
    variants: tuple[Variant, ...] = ()
    wasted: int = 0  # traces in a row that a captured value outdated almost at once
    unsettled: int = 0  # traces in a row in which the function changed what it reads
    gave_up: bool = False
    failed: frozenset[str] = frozenset()  # the lines of guards that have failed
    tried: frozenset[str] = frozenset()  # those with which a flexible trace was last tried in vain


class Jitted:
    def __init__(self, f: Function, static: StaticArguments, backend: str) -> None:
        self._f = f
        self._static = static
        self._backend = choose_backend(backend).name
        self._device_backend = "cuda" if backend == "auto" else backend  # for CuPy's arrays
        self._entries: BoundedCache[Hashable, _Entry] = BoundedCache(MAX_SIGNATURES)
        self._seen: BoundedCache[int, bool] = BoundedCache(
            64 * MAX_SIGNATURES
        )  # the hashes of past signatures
        self._returns = 0
        self._warned: set[str] = set()
        self._shortcut: Shortcut | None = None  # the last variant's, if its signature has no other

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._shortcut is not None and not kwargs:
            if (output := self._shortcut(args)) is not MISSED:
                return output
            self._shortcut = None
        if current_staging() is not None:  # it becomes part of the Program that is being recorded
            return self._uncompiled(*self._take_apart(args, kwargs))
        signature = Signature(args, kwargs, self._static)
        with Attempts():
            return self._call(signature, args, kwargs)

    def _call(self, signature: Signature, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        entry, failed_at = self._entry(signature), ""
        for variant in (variants := entry.variants):
            if variant.watch.unchanged():
                try:
                    output = variant.call(signature, args, kwargs)
                except GuardError as error:
                    rewind()
                    failed_at = error.__notes__[0]
                    entry.failed |= {failed_at}
                    continue
                except RERUN:
                    rewind()
                    return self._uncompiled(*self._take_apart(args, kwargs))
                if variant is not variants[0]:
                    entry.variants = (variant, *[other for other in variants if other is not variant])
                elif len(variants) == 1 and not self._static.numbers | self._static.names:
                    self._shortcut = variant.shortcut if CHECKER.get() is None else None
                return output
        call = self._take_apart(args, kwargs)
        if entry.gave_up or self._gives_up(entry, failed_at):
            return self._uncompiled(*call)
        with collecting_seldom():
            if (
                failed_at
                and (len(variants) >= MAX_RIGID or variants[0].is_flexible)
                and entry.failed != entry.tried
            ):
                return self._add_flexible(entry, call, signature, args, kwargs)
            return self._add_variant(entry, call, signature, args, kwargs)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """What a call with these arguments compiles to: the back end, the kernels, and what is left to NumPy."""
        staged = observed_trace(self._f, *self._take_apart(args, kwargs)).staged
        backend = self._backend_for(Signature(args, kwargs, self._static))
        return BACKENDS[backend].explain(without_settling(staged.program))

    def _backend_for(self, signature: Signature) -> str:
        return self._device_backend if signature.is_on_device else self._backend

    def _program(self, /, *args: Any) -> Program | None:
        """The Program that a call would run, if it has one. The call itself then does not trace again."""
        entry = self._entry(signature := Signature(args, {}, self._static))
        variant = next((variant for variant in entry.variants if variant.watch.unchanged()), None)
        if variant is None and not entry.gave_up:
            trace = observed_trace(self._f, *self._take_apart(args, {}))
            variant = (
                None
                if trace.staged.captured or trace.changed or trace.obstacle
                else self._keep(entry, trace, signature)
            )
        return None if variant is None else variant.program

    def _entry(self, signature: Signature) -> _Entry:
        key = (CHECKER.get(), *signature.key)  # debug_nans has Programs of its own
        if (entry := self._entries.get(key)) is not None:
            return entry
        self._returns += hash(key) in self._seen
        self._seen.remember(hash(key), True)
        if self._returns == MAX_RETURNS:
            warn(
                f"jit keeps compiling `{name_of(self._f)}` again, since it gets more shapes or static values than it "
                f"keeps: {MAX_SIGNATURES}, or fewer if they hold large constants.\nPad the arrays to a few sizes, and "
                "pass large arrays as arguments."
            )
        return self._entries.remember(key, _Entry(key))

    def _keep(self, entry: _Entry, trace: Trace, signature: Signature) -> Variant:
        earlier = entry.variants
        current = [variant for variant in earlier if variant.watch.unchanged()]
        outdated = [variant for variant in earlier if variant not in current]
        if not current:
            entry.wasted = 1 if not earlier or earlier[0].calls >= WORTHWHILE_CALLS else entry.wasted + 1
        # Checks must run in the order in which they were written, and native code may reorder them.
        backend = self._backend_for(signature) if CHECKER.get() is None else "numpy"
        variant = Variant(trace.staged, trace.watch, backend)
        entry.variants = (variant, *current, *outdated[:MAX_OUTDATED])
        self._entries.remember(entry.key, entry, self._own_bytes(entry))
        return variant

    def _own_bytes(self, entry: _Entry) -> int:
        """Those of its constants, apart from the copies of captured arrays that it shares with another signature."""

        def held(entry: _Entry) -> dict[int, int]:
            arrays = [x.value for variant in entry.variants for x in literals_in(variant.program)]
            return {array.ctypes.data: array.nbytes for array in arrays if array.nbytes > SMALL_BYTES}

        own, others = held(entry), [e for e in list(self._entries.values()) if e is not entry]
        shared = held(others[-1]) if own and others else {}
        return sum(size for address, size in own.items() if address not in shared)

    def clear_cache(self) -> None:
        """Forget what has been compiled, so that the next call traces again."""
        self._entries.clear()
        self._seen.clear()
        self._shortcut = None

    def _take_apart(self, args: Sequence[Any], kwargs: dict[str, Any]) -> _Call:
        leaves, structure = tree.flatten((args, kwargs))
        return _Call(structure, leaves, self._static.dynamic(args, kwargs, leaves))

    def _gives_up(self, entry: _Entry, failed_at: str) -> bool:
        """Whether tracing once more is no longer worth it. If so, this warns."""
        variants = entry.variants
        if failed_at and sum(variant.watch.unchanged() for variant in variants) >= MAX_VARIANTS:
            reason, advice = f"the Python condition, mask or size at {failed_at}", "Use np.where there."
        elif entry.wasted >= MAX_VARIANTS and variants and variants[0].calls < WORTHWHILE_CALLS:
            reason, advice = (
                f"`{variants[0].watch.changed()}`, which it captures,",
                "Pass that as an argument.",
            )
        else:
            return False
        self._give_up(entry, f"it has been traced {MAX_VARIANTS} times, and {reason} keeps changing", advice)
        return True

    def _give_up(self, entry: _Entry, reason: str, advice: str) -> None:
        entry.gave_up, entry.variants = True, ()
        if advice not in self._warned:
            self._warned.add(advice)
            warn(f"jit runs `{name_of(self._f)}` uncompiled, because {reason}.\n{advice}")

    def _add_variant(
        self, entry: _Entry, call: _Call, signature: Signature, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        staged, watch, changed, obstacle, is_right = trace = observed_trace(self._f, *call)
        entry.unsettled = entry.unsettled + 1 if changed else 0
        if entry.unsettled >= MAX_UNSETTLED:
            obstacle = f"it changes `{changed}`, which it also reads"
        if obstacle:
            self._give_up(entry, obstacle, "Pass what it needs as an argument, and return any new state.")
        try:
            # The next call will not have the traced values that it closes over, or the state that it began in.
            if not is_right:
                return self._uncompiled(*call)
            if staged.captured or changed or obstacle:
                staged.outputs.effects.refuse_overlaps(call.leaves, watch.arrays)
                with np.errstate(all="ignore"):
                    results = evaluate(staged.program, [*map(on_host, signature.values), *staged.captured])
                return staged.outputs.build(_handed_out(results, call.leaves), call.leaves)
            return self._keep(entry, trace, signature).call(signature, args, kwargs)
        except (
            GuardError,
            IndexError,
            np.linalg.LinAlgError,
        ):  # rounding may tip a condition that is within an ulp
            rewind()
            return self._uncompiled(*call)

    def _add_flexible(
        self, entry: _Entry, call: _Call, signature: Signature, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """Try for a Program without the guards that fail. It is kept if it gives what the function does."""
        from functrans._src.transforms.jit.flexible import flexible_trace  # most programs never need it

        tried, entry.tried = entry.tried, entry.failed
        trace = (
            None
            if signature.has_handles
            else flexible_trace(lambda: observed_trace(self._f, *call), entry.failed)
        )
        if trace is None:
            return self._add_variant(entry, call, signature, args, kwargs)
        output, before = self._uncompiled(*call), entry.variants
        with contextlib.suppress(Exception), muted():
            variant = self._keep(entry, trace, signature)
            if is_close(variant.call(signature, args, kwargs), output):
                entry.variants, entry.tried = (variant, *[v for v in before if v.is_flexible]), tried
                variant.is_flexible = True
                return output
        entry.variants = before
        return output

    def _uncompiled(self, structure: tree.Structure, leaves: Sequence[Any], dynamic: Mask) -> Any:
        with Interpreter("jit"):  # owns no tracer; inside it, arrays behave as they do while tracing
            inputs = [
                handle_like(value_of(leaf), leaf) if flag and is_array(leaf) else leaf
                for leaf, flag in zip(leaves, dynamic, strict=True)
            ]
            values, outputs = call_on_copies(self._f, structure, inputs)
        return outputs.build(_handed_out(values, leaves), leaves, traceable=current_staging() is not None)


def _handed_out(values: Sequence[Value], arguments: Sequence[object]) -> list[Value]:
    """Results that were computed without a back end, as the caller's own, and where the arguments are."""
    if inside_transform() or not any(map(is_on_device, arguments)):
        return list(map(copied, values))
    return [on_device(peek(y)) for y in values]


def program_of(jitted: Function, *args: Any) -> Program | None:
    """For the library's own use: the Program of a function from `jit`, on these arguments."""
    return cast(Jitted, cast(Transformed, jitted)._call)._program(*args)


class Compiled(Protocol[P, R_co]):
    """The result of `jit`, as a type checker sees it."""

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
    def explain(self, /, *args: P.args, **kwargs: P.kwargs) -> str: ...
    def clear_cache(self) -> None: ...
    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...
    @overload
    def __get__(
        self: "Compiled[Concatenate[Any, Q], R]", instance: object, owner: type, /
    ) -> Callable[Q, R]: ...


@overload
def jit(
    f: Callable[P, R],
    *,
    static_argnums: Argnums = (),
    static_argnames: str | Sequence[str] = (),
    backend: str = "auto",
) -> Compiled[P, R]: ...
@overload
def jit(
    *, static_argnums: Argnums = (), static_argnames: str | Sequence[str] = (), backend: str = "auto"
) -> Callable[[Callable[P, R]], Compiled[P, R]]: ...
@transform
def jit(
    f: Function,
    *,
    static_argnums: Argnums = (),
    static_argnames: str | Sequence[str] = (),
    backend: str = "auto",
) -> Function:
    """`f`, compiled. It returns what `f` returns, to rounding; side effects happen only while tracing.

    `f` is traced once for each signature: the arguments' structure, shapes and dtypes, and the values of
    static ones. Arrays and numbers are traced, unless `static_argnums` or `static_argnames` names their
    argument; bools, strings and other objects are static. `backend` is "native" for fused machine code, "numpy"
    for generated NumPy source, "cuda" for an NVIDIA GPU, or "auto": cuda for CuPy arguments, and else native where
    llvmlite is installed. If an argument is a CuPy array, so are the results. The result also has the methods
    `explain` and `clear_cache`.
    """
    return Jitted(f, StaticArguments(f, static_argnums, static_argnames), backend)
