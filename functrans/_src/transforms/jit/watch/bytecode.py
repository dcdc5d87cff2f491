"""What a function's bytecode reads by name: paths such as `model.layers[0].weight`."""

import dis
import functools
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

# An attribute's name, or a 1-tuple with an item's key.
Step = str | tuple[Any]

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_CONSTANT_LOADS = ("LOAD_CONST", "LOAD_SMALL_INT")
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_CELL_LOADS = ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")


class Path(NamedTuple):
    is_global: bool  # otherwise it starts at a parameter, a local or a closure's variable
    name: str
    steps: tuple[Step, ...]
    is_used: bool  # false where its end only has an attribute assigned


class Reads(NamedTuple):
    paths: tuple[Path, ...]
    names: frozenset[str]  # every name and string that might select an attribute of some object
    imports: tuple[str, ...]


def _variables(instruction: dis.Instruction, code: CodeType) -> list[str]:
    """The variables that an instruction loads. Newer Pythons fuse two loads, or a store and a load."""
    name, value = instruction.opname, instruction.argval
    if name in _GLOBAL_LOADS or name in _CELL_LOADS:
        return [value]
    if "LOAD_FAST" not in name:
        return []
    loaded = [value] if isinstance(value, str) else value[name.startswith("STORE") :]
    # A fast load of a cell only passes it to an inner function, whose own code says how it is used.
    return [variable for variable in loaded if variable not in code.co_cellvars + code.co_freevars]


def _is_subscript(instruction: dis.Instruction) -> bool:
    return instruction.opname == "BINARY_SUBSCR" or (instruction.opname, instruction.argrepr) == (
        "BINARY_OP",
        "[]",
    )


def _has_constant_key(following: list[dis.Instruction]) -> bool:
    """Whether these are the arguments and the call of `get(key)` or `get(key, default)`, with constants."""
    names = ["constant" if i.opname in _CONSTANT_LOADS else i.opname.removeprefix("PRE") for i in following]
    count = 1 if names[:2] == ["constant", "CALL"] else 2 if names == ["constant", "constant", "CALL"] else 0
    return count > 0 and following[count].arg == count and type(following[0].argval) is str


def _paths(code: CodeType, instructions: list[dis.Instruction]) -> Iterator[Path]:
    for start, instruction in enumerate(instructions):
        variables = _variables(instruction, code)
        if not variables:
            continue
        yield from (Path(False, name, (), True) for name in variables[:-1])
        steps: list[Step] = []
        at = start + 1
        while at + 1 < len(instructions):
            step = instructions[at]
            if step.opname in _ATTRIBUTE_LOADS:
                if step.argval == "get" and _has_constant_key(instructions[at + 1 : at + 4]):
                    steps.append((instructions[at + 1].argval,))
                    break
                steps.append(step.argval)
            elif (
                step.opname in _CONSTANT_LOADS
                and type(step.argval) in (str, int)
                and _is_subscript(instructions[at + 1])
            ):
                steps.append((step.argval,))
                at += 1
            else:
                break
            at += 1
        is_used = instructions[at].opname != "STORE_ATTR"
        yield Path(instruction.opname in _GLOBAL_LOADS, variables[-1], tuple(steps), is_used)


@functools.lru_cache(maxsize=2048)
def reads_of(code: CodeType) -> Reads:
    """What `code` reads, with the functions, classes and comprehensions inside it."""
    instructions = [i for i in dis.get_instructions(code) if i.opname not in ("EXTENDED_ARG", "NOP")]
    paths = list(_paths(code, instructions))
    names = {i.argval for i in instructions if i.opcode in dis.hasname and not i.opname.startswith("STORE")}
    imports = [i.argval for i in instructions if i.opname == "IMPORT_NAME"]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = reads_of(constant)
            paths += [path for path in inner.paths if path.is_global or path.name in constant.co_freevars]
            names |= inner.names
            imports += inner.imports
        else:
            strings = constant if isinstance(constant, tuple) else [constant]
            names.update(text for text in strings if isinstance(text, str) and text.isidentifier())
    return Reads(tuple(dict.fromkeys(paths)), frozenset(names), tuple(imports))
