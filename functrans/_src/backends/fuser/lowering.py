"""Reducing a Program to the primitives that kernels are made of, and telling what each equation becomes."""

import enum
import math
from collections.abc import Sequence
from typing import Any

from functrans._src import primitives as ops
from functrans._src.backends.cpu.instructions import has_instruction
from functrans._src.backends.cpu.loops import as_flagged_loop, scan_as_loop
from functrans._src.backends.cpu.matrix_forms import (
    FACTORISATIONS,
    MATMUL_LABELS,
    as_matmul,
    as_stack,
    is_blas,
    loop_for,
)
from functrans._src.backends.cpu.numpy_loops import numpy_loop
from functrans._src.control import recompute, scan_p, switch_p, while_p
from functrans._src.core import Primitive, ProgramPrimitive, Value
from functrans._src.ir import ArrayType, Atom, Equation, Literal, Program, Var
from functrans._src.primitives.reduction import Reduction
from functrans._src.rewrites import eliminate_dead_code, inline_calls
from functrans._src.rewrites.algebra import algebra
from functrans._src.rewrites.batch import expansion
from functrans._src.rewrites.builder import Builder
from functrans._src.staging import stage

# Arrays up to this size are taken apart into scalars, which live in registers.
TINY = 9
_MAX_FUSED_PARTS = 4


class Kind(enum.Enum):
    VIEW = enum.auto()  # only changes the index
    MAP = enum.auto()  # each entry of the result is an expression in its index
    REDUCE = enum.auto()
    CHECK = enum.auto()
    UPDATE = enum.auto()  # changes some entries of a buffer in place
    MATRIX = enum.auto()  # for BLAS or LAPACK
    CONTROL = enum.auto()  # a loop or a branch
    NUMPY = enum.auto()


def _has_native_types(equation: Equation) -> bool:
    types = [atom.type for atom in (*equation.inputs, *equation.outputs)]
    return all(t.dtype.char not in "eFD" and 0 not in t.shape for t in types)


def _is_fused_write(equation: Equation) -> bool:
    """A dense window that covers much of the array is cheaper as a condition than as a second pass."""
    x, part, *starts = equation.inputs
    is_dense = all(axis is None or axis[1] in (0, 1) for axis in equation.params["window"])
    is_large = x.type.size <= max(TINY, _MAX_FUSED_PARTS * part.type.size)
    return is_dense and is_large and all(isinstance(start, Literal) for start in starts)


def kind_of(equation: Equation) -> Kind:
    primitive, inputs, outputs, params = equation
    name = primitive.name
    if primitive is while_p or primitive is switch_p:
        return Kind.CONTROL
    if not _has_native_types(equation):
        return Kind.NUMPY
    if isinstance(primitive, ops.Elementwise):
        dtypes = tuple([atom.type.dtype for atom in (*inputs, *outputs)])
        has_loop = has_instruction(name, dtypes[-2]) or (
            primitive.ufunc and numpy_loop(primitive.ufunc, dtypes)
        )
        return Kind.MAP if has_loop else Kind.NUMPY
    if name in ("reshape", "transpose", "broadcast", "windows"):
        return Kind.VIEW
    if name == "slice":
        return Kind.VIEW if all(isinstance(start, Literal) for start in inputs[1:]) else Kind.MAP
    if isinstance(primitive, Reduction):
        length = math.prod(inputs[0].type.shape[axis] for axis in params["axes"])
        return Kind.MAP if length <= _MAX_FUSED_PARTS or inputs[0].type.size <= 3 * TINY else Kind.REDUCE
    if name in ("update_slice", "add_slice"):
        return Kind.MAP if _is_fused_write(equation) else Kind.UPDATE
    if loop_for(equation):
        return Kind.MATRIX
    if name == "check_index":
        return Kind.CHECK if params["size"] else Kind.NUMPY
    return _KINDS.get(name, Kind.NUMPY)


_KINDS = {
    "concatenate": Kind.MAP,
    "copy": Kind.MAP,
    "gather": Kind.MAP,
    "guard": Kind.CHECK,
    "scatter": Kind.UPDATE,
    "scatter_add": Kind.UPDATE,
}


def _as_updates(equation: Equation) -> Program:
    """A concatenation of many parts, as one write for each."""
    axis = equation.params["axis"]

    def function(*parts: Value) -> list[Value]:
        result, start = ops.zeros(*equation.outputs[0].type), 0
        for part in parts:
            where = ops.Slice.of(
                result.shape, [*[slice(None)] * axis, slice(start, start + part.shape[axis])]
            )
            result, start = ops.update_slice(result, part, where), start + part.shape[axis]
        return [result]

    return stage(function, [atom.type for atom in equation.inputs])


