"""The back end that writes a Program as straight-line Python over NumPy."""

import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.backends.numpy.heap import expect_arrays
from functrans._src.backends.numpy.kernels import fuse_sums_of_products, kernel_with_out, long_axis_innermost
from functrans._src.core import ProgramPrimitive, derived
from functrans._src.ir import Atom, Equation, Literal, Program, Var, last_uses
from functrans._src.rewrites import inline_calls
from functrans._src.rewrites.aliases import Aliases
from functrans._src.usercode import define

# From this size on, writing into a dead temporary is faster than allocating.
REUSE_BYTES = 32 * 1024


def kernel_of(equation: Equation) -> Callable[..., Any]:
    """The fastest NumPy function for this equation, which takes its operands alone."""
    primitive, inputs, _, params = equation
    if primitive.specialize is not None:
        return primitive.specialize(*[atom.type for atom in inputs], **params)
    return functools.partial(primitive.impl, **params) if params else primitive.impl


class _Writer:
    """Writes the lines, and keeps track of the live values that show each buffer."""

    def __init__(self, program: Program) -> None:
        self.lines: list[str] = []
        self.namespace: dict[str, Any] = {}
        self._names: dict[Atom, str] = {v: f"x{i}" for i, v in enumerate(program.inputs)}
        self._aliases = Aliases(program.equations)
        self._live: dict[Atom, dict[Atom, None]] = defaultdict(dict, {v: {v: None} for v in program.inputs})
        for self._position, step in enumerate(zip(program.equations, last_uses(program), strict=True)):
            self._write(*step)

    def name(self, atom: Atom) -> str:
        if atom not in self._names:
            self._names[atom] = (
                self._global("c", atom.value) if isinstance(atom, Literal) else f"v{len(self._names)}"
            )
        return self._names[atom]

    def _write(self, equation: Equation, dead: list[Var]) -> None:
        primitive, inputs, outputs, params = equation
        operands = [self.name(atom) for atom in inputs]
        if primitive.ufunc is not None and outputs[0].type.shape:
            # A ufunc would turn a scalar into an array on every call.
            operands = [
                self._global("c", np.array(atom.value))
                if isinstance(atom, Literal) and not atom.type.shape
                else name
                for atom, name in zip(inputs, operands, strict=True)
            ]
        if primitive is ops.donate or primitive is ops.stop_gradient:
            call = operands[0]
        elif primitive.in_place is not None and self._claim(inputs[0], dead):
            function = functools.partial(primitive.in_place, **params)
            call = f"{self._global(primitive.name, function)}({', '.join(operands)})"
        elif isinstance(primitive, ProgramPrimitive) and primitive.runner is not None:
            alone = [i for i in primitive.overwrites(params) if len(self._sharers(inputs[i])) <= 1]
            donated = [
                i for i in alone if list(inputs).count(inputs[i]) == 1 and self._claim(inputs[i], dead)
            ]
            function = primitive.runner(numpy_function, donated, **params)
            call = f"{self._global(primitive.name, function)}({', '.join(operands)})"
        elif (spare := self._spare(equation, dead)) is not None:
            name = self._global(primitive.name, kernel_with_out(equation))
            call = f"{name}({', '.join(operands)}, out={self.name(spare)})"
        else:
            kernel = long_axis_innermost(equation, kernel_of(equation))
            call = f"{self._global(primitive.name, kernel)}({', '.join(operands)})"
        targets = ", ".join(map(self.name, outputs))
        self.lines.append(f"[{targets}] = {call}" if primitive.multiple else f"{targets} = {call}")
        for v in outputs:
            self._sharers(v)[v] = None
        for v in dead:
            del self._sharers(v)[v]
        if large := [self.name(v) for v in dead if v.type.shape]:
            self.lines.append(f"del {', '.join(large)}")

    def _global(self, hint: str, value: Any) -> str:
        name = f"{hint if hint.isidentifier() else 'f'}_{len(self.namespace)}"
        self.namespace[name] = value
        return name

    def _sharers(self, atom: Atom) -> dict[Atom, None]:
        return self._live[self._aliases.owner(atom)]

    def _is_free(self, atom: Atom, dead: list[Var]) -> bool:
        return atom in dead and self._aliases.is_writable(atom, self._position)

    def _claim(self, atom: Atom, dead: list[Var]) -> bool:
        """Whether `atom` may be overwritten. Small views of it that are still needed are copied to allow that."""
        if not self._is_free(atom, dead) or not atom.type.shape:
            return False
        views = [v for v in self._sharers(atom) if v not in dead]
        if sum(v.type.size for v in views) >= atom.type.size and views:
            return False
        for view in views:
            self.lines.append(f"{self.name(view)} = {self.name(view)}.copy()")
        return True

    def _spare(self, equation: Equation, dead: list[Var]) -> Atom | None:
        """An operand whose buffer can take the result of a ufunc."""
        if kernel_with_out(equation) is None or equation.outputs[0].type.nbytes < REUSE_BYTES:
            return None
        for atom in equation.inputs:
            alone = len(self._sharers(atom)) <= 1
            if atom.type == equation.outputs[0].type and self._is_free(atom, dead) and alone:
                return atom
        return None


def _generate(program: Program, takes_list: bool = False) -> tuple[str, dict[str, Any]]:
    program = fuse_sums_of_products(inline_calls(program))
    writer = _Writer(program)
    lines = [*writer.lines, f"return [{', '.join(map(writer.name, program.outputs))}]"]
    names = ", ".join(map(writer.name, program.inputs))
    header = (
        ["def program(args):", f"[{names}] = args", "args.clear()"]
        if takes_list
        else [f"def program({names}):"]
    )
    return "\n    ".join([*header, *lines]) + "\n", writer.namespace


def numpy_source(program: Program) -> str:
    """The text of `numpy_function(program)`."""
    return _generate(program)[0]


@derived
def numpy_function(program: Program, takes_list: bool = False) -> Callable[..., list[Any]]:
    """The Program as a function of plain arrays. Its results may share memory with its inputs and literals.

    With `takes_list`, it takes the arrays in a list and empties that, so that each is freed after its last use.
    """
    expect_arrays(v.type for equation in program.equations for v in equation.outputs)
    source, namespace = _generate(program, takes_list)
    return define("program", source, namespace)
