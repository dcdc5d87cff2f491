"""The Program of a function, for reading and for calling."""

from collections.abc import Callable, Sequence
from typing import Any, overload

from functrans import tree
from functrans._src import ir
from functrans._src.backends.numpy.results import owned
from functrans._src.core import Value, evaluate, type_of
from functrans._src.rewrites.masks import Mask
from functrans._src.transforms.boundary.staged import Staged, dynamic_values, is_dynamic, stage_call
from functrans._src.transforms.boundary.transformed import Function, P, transform
from functrans._src.transforms.boundary.values import describe, value_of
from functrans._src.tree.structure import match, paths, same_static
from functrans.errors import FunctransTypeError, FunctransValueError


class Program:
    """A traced function: a flat list of typed `equations`. It prints readably, and can be called.

    It holds for arguments like those it was traced with, and raises if a Python condition in the function
    would now go the other way.
    """

    def __init__(
        self, staged: Staged, structure: tree.Structure, leaves: Sequence[Any], dynamic: Mask
    ) -> None:
        self._staged = staged
        self._structure = structure
        self._dynamic = dynamic
        self._static = [None if flag else leaf for leaf, flag in zip(leaves, dynamic, strict=True)]

    @property
    def equations(self) -> list[ir.Equation]:
        """Each has a `primitive` with a `name`, `inputs` and `outputs` with a `type`, and `params`."""
        return list(self._staged.program.equations)

    def check(self) -> None:
        """Raise unless every equation is well typed."""
        ir.check_program(self._staged.program)

    def __repr__(self) -> str:
        return ir.format_program(self._staged.program)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the equations on arguments with the traced structure, shapes, dtypes and static values."""
        leaves = match(self._structure, (args, kwargs), "(args, kwargs)", "the traced call")
        values = self._checked(leaves) + self._staged.captured
        results = owned(evaluate(self._staged.program, values), values)
        return self._staged.outputs.build(results, leaves)

    def _checked(self, leaves: Sequence[Any]) -> list[Value]:
        types = iter(self._staged.program.input_types)
        for i, (leaf, flag, static) in enumerate(zip(leaves, self._dynamic, self._static, strict=True)):
            expected = next(types) if flag else static
            if (
                (is_dynamic(leaf) and type_of(value_of(leaf)) == expected)
                if flag
                else same_static(leaf, static)
            ):
                continue
            path = paths(self._structure, "")[i]
            path = ("args" if path.startswith("[0]") else "kwargs") + path[3:]
            raise (FunctransTypeError if flag else FunctransValueError)(
                f"This Program was traced with {expected if flag else repr(expected)} as {path}, but got "
                f"{describe(leaf) if flag else repr(leaf)}.\nTrace the function again with these arguments, or use jit."
            )
        return dynamic_values(leaves, self._dynamic)


@overload
def trace(f: Callable[P, object]) -> Callable[P, Program]: ...
@overload
def trace() -> Callable[[Callable[P, object]], Callable[P, Program]]: ...
@transform
def trace(f: Function) -> Function:
    """The function that takes the arguments of `f`, runs it once, and returns the `Program` of that call."""

    def call(*args: Any, **kwargs: Any) -> Program:
        leaves, structure = tree.flatten((args, kwargs))
        dynamic = tuple(map(is_dynamic, leaves))
        return Program(
            stage_call("trace", f, structure, leaves, dynamic, lasting=True), structure, leaves, dynamic
        )

    return call
