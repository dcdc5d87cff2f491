"""Tracing the bodies of loops and branches, on types alone."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from functrans import tree
from functrans._src import primitives as ops
from functrans._src.array.handle import TracedArray, is_weak
from functrans._src.core import Value, evaluate, inside_transform, type_of
from functrans._src.ir import ArrayType, Program
from functrans._src.primitives.pointwise import common_dtype
from functrans._src.staging import Staging, stage
from functrans._src.transforms.boundary.transformed import Function
from functrans._src.transforms.boundary.values import (
    call_user,
    copied,
    describe,
    is_numeric,
    result,
    value_of,
)
from functrans._src.tree.structure import paths
from functrans.errors import FunctransTypeError

_WEAK_KINDS = {"i": int, "f": float, "c": complex}


class Form(NamedTuple):
    """What a body knows about a leaf."""

    type: ArrayType
    weak: bool = False

    @property
    def kind(self) -> Any:
        """How it takes part in promotion."""
        return _WEAK_KINDS.get(self.type.dtype.kind, self.type.dtype) if self.weak else self.type.dtype

    def joined(self, other: "Form") -> "Form":
        return Form(self.type._replace(dtype=common_dtype([self.kind, other.kind])), self.weak and other.weak)


class Body(NamedTuple):
    program: Program  # its inputs are the arguments' leaves, then `captured`
    captured: list[Value]
    forms: list[Form]  # of its outputs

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
                'Close over it, or make it a dataclass field with metadata={"static": True}.'
            )
    values = [value_of(leaf) for leaf in leaves]
    return values, [Form(type_of(value), is_weak(leaf)) for value, leaf in zip(values, leaves, strict=True)]


def trace_body(
    owner: str,
    f: Function,
    forms: Sequence[Form],
    arguments: Callable[[list[TracedArray]], Sequence[Any]],
    outputs: Callable[[Any], tuple[list[Value], list[Form]]],
) -> Body:
    """Trace `outputs(f(*arguments(handles)))`, where the handles have these forms and no values."""
    with Staging(owner, own_constants=False) as staging:
        handles = [
            TracedArray(staging.new_input(form.type), not form.type.shape, form.weak) for form in forms
        ]
        values, found = outputs(call_user(f, arguments(handles), {}))
        return Body(staging.finish(values), staging.captured, found)


def results_of(values: Sequence[Value], forms: Sequence[Form], structure: tree.Structure) -> Any:
    traceable = inside_transform()
    pairs = zip(values, forms, strict=True)
    return tree.unflatten(
        structure, [result(copied(y), traceable=traceable, weak=form.weak) for y, form in pairs]
    )


def scalar_value(x: Any, kinds: str, what: str, advice: str) -> Value:
    """A predicate, index or bound, whose dtype must be of one of these kinds."""
    value = value_of(x) if is_numeric(x) else None
    if value is None or value.size != 1 or value.dtype.kind not in kinds:
        raise FunctransTypeError(f"{what}, but got {describe(x)}.\n{advice}")
    return ops.reshape(value, ())
