"""Loops that stay rolled in a Program."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from functrans import tree
from functrans._src import primitives as ops
from functrans._src.array.handle import TracedArray
from functrans._src.control import while_p
from functrans._src.control.bodies import share_captures
from functrans._src.control.scan_plans import scan_program
from functrans._src.core import Tracer, Value, derived, intern
from functrans._src.interpreters import run
from functrans._src.ir import BOOL, INDEX, ArrayType, Program, Var
from functrans._src.primitives.requirement import require_p
from functrans._src.staging import stage
from functrans._src.transforms.boundary.transformed import Function, require_callable, with_short_tracebacks
from functrans._src.transforms.boundary.values import describe, value_of
from functrans._src.transforms.control.bodies import (
    Body,
    Form,
    numeric_values,
    results_of,
    scalar_value,
    trace_body,
    trace_step,
)
from functrans._src.transforms.control.branches import cond
from functrans._src.transforms.control.carries import LoopCarry, peeling
from functrans._src.tree.structure import paths
from functrans._src.usercode import user_line
from functrans.errors import FunctransOverflowError, FunctransTypeError, FunctransValueError

Carry = TypeVar("Carry")


@derived
def _while_program(body: Program, test: Program, consts: int) -> Program:
    return stage(
        lambda *args: while_p(*args, test=test, body=body, consts=consts, carries=len(body.outputs)),
        body.input_types,
    )


@with_short_tracebacks
def while_loop(test: Callable[[Carry], object], body: Callable[[Carry], Carry], init: Any) -> Carry:
    """`while test(carry): carry = body(carry)`, starting from `init`.

    Reverse mode works too: it keeps a bounded number of carries, and recomputes the steps between them.
    """
    require_callable("while_loop", test)
    require_callable("while_loop", body)
    return peeling(
        lambda: _while_loop(test, body, init),
        lambda: cond(test(init), lambda first: while_loop(test, body, body(first)), lambda same: same, init),
        "while_loop",
    )


def _while_loop(test: Callable[[Carry], object], body: Callable[[Carry], Carry], init: Any) -> Carry:
    carry = LoopCarry("while_loop", init)
    count = len(carry.forms)

    def arguments(handles: list[Any]) -> list[Any]:
        return [carry.build(handles)]

    def truth(output: Any) -> tuple[list[Value], list[Form]]:
        value = scalar_value(
            output,
            "biuf",
            "The test of while_loop must give one truth value",
            "Reduce it with np.any or np.all.",
        )
        return [ops.branch_on(ops.convert(value, BOOL), line=user_line())], []

    step = carry.settle(
        body, lambda: trace_body("while_loop", body, carry.forms, arguments, carry.returned, count)
    )
    tested = trace_step(
        "while_loop", test, [], lambda: trace_body("while_loop", test, carry.forms, arguments, truth)
    )
    programs, captured = share_captures([step, tested.giving([])])
    program = _while_program(intern(programs[0]), intern(programs[1]), len(captured))
    last_carry: Carry = results_of(run(program, captured + carry.init), carry.forms, carry.structure)
    return last_carry


def _bound(x: Any, what: str, advice: str) -> Value:
    """A loop's bound or length, as an int64."""
    message = (
        f"The bounds of a loop, and its number of steps, must fit in int64 (at {user_line()}).\n"
        "For a loop that ends on a condition, use while_loop."
    )
    if isinstance(x, int | np.integer) and not -(2**63) <= int(x) < 2**63:
        raise FunctransOverflowError(message)
    value = scalar_value(x, "iu", what, advice)
    if value.dtype == np.uint64:
        require_p(value < np.uint64(2**63), error=FunctransOverflowError, message=message)
    return ops.convert(value, INDEX)


def _length(xs: Sequence[Value], structure: tree.Structure, length: Any) -> int:
    if length is not None:
        _bound(length, "scan needs an integer as its length", "Convert it with int.")
    lengths = {} if length is None else {operator.index(length): "length"}
    for i, x in enumerate(xs):
        if not x.ndim:
            raise FunctransValueError(
                f"scan steps along axis 0, but {paths(structure, 'xs')[i]} is a scalar.\n"
                "Close over it. A list is a tree: make it one array with np.array."
            )
        if x.shape[0] not in lengths:
            lengths[x.shape[0]] = f"len({paths(structure, 'xs')[i]})"
    if len(lengths) != 1 or min(lengths) < 0:
        found = (
            ", ".join(f"{name} is {size}" for size, name in lengths.items())
            or "there is neither xs nor length"
        )
        raise FunctransValueError(
            f"scan needs one number of steps, but {found}.\nGive arrays of one length as xs, or length=."
        )
    return min(lengths)


