"""Loops that stay rolled in a Program."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from functrans import tree
from functrans._src import primitives as ops
from functrans._src.control import while_p
from functrans._src.control.bodies import share_captures
from functrans._src.control.scan_plans import scan_program
from functrans._src.core import Tracer, Value, derived, intern
from functrans._src.interpreters import run
from functrans._src.ir import BOOL, INDEX, ArrayType, DType, Program, Var, is_inexact
from functrans._src.staging import stage
from functrans._src.transforms.boundary.transformed import require_callable
from functrans._src.transforms.boundary.values import describe, value_of
from functrans._src.transforms.control.bodies import (
    Body,
    Form,
    numeric_values,
    results_of,
    scalar_value,
    trace_body,
)
from functrans._src.tree.structure import match, paths
from functrans._src.usercode import user_line
from functrans.errors import FunctransTypeError, FunctransValueError

Carry = TypeVar("Carry")

_MAX_RETRACES = 8


def _fits(value: Value, dtype: DType) -> bool:
    """Whether converting it to `dtype` loses nothing but precision."""
    if np.can_cast(value.dtype, dtype, "same_kind" if is_inexact(dtype) else "safe"):
        return True
    if isinstance(value, Tracer):
        return value.dtype.kind in "iu" and dtype.kind in "iu"
    with np.errstate(all="ignore"):
        return np.array_equal(value.real.astype(dtype), value)


class _Carry:
    """A loop's carry, whose dtypes become those that the body gives it."""

    def __init__(self, owner: str, init: Any) -> None:
        self.owner = owner
        leaves, self.structure = tree.flatten(init)
        self._init, self.forms = numeric_values(leaves, self.structure, "init", owner)

    def build(self, leaves: Sequence[Any]) -> Any:
        return tree.unflatten(self.structure, leaves[: len(self.forms)])

    def returned(self, carry: Any) -> tuple[list[Value], list[Form]]:
        name = "the new carry"
        values, forms = numeric_values(
            match(self.structure, carry, name, "init"), self.structure, name, self.owner
        )
        for i, (old, new) in enumerate(zip(self.forms, forms, strict=True)):
            if old.type.shape != new.type.shape:
                raise FunctransValueError(
                    f"The carry of {self.owner} must keep its shape, but the body turns "
                    f"{paths(self.structure, 'init')[i]} "
                    f"from {old.type.shape} into {new.type.shape}.\nStart it with that shape, as with np.zeros."
                )
        return values, forms

    def settle(self, trace: Callable[[], Body]) -> tuple[Program, list[Value]]:
        for _ in range(_MAX_RETRACES):
            body = trace()
            forms = [
                new if not isinstance(new.kind, type) and _fits(x, new.type.dtype) else old.joined(new)
                for x, old, new in zip(self._init, self.forms, body.forms, strict=False)
            ]
            if forms == self.forms:
                return body.giving(forms)
            self.forms = forms
        raise FunctransTypeError(
            f"The dtypes of the carry of {self.owner} change at every step.\nFix them in the body with astype."
        )

    @property
    def init(self) -> list[Value]:
        return [ops.convert(x, form.type.dtype) for x, form in zip(self._init, self.forms, strict=True)]


@derived
def _while_program(body: Program, test: Program, consts: int) -> Program:
    return stage(
        lambda *args: while_p(*args, test=test, body=body, consts=consts, carries=len(body.outputs)),
        body.input_types,
    )


def while_loop(test: Callable[[Carry], object], body: Callable[[Carry], Carry], init: Any) -> Carry:
    """`while test(carry): carry = body(carry)`, starting from `init`.

    Reverse mode works too: it keeps a bounded number of carries, and recomputes the steps between them.
    """
    require_callable("while_loop", test)
    require_callable("while_loop", body)
    carry = _Carry("while_loop", init)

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

    step = carry.settle(lambda: trace_body("while_loop", body, carry.forms, arguments, carry.returned))
    programs, captured = share_captures(
        [step, trace_body("while_loop", test, carry.forms, arguments, truth).giving([])]
    )
    program = _while_program(intern(programs[0]), intern(programs[1]), len(captured))
    last_carry: Carry = results_of(run(program, captured + carry.init), carry.forms, carry.structure)
    return last_carry


def _length(xs: Sequence[Value], structure: tree.Structure, length: Any) -> int:
    if length is not None:
        scalar_value(length, "iu", "scan needs an integer as its length", "Convert it with int.")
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


def scan(
    step: Callable[[Carry, Any], tuple[Carry, object]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    *,
    reverse: bool = False,
    recompute: bool = False,
) -> tuple[Carry, Any]:
    """`carry, y = step(carry, x)` along axis 0 of the tree `xs`. Returns the last carry and the stacked `y`.

    Without `xs`, it takes `length` steps, and each `x` is None.
    With `reverse`, the steps run from the last `x` to the first, and each `y` keeps the place of its `x`.
    With `recompute`, the gradient of n steps holds about 2√n carries, and runs each step twice more.
    """
    require_callable("scan", step)
    carry = _Carry("scan", init)
    leaves, x_structure = tree.flatten(xs)
    x_values, _ = numeric_values(leaves, x_structure, "xs", "scan")
    length = _length(x_values, x_structure, length)
    x_forms = [Form(ArrayType(x.shape[1:], x.dtype)) for x in x_values]
    y_structure = x_structure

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

    (body,), captured = share_captures(
        [carry.settle(lambda: trace_body("scan", step, carry.forms + x_forms, arguments, outputs))]
    )
    count = len(carry.forms)
    program = scan_program(intern(body), len(captured), count, length, bool(reverse), bool(recompute))
    results = run(program, captured + carry.init + x_values)
    y_forms = [Form(t) for t in program.output_types[count:]]
    return results_of(results[:count], carry.forms, carry.structure), results_of(
        results[count:], y_forms, y_structure
    )


def fori_loop(start: Any, stop: Any, body: Callable[[Any, Carry], Carry], init: Any) -> Carry:
    """`for i in range(start, stop): carry = body(i, carry)`, starting from `init`. The bounds may be traced."""
    require_callable("fori_loop", body)
    first, last = (
        ops.convert(
            scalar_value(
                bound, "iu", "fori_loop needs integers as its bounds", "Convert it with int or astype(int)."
            ),
            INDEX,
        )
        for bound in (start, stop)
    )

    carry, counter = _Carry("fori_loop", init), Form(ArrayType((), INDEX), weak=True)

    def step(*handles: Any) -> tuple[Any, Value]:
        return body(handles[-1], carry.build(handles)), ops.add(value_of(handles[-1]), 1)

    def outputs(pair: tuple[Any, Value]) -> tuple[list[Value], list[Form]]:
        values, forms = carry.returned(pair[0])
        return [*values, pair[1]], forms

    (steps,), captured = share_captures(
        [carry.settle(lambda: trace_body("fori_loop", step, [*carry.forms, counter], list, outputs))]
    )
    if isinstance(first, Tracer) or isinstance(last, Tracer):
        results = run(_counted_program(intern(steps), len(captured)), [last, *captured, *carry.init, first])
    else:
        program = scan_program(
            intern(steps), len(captured), len(steps.outputs), max(int(last - first), 0), False, False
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
