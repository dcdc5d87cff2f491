"""Tracing the bodies of loops and branches, on types alone."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from functrans import tree
from functrans._src import primitives as ops
from functrans._src.array.handle import TracedArray, is_weak
from functrans._src.array.layout import doubted, is_surely_dense
from functrans._src.core import Value, evaluate, inside_transform, type_of
from functrans._src.ir import ArrayType, Program
from functrans._src.primitives.pointwise import common_dtype
from functrans._src.staging import Staging, stage
from functrans._src.transforms.boundary.calling import call_user, example
from functrans._src.transforms.boundary.effects import Copies, Effects, lost_error
from functrans._src.transforms.boundary.transformed import Function, name_of
from functrans._src.transforms.boundary.values import (
    conversion_for,
    copied,
    describe,
    is_numeric,
    result,
    value_of,
)
from functrans._src.tree.structure import paths
from functrans._src.watch.checks import is_same
from functrans._src.watch.repeats import once_for_many, same_programs
from functrans.errors import FunctransTypeError

_WEAK_KINDS = {"i": int, "f": float, "c": complex}


class Form(NamedTuple):
    """What a body knows about a leaf."""

    type: ArrayType
    weak: bool = False
    is_dense: bool = True  # NumPy would surely lay it out in C order

    @staticmethod
    def of(value: Value, leaf: object) -> "Form":
        return Form(type_of(value), is_weak(leaf), is_surely_dense(leaf))

    @property
    def kind(self) -> Any:
        """How it takes part in promotion."""
        return _WEAK_KINDS.get(self.type.dtype.kind, self.type.dtype) if self.weak else self.type.dtype

    def joined(self, other: "Form") -> "Form":
        dtype = common_dtype([self.kind, other.kind])
        return Form(
            self.type._replace(dtype=dtype), self.weak and other.weak, self.is_dense and other.is_dense
        )


class Body(NamedTuple):
    program: Program  # its inputs are the arguments' leaves, then `captured`
    captured: list[Value]
    forms: list[Form]  # of its outputs
    effects: Effects  # the new values of the arguments that it writes back are its last outputs

    def giving(self, forms: Sequence[Form]) -> tuple[Program, list[Value]]:
        """The Program with its first outputs converted to these dtypes, and what it has captured."""

        def function(*args: Value) -> list[Value]:
            outputs = evaluate(self.program, args)
            return [
                ops.convert(y, form.type.dtype) for y, form in zip(outputs, forms, strict=False)
            ] + outputs[len(forms) :]

        is_right = all(own.type == form.type for own, form in zip(self.forms, forms, strict=False))
        return self.program if is_right else stage(function, self.program.input_types), self.captured


def numeric_values(
    leaves: Sequence[Any], structure: tree.Structure, name: str, owner: str
) -> tuple[list[Value], list[Form]]:
    for i, leaf in enumerate(leaves):
        if not is_numeric(leaf):
            raise FunctransTypeError(
                f"{owner} needs numbers or arrays, but {paths(structure, name)[i]} is {describe(leaf)}.\n"
                f'{conversion_for(leaf)}, or make it a dataclass field with metadata={{"static": True}}.'
            )
    values = [value_of(leaf) for leaf in leaves]
    return values, list(map(Form.of, values, leaves))


def trace_body(
    owner: str,
    f: Function,
    forms: Sequence[Form],
    arguments: Callable[[list[TracedArray]], Sequence[Any]],
    outputs: Callable[[Any], tuple[list[Value], list[Form]]],
    carries: int = 0,
) -> Body:
    """Trace `outputs(f(*arguments(handles)))`, where the handles have these forms and no values.

    The first `carries` handles are the body's own.
    """
    with Staging(owner, own_constants=False) as staging:
        handles = [
            TracedArray(staging.new_input(form.type), not form.type.shape, form.weak) for form in forms
        ]
        for handle, form in zip(handles, forms, strict=True):
            if not form.is_dense:
                doubted(handle)
        args = arguments(handles)
        copies = Copies(name_of(f), [] if carries else args, handles[carries:])
        output = call_user(f, args, {})
        effects = copies.effects(output, tree.leaves(output))
        values, found = outputs(output)
        written = [value_of(handles[carries + i]) for i in effects.written_back]
        return Body(staging.finish(values + written), staging.captured, found, effects)


def _agree(a: Body, b: Body) -> bool:
    captured = [list(map(example, body.captured)) for body in (a, b)]
    return same_programs(a.program, b.program) and is_same(*captured)


def trace_branch(owner: str, f: Function, roots: Sequence[object], trace: Callable[[], Body]) -> Body:
    """`trace()`, for a function that runs whether or not its branch is taken."""
    return once_for_many(
        name_of(f), f"{owner}, whichever branch is taken", [f, *roots], trace, _agree, may_draw=True
    )


def trace_step(owner: str, f: Function, roots: Sequence[object], trace: Callable[[], Body]) -> Body:
    """`trace()`, for a function that stands for all the steps of a loop."""
    body = once_for_many(name_of(f), f"the steps of {owner}", [f, *roots], trace, _agree)
    if body.effects.written_back:
        raise lost_error(name_of(f), f"writes to an argument from {owner}")
    return body


def results_of(values: Sequence[Value], forms: Sequence[Form], structure: tree.Structure) -> Any:
    traceable = inside_transform()
    results = [
        result(copied(y), traceable=traceable, weak=form.weak) for y, form in zip(values, forms, strict=True)
    ]
    return tree.unflatten(
        structure, [y if form.is_dense else doubted(y) for y, form in zip(results, forms, strict=True)]
    )


def scalar_value(x: Any, kinds: str, what: str, advice: str) -> Value:
    """A predicate, index or bound, whose dtype must be of one of these kinds."""
    value = value_of(x) if is_numeric(x) else None
    if value is None or value.size != 1 or value.dtype.kind not in kinds:
        raise FunctransTypeError(f"{what}, but got {describe(x)}.\n{advice}")
    return ops.reshape(value, ())
