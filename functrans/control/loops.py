"""What `scan` and `while_loop` share. A body takes `(*constants, *carries, ...)` and returns `(*carries, ...)`."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import numpy as np

from functrans import primitives as ops
from functrans.control.bodies import either
from functrans.control.call import restrict
from functrans.core import ProgramPrimitive, derived
from functrans.ir import Atom, Equation, Program, Var
from functrans.rewrites import inline_calls, partial_eval
from functrans.rewrites.masks import Mask

T = TypeVar("T")


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Loop(ProgramPrimitive):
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


@derived
def in_place_body(body: Program, consts: int, carries: int) -> tuple[Program, tuple[int, ...]]:
    """The carries that each step leaves in a buffer of their own, and the body that may overwrite those."""
    body = inline_calls(body)
    fresh: set[Atom] = set()
    for primitive, inputs, outputs, params in body.equations:
        if primitive.view or isinstance(primitive, ProgramPrimitive):
            fresh.difference_update(inputs)
        if primitive.in_place is not None:
            fresh.add(outputs[0])
        elif isinstance(primitive, ProgramPrimitive):
            fresh.update(outputs[k] for k in primitive.overwrites(params).values())
    carried = body.outputs[:carries]
    own = tuple(
        [
            k
            for k, atom in enumerate(carried)
            if atom in fresh and carried.count(atom) == 1 and atom.type.shape
        ]
    )
    given = {consts + k: Var(body.inputs[consts + k].type) for k in own}
    donations = [Equation(ops.donate, [v], [body.inputs[i]], {}) for i, v in given.items()]
    new_inputs = [given.get(i, v) for i, v in enumerate(body.inputs)]
    return Program(new_inputs, [*donations, *body.equations], body.outputs), own


def own_carries(
    carry: Sequence[Any], overwritten: Collection[int], consts: int, donated: Collection[int]
) -> list[Any]:
    """The first carry, with a copy of each array that will be overwritten and is not ours already."""
    return [
        np.array(x, order="C") if k in overwritten and consts + k not in donated else x
        for k, x in enumerate(carry)
    ]
