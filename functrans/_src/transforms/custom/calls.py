"""One call of a function with a custom derivative: its arguments and results as flat values, and their checks."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from functrans import tree
from functrans._src import primitives as ops
from functrans._src.array.handle import TracedArray, is_weak
from functrans._src.core import Tangent, Tracer, Value, suspended, type_of
from functrans._src.ir import ArrayType, is_inexact
from functrans._src.transforms.boundary.calling import call_user
from functrans._src.transforms.boundary.transformed import Function, name_of
from functrans._src.transforms.boundary.values import (
    FLOAT64,
    copied,
    describe,
    handle_like,
    is_numeric,
    value_of,
)
from functrans._src.transforms.custom.closures import closure_error
from functrans._src.tree.structure import match, paths
from functrans.errors import EscapedValueError, FunctransTypeError, FunctransValueError


class Call:
    """The operands are the numeric leaves of the differentiable arguments, then the traced leaves of the others."""

    def __init__(self, origin: Any, f: Function, args: Sequence[Any], nondiff: Sequence[int]) -> None:
        self.origin, self.f, self.name = origin, f, name_of(origin)
        self._is_nondiff = [i in nondiff for i in range(len(args))]
        self.count = self._is_nondiff.count(False)  # of differentiable arguments
        varied = tuple(arg for arg, flag in zip(args, self._is_nondiff, strict=True) if not flag)
        fixed = tuple(arg for arg, flag in zip(args, self._is_nondiff, strict=True) if flag)
        leaves, self._structure = tree.flatten((varied, fixed))
        self._varied = tree.flatten(varied)[1]
        self._places = [
            i
            for i, leaf in enumerate(leaves)
            if (
                is_numeric(leaf) and type(leaf) is not bool
                if i < self._varied.size
                else type(leaf) is TracedArray
            )
        ]
        self.values = [value_of(leaves[i]) for i in self._places]
        self.values = [
            x if i < self._varied.size else ops.stop_gradient(x)
            for i, x in zip(self._places, self.values, strict=True)
        ]
        self.types = [type_of(x) for x in self.values]
        # Rules may be traced long after the call, so only the kind of each operand is kept,
        # and a copy of each other array.
        operands = set(self._places)
        self._leaves = [x if i in operands else copied(x) for i, x in enumerate(leaves)]
        for i in self._places:
            self._leaves[i] = handle_like(FLOAT64.type(0), leaves[i])
        self.output_structure: tree.Structure | None = None
        self.output_types: list[ArrayType] = []
        # The digests of some operands, and the results for them that nothing has used yet.
        self.ahead: tuple[list[bytes], list[Value]] | None = None
        self.calls_back = False

    def split_arguments(
        self, values: Sequence[Value], *, plain: bool
    ) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The differentiable arguments and the others. With `plain`, untraced values are arrays of their own."""
        leaves = [copied(leaf) for leaf in self._leaves]
        for i, value in zip(self._places, values, strict=True):
            leaves[i] = offered(value, leaves[i], plain)
        return tree.unflatten(self._structure, leaves)  # type: ignore[no-any-return]

    def fixed_arguments(self, values: Sequence[Value]) -> tuple[Any, ...]:
        return self.split_arguments(values, plain=True)[1] if any(self._is_nondiff) else ()

    def arguments(self, values: Sequence[Value], *, plain: bool) -> list[Any]:
        varied, fixed = map(iter, self.split_arguments(values, plain=plain))
        return [next(fixed if flag else varied) for flag in self._is_nondiff]

    def tangent_arguments(self, tangents: Sequence[Tangent]) -> Any:
        leaves: list[Any] = [None] * self._varied.size
        for i, tangent, t in zip(self._places, tangents, self.types, strict=True):
            if i < self._varied.size:
                like = t if is_inexact(t.dtype) else t._replace(dtype=np.dtype(float))
                leaves[i] = offered(ops.instantiate(tangent, like), self._leaves[i], plain=False)
        return tree.unflatten(self._varied, leaves)

    def outputs(self, output: Any, source: str) -> list[Value]:
        """The values of what the function or a rule gave as the result, which must always look the same."""
        structure = self.output_structure or tree.flatten(output)[1]
        leaves = match(structure, output, f"the output of {source}", f"that of `{self.name}`")
        for i, leaf in enumerate(leaves):
            if not is_numeric(leaf):
                raise FunctransTypeError(
                    f"{paths(structure, 'The output')[i]} of {source} is {describe(leaf)}.\nReturn numbers or arrays."
                )
        values = [copied(value_of(leaf)) for leaf in leaves]
        if self.output_structure is None:
            self.output_structure, self.output_types = structure, [type_of(y) for y in values]
        for i, (y, known) in enumerate(zip(values, self.output_types, strict=True)):
            if y.shape != known.shape or not np.can_cast(y.dtype, known.dtype, "same_kind"):
                raise FunctransValueError(
                    f"{paths(structure, 'The output')[i]} of {source} is {type_of(y)}, but `{self.name}` gave {known} "
                    "when it was traced.\n"
                    "Under jit, vmap and loops, that must follow from the arguments' shapes and dtypes."
                )
        return [ops.convert(y, known.dtype) for y, known in zip(values, self.output_types, strict=True)]

    def run(self, function: Function, args: Sequence[Any]) -> Any:
        """Call the body or a rule."""
        try:
            return call_user(function, args, {})
        except EscapedValueError as error:
            raise closure_error(self.name) from error

    def traced_outputs(self, values: Sequence[Value]) -> list[Value]:
        """The function's body, on traced values."""
        return self.outputs(self.run(self.f, self.arguments(values, plain=False)), f"`{self.name}`")

    def pair(self, returned: Any, source: str, form: str) -> tuple[Any, Any]:
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise FunctransTypeError(
                f"{source} must return the pair {form}, but returned {describe(returned)}."
            )
        return returned[0], returned[1]

    def output_tangents(self, given: Any, source: str) -> list[Tangent]:
        assert self.output_structure is not None
        return _checked(
            given,
            self.output_structure,
            dict(enumerate(self.output_types)),
            f"the tangent from {source}",
            "the output",
        )

    def cotangent_argument(self, cotangents: Sequence[Tangent]) -> Any:
        assert self.output_structure is not None
        leaves = [
            offered(ops.instantiate(ct, t), None, plain=True)
            for ct, t in zip(cotangents, self.output_types, strict=True)
        ]
        return tree.unflatten(self.output_structure, leaves)

    def input_cotangents(self, given: Any, source: str) -> list[Tangent]:
        count = self.count
        if not isinstance(given, tuple | list) or len(given) != count:
            found = f"{len(given)}" if isinstance(given, tuple | list) else describe(given)
            raise FunctransTypeError(
                f"{source} must return a tuple of {count} cotangent{'' if count == 1 else 's'}, one for each "
                f"differentiable argument, but returned {found}.\n"
                "For one argument write `return (g,)`; None stands for zero."
            )
        types = {i: t for i, t in zip(self._places, self.types, strict=True) if i < self._varied.size}
        found_values = _checked(tuple(given), self._varied, types, f"the result of {source}", "the arguments")
        return found_values + [None] * (len(self._places) - len(types))

    def is_like(self, other: "Call") -> bool:
        """Whether it calls the same function with the same types of operands, and the same other arguments."""
        if (self.origin, self._places, self.types) != (other.origin, other._places, other.types):
            return False
        pairs = zip(self._leaves, other._leaves, strict=True)
        return self._structure == other._structure and all(
            is_weak(a) == is_weak(b) if i in self._places else _is_same(a, b)
            for i, (a, b) in enumerate(pairs)
        )

    def compute(self, *arrays: Any) -> list[Value]:
        """The function's body, on plain arrays and outside every transform."""
        ahead, self.ahead = self.ahead, None
        if ahead is not None and ahead[0] == _digests(arrays):
            return ahead[1]
        with suspended():
            results = self.outputs(self.run(self.f, self.arguments(arrays, plain=True)), f"`{self.name}`")
        if any(isinstance(y, Tracer) for y in results):
            raise closure_error(self.name)
        return results

    def compute_ahead(self, *arrays: Any) -> None:
        """Run the body now. The next `compute` takes over the results, if it has the same operands."""
        self.ahead = _digests(arrays), self.compute(*arrays)


