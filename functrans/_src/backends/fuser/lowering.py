"""Reducing a Program to the primitives that kernels are made of, and telling what each equation becomes."""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from functrans._src import primitives as ops
from functrans._src.backends.fuser.target import Strategy, Target
from functrans._src.control import recompute, scan_p, switch_p, while_p
from functrans._src.core import ProgramPrimitive, Value, bind, guard
from functrans._src.ir import (
    ArrayType,
    Atom,
    Declaration,
    Equation,
    Literal,
    Params,
    Program,
    Var,
    real_dtype,
)
from functrans._src.passes.complex_parts import by_parts, has_complex
from functrans._src.passes.loops import as_flagged_loop, scan_as_loop
from functrans._src.passes.small_matrices import written_out
from functrans._src.primitives.arithmetic import imag_p
from functrans._src.primitives.indexing.gathering import check_index_p, gather_p, scatter_add_p, scatter_p
from functrans._src.primitives.indexing.slicing import add_slice_p, slice_p, update_slice_p
from functrans._src.primitives.joining import concatenate_p
from functrans._src.primitives.pointwise import real_p
from functrans._src.primitives.reduction import Reduction
from functrans._src.primitives.requirement import require_p
from functrans._src.primitives.shape import broadcast_p, reshape_p, transpose_p
from functrans._src.primitives.signal.windowing import windows
from functrans._src.rewrites import eliminate_dead_code, inline_calls
from functrans._src.rewrites.algebra import algebra
from functrans._src.rewrites.batch import expansion
from functrans._src.rewrites.builder import Builder
from functrans._src.staging import stage

# Arrays up to this size are taken apart into scalars, which live in registers.
TINY = 9
_MAX_FUSED_PARTS, _MAX_JOINED_PARTS = 4, 64

_STRATEGIES: dict[Declaration, Strategy] = {
    **dict.fromkeys([reshape_p, transpose_p, broadcast_p, windows], Strategy.VIEW),
    **dict.fromkeys([concatenate_p, ops.copy, gather_p], Strategy.MAP),
    **dict.fromkeys([scatter_p, scatter_add_p], Strategy.UPDATE),
    **dict.fromkeys([guard, require_p], Strategy.CHECK),
    ops.blank: Strategy.BLANK,
}
_OF_COMPLEX: dict[Declaration, Strategy] = {
    real_p: Strategy.MAP,
    imag_p: Strategy.MAP,
    ops.make_complex: Strategy.JOIN,
}


def _fits_kernels(equation: Equation, target: Target) -> bool:
    types = [atom.type for atom in (*equation.inputs, *equation.outputs)]
    return all(real_dtype(t.dtype).char in target.dtype_chars and 0 not in t.shape for t in types)


def _is_fused_write(equation: Equation) -> bool:
    """A dense window that covers much of the array is cheaper as a condition than as a second pass."""
    x, part, *starts = equation.inputs
    is_dense = all(axis is None or axis[1] in (0, 1) for axis in equation.params["window"])
    is_large = x.type.size <= max(TINY, _MAX_FUSED_PARTS * part.type.size)
    return is_dense and is_large and all(isinstance(start, Literal) for start in starts)


def _is_joined(parts: Sequence[Atom]) -> bool:
    return _MAX_FUSED_PARTS < len(parts) <= _MAX_JOINED_PARTS and len({part.type for part in parts}) == 1


def strategy_of(equation: Equation, target: Target) -> Strategy:
    primitive, inputs, outputs, params = equation
    if primitive is while_p or primitive is switch_p:
        return Strategy.CONTROL
    if not _fits_kernels(equation, target):
        return Strategy.NUMPY
    if offloaded := target.offload(equation):
        return offloaded
    if has_complex(equation):
        return _OF_COMPLEX.get(primitive, Strategy.NUMPY)
    if primitive is concatenate_p and _is_joined(inputs):
        return Strategy.JOIN
    if isinstance(primitive, ops.Elementwise):
        dtypes = tuple([atom.type.dtype for atom in (*inputs, *outputs)])
        is_scalar = target.has_instruction(primitive, dtypes[-2]) or target.has_function(primitive, dtypes)
        return Strategy.MAP if is_scalar else Strategy.NUMPY
    if primitive is slice_p:
        return Strategy.VIEW if all(isinstance(start, Literal) for start in inputs[1:]) else Strategy.MAP
    if isinstance(primitive, Reduction):
        length = math.prod(inputs[0].type.shape[axis] for axis in params["axes"])
        is_short = length <= _MAX_FUSED_PARTS or inputs[0].type.size <= 3 * TINY
        return Strategy.MAP if is_short else Strategy.REDUCE
    if primitive is update_slice_p or primitive is add_slice_p:
        return Strategy.MAP if _is_fused_write(equation) else Strategy.UPDATE
    if primitive is check_index_p and params["size"]:
        return Strategy.CHECK
    return _STRATEGIES.get(primitive, Strategy.NUMPY)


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


