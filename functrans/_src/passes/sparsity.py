"""Which entries of a Program's result can depend on which of its tangents, whatever the point.

It follows the forward derivative. Each value that is made from the tangents has a pattern: a sparse matrix of truth
values with a row for each of its entries. Importing this module imports SciPy.
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from functrans._src import primitives as ops
from functrans._src.control import scan_p, switch_p, while_p
from functrans._src.control.loops import sections
from functrans._src.ir import (
    ArrayType,
    Concrete,
    Declaration,
    Equation,
    Program,
    Role,
    Shape,
    is_inexact,
    last_uses,
    walk,
)
from functrans._src.primitives.contraction import contract_p, layout
from functrans._src.primitives.indexing.gathering import gather_p, scatter_add_p, scatter_p
from functrans._src.primitives.indexing.slicing import add_slice_p, slice_p
from functrans._src.primitives.joining import concatenate_p, stack_p
from functrans._src.primitives.linalg.determinant import cofactors
from functrans._src.primitives.linalg.systems import solve_p
from functrans._src.primitives.reduction import reduced_shape
from functrans._src.primitives.signal.convolution import convolve_p
from functrans._src.primitives.signal.windowing import windows
from functrans._src.rewrites import jvp_program, simplify
from functrans._src.rewrites.batch import expansion
from functrans._src.rewrites.inline import body_of
from functrans.errors import FunctransValueError

Pattern: TypeAlias = Any  # a csr_array

_MOST_ENTRIES = 2**28
_MOVING = (concatenate_p, stack_p, windows, ops.copy, ops.donate)
_READ_OF: dict[Declaration, Declaration] = {add_slice_p: slice_p, scatter_add_p: gather_p}


class _Known(NamedTuple):
    """A value that is the same at every point, or one that is made from the tangents, or neither."""

    value: Concrete | None = None
    pattern: Pattern = None


def _numbers(shape: Shape) -> Concrete:
    return np.arange(math.prod(shape)).reshape(shape)


def _linked(targets: Concrete, sources: Concrete, count: int, pattern: Pattern) -> Pattern:
    """The pattern of `count` entries, of which each target depends on the source beside it."""
    targets, sources = (x.ravel() for x in np.broadcast_arrays(targets, sources))
    links = sparse.csr_array(
        (np.ones(len(targets), bool), (targets, sources)), shape=(count, pattern.shape[0])
    )
    if (
        count * pattern.shape[1] > _MOST_ENTRIES
        and np.diff(pattern.indptr)[sources].sum(dtype=float) > _MOST_ENTRIES
    ):
        raise FunctransValueError(
            "This derivative is not sparse, as far as its operations show.\n"
            "Use jvp or hvp for products with it, or jacobian for a dense one."
        )
    return links @ pattern


def _union(patterns: Sequence[Pattern]) -> _Known:
    found = [pattern for pattern in patterns if pattern is not None]
    return _Known(pattern=functools.reduce(operator.add, found) if found else None)


def _mixed(x: ArrayType, pattern: Pattern, axes: Sequence[int], y: Shape) -> Pattern:
    """Each entry of a result depends on all those along these axes, at its own place along the others."""
    groups = _numbers(tuple([1 if axis in axes else n for axis, n in enumerate(x.shape)]))
    merged = _linked(groups, _numbers(x.shape), groups.size, pattern)
    own = (
        np.repeat(groups.ravel(), math.prod(y) // max(groups.size, 1))
        if len(y) != x.ndim
        else np.broadcast_to(groups, y)
    )
    return _linked(_numbers(y).ravel(), own.ravel(), math.prod(y), merged)


def _elementwise(equation: Equation, args: list[_Known]) -> _Known:
    primitive, inputs, (y,), _ = equation
    patterns = []
    for i, (x, arg) in enumerate(zip(inputs, args, strict=True)):
        is_used: Any = True
        if primitive is ops.select and args[0].value is not None:
            is_used = args[0].value == (i == 1)
        elif primitive in (ops.multiply, ops.strong_multiply) and args[1 - i].value is not None:
            is_used = args[1 - i].value != 0
        if arg.pattern is not None and x.type.shape == y.type.shape and np.all(is_used):
            patterns.append(arg.pattern)
        elif arg.pattern is not None:
            used = np.flatnonzero(np.broadcast_to(is_used, y.type.shape))
            sources = np.broadcast_to(_numbers(x.type.shape), y.type.shape).ravel()[used]
            patterns.append(_linked(used, sources, y.type.size, arg.pattern))
    return _union(patterns)


def _moved(equation: Equation, args: list[_Known]) -> _Known:
    """The primitive itself shows where entries go, when it is run on their numbers."""
    primitive, inputs, (y,), params = equation
    moved = [i for i, x in enumerate(inputs) if is_inexact(x.type.dtype)]
    starts = dict(zip(moved, np.cumsum([0, *[inputs[i].type.size for i in moved]]).tolist(), strict=False))
    operands = [
        _numbers(x.type.shape) + starts[i] if i in starts else args[i].value for i, x in enumerate(inputs)
    ]
    found, patterns = np.ravel(primitive.impl(*operands, **params)), []
    for i in [i for i in moved if args[i].pattern is not None]:
        own = np.flatnonzero((found >= starts[i]) & (found < starts[i] + inputs[i].type.size))
        patterns.append(_linked(own, found[own] - starts[i], y.type.size, args[i].pattern))
    return _union(patterns)


def _indexed(equation: Equation, args: list[_Known]) -> _Known:
    """A gather or an addition in place. An index that varies may be anywhere along its axis."""
    primitive, (x, *rest), (y,), params = equation
    is_read, shape = primitive is gather_p, x.type.shape
    indices = list(zip(rest[1 - is_read :], args[2 - is_read :], strict=True))
    free = [
        axis for axis, (_, index) in zip(params.get("axes", ()), indices, strict=False) if index.value is None
    ]
    groups = _numbers(tuple([1 if axis in free else n for axis, n in enumerate(shape)]))
    known = [np.zeros(*atom.type) if index.value is None else index.value for atom, index in indices]
    picked = _READ_OF.get(primitive, gather_p).impl(groups, *known, **params)
    if is_read:
        merged = _linked(groups, _numbers(shape), groups.size, args[0].pattern) if free else args[0].pattern
        return _Known(pattern=_linked(_numbers(y.type.shape), picked, y.type.size, merged))
    if (added := args[1].pattern) is not None:
        added = _linked(picked, _numbers(rest[0].type.shape), groups.size, added)
        added = _linked(_numbers(shape), groups, y.type.size, added) if free else added
    return _union([args[0].pattern, added])


def _contracted(equation: Equation, args: list[_Known]) -> _Known:
    _, inputs, (y,), params = equation
    plan = layout(inputs[0].type.shape, inputs[1].type.shape, params["labels"])
    left, right = (1, 0) if plan.swapped else (0, 1)

    def arranged(x: Concrete, is_left: bool) -> Concrete:
        """As (stack, its own axis, inner)."""
        order, shape = (plan.left_order, plan.left_shape) if is_left else (plan.right_order, plan.right_shape)
        x = np.transpose(x, order).reshape(-1, *shape[-2:])
        return x if is_left else x.mT

    results = np.transpose(_numbers(y.type.shape), np.argsort(plan.result_order))
    results, patterns = results.reshape(-1, plan.left_shape[-2], plan.right_shape[-1]), []
    for own, other, targets in ((left, right, results), (right, left, results.mT)):
        if (pattern := args[own].pattern) is None:
            continue
        sources = arranged(_numbers(inputs[own].type.shape), own == left)
        if (factor := args[other].value) is not None:
            member, outer, inner = np.nonzero(arranged(factor, own != left))
            patterns.append(
                _linked(targets[member, :, outer], sources[member, :, inner], y.type.size, pattern)
            )
        else:
            lines = _numbers(sources.shape[:2])[..., None]
            patterns.append(
                _linked(targets, lines, y.type.size, _linked(lines, sources, lines.size, pattern))
            )
    return _union(patterns)


def _convolved(equation: Equation, args: list[_Known]) -> _Known:
    """An entry of either operand reaches a box of the result, as large as the other operand."""
    _, inputs, (y,), params = equation
    rank, patterns = len(params["shape"]), []
    for x, other, arg in zip(inputs, inputs[::-1], args, strict=True):
        if (pattern := arg.pattern) is None:
            continue
        shape = (*y.type.shape[:-rank], *x.type.shape[-rank:])
        pattern = _linked(_numbers(shape), _numbers(x.type.shape), math.prod(shape), pattern)
        for axis in range(-rank, 0):
            sources = _numbers(shape).swapaxes(axis, -1)
            last, width = np.arange(y.type.shape[axis]) + params["start"][axis], other.type.shape[axis]
            near = np.minimum(last, shape[axis] - 1)[:, None] - np.arange(min(width, shape[axis]))
            outer, columns = np.nonzero((near >= 0) & (near > last[:, None] - width))
            inner = near[outer, columns]
            shape = (*shape[:axis], y.type.shape[axis], *shape[axis:][1:])
            targets = _numbers(shape).swapaxes(axis, -1)
            pattern = _linked(targets[..., outer], sources[..., inner], math.prod(shape), pattern)
        patterns.append(pattern)
    return _union(patterns)


def _scanned(equation: Equation, args: list[_Known]) -> list[_Known]:
    body, consts, carries, length = (equation.params[key] for key in ("body", "consts", "carries", "length"))
    (fixed, carry, xs), way = sections(args, consts, carries), -1 if equation.params["reverse"] else 1
    steps, width = [], next(arg.pattern.shape[1] for arg in args if arg.pattern is not None)
    for i in range(length)[::way]:
        rows = [
            _Known(
                None if x.value is None else x.value[i],
                None if x.pattern is None else x.pattern[i * t.size : (i + 1) * t.size],
            )
            for x, t in zip(xs, body.input_types[consts + carries :], strict=True)
        ]
        carry, ys = sections(_follow(body, [*fixed, *carry, *rows]), carries)
        steps.append(ys)
    stacks = []
    for k, t in enumerate(body.output_types[carries:]):
        blank, column = sparse.csr_array((t.size, width), dtype=bool), [ys[k].pattern for ys in steps[::way]]
        is_made = any(pattern is not None for pattern in column)
        stacks.append(
            _Known(
                pattern=sparse.vstack([blank if p is None else p for p in column], "csr") if is_made else None
            )
        )
    return carry + stacks


def _joined(a: Sequence[_Known], b: Sequence[_Known]) -> list[_Known]:
    return [_union([x.pattern, y.pattern]) for x, y in zip(a, b, strict=True)]


def _looped(equation: Equation, args: list[_Known]) -> list[_Known]:
    fixed, carry = sections(args, equation.params["consts"])
    counts, carry = None, _joined(carry, carry)
    while counts != (counts := [0 if x.pattern is None else x.pattern.nnz for x in carry]):
        carry = _joined(carry, _follow(equation.params["body"], [*fixed, *carry]))
    return carry


def _step(equation: Equation, args: list[_Known]) -> Sequence[_Known]:
    primitive, inputs, outputs, params = equation
    if all(arg.pattern is None for arg in args):
        values = [arg.value for arg in args if arg.value is not None]
        is_constant = len(values) == len(args) and not primitive.has_effect(params)
        return (
            list(map(_Known, primitive.compute(values, params))) if is_constant else [_Known()] * len(outputs)
        )
    if primitive in (scan_p, while_p):
        return (_scanned if primitive is scan_p else _looped)(equation, args)
    if primitive is switch_p:
        return functools.reduce(_joined, [_follow(branch, args[1:]) for branch in params["branches"]])
    if not any(is_inexact(y.type.dtype) for y in outputs):
        return [_Known()] * len(outputs)
    is_placed = all(
        arg.value is not None for x, arg in zip(inputs, args, strict=True) if not is_inexact(x.type.dtype)
    )
    if isinstance(primitive, ops.Elementwise) or primitive is contract_p:
        return [(_contracted if primitive is contract_p else _elementwise)(equation, args)]
    if primitive is convolve_p:
        return [_convolved(equation, args)]
    if primitive in (gather_p, scatter_add_p) or primitive is (add_slice_p if is_placed else scatter_p):
        return [_indexed(equation, args)]
    if is_placed and (isinstance(primitive.role, Role) or primitive in _MOVING):
        return [_moved(equation, args)]
    if (body := body_of(equation) or expansion(equation)) is not None:
        return _follow(body, args)

    def mixed(x: ArrayType, pattern: Pattern, y: ArrayType) -> Pattern:
        if primitive is ops.reduce_sum:
            return _mixed(x, pattern, params["axes"], reduced_shape(x.shape, params["axes"], keepdims=True))
        is_stack, is_along = primitive in (solve_p, cofactors), "axis" in params and x.ndim == y.ndim
        axes = range(x.ndim)[-2:] if is_stack else [params["axis"]] if is_along else range(x.ndim)
        return _mixed(x, pattern, axes, y.shape)

    active = [(x.type, arg.pattern) for x, arg in zip(inputs, args, strict=True) if arg.pattern is not None]
    return [_union([mixed(x, pattern, y.type) for x, pattern in active]) for y in outputs]


def _follow(program: Program, args: Sequence[_Known]) -> list[_Known]:
    return walk(program, args, lambda literal: _Known(literal.value), _step, last_uses(program))


def pattern_of(program: Program) -> Pattern:
    """That of the Jacobian of a Program's one result in its first input, with sorted indices."""
    count, (result,) = program.inputs[0].type.size, program.output_types
    joint, (is_reached,) = jvp_program(program, (True, *[False] * (len(program.inputs) - 1)))
    args = [
        *[_Known()] * len(program.inputs),
        _Known(pattern=sparse.eye_array(count, dtype=bool, format="csr")),
    ]
    with np.errstate(all="ignore"):
        found = _follow(simplify(Program(joint.inputs, joint.equations, joint.outputs[1:])), args)
    is_empty = not is_reached or found[0].pattern is None
    return (
        sparse.csr_array((result.size, count), dtype=bool) if is_empty else found[0].pattern.sorted_indices()
    )
