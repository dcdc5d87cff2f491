"""Complex arithmetic in real and imaginary parts.

Each equation is rewritten alone, between `real` and `imag` of its operands and `make_complex` of its results. Those
cancel between neighbours, and remain only beside an operation that has no rule here.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from functrans._src import primitives as ops
from functrans._src.control import switch_p, while_p
from functrans._src.core import Value, bind, bind_all, evaluate
from functrans._src.ir import BOOL, ArrayType, Declaration, DType, Equation, Program, map_programs, real_dtype
from functrans._src.primitives.aggregates import cumsum_p
from functrans._src.primitives.arithmetic import integer_power_p, reciprocal
from functrans._src.primitives.contraction import contract_p
from functrans._src.primitives.joining import concatenate_p, stack_p
from functrans._src.primitives.pointwise import conjugate
from functrans._src.primitives.transcendental import arctan2, log1p
from functrans._src.rewrites import simplify
from functrans._src.rewrites.batch import expansion
from functrans._src.staging import stage

Parts: TypeAlias = tuple[Value, Value]


def _split(z: Value) -> Parts:
    return ops.real(z), ops.imag(z)


def _bilinear(product: Callable[[Value, Value], Value], z: Value, w: Value) -> Parts:
    (a, b), (c, d) = _split(z), _split(w)
    return product(a, c) - product(b, d), product(a, d) + product(b, c)


def _divide(z: Value, w: Value) -> Parts:
    """Smith's method, which NumPy uses too: both are scaled by the longer part of the divisor."""
    (a, b), (c, d) = _split(z), _split(w)
    is_wide = abs(c) >= abs(d)
    long, short = ops.select(is_wide, c, d), ops.select(is_wide, d, c)
    ratio = short / ops.select(long == 0, 1, long)
    scale = 1 / (long + short * ratio + 0)
    first, second = ops.select(is_wide, a, b), ops.select(is_wide, b, a)
    is_zero = long == 0
    along = first + ops.select(is_zero, 0, second * ratio)
    across = second - ops.select(is_zero, 0, first * ratio)
    return along * scale, ops.select(is_wide, across, -across) * scale


def _sides(z: Value) -> Parts:
    """The sizes of its parts, the longer first."""
    a, b = abs(ops.real(z)), abs(ops.imag(z))
    return ops.select(a < b, b, a), ops.select(a < b, a, b)


def _absolute(z: Value) -> Value:
    long, short = _sides(z)
    ratio = short / ops.select(long == 0, 1, long)
    return ops.select(ops.isinf(z), np.inf, long * ops.sqrt(1 + ratio * ratio))


def _sign(z: Value) -> Parts:
    size = abs(z)
    divisor = ops.select(size == 0, 1, size)

    def part(x: Value, other: Value) -> Value:
        at_infinity = ops.select(ops.isinf(other), ops.select(ops.isinf(x), x - x, 0), ops.sign(x))
        return ops.select(ops.isinf(z), at_infinity, x / divisor)

    a, b = _split(z)
    return part(a, b), part(b, a)


def _exp(z: Value) -> Parts:
    """In two halves where the size alone would overflow."""
    a, b = _split(z)
    is_huge = a > math.log(np.finfo(a.dtype).max) - 1
    size = ops.exp(ops.select(is_huge, a / 2, a))
    rest, is_lost = ops.select(is_huge, size, 1), ops.isinf(a) & ~ops.isfinite(b)
    re, im = size * ops.cos(b) * rest, size * ops.sin(b) * rest
    return ops.select(is_lost, size, re), ops.select(b == 0, b, ops.select(is_lost, size * 0, im))


def _log(z: Value) -> Parts:
    long, short = _sides(z)
    is_huge, is_near_one = long > np.finfo(long.dtype).max / 2, (long > 0.7) & (long < 1.4)
    half = ops.select(is_huge, long.dtype.type(0.5), 1)
    far = ops.log(abs(ops.make_complex(long * half, short * half))) + (1 - half) * (2 * math.log(2))
    near = log1p((long - 1) * (long + 1) + short * short) / 2
    return ops.select(is_near_one, near, far), arctan2(ops.imag(z), ops.real(z))


