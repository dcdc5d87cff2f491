"""The signature of a call, which decides whether `jit` traces again."""

import inspect
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from functrans import tree
from functrans._src.array.handle import TracedArray, is_scalar, is_weak
from functrans._src.array.layout import is_surely_dense
from functrans._src.core import Tracer, Value
from functrans._src.core.constants import SMALL_BYTES
from functrans._src.core.device import is_on_device, on_host
from functrans._src.rewrites.masks import Mask
from functrans._src.transforms.boundary.arguments import check_argnums
from functrans._src.transforms.boundary.staged import is_dynamic
from functrans._src.transforms.boundary.transformed import Function, name_of
from functrans._src.transforms.boundary.values import FLOAT64, value_of
from functrans._src.tree.kinds import KINDS, Kind
from functrans._src.tree.structure import MAX_DEPTH
from functrans.errors import FunctransTypeError, FunctransValueError

# Arrays and scalars of these are values as they are.
_USABLE_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQefdFD"))
_USABLE_SCALARS = frozenset(dtype.type for dtype in _USABLE_DTYPES)
_PYTHON_TYPES = {"b": bool, "i": int, "u": int, "f": float, "c": complex}
_float64 = FLOAT64.type
_ONLY_STRINGS = frozenset([str])


class _Identity:
    """Stands in a key for an object that cannot be hashed, and keeps it alive."""

    def __init__(self, obj: Any) -> None:
        self.obj = obj

    def __hash__(self) -> int:
        return id(self.obj)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.obj is self.obj


def static_key(value: Any, depth: int = 0) -> Any:
    """Equal only for values that a function cannot tell apart: 1, 1.0 and True differ, as do 0.0 and -0.0."""
    cls = type(value)
    if value is None or cls in (str, int, bool):
        return cls, value
    if cls in (float, complex):
        return cls, repr(value)
    if isinstance(value, tuple | list | dict | set | frozenset):
        if depth > MAX_DEPTH:
            raise FunctransValueError(
                f"A static {cls.__name__} contains itself, or is nested more than {MAX_DEPTH} levels deep.\n"
                "Remove the cycle, or close over it in place of passing it."
            )
        items = itertools.chain(*value.items()) if isinstance(value, dict) else value
        keys = map(static_key, items, itertools.repeat(depth + 1))
        return (cls, frozenset(keys)) if isinstance(value, set | frozenset) else (cls, *keys)
    if (isinstance(value, np.ndarray | np.generic) or is_on_device(value)) and value.dtype != object:
        return cls, value.shape, value.dtype, on_host(value).tobytes()
    if cls is memoryview:
        return cls, value.shape, value.format, value.tobytes()
    try:
        hash(value)
    except TypeError:
        return _Identity(value)
    return cls, value


def repeated_axes(x: object) -> tuple[int, ...]:
    """Those along which a large array only shows one entry many times."""
    if type(x) is not np.ndarray or x.nbytes <= SMALL_BYTES:
        return ()
    return tuple([axis for axis, stride in enumerate(x.strides) if not stride and x.shape[axis] > 1])


