"""Choosing the arguments to differentiate."""

import inspect
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from functrans import tree
from functrans._src.core import Value
from functrans._src.transforms.boundary.transformed import Function, name_of
from functrans._src.transforms.boundary.values import differentiable_values, handle_like, involves_handles
from functrans.errors import FunctransTypeError, FunctransValueError

Argnums: TypeAlias = int | Sequence[int]


def check_argnums(argnums: Argnums, option: str = "argnums") -> tuple[int, ...]:
    if type(argnums) is int:
        return (argnums,)
    numbers: tuple[Any, ...] = tuple(argnums) if isinstance(argnums, tuple | list | range) else (argnums,)
    if not all(isinstance(n, int | np.integer) and not isinstance(n, bool) for n in numbers):
        raise FunctransTypeError(f"{option} must be an int or a tuple of ints, not {argnums!r}.")
    return tuple(map(int, numbers))


def parameter_name(f: Function, position: int) -> str:
    """What `f` calls this positional argument, for an error."""
    try:
        parameters = inspect.signature(f).parameters.values()
    except (TypeError, ValueError):
        parameters = {}.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names[position] if position < len(names) else f"args[{position}]"


class Chosen:
    """The differentiated arguments of one call, as a flat list of values."""

    def __init__(self, f: Function, args: Sequence[Any], argnums: Argnums) -> None:
        self._args = args
        self._single = not isinstance(argnums, tuple | list | range)
        self._positions = [_position(f, n, len(args)) for n in check_argnums(argnums)]
        if len(set(self._positions)) < len(self._positions):
            raise FunctransValueError(f"argnums={argnums} names an argument twice. List each one once.")
        self.leaves: list[Any] = []
        self.values: list[Value] = []
        nodes: list[Any] = [(tuple, None, len(self._positions))]
        for position in self._positions:
            leaves, structure = tree.flatten(args[position])
            self.leaves += leaves
            self.values += differentiable_values(leaves, structure, lambda: parameter_name(f, position))  # noqa: B023
            nodes += structure.nodes
        self.structure = tree.Structure(tuple(nodes), len(self.leaves))
        self.traceable = involves_handles(self.leaves)

    def arguments(self, values: Iterable[Value]) -> list[Any]:
        """All the arguments, with handles on `values` in place of the chosen ones."""
        args = list(self._args)
        chosen = tree.unflatten(self.structure, map(handle_like, values, self.leaves))
        for position, argument in zip(self._positions, chosen, strict=True):
            args[position] = argument
        return args

    def like_arguments(self, leaves: Iterable[Any]) -> Any:
        """A tree like the chosen argument, or a tuple of those if `argnums` is one."""
        chosen = tree.unflatten(self.structure, leaves)
        return chosen[0] if self._single else chosen


def _position(f: Function, number: int, count: int) -> int:
    if not -count <= number < count:
        raise FunctransValueError(
            f"argnums={number} is out of range: `{name_of(f)}` was called with {count} positional "
            f"argument{'' if count == 1 else 's'}.\nPass the argument by position, not by keyword, or lower argnums."
        )
    return number % count
