"""One call of a function on the tape, from which derivatives are taken in either direction."""

from collections.abc import Sequence
from typing import Any

from functrans import tree
from functrans._src import primitives as ops
from functrans._src.array.handle import is_weak
from functrans._src.backends.numpy.results import owned
from functrans._src.core import Tangent, Tracer, Value, current_staging, type_of
from functrans._src.interpreters import Tape
from functrans._src.interpreters.deferral import Deferral
from functrans._src.interpreters.tables import Reads, Table, Tables
from functrans._src.ir import ArrayType
from functrans._src.rewrites.masks import Mask
from functrans._src.staging import Staging
from functrans._src.transforms.boundary.arguments import Chosen
from functrans._src.transforms.boundary.calling import call_user
from functrans._src.transforms.boundary.transformed import Function, name_of
from functrans._src.transforms.boundary.values import (
    copied,
    output_values,
    release_aux,
    result,
    split_aux,
    values_in,
)


class Recording:
    """With `lasting`, it may be used after the call has returned, and so keeps copies of what it needs.

    The inputs are the chosen values. But for those that are `tables`, they are the parts that `reads` lists.
    """

    def __init__(
        self,
        transform: str,
        f: Function,
        chosen: Chosen,
        kwargs: dict[str, Any],
        *,
        has_aux: bool = False,
        lasting: bool = False,
        check: Function | None = None,
        tables: Mask = (),
    ) -> None:
        self.input_types: list[ArrayType] = []
        self._input_slots: list[int] = []
        self.reads: list[Reads | None] = []
        self.traceable = chosen.traceable
        with Tape(transform, own_constants=lasting) as self.tape:
            if tables:
                called = self._call_with_tables(f, chosen, kwargs, tables)
            else:
                called = self._call(f, chosen.arguments([self._watch(x)[0] for x in chosen.values]), kwargs)
            output, aux = split_aux(called, has_aux, transform, name_of(f))
            if check is not None:
                check(output)
            leaves, self.structure = tree.flatten(output)
            pairs = [
                self.tape.split(value)
                for value in output_values(leaves, self.structure, transform, name_of(f))
            ]
            self.aux = (
                release_aux(aux, lambda value: self.tape.split(value)[0], self.traceable) if has_aux else None
            )
        self.is_entrywise = self.tape.journal.is_entrywise()
        self.tape.journal.close([slot for _, slot in pairs], lasting=lasting)
        self._weak = [is_weak(leaf) for leaf in leaves]
        self._outputs = [value for value, _ in pairs]
        self._output_slots = [slot for _, slot in pairs]
        self.output_types = [type_of(value) for value in self._outputs]

    def _watch(self, value: Value) -> tuple[Value, int]:
        variable = self.tape.watch(value)
        self.input_types.append(variable.type)
        self._input_slots.append(variable.slot)
        return variable, len(self._input_slots) - 1

    def _call(self, f: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        tape, outer = self.tape, self.tape.staging
        if not isinstance(outer, Staging) or outer.takes_constants or tape.checker is not None:
            return call_user(f, args, kwargs)
        tape.deferral = deferral = Deferral(tape.name, outer, len(self._input_slots))
        try:
            output = call_user(f, args, kwargs)
            if deferral.is_open:  # all at once, or each would roll the loops again
                deferral.force(values_in(output))
            return output
        finally:
            deferral.close()
            tape.deferral = None

    def _call_with_tables(self, f: Function, chosen: Chosen, kwargs: dict[str, Any], flags: Mask) -> Any:
        with Tables(self.tape.name, self._watch) as tables:
            inputs = [
                Table(tables, x) if flag else self._watch(x)[0]
                for x, flag in zip(chosen.values, flags, strict=True)
            ]
            self.reads = [x.reads if isinstance(x, Table) else None for x in inputs]
            return release_aux(call_user(f, chosen.arguments(inputs), kwargs), tables.whole, True)

    def output(self) -> Any:
        pairs = zip(self._outputs, self._weak, strict=True)
        return tree.unflatten(
            self.structure, [result(copied(y), traceable=self.traceable, weak=w) for y, w in pairs]
        )

    def pull_back(self, cotangents: Sequence[Tangent], *, last: bool = False) -> list[Tangent]:
        """The inputs' cotangents. The `last` use frees the tape as it goes."""
        seeds = zip(self._output_slots, staged_seeds(cotangents, self._outputs), strict=True)
        usual = self.tape.pull_back(seeds, self._input_slots, consume=last)
        return self.tape.journal.settled(cotangents, usual, is_reverse=True)

    def push_forward(self, tangents: Sequence[Tangent]) -> list[Tangent]:
        usual = self.tape.push_forward(
            dict(zip(self._input_slots, tangents, strict=True)), self._output_slots
        )
        return self.tape.journal.settled(tangents, usual, is_reverse=False)


def staged_seeds(seeds: Sequence[Tangent], primals: Sequence[Value]) -> Sequence[Tangent]:
    """The seeds of a derivative, traced if it is being staged.

    From plain ones NumPy would compute dense arrays, such as `100 * ones`, and those would become literals.
    """
    staging = current_staging()
    if staging is None or not any(isinstance(x, Tracer) for x in primals):
        return seeds
    return [
        seed
        if seed is None or isinstance(seed, Tracer)
        else staging.process(ops.stop_gradient, [seed], {})[0]
        for seed in seeds
    ]


def derivative_results(
    tangents: Sequence[Tangent],
    likes: Sequence[Value | ArrayType],
    seeds: Sequence[Tangent],
    traceable: bool,
    weak: Sequence[bool] = (),
) -> list[Any]:
    """Tangents or cotangents that were computed from `seeds`, as the caller's own arrays."""
    values = owned(map(ops.instantiate, tangents, likes), seeds)
    flags = weak or [False] * len(values)
    return [result(value, traceable=traceable, weak=flag) for value, flag in zip(values, flags, strict=True)]