class StaticArguments:
    """The arguments that `static_argnums` and `static_argnames` name, however they are passed."""

    def __init__(self, f: Function, numbers: Any, names: Any) -> None:
        self.numbers = set(check_argnums(numbers, "static_argnums"))
        self.names = set(names) if isinstance(names, Iterable) and not isinstance(names, str) else {names}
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

    def split(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[tuple[Any, bool]]:
        """Each argument, and whether it is static."""
        items = [(arg, i in self.numbers or i - len(args) in self.numbers) for i, arg in enumerate(args)]
        return items + [(value, name in self.names) for name, value in kwargs.items()]

    def dynamic(self, args: Sequence[Any], kwargs: dict[str, Any], leaves: Sequence[Any]) -> Mask:
        """Which of the leaves of `(args, kwargs)` are traced."""
        if not self.numbers and not self.names:
            return tuple(map(is_dynamic, leaves))
        # A traced value stays traced even here: as a constant, it would lose its derivative.
        return tuple(
            [
                type(x) is TracedArray if static else is_dynamic(x)
                for item, static in self.split(args, kwargs)
                for x in tree.leaves(item)
            ]
        )


class Signature:
    """One pass over a call's arguments, in the order of their leaves. Every cached call pays for this."""

    __slots__ = ("has_handles", "is_on_device", "key", "values")

    def __init__(self, args: Sequence[Any], kwargs: dict[str, Any], static: StaticArguments) -> None:
        self.key: list[Any] = [len(args)]
        self.values: list[Value] = []  # of the traced leaves
        self.has_handles = self.is_on_device = False
        if static.numbers or static.names:
            self.key += kwargs
            for item, is_static in static.split(args, kwargs):
                (self._add_static if is_static else self._add)((item,), 0)
        else:
            self._add(args, 0)
            if kwargs:
                self._add((kwargs,), 0)
        if self.is_on_device and self.has_handles:  # inside another transform, which computes on the host
            self.values, self.is_on_device = list(map(value_of, self.values)), False
        if self.is_on_device:
            self.key.append("on the device")

    def _add(self, items: Iterable[Any], depth: int) -> None:
        key, values = self.key, self.values
        for item in items:
            cls = type(item)
            if cls is np.ndarray and (dtype := item.dtype) in _USABLE_DTYPES:
                key += (shape := item.shape), dtype, item.flags.c_contiguous or repeated_axes(item)
                values.append(item if shape else item[()])
            elif (cls is list or cls is tuple) and depth < MAX_DEPTH:
                key += cls, None, len(item)
                self._add(item, depth + 1)
            elif cls is float:
                key.append(cls)
                values.append(_float64(item))
            elif cls in _USABLE_SCALARS:
                key.append(cls)
                values.append(item)
            elif (kind := KINDS[cls]) is not None:
                self._add(self._open(item, kind, depth), depth + 1)
            elif is_on_device(item):
                key += item.shape, item.dtype, item.flags.c_contiguous
                values.append(item)
                self.is_on_device = True
            elif is_dynamic(item):
                self._add_dynamic(item)
            elif hasattr(cls, "__dlpack__") and not isinstance(item, np.ndarray):
                raise FunctransTypeError(
                    f"jit cannot trace a {cls.__name__}, whose arithmetic is its own library's.\n"
                    "Pass np.asarray(tensor), or name the argument in static_argnums."
                )
            else:
                key.append(("static", static_key(item)))

    def _add_static(self, items: Iterable[Any], depth: int) -> None:
        for item in items:
            if (kind := KINDS[type(item)]) is not None:
                self._add_static(self._open(item, kind, depth), depth + 1)
            elif type(item) is TracedArray:
                self._add_dynamic(item)
            else:
                self.key.append(("static", static_key(item)))

    def _open(self, container: Any, kind: Kind, depth: int) -> Sequence[Any]:
        if depth > MAX_DEPTH:
            tree.flatten(container)  # raises for a tree that contains itself
            raise FunctransValueError(
                f"An argument is nested more than {MAX_DEPTH} levels deep.\nFlatten it."
            )
        children, static = kind.split(container)
        if static is not None and not (type(static) is tuple and _ONLY_STRINGS.issuperset(map(type, static))):
            static = static_key(static)
        self.key += type(container), static, len(children)
        return children

    def _add_dynamic(self, leaf: Any) -> None:
        """A handle has the key of the plain value that it stands for, so that both share one Program."""
        value = value_of(leaf)
        is_handle = type(leaf) is TracedArray
        if is_weak(leaf):
            self.key.append(_PYTHON_TYPES[value.dtype.kind])
        elif is_scalar(leaf) if is_handle else isinstance(leaf, np.generic):
            self.key.append(value.dtype.type)
        else:
            self.key += value.shape, value.dtype, is_surely_dense(leaf)
        self.values.append(value)
        self.has_handles |= is_handle or isinstance(value, Tracer)
