"""Compiling a function: one Program for each signature and each outcome of its Python conditions."""

import dataclasses
import warnings
from collections.abc import Hashable, Sequence
from typing import Any

from functrans import tree
from functrans.api.boundary import copied, involves_handles, is_numeric, is_weak, result, value_of
from functrans.api.signature import StaticArguments, signature
from functrans.api.staged import Staged, call_on_copies, dynamic_values, stage_call
from functrans.api.transformed import Function, name_of, transform
from functrans.core import BoundedCache, Interpreter, current_staging, evaluate
from functrans.errors import GuardError, user_frame
from functrans.numpy._handle import TracedArray
from functrans.rewrites import simplify
from functrans.rewrites.masks import Mask
from functrans.transforms import compiled_call, explain, resolve_backend

MAX_SIGNATURES = 128
MAX_VARIANTS = 16


@dataclasses.dataclass
class _Entry:
    """The variants of one signature, with the one that last held in front."""

    variants: tuple[Staged, ...] = ()
    gave_up: bool = False


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=user_frame()[1])


class Jitted:
    def __init__(self, f: Function, static: StaticArguments, backend: str) -> None:
        self._f = f
        self._static = static
        self._backend = backend
        self._entries: BoundedCache[Hashable, _Entry] = BoundedCache(MAX_SIGNATURES)
        self._warned: set[str] = set()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        leaves, structure = tree.flatten((args, kwargs))
        dynamic = self._static.dynamic(args, kwargs, leaves)
        if current_staging() is not None:  # it becomes part of the Program that is being recorded
            return self._uncompiled(structure, leaves, dynamic)
        values = dynamic_values(leaves, dynamic)
        traceable = involves_handles(leaves)
        key = signature(structure, leaves, dynamic)
        entry = self._entries.get(key) or self._entries.remember(key, _Entry())
        if entry.gave_up:
            return self._uncompiled(structure, leaves, dynamic)

        failed_at = ""
        for position, variant in enumerate(variants := entry.variants):
            try:
                results = compiled_call(*values, program=variant.program, backend=self._backend)
            except GuardError as error:
                failed_at = error.__notes__[0]
                continue
            if position:
                entry.variants = (variant, *variants[:position], *variants[position + 1 :])
            return variant.outputs.build(results, traceable)

        if len(variants) >= MAX_VARIANTS:
            entry.gave_up, entry.variants = True, ()
            self._warn_once(
                "variants",
                f"jit has traced `{name_of(self._f)}` {MAX_VARIANTS} times, because the Python condition, mask or "
                f"size at {failed_at} keeps changing. It now runs uncompiled.\nUse np.where there.",
            )
            return self._uncompiled(structure, leaves, dynamic)

        variant = self._trace(structure, leaves, dynamic)
        if variant.captured:  # it closes over traced values, which the next call will not have
            results = [copied(y) for y in evaluate(variant.program, values + variant.captured)]
            return variant.outputs.build(results, traceable)
        entry.variants = (variant, *entry.variants)
        try:
            results = compiled_call(*values, program=variant.program, backend=self._backend)
        except GuardError:  # rounding has tipped a condition that was within an ulp
            return self._uncompiled(structure, leaves, dynamic)
        return variant.outputs.build(results, traceable)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """What a call with these arguments compiles to: the back end, the kernels, and what is left to NumPy."""
        leaves, structure = tree.flatten((args, kwargs))
        return explain(
            self._trace(structure, leaves, self._static.dynamic(args, kwargs, leaves)).program, self._backend
        )

    def clear_cache(self) -> None:
        """Forget what has been compiled, so that the next call traces again."""
        self._entries.clear()

    def _trace(self, structure: tree.Structure, leaves: Sequence[Any], dynamic: Mask) -> Staged:
        staged = stage_call("jit", self._f, structure, leaves, dynamic, own_constants=True)
        if staged.lost_write:
            self._warn_once(
                "write",
                f"`{name_of(self._f)}` writes to an argument at {staged.lost_write} and does not return it. Under "
                "jit it works on its own copy, so the caller's array does not change.\nReturn the new value.",
            )
        return staged._replace(program=simplify(staged.program))

    def _uncompiled(self, structure: tree.Structure, leaves: Sequence[Any], dynamic: Mask) -> Any:
        traceable = involves_handles(leaves) or current_staging() is not None

        def release(leaf: Any) -> Any:
            if not is_numeric(leaf) or (is_weak(leaf) and type(leaf) is not TracedArray):
                return leaf
            return result(copied(value_of(leaf)), traceable=traceable, weak=is_weak(leaf))

        with Interpreter("jit"):  # owns no tracer; inside it, arrays behave as they do while tracing
            output = call_on_copies(self._f, structure, leaves, dynamic)
        return tree.map(release, output)

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            _warn(message)


@transform
def jit(
    f: Function,
    *,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    backend: str = "auto",
) -> Function:
    """`f`, compiled. It returns what a pure `f` returns, to rounding; side effects happen only while tracing.

    `f` is traced once for each signature: the arguments' structure, shapes and dtypes, and the values of
    static ones. `backend` is "native" for fused machine code, "numpy" for generated NumPy source, or "auto"
    for native where llvmlite is installed. The result also has `explain(*args)` and `clear_cache()`.
    """
    return Jitted(f, StaticArguments(f, static_argnums, static_argnames), resolve_backend(backend))