def _digests(arrays: Sequence[Any]) -> list[bytes]:
    return [hashlib.sha1(np.ascontiguousarray(x).data, usedforsecurity=False).digest() for x in arrays]


def _is_same(a: Any, b: Any) -> bool:
    if type(a) is type(b) is np.ndarray and a.dtype != object:
        return type_of(a) == type_of(b) and a.tobytes() == b.tobytes()
    return a is b


def offered(value: Value, like: Any, plain: bool) -> Any:
    """A value for the user's function or rule, as the kind of number or array that `like` is."""
    if isinstance(value, Tracer) or (value.ndim and not plain):
        return TracedArray(value, not value.ndim) if like is None else handle_like(value, like)
    return value.item() if is_weak(like) else copied(value)


def own_copy(leaf: Any) -> Any:
    """A residual that no later write reaches."""
    return (
        offered(value_of(leaf), leaf, plain=True)
        if isinstance(leaf, TracedArray | np.ndarray) and is_numeric(leaf)
        else leaf
    )


def _checked(
    given: Any, structure: tree.Structure, types: dict[int, ArrayType], name: str, like: str
) -> list[Tangent]:
    """The tangents or cotangents for the leaves in `types`. None stands for zeros."""
    leaves = match(structure, given, name, like, lambda item: item is None)
    values: list[Tangent] = []
    for i, t in types.items():
        if leaves[i] is None or not is_inexact(t.dtype):
            values.append(None)
            continue
        value = value_of(leaves[i]) if is_numeric(leaves[i]) else None
        if value is None or value.shape != t.shape:
            raise (FunctransTypeError if value is None else FunctransValueError)(
                f"In {name}, {paths(structure, 'item')[i]} is {describe(leaves[i])}, but in {like} it is {t}.\n"
                "They must have the same shape. Sum over any axes that were broadcast."
            )
        values.append(copied(ops.convert(value, t.dtype)))
    return values
