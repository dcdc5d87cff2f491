"""One Program of a jitted function, and calling it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from functrans import tree
from functrans._src import primitives as ops
from functrans._src.core import (
    Value,
    evaluate,
    peek,
    type_of,
)
from functrans._src.core.callbacks import has_callbacks
from functrans._src.core.constants import unbroadcast
from functrans._src.core.device import on_device, on_host
from functrans._src.interpreters import compiled_call
from functrans._src.interpreters.compiled import executable
from functrans._src.ir import Concrete, Program
from functrans._src.rewrites import simplify
from functrans._src.staging import stage
from functrans._src.transforms.boundary.staged import Staged
from functrans._src.transforms.jit.matching import Shortcut, shortcut_for
from functrans._src.transforms.jit.results import result_builder
from functrans._src.transforms.jit.signature import Signature, repeated_axes
from functrans._src.watch.checks import Watch

_Run: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]

# A Program that has served this many calls was worth compiling, however often captured values change.
WORTHWHILE_CALLS = 8


def _without_repeats(program: Program, backend: str, examples: Sequence[Value]) -> _Run:
    """A back end takes dense arrays, so a broadcast argument is passed as the part that it repeats."""
    if not any(flags := [bool(repeated_axes(x)) for x in examples]):
        return executable(program, backend)

    def parts(values: Sequence[Value]) -> list[Concrete]:
        return [unbroadcast(peek(x)) if flag else peek(x) for x, flag in zip(values, flags, strict=True)]

    def whole(*args: Value) -> list[Value]:
        return evaluate(
            program, [ops.broadcast(x, v.type.shape) for x, v in zip(args, program.inputs, strict=True)]
        )

    run = executable(simplify(stage(whole, list(map(type_of, parts(examples))))), backend)
    return lambda values: run(parts(values))


class Variant:
    """A Program, which holds while its guards pass and its watch sees no change."""

    def __init__(self, staged: Staged, watch: Watch, backend: str) -> None:
        self.watch = watch
        self.calls = 0
        self.is_flexible = False
        self.program, self._outputs, self._backend = staged.program, staged.outputs, backend
        self._build = result_builder(staged.outputs, staged.program.output_types)
        self._writes = bool(staged.outputs.effects.written)
        # Under another transform only the transformed Program runs, so this one is compiled when needed.
        self._run: _Run | None = None
        self.shortcut: Shortcut | None = None

    def call(self, signature: Signature, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        self.calls += 1
        if signature.has_handles or self._writes:
            leaves = tree.leaves((args, kwargs))
            self._outputs.effects.refuse_overlaps(leaves, self.watch.arrays)
            run = functools.partial(compiled_call, program=self.program, backend=self._backend)
            return self._outputs.build(
                self._placed(lambda values: run(*values), signature)(signature.values), leaves
            )
        if self._run is None:
            self._run = self._placed(
                _without_repeats(self.program, self._backend, signature.values), signature
            )
        # A shortcut does not tell which axes repeat, or keep count of callbacks.
        is_due = self.calls == WORTHWHILE_CALLS and not kwargs
        if is_due and not has_callbacks(self.program) and not any(map(repeated_axes, signature.values)):
            self.shortcut = shortcut_for(tuple(args), self.watch.unchanged, self._run, self._build)
        return self._build(self._run(signature.values))

    def _placed(self, run: _Run, signature: Signature) -> _Run:
        """Results stay where the arguments are, whichever back end computes them."""
        if not signature.is_on_device or self._backend == "cuda":
            return run
        return lambda values: list(map(on_device, run(list(map(on_host, values)))))
