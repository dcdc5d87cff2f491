"""What `scan` and `while_loop` share. A body takes `(*constants, *carries, ...)` and returns `(*carries, ...)`."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import numpy as np

from functrans._src.core import derived
from functrans._src.ir import Degree, Degrees, Params, Program
from functrans._src.rewrites import degrees, inline_calls, partial_eval, restrict
from functrans._src.rewrites.aliases import Aliases, donating
from functrans._src.rewrites.masks import Mark, Mask, highest
from functrans._src.rewrites.transpose import Summing

T = TypeVar("T")


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Loop(Summing):
    """Its params `body`, `consts` and `carries` say which operands are carried."""

    def overwrites(self, params: Params) -> dict[int, int]:
        consts = params["consts"]
        return {consts + k: k for k in in_place_body(params["body"], consts, params["carries"])[1]}


def sections(items: Sequence[T], *counts: int) -> list[list[T]]:
    """Consecutive parts of these lengths, and then the rest."""
    parts, start = [], 0
    for count in counts:
        parts.append(list(items[start : start + count]))
        start += count
    return [*parts, list(items[start:])]


def settle(
    marks: tuple[Mark, ...], consts: int, carries: int, flow: Callable[[tuple[Mark, ...]], Sequence[Mark]]
) -> tuple[Mark, ...]:
    """Give each carry the highest mark that reaches it in any number of steps. `flow` is one step of the marks."""
    while True:
        carried = highest(marks[consts : consts + carries], flow(marks)[:carries])
        grown = (*marks[:consts], *carried, *marks[consts + carries :])
        if grown == marks:
            return marks
        marks = grown


def settle_unknown(body: Program, unknown: Mask, consts: int, carries: int) -> Mask:
    none = (False,) * len(body.outputs)
    return settle(unknown, consts, carries, lambda mask: partial_eval(body, mask, none).unknown_outputs)


def loop_degrees(
    given: Degrees, *, body: Program, consts: int, carries: int, test: Program | None = None, **params: object
) -> Degrees:
    """The linearity rule of a loop. One whose `test` reads a tangent is not linear."""
    given = settle(given, consts, carries, lambda given: degrees(body, given))
    if test is not None and any(degrees(test, given)):
        return (Degree.NONLINEAR,) * carries
    return (*given[consts : consts + carries], *degrees(body, given)[carries:])


def needed_parts(body: Program, used: Mask, consts: int, carries: int) -> tuple[Program, Mask, Mask]:
    """The body with only what the used outputs need in any number of steps, and its inputs and outputs."""
    while True:
        smaller, needed = restrict(body, used)
        carried = highest(used[:carries], needed[consts : consts + carries])
        if carried == used[:carries]:
            needed = (*needed[:consts], *carried, *needed[consts + carries :])
            inputs = [v for v, flag in zip(body.inputs, needed, strict=True) if flag]
            return Program(inputs, smaller.equations, smaller.outputs), needed, used
        used = (*carried, *used[carries:])


@derived
def in_place_body(body: Program, consts: int, carries: int) -> tuple[Program, tuple[int, ...]]:
    """The carries that each step leaves in a buffer of their own, and the body that may overwrite those."""
    body = inline_calls(body)
    aliases, carried = Aliases(body.equations), body.outputs[:carries]
    holders = aliases.holders(carried)
    own = [k for k, y in enumerate(carried) if y in aliases.origins and holders[y] == 1 and y.type.shape]
    return donating(body, tuple([consts + k for k in own])), tuple(own)


def own_carries(
    carry: Sequence[Any], overwritten: Collection[int], consts: int, donated: Collection[int]
) -> list[Any]:
    """The first carry, with a copy of each array that will be overwritten and is not ours already."""
    return [
        np.array(x, order="C") if k in overwritten and consts + k not in donated else x
        for k, x in enumerate(carry)
    ]
