"""The back end that writes a Program as straight-line Python over NumPy."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.backends.numpy.heap import expect_arrays
from functrans._src.backends.numpy.kernels import fuse_sums_of_products, kernel_with_out, long_axis_innermost
from functrans._src.core import ProgramPrimitive, derived
from functrans._src.ir import Atom, Equation, Literal, Program, Var, last_uses
from functrans._src.rewrites import inline_calls
from functrans._src.usercode import define

# From this size on, writing into a dead temporary is faster than allocating.
REUSE_BYTES = 32 * 1024


def kernel_of(equation: Equation) -> Callable[..., Any]:
    """The fastest NumPy function for this equation, which takes its operands alone."""
    primitive, inputs, _, params = equation
    if primitive.specialize is not None:
        return primitive.specialize(*[atom.type for atom in inputs], **params)  # type: ignore[no-any-return]
    return functools.partial(primitive.impl, **params) if params else primitive.impl


class _Writer:
    """Writes the lines, and tracks which live variables share a buffer that the function may overwrite."""

    def __init__(self, inputs: Sequence[Var]) -> None:
        self.lines: list[str] = []
        self.namespace: dict[str, Any] = {}
        self._names: dict[Atom, str] = {v: f"x{i}" for i, v in enumerate(inputs)}
        self._sharers: dict[Atom, dict[Atom, None]] = defaultdict(dict)
        self._writable: set[Atom] = set()

    def name(self, atom: Atom) -> str:
        if atom not in self._names:
            self._names[atom] = (
                self._global("c", atom.value) if isinstance(atom, Literal) else f"v{len(self._names)}"
            )
        return self._names[atom]

    def write(self, equation: Equation, dead: list[Var]) -> None:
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
            alone = [i for i in primitive.overwrites(params) if len(self._sharers[inputs[i]]) <= 1]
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
        self._track(equation, dead)
        if large := [self.name(v) for v in dead if v.type.shape]:
            self.lines.append(f"del {', '.join(large)}")

    def _global(self, hint: str, value: Any) -> str:
        name = f"{hint}_{len(self.namespace)}"
        self.namespace[name] = value
        return name

    def _track(self, equation: Equation, dead: list[Var]) -> None:
        primitive, inputs, outputs, params = equation
        if isinstance(primitive, ProgramPrimitive):
            updated = primitive.overwrites(params)
            for atom in (x for i, x in enumerate(inputs) if i not in updated):  # a result may now share it
                self._writable.difference_update([atom, *self._sharers[atom]])
            self._writable.update(outputs[k] for k in updated.values())
        if primitive.view:
            group = self._sharers[outputs[0]] = self._sharers[inputs[0]]
            group.update({inputs[0]: None, outputs[0]: None})
        whole_view = (
            primitive.name in ("reshape", "transpose", "stop_gradient") and inputs[0] in self._writable
        )
        if primitive is ops.donate or whole_view or not (primitive.view or primitive.multiple):
            self._writable.add(outputs[0])
        for v in dead:
            self._sharers.pop(v, {}).pop(v, None)

    def _claim(self, atom: Atom, dead: list[Var]) -> bool:
        """Whether `atom` may be overwritten. Small views of it that are still needed are copied to allow that."""
        if atom not in self._writable or atom not in dead or not atom.type.shape:
            return False
        views = [v for v in self._sharers[atom] if v not in dead]
        if sum(v.type.size for v in views) >= atom.type.size and views:
            return False
        for view in views:
            self.lines.append(f"{self.name(view)} = {self.name(view)}.copy()")
            del self._sharers.pop(view)[view]
        return True

    def _spare(self, equation: Equation, dead: list[Var]) -> Atom | None:
        """An operand whose buffer can take the result of a ufunc."""
        if kernel_with_out(equation) is None or equation.outputs[0].type.nbytes < REUSE_BYTES:
            return None
        for atom in equation.inputs:
            alone = len(self._sharers[atom]) <= 1
            if atom.type == equation.outputs[0].type and atom in self._writable and atom in dead and alone:
                return atom
        return None


def _generate(program: Program, takes_list: bool = False) -> tuple[str, dict[str, Any]]:
    program = fuse_sums_of_products(inline_calls(program))
    writer = _Writer(program.inputs)
    for equation, dead in zip(program.equations, last_uses(program), strict=True):
        writer.write(equation, dead)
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