def _with_one_sign(equation: Equation) -> Program:
    """NumPy compares an int64 with a uint64 exactly, where a machine takes both as one of the two."""
    primitive, inputs, _, _ = equation
    signed = [x.type.dtype.kind for x in inputs].index("i")
    if_negative = primitive.impl(*[np.int64(-(i == signed)) for i in range(2)])

    def function(*operands: Value) -> list[Value]:
        unsigned = [ops.convert(x, np.dtype(np.uint64)) for x in operands]
        return [ops.select(operands[signed] < 0, if_negative, bind(primitive, unsigned, {}))]

    return stage(function, [atom.type for atom in inputs])


def _simpler(equation: Equation, target: Target) -> Program | None:
    """The equation in other primitives, if kernels or a library are better off with those."""
    primitive, inputs, outputs, _ = equation
    if primitive in (while_p, switch_p) and has_complex(equation):
        return by_parts(equation)
    if primitive is scan_p or primitive is while_p:
        return scan_as_loop(equation) if primitive is scan_p else as_flagged_loop(equation)
    if isinstance(primitive, ProgramPrimitive):
        return expansion(equation)
    if not _fits_kernels(equation, target):
        return None
    if (other := written_out(equation) or target.rewritten(equation)) is not None:
        return other
    if target.offload(equation):
        return target.library_form(equation)
    if has_complex(equation):
        return by_parts(equation)
    if primitive is concatenate_p and len(inputs) > _MAX_FUSED_PARTS and outputs[0].type.size > TINY:
        return None if _is_joined(inputs) else _as_updates(equation)
    if isinstance(primitive, ops.Elementwise):
        if (
            len(inputs) == 2
            and {x.type.dtype.kind for x in inputs} == {"i", "u"}
            and outputs[0].type.dtype == bool
        ):
            return _with_one_sign(equation)
        return None if target.has_instruction(primitive, inputs[-1].type.dtype) else expansion(equation)
    return expansion(equation) if strategy_of(equation, target) is Strategy.NUMPY else None


def _exact_inverse(divisor: Atom) -> Literal | None:
    """Dividing by a power of two is multiplying by its inverse, to the last bit."""
    if not isinstance(divisor, Literal) or divisor.type.shape or divisor.type.dtype.char not in "fd":
        return None
    fraction, exponent = math.frexp(divisor.value)
    return Literal(1 / divisor.value) if abs(fraction) == 0.5 and abs(exponent) < 100 else None


class _Lowering(Builder):
    def __init__(self, target: Target) -> None:
        super().__init__(algebra)
        self._target = target
        self._replacing: Declaration | None = None  # the primitive whose library form is being added
        self._simpler: dict[Hashable, Program | None] = {}

    def add(
        self, primitive: Declaration, inputs: Sequence[Atom], params: Params, types: Sequence[ArrayType]
    ) -> Sequence[Atom]:
        if primitive is ops.stop_gradient or primitive.hint:
            return inputs
        if isinstance(primitive, ProgramPrimitive) and (body := primitive.body(**params)) is not None:
            # A body is lowered on its own, so that a recomputation shares nothing with the first pass.
            return super().add(
                recompute, inputs, {"program": _expand(body, body.inputs, self._target)}, types
            )
        if primitive is ops.divide and (inverse := _exact_inverse(inputs[1])) is not None:
            return super().add(ops.multiply, [inputs[0], inverse], params, types)
        equation = Equation(primitive, inputs, [Var(t) for t in types], params)
        if primitive is self._replacing and self._target.offload(equation):  # it is in the library's form
            return super().add(primitive, inputs, params, types)
        key = (primitive, *params.items(), *[atom.type for atom in inputs])
        if key not in self._simpler:
            self._simpler[key] = _simpler(equation, self._target)
        if (simpler := self._simpler[key]) is None:
            return super().add(primitive, inputs, params, types)
        outer, self._replacing = self._replacing, primitive if self._target.offload(equation) else None
        results = self.inline(simpler, inputs)
        self._replacing = outer
        return results


def _expand(program: Program, inputs: Sequence[Var], target: Target) -> Program:
    builder = _Lowering(target)
    outputs = builder.inline(program, inputs)
    return eliminate_dead_code(Program(inputs, builder.equations, outputs))


def copy_equation(atom: Atom) -> Equation:
    return Equation(ops.copy, [atom], [Var(atom.type)], {})


def overwritten(equation: Equation, strategy: Strategy) -> dict[int, int]:
    """The operands whose buffers become those of results, each with its result."""
    primitive, inputs, _, params = equation
    if primitive is while_p:  # a planned loop keeps every carry in one buffer, updated or not
        return {i: i - params["consts"] for i in range(params["consts"], len(inputs))}
    return primitive.overwrites(params) if strategy in (Strategy.UPDATE, Strategy.CONTROL) else {}


def lower(program: Program, inputs: Sequence[Var], target: Target) -> Program:
    """The flat Program, of `inputs`, that kernels are built from. Each update or loop gets copies to work on."""
    program = inline_calls(_expand(program, inputs, target))
    equations: list[Equation] = []
    blanks = {e.outputs[0] for e in program.equations if e.primitive is ops.blank}
    for equation in program.equations:
        operands = list(equation.inputs)
        for position in overwritten(equation, strategy_of(equation, target)):
            copy = copy_equation(operands[position])
            equations.append(copy._replace(primitive=ops.blank) if operands[position] in blanks else copy)
            operands[position] = equations[-1].outputs[0]
        equations.append(equation._replace(inputs=operands))
    return Program(inputs, equations, program.outputs)
