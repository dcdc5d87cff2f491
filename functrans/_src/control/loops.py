"""What `scan` and `while_loop` share. A body takes `(*constants, *carries, ...)` and returns `(*carries, ...)`."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import numpy as np

from functrans._src import primitives as ops
from functrans._src.control.bodies import either
from functrans._src.control.call import restrict
from functrans._src.core import ProgramPrimitive, derived
from functrans._src.ir import Atom, Equation, Program, Var
from functrans._src.rewrites import inline_calls, partial_eval
from functrans._src.rewrites.masks import Mask
from functrans._src.rewrites.transpose import Summing

T = TypeVar("T")


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Loop(Summing):
    """Its params `body`, `consts` and `carries` say which operands are carried."""

    def overwrites(self, params: dict[str, Any]) -> dict[int, int]:
        consts = params["consts"]
        return {consts + k: k for k in in_place_body(params["body"], consts, params["carries"])[1]}


def sections(items: Sequence[T], *counts: int) -> list[list[T]]:
    """Consecutive parts of these lengths, and then the rest."""
    parts, start = [], 0
    for count in counts:
        parts.append(list(items[start : start + count]))
        start += count
    return [*parts, list(items[start:])]


def settle(mask: Mask, consts: int, carries: int, flow: Callable[[Mask], Mask]) -> Mask:
    """Flag each carry that a flag reaches in any number of steps. `flow` takes input flags to output flags."""
    while True:
        carried = either(mask[consts : consts + carries], flow(mask)[:carries])
        grown = (*mask[:consts], *carried, *mask[consts + carries :])
        if grown == mask:
            return mask
        mask = grown


def settle_unknown(body: Program, unknown: Mask, consts: int, carries: int) -> Mask:
    none = (False,) * len(body.outputs)
    return settle(unknown, consts, carries, lambda mask: partial_eval(body, mask, none).unknown_outputs)


def needed_parts(body: Program, used: Mask, consts: int, carries: int) -> tuple[Program, Mask, Mask]:
    """The body with only what the used outputs need in any number of steps, and its inputs and outputs."""
    while True:
        smaller, needed = restrict(body, used)
        carried = either(used[:carries], needed[consts : consts + carries])
        if carried == used[:carries]:
            needed = (*needed[:consts], *carried, *needed[consts + carries :])
            inputs = [v for v, flag in zip(body.inputs, needed, strict=True) if flag]
            return Program(inputs, smaller.equations, smaller.outputs), needed, used
        used = (*carried, *used[carries:])


def buffers_of(program: Program) -> tuple[dict[Atom, Atom], list[set[Atom]]]:
    """For each result of updates in place, the value that the first of them updates. For each output, the
    values whose buffers it may show."""
    origins: dict[Atom, Atom] = {}
    shown: dict[Atom, set[Atom]] = {}
    for primitive, inputs, outputs, params in program.equations:
        updated = {0: 0} if primitive.in_place is not None else {}
        if isinstance(primitive, ProgramPrimitive):
            updated = primitive.overwrites(params)
            passed = {v for i, x in enumerate(inputs) if i not in updated for v in shown.get(x, {x})}
            shown.update({y: passed for k, y in enumerate(outputs) if k not in updated.values()})
        elif primitive.view:
            shown[outputs[0]] = shown.get(inputs[0], {inputs[0]})
        origins.update({outputs[k]: origins.get(inputs[i], inputs[i]) for i, k in updated.items()})
    return origins, [shown.get(atom, {atom}) for atom in program.outputs]


def donating(program: Program, positions: Collection[int]) -> Program:
    """The Program that may overwrite these inputs."""
    given = {i: Var(program.inputs[i].type) for i in positions}
    donations = [Equation(ops.donate, [v], [program.inputs[i]], {}) for i, v in given.items()]
    inputs = [given.get(i, v) for i, v in enumerate(program.inputs)]
    return Program(inputs, [*donations, *program.equations], program.outputs)


@derived
def in_place_body(body: Program, consts: int, carries: int) -> tuple[Program, tuple[int, ...]]:
    """The carries that each step leaves in a buffer of their own, and the body that may overwrite those."""
    body = inline_calls(body)
    origins, shown = buffers_of(body)
    holders = Counter(atom for atoms in shown[:carries] for atom in atoms)
    own = [
        k for k, y in enumerate(body.outputs[:carries]) if y in origins and holders[y] == 1 and y.type.shape
    ]
    return donating(body, [consts + k for k in own]), tuple(own)


def own_carries(
    carry: Sequence[Any], overwritten: Collection[int], consts: int, donated: Collection[int]
) -> list[Any]:
    """The first carry, with a copy of each array that will be overwritten and is not ours already."""
    return [
        np.array(x, order="C") if k in overwritten and consts + k not in donated else x
        for k, x in enumerate(carry)
    ]
