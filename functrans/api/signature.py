"""The signature of a call, which decides whether `jit` traces again."""

import inspect
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from functrans import tree
from functrans.api.arguments import check_argnums
from functrans.api.staged import is_dynamic
from functrans.api.transformed import Function, name_of
from functrans.errors import FunctransTypeError, FunctransValueError
from functrans.numpy._handle import TracedArray
from functrans.rewrites.masks import Mask


class _Identity:
    """Stands in a key for an object that cannot be hashed, and keeps it alive."""

    def __init__(self, obj: Any) -> None:
        self.obj = obj

    def __hash__(self) -> int:
        return id(self.obj)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.obj is self.obj


def static_key(value: Any) -> Any:
    """Equal only for values that a function cannot tell apart: 1, 1.0 and True differ, as do 0.0 and -0.0."""
    cls = type(value)
    if value is None or cls in (str, int, bool):
        return cls, value
    if cls in (float, complex):
        return cls, repr(value)
    if isinstance(value, tuple | list):
        return cls, *map(static_key, value)
    if isinstance(value, dict):
        return cls, *map(static_key, value.items())
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        return cls, value.shape, value.dtype, value.tobytes()
    try:
        hash(value)
    except TypeError:
        return _Identity(value)
    return cls, value


class StaticArguments:
    """The arguments that `static_argnums` and `static_argnames` name, however they are passed."""

    def __init__(self, f: Function, numbers: Any, names: Any) -> None:
        self.numbers = set(check_argnums(numbers, "static_argnums"))
        self.names = {names} if isinstance(names, str) else set(names)
        if not all(isinstance(name, str) for name in self.names):
            raise FunctransTypeError(
                f"static_argnames must be a string or a tuple of strings, not {names!r}."
            )
        try:
            parameters = list(inspect.signature(f).parameters.values()) if self.numbers or self.names else []
        except (TypeError, ValueError):
            return
        kinds = {p.kind for p in parameters}
        positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        unknown: list[Any] = []
        if inspect.Parameter.VAR_KEYWORD not in kinds:
            unknown += self.names - {p.name for p in parameters}
        if inspect.Parameter.VAR_POSITIONAL not in kinds:
            unknown += [n for n in self.numbers if not -len(positional) <= n < len(positional)]
        if unknown:
            raise FunctransValueError(
                f"`{name_of(f)}` has no argument {unknown[0]!r} to make static. Its arguments are "
                f"({', '.join(p.name for p in parameters)})."
            )
        self.names |= {positional[n] for n in self.numbers if 0 <= n < len(positional)}
        self.numbers |= {n for n, name in enumerate(positional) if name in self.names}

    def dynamic(self, args: Sequence[Any], kwargs: dict[str, Any], leaves: Sequence[Any]) -> Mask:
        """Which of the leaves of `(args, kwargs)` are traced."""
        if not self.numbers and not self.names:
            return tuple(map(is_dynamic, leaves))
        items = [(arg, i in self.numbers or i - len(args) in self.numbers) for i, arg in enumerate(args)]
        items += [(value, name in self.names) for name, value in kwargs.items()]
        # A traced value stays traced even here: as a constant, it would lose its derivative.
        return tuple(
            [
                type(x) is TracedArray if static else is_dynamic(x)
                for item, static in items
                for x in tree.leaves(item)
            ]
        )


def signature(structure: tree.Structure, leaves: Sequence[Any], dynamic: Mask) -> Hashable:
    parts: list[Hashable] = [
        node and (node[0], None if node[1] is None else static_key(node[1]), node[2])
        for node in structure.nodes
    ]
    for leaf, flag in zip(leaves, dynamic, strict=True):
        if not flag:
            parts.append(("static", static_key(leaf)))
        elif type(leaf) is TracedArray:
            parts.append((leaf._type, leaf._scalar, leaf._weak))
        elif isinstance(leaf, np.ndarray | np.generic):
            parts.append(((leaf.shape, leaf.dtype), not isinstance(leaf, np.ndarray), False))
        else:
            parts.append((((), np.dtype(type(leaf))), True, True))
    return tuple(parts)
