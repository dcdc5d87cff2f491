"""Programs as text."""

import os
from typing import Any

import numpy as np

from functrans._src.ir.program import Atom, Equation, Literal, Program


class Names(dict[Atom, str]):
    """Names variables a, b, ..., z, aa, ab, ... as they are first seen, and shows literals."""

    def __init__(self) -> None:
        self.count = 0

    def __missing__(self, atom: Atom) -> str:
        if isinstance(atom, Literal):
            return str(atom.value.tolist() if atom.value.ndim > 0 and atom.value.size <= 4 else _brief(atom))
        self.count += 1
        name, rest = "", self.count
        while rest:
            rest, letter = divmod(rest - 1, 26)
            name = chr(ord("a") + letter) + name
        self[atom] = name
        return name

    def declare(self, atom: Atom) -> str:
        return f"{self[atom]}: {atom.type}"


def _brief(literal: Literal) -> Any:
    return f"<{literal.type}>" if literal.value.ndim else literal.value


def _format_param(value: Any, names: Names, indent: str) -> str:
    if isinstance(value, Program):
        return _format(value, names, indent)
    if type(value) is tuple and value and isinstance(value[0], Program):
        return f"({', '.join(_format(p, names, indent) for p in value)})"
    return value.name if isinstance(value, np.dtype) else getattr(value, "__name__", None) or repr(value)


def format_equation(equation: Equation, names: Names, indent: str = "") -> str:
    outputs = ", ".join(map(names.declare, equation.outputs))
    arguments = [names[atom] for atom in equation.inputs]
    for key, value in equation.params.items():
        # The user's line is shown without its folder, so that a Program prints alike on every machine.
        shown = os.path.basename(value) if key == "line" else value
        arguments.append(f"{key}={_format_param(shown, names, indent)}")
    return f"{outputs}{' = ' if outputs else ''}{equation.primitive.name}({', '.join(arguments)})"


def _format(program: Program, names: Names, indent: str) -> str:
    inner = indent + "  "
    lines = [f"program({', '.join(map(names.declare, program.inputs))}) {{"]
    lines += [inner + format_equation(equation, names, inner) for equation in program.equations]
    lines += [f"{inner}return {', '.join(names[atom] for atom in program.outputs)}".rstrip(), indent + "}"]
    return "\n".join(lines)


def format_program(program: Program) -> str:
    """One line for each equation, with the type of each result."""
    return _format(program, Names(), "")
