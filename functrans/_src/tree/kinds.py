"""The kinds of container, and how each is taken apart and rebuilt."""

import dataclasses
import functools
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from functrans.errors import FunctransTypeError, FunctransValueError

C = TypeVar("C", bound=type)

MAX_DEPTH = 200
_CHILDREN = "__tree_children__"


class Kind(NamedTuple):
    split: Callable[[Any], tuple[Sequence[Any], Any]]  # container -> (children, static)
    build: Callable[[Any, list[Any]], Any]  # (static, children) -> container
    label: Callable[[Any, int], str]  # (static, position) -> a child's step in a path
    keys: Callable[[Any], tuple[Any, ...]] | None = None  # static -> keys, where children are matched by key
    parts: Callable[[object], Iterable[object]] | None = (
        None  # all that may be a child, where `split` must search
    )


def _position(static: Any, position: int) -> str:
    return f"[{position}]"


def printable(text: str) -> str:
    """With escapes for line breaks and the other characters that a terminal would act on."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _key(keys: tuple[Any, ...], position: int) -> str:
    key = keys[position]
    if not isinstance(key, str):
        return f"[{key!r}]"
    if not key.isidentifier():
        key = printable(key.replace("\\", "\\\\").replace('"', '\\"'))
    return f'["{key}"]'


def _mapping(cls: Any) -> Kind:
    return Kind(
        lambda d: (list(d.values()), tuple(d)),
        lambda keys, children: cls(zip(keys, children, strict=True)),
        _key,
        lambda keys: keys,
    )


def _other_attributes(obj: object, fields: frozenset[str]) -> list[tuple[str, object]]:
    """Those that are no fields are static data. A cached property is computed again."""
    others = [(name, value) for name, value in vars(obj).items() if name not in fields]
    return [
        pair
        for pair in others
        if not isinstance(getattr(type(obj), pair[0], None), functools.cached_property)
    ]


def _namedtuple(cls: Any) -> Kind:
    def split(t: Any) -> tuple[Sequence[Any], Any]:
        return t, (cls.__dictoffset__ and tuple(_other_attributes(t, frozenset()))) or None

    def build(others: Any, children: list[Any]) -> Any:
        made = cls._make(children)
        for name, value in others or ():
            object.__setattr__(made, name, value)
        return made

    return Kind(split, build, lambda _, i: f".{cls._fields[i]}")


def _dataclass(cls: Any) -> Kind:
    fields = dataclasses.fields(cls)
    dynamic = [f.name for f in fields if not f.metadata.get("static")]
    static = [f.name for f in fields if f.metadata.get("static")]
    names = frozenset(dynamic + static)

    def split(obj: Any) -> tuple[list[Any], tuple[Any, ...]]:
        values = [getattr(obj, name) for name in static]
        if not names.issuperset(getattr(obj, "__dict__", ())):
            values += _other_attributes(obj, names)
        return [getattr(obj, name) for name in dynamic], tuple(values)

    def build(values: tuple[Any, ...], children: list[Any]) -> Any:
        # __init__ is bypassed: its checks and conversions are meant for parameters, not for their gradients.
        obj = object.__new__(cls)
        for name, value in (
            *zip(dynamic + static, [*children, *values], strict=False),
            *values[len(static) :],
        ):
            object.__setattr__(obj, name, value)
        return obj

    return Kind(split, build, lambda _, i: f".{dynamic[i]}")


_REGISTERED: dict[type, Kind] = {
    tuple: Kind(lambda t: (t, None), lambda _, children: tuple(children), _position),
    list: Kind(lambda items: (items, None), lambda _, children: children, _position),
    type(None): Kind(lambda _: ((), None), lambda _, children: None, _position),
    dict: _mapping(dict),
    OrderedDict: _mapping(OrderedDict),
    defaultdict: Kind(
        lambda d: (list(d.values()), (tuple(d), d.default_factory)),
        lambda static, children: defaultdict(static[1], zip(static[0], children, strict=True)),
        lambda static, i: _key(static[0], i),
        lambda static: static[0],
    ),
}
_MAX_KNOWN = 4096


class _Kinds(dict[type, Kind | None]):
    """The Kind of each class seen so far, or None for a leaf's class."""

    def __missing__(self, cls: type) -> Kind | None:
        kind = _REGISTERED.get(cls)
        if kind is None and issubclass(cls, tuple) and hasattr(cls, "_fields"):
            kind = _namedtuple(cls)
        elif kind is None and dataclasses.is_dataclass(cls):
            kind = _dataclass(cls)
        if len(self) >= _MAX_KNOWN:
            self.clear()
        self[cls] = kind
        return kind