@with_short_tracebacks
def scan(
    step: Callable[[Carry, Any], tuple[Carry, object]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    *,
    recompute: bool = False,
) -> tuple[Carry, Any]:
    """`carry, y = step(carry, x)` along axis 0 of the tree `xs`. Returns the last carry and the stacked `y`.

    Without `xs`, it takes `length` steps, and each `x` is None.
    With `reverse`, the steps run from the last `x` to the first, and each `y` keeps the place of its `x`.
    With `recompute`, the gradient of n steps holds about 2√n carries, and runs each step twice more.
    """
    require_callable("scan", step)
    leaves, structure = tree.flatten(xs)
    steps = _length(numeric_values(leaves, structure, "xs", "scan")[0], structure, length)

    def peeled() -> tuple[Carry, Any]:
        first, rest = (-1, slice(-1)) if reverse else (0, slice(1, None))
        given = _own(init, tree.map(lambda x: x[first] if steps else np.zeros(x.shape[1:], x.dtype), xs))
        carry, y = step(*given)
        if steps < 2:
            return carry if steps else init, tree.map(lambda y: np.stack([y])[:steps], y)
        carry, ys = scan(
            step, carry, tree.map(lambda x: x[rest], xs), steps - 1, reverse, recompute=recompute
        )
        return carry, tree.map(
            lambda y, ys: np.concatenate([np.stack([y]), ys][:: -1 if reverse else 1]), y, ys
        )

    return peeling(lambda: _scan(step, init, xs, steps, reverse, recompute), peeled, "scan")


def _own(*trees: Any) -> Any:
    return tree.map(lambda leaf: leaf.copy() if isinstance(leaf, TracedArray | np.ndarray) else leaf, trees)


def _scan(step: Function, init: Any, xs: Any, length: int, reverse: bool, recompute: bool) -> tuple[Any, Any]:
    carry = LoopCarry("scan", init)
    leaves, x_structure = tree.flatten(xs)
    x_values, whole = numeric_values(leaves, x_structure, "xs", "scan")
    x_forms = [
        form._replace(type=ArrayType(x.shape[1:], x.dtype)) for x, form in zip(x_values, whole, strict=True)
    ]
    y_structure, count = x_structure, len(carry.forms)

    def arguments(handles: list[Any]) -> list[Any]:
        return [carry.build(handles), tree.unflatten(x_structure, handles[len(carry.forms) :])]

    def outputs(output: Any) -> tuple[list[Value], list[Form]]:
        nonlocal y_structure
        if not isinstance(output, tuple | list) or len(output) != 2:
            raise FunctransTypeError(
                f"The step of scan must return a pair (carry, y), but returned {describe(output)}.\n"
                "Return `carry, None` if there is nothing to stack."
            )
        values, forms = carry.returned(output[0])
        leaves, y_structure = tree.flatten(output[1])
        return values + numeric_values(leaves, y_structure, "y", "scan")[0], forms

    def trace() -> Body:
        return trace_body("scan", step, carry.forms + x_forms, arguments, outputs, count)

    (body,), captured = share_captures([carry.settle(step, trace, x_structure)])
    program = scan_program(intern(body), len(captured), count, length, bool(reverse), bool(recompute))
    results = run(program, captured + carry.init + x_values)
    y_forms = [Form(t) for t in program.output_types[count:]]
    return results_of(results[:count], carry.forms, carry.structure), results_of(
        results[count:], y_forms, y_structure
    )


@with_short_tracebacks
def fori_loop(start: Any, stop: Any, body: Callable[[Any, Carry], Carry], init: Any) -> Carry:
    """`for i in range(start, stop): carry = body(i, carry)`, starting from `init`. The bounds may be traced."""
    require_callable("fori_loop", body)
    needs = "fori_loop needs integers as its bounds", "Convert it with int or astype(int)."
    first, last = _bound(start, *needs), _bound(stop, *needs)
    if not (isinstance(first, Tracer) or isinstance(last, Tracer)):
        _bound(max(int(last) - int(first), 0), *needs)

    def rest(given: Carry) -> Carry:
        return fori_loop(start + 1, stop, body, body(start, given))

    def peeled() -> Carry:
        if isinstance(first, Tracer) or isinstance(last, Tracer):
            return cond(start < stop, rest, lambda same: same, init)
        return rest(*_own(init)) if first < last else _own(init)[0]

    return peeling(lambda: _fori_loop(first, last, body, init), peeled, "fori_loop")


def _fori_loop(first: Value, last: Value, body: Callable[[Any, Carry], Carry], init: Any) -> Carry:
    carry, counter = LoopCarry("fori_loop", init), Form(ArrayType((), INDEX), weak=True)

    def step(*handles: Any) -> tuple[Any, Value]:
        return body(handles[-1], carry.build(handles)), ops.add(value_of(handles[-1]), 1)

    def outputs(pair: tuple[Any, Value]) -> tuple[list[Value], list[Form]]:
        values, forms = carry.returned(pair[0])
        return [*values, pair[1]], forms

    def trace() -> Body:
        return trace_body("fori_loop", step, [*carry.forms, counter], list, outputs, len(carry.forms))

    (steps,), captured = share_captures([carry.settle(body, trace)])
    if isinstance(first, Tracer) or isinstance(last, Tracer):
        results = run(_counted_program(intern(steps), len(captured)), [last, *captured, *carry.init, first])
    else:
        program = scan_program(
            intern(steps), len(captured), len(steps.outputs), max(int(last) - int(first), 0), False, False
        )
        results = run(program, [*captured, *carry.init, first])
    last_carry: Carry = results_of(results[:-1], carry.forms, carry.structure)
    return last_carry


@derived
def _counted_program(body: Program, consts: int) -> Program:
    """The loop that takes a bound as a further constant, and runs while its last carry is below that."""
    bounded = Program([Var(ArrayType((), INDEX)), *body.inputs], body.equations, body.outputs)
    return _while_program(
        bounded, stage(lambda bound, *args: [args[-1] < bound], bounded.input_types), consts + 1
    )