def _simpler(equation: Equation) -> Program | None:
    """The equation in other primitives, if kernels are better off with those."""
    primitive, inputs, outputs, params = equation
    if primitive is scan_p or primitive is while_p:
        return scan_as_loop(equation) if primitive is scan_p else as_flagged_loop(equation)
    if isinstance(primitive, ProgramPrimitive) or not _has_native_types(equation):
        return None
    if primitive.name == "contract" and is_blas(equation):
        return None if params["labels"] == MATMUL_LABELS else as_matmul(equation)
    if primitive.name != "contract" and loop_for(equation):
        return as_stack(equation)
    if primitive.name == "concatenate":
        return (
            _as_updates(equation) if len(inputs) > _MAX_FUSED_PARTS and outputs[0].type.size > TINY else None
        )
    if isinstance(primitive, ops.Elementwise):
        return None if has_instruction(primitive.name, inputs[-1].type.dtype) else expansion(equation)
    return expansion(equation) if primitive.name == "contract" or kind_of(equation) is Kind.NUMPY else None


def _exact_inverse(divisor: Atom) -> Literal | None:
    """Dividing by a power of two is multiplying by its inverse, to the last bit."""
    if not isinstance(divisor, Literal) or divisor.type.shape or divisor.type.dtype.char not in "fd":
        return None
    fraction, exponent = math.frexp(divisor.value)
    return Literal(1 / divisor.value) if abs(fraction) == 0.5 and abs(exponent) < 100 else None


class _Lowering(Builder):
    def __init__(self) -> None:
        super().__init__(algebra)
        self._stacked: Primitive | None = None  # the primitive whose finished form is being added
        self._simpler: dict[Any, Program | None] = {}

    def add(
        self, primitive: Primitive, inputs: Sequence[Atom], params: dict[str, Any], types: Sequence[ArrayType]
    ) -> Sequence[Atom]:
        if primitive is ops.stop_gradient or primitive.hint:
            return inputs
        if primitive.name == "compiled_call":
            return self.inline(params["program"], inputs)
        if isinstance(primitive, ProgramPrimitive) and (body := primitive.body(**params)) is not None:
            # A body is lowered on its own, so that a recomputation shares nothing with the first pass.
            return super().add(recompute, inputs, {"program": _expand(body)}, types)
        if primitive is ops.divide and (inverse := _exact_inverse(inputs[1])) is not None:
            return super().add(ops.multiply, [inputs[0], inverse], params, types)
        if primitive is self._stacked:
            return super().add(primitive, inputs, params, types)
        key = (primitive, *params.items(), *[atom.type for atom in inputs])
        if key not in self._simpler:
            self._simpler[key] = _simpler(Equation(primitive, inputs, [Var(t) for t in types], params))
        if (simpler := self._simpler[key]) is None:
            return super().add(primitive, inputs, params, types)
        outer, self._stacked = self._stacked, primitive if primitive.name in FACTORISATIONS else None
        results = self.inline(simpler, inputs)
        self._stacked = outer
        return results


def _expand(program: Program) -> Program:
    builder = _Lowering()
    outputs = builder.inline(program, program.inputs)
    return eliminate_dead_code(Program(program.inputs, builder.equations, outputs))


def copy_equation(atom: Atom) -> Equation:
    return Equation(ops.copy, [atom], [Var(atom.type)], {})


def overwritten(equation: Equation) -> dict[int, int]:
    """The operands whose buffers become those of results, each with its result."""
    primitive, inputs, _, params = equation
    if primitive is while_p:
        return {i: i - params["consts"] for i in range(params["consts"], len(inputs))}
    if primitive is switch_p:
        return dict(switch_p.overwrites(params))
    return {0: 0} if kind_of(equation) is Kind.UPDATE else {}


def lower(program: Program) -> Program:
    """The flat Program that kernels are built from. Each update or loop gets copies of its own to work on."""
    program = inline_calls(_expand(program))
    equations: list[Equation] = []
    for equation in program.equations:
        inputs = list(equation.inputs)
        for position in overwritten(equation):
            equations.append(copy_equation(inputs[position]))
            inputs[position] = equations[-1].outputs[0]
        equations.append(equation._replace(inputs=inputs))
    return Program(program.inputs, equations, program.outputs)
