"""Branches that stay in a Program."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from functrans import tree
from functrans._src import primitives as ops
from functrans._src.control import switch_p
from functrans._src.control.bodies import share_captures
from functrans._src.core import Value, intern, type_of
from functrans._src.interpreters import run
from functrans._src.ir import BOOL, INDEX, Equation, Program, Var
from functrans._src.transforms.boundary.effects import Effects
from functrans._src.transforms.boundary.staged import objects_in
from functrans._src.transforms.boundary.transformed import R, require_callable, with_short_tracebacks
from functrans._src.transforms.boundary.values import is_numeric, value_of
from functrans._src.transforms.control.bodies import (
    Body,
    Form,
    numeric_values,
    results_of,
    scalar_value,
    trace_body,
    trace_branch,
)
from functrans._src.tree.structure import match, paths
from functrans._src.usercode import user_line
from functrans.errors import FunctransTypeError, FunctransValueError


def _writing_back(body: Body, operands: Sequence[int]) -> Body:
    """A branch whose last outputs are the final values of these operands, whether or not it writes to them."""
    if not operands:
        return body
    program, count = body.program, len(body.forms)
    own = dict(zip(body.effects.written_back, program.outputs[count:], strict=True))
    outputs = [*program.outputs[:count], *[own.get(i, program.inputs[i]) for i in operands]]
    return body._replace(program=Program(program.inputs, program.equations, outputs))


def _branch(owner: str, index: Value, branches: dict[str, Callable[..., R]], operands: tuple[Any, ...]) -> R:
    leaves, structure = tree.flatten(operands)
    traced = [i for i, leaf in enumerate(leaves) if is_numeric(leaf)]
    values = [value_of(leaves[i]) for i in traced]
    forms = [Form.of(value, leaves[i]) for i, value in zip(traced, values, strict=True)]
    names = list(branches)
    layout: list[tree.Structure] = []  # of the first branch's result

    def arguments(handles: list[Any]) -> Any:
        own = dict(zip(traced, handles, strict=True))
        return tree.unflatten(structure, [own.get(i, leaf) for i, leaf in enumerate(leaves)])

    def outputs(name: str, output: Any) -> tuple[list[Value], list[Form]]:
        layout.append(layout[0] if layout else tree.flatten(output)[1])
        found = match(layout[0], output, f"{name}(...)", f"the result of {names[0]}")
        return numeric_values(found, layout[0], f"{name}(...)", owner)

    bodies = []
    for name, f in branches.items():
        require_callable(owner, f)
        trace = functools.partial(trace_body, owner, f, forms, arguments, functools.partial(outputs, name))
        bodies.append(trace_branch(owner, f, objects_in(structure, leaves), trace))
    joined = bodies[0].forms
    for name, body in zip(names, bodies, strict=True):
        for i, (first, own) in enumerate(zip(joined, body.forms, strict=True)):
            if first.type.shape != own.type.shape:
                raise FunctransValueError(
                    f"The branches of {owner} must agree in shape, but {paths(layout[0], f'{name}(...)')[i]} has shape "
                    f"{own.type.shape}, and that of {names[0]} has {first.type.shape}.\n"
                    "Give both one shape, with np.zeros_like or np.broadcast_to."
                )
        joined = [first.joined(own) for first, own in zip(joined, body.forms, strict=True)]
    written = tuple({i for body in bodies for i in body.effects.written})
    back = tuple(sorted({i for body in bodies for i in body.effects.written_back}))
    effects, given = Effects(owner, written, back, {}), [leaves[i] for i in traced]
    effects.refuse_overlaps(given)
    programs, captured = share_captures([_writing_back(body, back).giving(joined) for body in bodies])
    # A Program of its own, as the far larger cache of single operations would keep each set of branches.
    args = [index, *captured, *values]
    inputs, results = [Var(type_of(x)) for x in args], list(map(Var, programs[0].output_types))
    equation = Equation(switch_p, inputs, results, {"branches": tuple(map(intern, programs))})
    found = run(intern(Program(inputs, [equation], results)), args)
    output: R = results_of(found[: len(joined)], joined, layout[0])
    effects.apply(given, found[len(joined) :], [])
    return output


@with_short_tracebacks
def cond(pred: Any, if_true: Callable[..., R], if_false: Callable[..., R], *operands: Any) -> R:
    """`if_true(*operands) if pred else if_false(*operands)`, where `pred` may be batched or unknown.

    Both functions are traced, and must return the same structure and shapes. Their dtypes are promoted.
    """
    advice = "Reduce it with np.any or np.all, or use np.where to choose entry by entry."
    value = ops.convert(scalar_value(pred, "biuf", "cond needs one truth value as pred", advice), BOOL)
    index = ops.convert(ops.branch_on(value, line=user_line()), INDEX)
    return _branch("cond", index, {"if_false": if_false, "if_true": if_true}, operands)


@with_short_tracebacks
def switch(index: Any, branches: Sequence[Callable[..., R]], *operands: Any) -> R:
    """`branches[index](*operands)`, with the index clamped to the range. See `cond`."""
    if not isinstance(branches, Sequence) or not branches:
        raise FunctransTypeError(
            "switch needs a list of at least one function: switch(index, [f, g], *operands)."
        )
    value = scalar_value(
        min(max(index, 0), len(branches)) if type(index) is int else index,
        "biu",
        "switch needs one integer as its index",
        "Convert it with astype(int).",
    )
    if value.dtype == np.uint64:  # a large one would turn negative
        value = ops.minimum(value, len(branches))
    clamped = ops.minimum(ops.maximum(ops.convert(value, INDEX), 0), len(branches) - 1)
    return _branch("switch", clamped, {f"branches[{i}]": f for i, f in enumerate(branches)}, operands)
