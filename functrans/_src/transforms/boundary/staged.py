"""Recording one call of the user's function as a Program. `jit`, `trace` and `recompute_grad` build on this."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from functrans import tree
from functrans._src.array.handle import TracedArray, first_write, is_weak, root_of
from functrans._src.core import Value, type_of
from functrans._src.ir import Program
from functrans._src.rewrites.masks import Mask
from functrans._src.staging import Staging
from functrans._src.transforms.boundary.transformed import Function
from functrans._src.transforms.boundary.values import call_user, handle_like, is_numeric, result, value_of


def is_dynamic(leaf: Any) -> bool:
    """Whether a leaf is an input of the Program. Bools, strings and other objects are static."""
    if type(leaf) is int:
        return abs(leaf) < 2**62
    return type(leaf) in (float, complex) or (
        (not isinstance(leaf, int | float | complex) or isinstance(leaf, np.generic)) and is_numeric(leaf)
    )


class Outputs(NamedTuple):
    """How the Program's outputs become the function's result."""

    structure: tree.Structure
    constants: list[Any]  # every leaf, with None in place of the Program's outputs
    computed: Mask
    weak: Mask  # for each output

    def build(self, values: Sequence[Value], traceable: bool) -> Any:
        made = (
            result(value, traceable=traceable, weak=weak)
            for value, weak in zip(values, self.weak, strict=True)
        )
        pairs = zip(self.constants, self.computed, strict=True)
        return tree.unflatten(self.structure, [next(made) if flag else leaf for leaf, flag in pairs])


class Staged(NamedTuple):
    program: Program  # its inputs are the dynamic leaves, then `captured`
    captured: list[Value]
    outputs: Outputs
    lost_write: str | None  # the line that writes to an argument that is not returned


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
    values = [value_of(leaf) if flag else None for leaf, flag in zip(leaves, dynamic, strict=True)]
    with Staging(name, own_constants=lasting, python_numbers=lasting) as staging:
        inputs = [
            leaf if value is None else handle_like(staging.new_input(type_of(value), value), leaf)
            for leaf, value in zip(leaves, values, strict=True)
        ]
        results, result_structure = tree.flatten(call_user(f, *tree.unflatten(structure, inputs)))
        computed = tuple(
            [isinstance(leaf, TracedArray | np.ndarray) and is_numeric(leaf) for leaf in results]
        )
        outputs = [leaf for leaf, flag in zip(results, computed, strict=True) if flag]
        program = staging.finish([value_of(leaf) for leaf in outputs])
    returned = {id(root_of(leaf)) for leaf in outputs if type(leaf) is TracedArray}
    lost = [
        line
        for x, flag in zip(inputs, dynamic, strict=True)
        if flag and (line := first_write(x)) and id(x) not in returned
    ]
    constants = [None if flag else leaf for leaf, flag in zip(results, computed, strict=True)]
    layout = Outputs(result_structure, constants, computed, tuple(map(is_weak, outputs)))
    return Staged(program, staging.captured, layout, lost[0] if lost else None)


def dynamic_values(leaves: Sequence[Any], dynamic: Mask) -> list[Value]:
    return [value_of(leaf) for leaf, flag in zip(leaves, dynamic, strict=True) if flag]


def call_on_copies(f: Function, structure: tree.Structure, leaves: Sequence[Any], dynamic: Mask) -> Any:
    """Call `f` inside the transform that is already running, on its own copies of the arrays."""
    inputs = [
        handle_like(value_of(leaf), leaf) if flag and isinstance(leaf, TracedArray | np.ndarray) else leaf
        for leaf, flag in zip(leaves, dynamic, strict=True)
    ]
    return call_user(f, *tree.unflatten(structure, inputs))