KINDS = _Kinds()


def _holds_floats(root: object) -> bool:
    """What is too deep to search counts as a child, which `flatten` then refuses."""
    level, seen = [root], {}
    for _ in range(MAX_DEPTH + 1):
        below: list[object] = []
        for item in level:
            if (kind := KINDS[type(item)]) is None:
                dtype = getattr(item, "dtype", None)
                if getattr(dtype, "kind", "") in ("f", "c") or str(dtype) == "bfloat16":
                    return True
            elif id(item) not in seen:
                seen[id(item)] = item
                below += kind.parts(item) if kind.parts else kind.split(item)[0]
        if not (level := below):
            return False
    return True


def _by_attributes(cls: type) -> Kind:
    """Once taken apart, an object remembers which attributes were children, whatever is put in their place."""

    def split(obj: Any) -> tuple[list[Any], Any]:
        own = dict(_other_attributes(obj, frozenset([_CHILDREN])))
        names = [
            name for name, item in own.items() if name in vars(obj).get(_CHILDREN, ()) or _holds_floats(item)
        ]
        return [own.pop(name) for name in names], (tuple(names), tuple(own.items()))

    def build(static: Any, children: list[Any]) -> Any:
        obj: object = object.__new__(cls)
        vars(obj).update([*zip(static[0], children, strict=True), *static[1]])
        if not all(map(_holds_floats, children)):
            vars(obj)[_CHILDREN] = static[0]
        return obj

    def parts(obj: object) -> list[object]:
        return [item for _, item in _other_attributes(obj, frozenset([_CHILDREN]))]

    return Kind(split, build, lambda static, i: f".{static[0][i]}", parts=parts)


def register(
    cls: C,
    flatten: Callable[[Any], tuple[Iterable[Any], Any]] | None = None,
    unflatten: Callable[[Any, Any], Any] | None = None,
) -> C:
    """Make instances of `cls` containers, and return it, so that this works as a decorator.

    By default, its children are the attributes that hold float arrays, at any depth, and the others are static.
    Otherwise `flatten(obj)` returns `(children, static)`, and `unflatten(static, children)` rebuilds the object.
    """
    if isinstance(cls, type) and flatten is None and unflatten is None and cls.__dictoffset__:
        _REGISTERED[cls] = KINDS[cls] = _by_attributes(cls)
        return cls
    if not isinstance(cls, type) or not callable(flatten) or not callable(unflatten):
        raise FunctransTypeError(
            "tree.register takes a class whose objects have attributes, or a class and two functions: "
            "(cls, flatten, unflatten)."
        )
    if cls in (tuple, list, dict, type(None)):
        raise FunctransValueError(
            f"{cls.__name__} is a built-in container. Register a subclass of it instead."
        )

    def split(obj: Any) -> tuple[Sequence[Any], Any]:
        parts = flatten(obj)
        if not (isinstance(parts, tuple | list) and len(parts) == 2 and isinstance(parts[0], Iterable)):
            raise FunctransTypeError(
                f"The flatten function registered for {cls.__name__} must return (children, static), "
                "where children is a sequence."
            )
        return tuple(parts[0]), parts[1]

    _REGISTERED[cls] = KINDS[cls] = Kind(
        split, lambda static, children: unflatten(static, tuple(children)), _position
    )
    return cls
