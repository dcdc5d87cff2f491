"""Recording one call of the user's function as a Program. `jit`, `trace` and `recompute_grad` build on this."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from functrans import tree
from functrans._src.array.handle import Composite, TracedArray, is_weak
from functrans._src.array.promotion import is_traced
from functrans._src.array.row_sparse import Opened, RowSparse
from functrans._src.core import Value, type_of
from functrans._src.core.device import Unfetched, is_on_device
from functrans._src.ir import Program
from functrans._src.rewrites.masks import Mask, pick
from functrans._src.staging import Staging
from functrans._src.transforms.boundary.calling import call_user
from functrans._src.transforms.boundary.effects import Copies, Effects
from functrans._src.transforms.boundary.transformed import Function, name_of
from functrans._src.transforms.boundary.values import (
    handle_like,
    involves_handles,
    is_numeric,
    result,
    value_of,
)
from functrans.errors import unsupported


def is_dynamic(leaf: Any) -> bool:
    """Whether a leaf is an input of the Program. Bools, strings and other objects are static."""
    if type(leaf) is int:
        return abs(leaf) < 2**62
    return type(leaf) in (float, complex) or (
        (not isinstance(leaf, int | float | complex) or isinstance(leaf, np.generic)) and is_numeric(leaf)
    )


def is_array(leaf: object) -> bool:
    return isinstance(leaf, TracedArray | np.ndarray) or is_on_device(leaf)


class Outputs(NamedTuple):
    """How the Program's outputs become the function's result. The last are the new values of written arguments."""

    structure: tree.Structure
    constants: list[Any]  # every leaf, with None in place of the Program's outputs
    computed: Mask
    weak: Mask  # for each output that is a result
    effects: Effects

    def build(self, values: Sequence[Value], arguments: Sequence[Any], *, traceable: bool = False) -> Any:
        """`arguments` are the leaves of the caller's."""
        self.effects.refuse_overlaps(arguments)
        traceable = traceable or involves_handles(arguments)
        made = (result(y, traceable=traceable, weak=weak) for y, weak in zip(values, self.weak, strict=False))
        results = [
            next(made) if flag else leaf for leaf, flag in zip(self.constants, self.computed, strict=True)
        ]
        self.effects.apply(arguments, values[len(self.weak) :], results)
        return tree.unflatten(self.structure, results)


class Staged(NamedTuple):
    program: Program  # its inputs are the dynamic leaves, then `captured`
    captured: list[Value]
    outputs: Outputs


def call_on_copies(
    f: Function, structure: tree.Structure, inputs: Sequence[Any]
) -> tuple[list[Value], Outputs]:
    """`f(*args, **kwargs)`, where `structure` is that of `(args, kwargs)`, and `inputs` are the function's own."""
    args, kwargs = tree.unflatten(structure, inputs)
    copies = Copies(name_of(f), [*args, *kwargs.values()], inputs)
    output = call_user(f, args, kwargs)
    results, result_structure = tree.flatten(output)
    if RowSparse in map(type, results):
        results, result_structure = tree.flatten(
            tree.map(lambda x: Opened(x) if type(x) is RowSparse else x, output)
        )
    computed = tuple([is_array(leaf) and is_numeric(leaf) for leaf in results])
    constants = [None if flag else leaf for leaf, flag in zip(results, computed, strict=True)]
    if kept := [leaf for leaf in constants if isinstance(leaf, Composite) and is_traced(leaf)]:
        raise unsupported(
            f"Returning a traced {type(kept[0]).__name__} from `{name_of(f)}`",
            "Return the arrays that it is made of, and build it outside.",
        )
    outputs, effects = pick(results, computed), copies.effects(output, results)
    values = [value_of(leaf) for leaf in (*outputs, *[inputs[i] for i in effects.written_back])]
    return values, Outputs(result_structure, constants, computed, tuple(map(is_weak, outputs)), effects)


def stage_call(
    name: str,
    f: Function,
    structure: tree.Structure,
    leaves: Sequence[Any],
    dynamic: Mask,
    *,
    lasting: bool,
) -> Staged:
    """Trace `f(*args, **kwargs)`, where `structure` and `leaves` are those of `(args, kwargs)`.

    A `lasting` Program stands in for `f` in later calls, so it owns its constants and keeps Python's arithmetic.
    """
    values = [
        None if not flag else Unfetched(leaf) if name == "jit" and is_on_device(leaf) else value_of(leaf)
        for leaf, flag in zip(leaves, dynamic, strict=True)
    ]
    with Staging(name, own_constants=lasting, python_numbers=lasting) as staging:
        inputs = [
            leaf if value is None else handle_like(staging.new_input(type_of(value), value), leaf)
            for leaf, value in zip(leaves, values, strict=True)
        ]
        results, outputs = call_on_copies(f, structure, inputs)
        return Staged(staging.finish(results), staging.captured, outputs)


def dynamic_values(leaves: Sequence[Any], dynamic: Mask) -> list[Value]:
    return [value_of(leaf) for leaf in pick(leaves, dynamic)]


def objects_in(structure: tree.Structure, leaves: Sequence[Any]) -> list[object]:
    """What a function gets as it is among its arguments, with the classes and static data of their containers."""
    nodes = [
        part for node in structure.nodes if node and node[0] not in (tuple, list, dict) for part in node[:2]
    ]
    keys = [node[1] for node in structure.nodes if node and node[0] is dict]
    return [*nodes, *keys, *[leaf for leaf in leaves if not is_numeric(leaf)]]
