"""How a piece of code uses each name. A few patterns narrow a use, and anything else reads the whole value."""

import dis
import enum
import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType
from typing import NamedTuple, TypeAlias


class End(enum.Enum):
    READ = enum.auto()
    COUNT = enum.auto()  # `+=` or its like, whose result goes nowhere else
    APPEND = enum.auto()
    STORE = enum.auto()  # into an item with a constant key


class Use(NamedTuple):
    keys: tuple[str | int, ...]  # constant keys, as in `config["model"]["rate"]`
    end: End


Uses: TypeAlias = frozenset[Use]
WHOLE: Uses = frozenset([Use((), End.READ)])


class CodeUses(NamedTuple):
    globals: Mapping[str, Uses]
    cells: Mapping[str, Uses]
    attributes: Mapping[str, Uses]
    imports: frozenset[str]
    stores: frozenset[str]  # the attributes that it assigns
    may_write: bool  # into an array
    asks_the_time: bool  # of NumPy or pandas, whose C code sends no events


class _Op(NamedTuple):
    name: str
    value: object


# The same instruction has several names, over the releases of Python.
_SYNONYMS = {"LOAD_SMALL_INT": "LOAD_CONST", "LOAD_METHOD": "LOAD_ATTR", "IMPORT_FROM": "LOAD_ATTR"}
_SYNONYMS |= {"BINARY_SUBSCR": "[]", "LOAD_SUPER_ATTR": "LOAD_ATTR", "LOAD_FAST_BORROW": "LOAD_FAST"}
_IGNORED = frozenset(["EXTENDED_ARG", "NOP", "PRECALL", "PUSH_NULL", "NOT_TAKEN"])
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_CELL_LOADS = ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_WRITERS = frozenset(
    [
        "STORE_SUBSCR",
        "STORE_SLICE",
        "DELETE_SUBSCR",
        "__iadd__",
        "__setitem__",
        "at",
        "copyto",
        "fill",
        "fill_diagonal",
        "flat",
        "inplace",
        "insert",
        "out",
        "partition",
        "place",
        "put",
        "put_along_axis",
        "putmask",
        "readinto",
        "resize",
        "setitem",
        "shuffle",
        "sort",
    ]
)
_FORMATS_AN_ATTRIBUTE = re.compile(r"\{\w*\.")


def _ops(code: CodeType) -> list[_Op]:
    return [
        _Op(i.argrepr if i.opname == "BINARY_OP" else _SYNONYMS.get(i.opname, i.opname), i.argval)
        for i in dis.get_instructions(code)
        if i.opname not in _IGNORED
    ]


def _starts(ops: Sequence[_Op], *names: str) -> bool:
    return tuple([op.name for op in ops[: len(names)]]) == names


def _use(before: _Op, load: _Op, rest: Sequence[_Op]) -> Use:
    """What happens to a loaded value in the instructions that follow."""
    counts = _starts(rest, "LOAD_CONST", "+=") or _starts(rest, "LOAD_CONST", "+")
    if counts and load.name != "LOAD_ATTR" and rest[2] == (load.name.replace("LOAD", "STORE"), load.value):
        return Use((), End.COUNT)
    if load.name == "LOAD_ATTR" and before == ("COPY", 1):  # only an augmented assignment starts so
        return Use((), End.COUNT)
    keys: list[str | int] = []
    while rest[0].name == "LOAD_CONST" and isinstance(key := rest[0].value, str | int):
        if [*rest[1:3]] == [("COPY", 2)] * 2 and rest[3].name == "[]":
            return Use((*keys, key), End.COUNT)
        if rest[1].name == "STORE_SUBSCR":
            return Use(tuple(keys), End.STORE)
        if rest[1].name != "[]" or len(rest) < 4:
            break
        keys.append(key)
        rest = rest[2:]
    if rest[0] in (("LOAD_ATTR", "append"), ("LOAD_ATTR", "appendleft"), ("LOAD_ATTR", "extend")):
        return Use(tuple(keys), End.APPEND)
    for count in (1, 2) if rest[0] == ("LOAD_ATTR", "get") else ():
        is_call = _starts(rest[1:], *["LOAD_CONST"] * count, "CALL") and rest[count + 1].value == count
        if is_call and isinstance(key := rest[1].value, str | int):
            return Use((*keys, key), End.READ)
    return Use(tuple(keys), End.READ)


def _constants(code: CodeType) -> Iterator[object]:
    for constant in code.co_consts:
        yield from constant if isinstance(constant, tuple) else [constant]


@functools.lru_cache(maxsize=4096)
def uses_of(code: CodeType) -> CodeUses:
    """Those of `code`, with the functions and comprehensions inside it."""
    ops = _ops(code)
    scopes: list[dict[str, set[Use]]] = [defaultdict(set) for _ in range(3)]
    globals_, cells, attributes = scopes
    imports = {str(op.value) for op in ops if op.name == "IMPORT_NAME"}
    for i, op in enumerate(ops):
        rest, name = ops[i + 1 : i + 24], str(op.value)
        if name in ("getattr", "hasattr") and _starts(rest, "LOAD_FAST", "LOAD_CONST"):
            call = rest[3] if rest[2].name == "LOAD_CONST" else rest[2]
            if op.name == "LOAD_GLOBAL" and call == ("CALL", 2 + (call is not rest[2])):
                attributes[str(rest[1].value)] |= WHOLE
                continue
        if op.name == "MATCH_CLASS":
            attributes["__dict__"] |= WHOLE
        elif op.name in ("LOAD_ATTR", *_GLOBAL_LOADS, *_CELL_LOADS):
            scope = attributes if op.name == "LOAD_ATTR" else cells if op.name in _CELL_LOADS else globals_
            scope[name].add(_use(ops[i - 1], op, rest))
    texts = {text for text in _constants(code) if isinstance(text, str)}
    if any(map(_FORMATS_AN_ATTRIBUTE.search, texts)):
        attributes["__dict__"] |= WHOLE
    words = {*texts, *code.co_names, *[op.name for op in ops]}
    may_write = not _WRITERS.isdisjoint(words) or any(op.name.endswith("=") for op in ops)
    stores = {str(op.value) for op in ops if op.name in ("STORE_ATTR", "DELETE_ATTR")}
    asks_the_time = bool(
        words & {"now", "today", "utcnow"} and words & {"Timestamp", "datetime64", "to_datetime"}
    )
    for inner in [uses_of(constant) for constant in code.co_consts if isinstance(constant, CodeType)]:
        imports, may_write = imports | inner.imports, may_write or inner.may_write
        stores |= inner.stores
        for scope, found in zip(scopes, inner[:3], strict=True):
            for name, uses in found.items():
                scope[name] |= uses
    frozen = [{name: frozenset(uses) for name, uses in scope.items()} for scope in scopes]
    return CodeUses(
        frozen[0], frozen[1], frozen[2], frozenset(imports), frozenset(stores), may_write, asks_the_time
    )