def _sqrt(z: Value) -> Parts:
    a, b = _split(z)
    long = _sides(z)[0]
    scale = ops.select(long > 1, a.dtype.type(0.5), 2.0**16)  # clear of overflow and of subnormal numbers
    x, y = a * scale * scale, b * scale * scale
    large = ops.select(ops.isinf(b), np.inf, ops.sqrt((abs(x) + abs(ops.make_complex(x, y))) / 2) / scale)
    large = ops.select(ops.isinf(a), np.inf, large)
    small = ops.select(ops.isinf(b), np.inf, abs(b) / ops.select(large == 0, 1, 2 * large))
    return ops.select(a < 0, small, large), ops.copysign(ops.select(a < 0, large, small), b)


def _convert(x: Value, *, dtype: DType) -> Parts | Value:
    if dtype == BOOL:
        return x != 0
    return ops.convert(ops.real(x), real_dtype(dtype)), ops.convert(ops.imag(x), real_dtype(dtype))


_RULES: dict[Declaration, Callable[..., Parts | Value]] = {
    ops.multiply: lambda z, w: _bilinear(ops.multiply, z, w),
    contract_p: lambda z, w, **params: _bilinear(lambda a, b: contract_p(a, b, **params), z, w),
    ops.divide: _divide,
    reciprocal: lambda z: 1 / z,
    conjugate: lambda z: (ops.real(z), -ops.imag(z)),
    ops.absolute: _absolute,
    ops.sign: _sign,
    ops.exp: _exp,
    ops.log: _log,
    ops.sqrt: _sqrt,
    ops.convert_p: _convert,
    ops.equal: lambda z, w: (ops.real(z) == ops.real(w)) & (ops.imag(z) == ops.imag(w)),
    ops.not_equal: lambda z, w: ~(z == w),
    ops.isnan: lambda z: ops.isnan(ops.real(z)) | ops.isnan(ops.imag(z)),
    ops.isinf: lambda z: ops.isinf(ops.real(z)) | ops.isinf(ops.imag(z)),
    ops.isfinite: lambda z: ops.isfinite(ops.real(z)) & ops.isfinite(ops.imag(z)),
}
# These act on each part alone, as does whatever only moves entries.
_PARTWISE = (
    *(ops.add, ops.subtract, ops.negative, ops.select, ops.reduce_sum, cumsum_p),
    *(ops.copy, ops.blank, concatenate_p, stack_p),
)
_EXPANDED = (ops.square, integer_power_p, ops.strong_multiply, ops.strong_divide)


def _flattened(values: Sequence[Value]) -> list[Value]:
    return [part for x in values for part in (_split(x) if x.dtype.kind == "c" else [x])]


def _gathered(parts: Sequence[Value], types: Sequence[ArrayType]) -> list[Value]:
    rest = iter(parts)
    return [ops.make_complex(next(rest), next(rest)) if t.dtype.kind == "c" else next(rest) for t in types]


def _part_types(types: Sequence[ArrayType]) -> list[ArrayType]:
    return [ArrayType(t.shape, real_dtype(t.dtype)) for t in types for _ in range(1 + (t.dtype.kind == "c"))]


def _control(equation: Equation, *operands: Value) -> list[Value]:
    """Bodies take and give parts, so that they can still update an array in place."""

    def on_parts(body: Program) -> Program:
        def function(*parts: Value) -> list[Value]:
            return _flattened(evaluate(body, _gathered(parts, body.input_types)))

        return simplify(stage(function, _part_types(body.input_types)))

    params, parts = map_programs(equation.params, on_parts), _flattened(operands)
    if equation.primitive is while_p:
        carries = len(params["body"].outputs)
        params |= {"consts": len(parts) - carries, "carries": carries}
    return _gathered(bind_all(equation.primitive, parts, params), [v.type for v in equation.outputs])


def has_complex(equation: Equation) -> bool:
    return any(atom.type.dtype.kind == "c" for atom in (*equation.inputs, *equation.outputs))


def by_parts(equation: Equation) -> Program | None:
    """An equation with complex operands or results in real ones, if there is a rule for it."""
    primitive, inputs, _, params = equation

    def function(*operands: Value) -> list[Value]:
        if primitive in (while_p, switch_p):
            return _control(equation, *operands)
        if primitive in _RULES:
            result = _RULES[primitive](*operands, **params)
            return [ops.make_complex(*result) if isinstance(result, tuple) else result]
        sides = [[part(x) if x.dtype.kind == "c" else x for x in operands] for part in (ops.real, ops.imag)]
        return [ops.make_complex(*[bind(primitive, side, params) for side in sides])]

    if primitive.role is not None or primitive in (while_p, switch_p, *_RULES, *_PARTWISE):
        return stage(function, [atom.type for atom in inputs])
    return expansion(equation) if primitive in _EXPANDED else None
