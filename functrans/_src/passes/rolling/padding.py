"""Giving one shape to an array whose length changes from step to step, such as `a[:k]`.

It gets its greatest length. Its own entries come first, and the rest repeat one of them, so that computing with those
can raise nothing new. Sums and writes leave the rest out.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import Value, bind_all
from functrans._src.ir import ArrayType, Concrete, Equation, Literal, Shape
from functrans._src.primitives.contraction import contract_p
from functrans._src.primitives.indexing.slicing import ENTRY, axes_of, slice_p, update_slice_p
from functrans._src.primitives.reduction import Reduction
from functrans._src.primitives.shape import broadcast_p, reshape_p, transpose_p

# An axis's length in each step.
Lengths: TypeAlias = tuple[int, ...]

# How many times the entries that a loop really has it may compute, beyond a few for each step.
_MOST_WASTE, _FEW = 8, 512


class Irregular(Exception):
    """These equations are no loop that can be rolled."""


def without_lengths(equation: Equation) -> Hashable:
    """What must be the same in every step. Lengths of 0 and 1 stay apart, since they broadcast or have no entry."""

    def rough(shape: Shape) -> Shape:
        return tuple([min(size, 2) for size in shape])

    params = dict(equation.params)
    if equation.primitive in (slice_p, update_slice_p):
        params["window"] = tuple([axis and (min(axis[0], 2), axis[1]) for axis in params["window"]])
    elif equation.primitive in (reshape_p, broadcast_p):
        params["shape"] = rough(params["shape"])
    return (
        equation.primitive,
        *params.items(),
        *[(rough(x.type.shape), x.type.dtype) for x in equation.inputs],
    )


def longest(types: Sequence[ArrayType]) -> ArrayType:
    whole = ArrayType(tuple(map(max, zip(*[t.shape for t in types], strict=True))), types[0].dtype)
    if whole.size * len(types) > _MOST_WASTE * sum(t.size for t in types) + _FEW * len(types):
        raise Irregular
    return whole


def edge_padded(value: Concrete, shape: Shape) -> Concrete:
    return value[
        np.ix_(*[np.minimum(np.arange(n), size - 1) for n, size in zip(shape, value.shape, strict=True)])
    ]


def _varying(types: Sequence[ArrayType]) -> dict[int, Lengths]:
    by_axis = zip(*[t.shape for t in types], strict=True)
    return {axis: sizes for axis, sizes in enumerate(by_axis) if len(set(sizes)) > 1}


def _inside(x: Value, axis: int, start: Value | int, length: Value) -> Value:
    places = np.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis))
    before_end = ops.less(places, length + start)
    return before_end if type(start) is int else before_end & ops.greater_equal(places, start)


def _along(x: Value, axis: int, start: Value, length: int, step: int = 1) -> Value:
    return ops.take_slice(
        x, ops.Slice(tuple([(length, step) if i == axis else None for i in range(x.ndim)]), (start,))
    )


def _extended(x: Value, axis: int, before: int, after: int) -> Value:
    if before + after > _MOST_WASTE * x.shape[axis]:
        raise Irregular
    ends = [ops.zeros((*x.shape[:axis], n, *x.shape[axis + 1 :]), x.dtype) for n in (before, after)]
    return (
        ops.concatenate([part for part in (ends[0], x, ends[1]) if part.size], axis) if before + after else x
    )


class Padded:
    """The equations that stand in one place of each step, and differ in lengths."""

    def __init__(self, equations: Sequence[Equation]) -> None:
        self._equations, (self._primitive, inputs, outputs, self._params) = equations, equations[0]
        if len(outputs) != 1 or any(0 in atom.type.shape for atom in (*inputs, *outputs)):
            raise Irregular
        self._type = longest([e.outputs[0].type for e in equations])
        self._result = _varying([e.outputs[0].type for e in equations])
        self._operands = [_varying([e.inputs[j].type for e in equations]) for j in range(len(inputs))]
        self.lengths = [sizes for axes in (self._result, *self._operands) for sizes in axes.values()]

    def apply(self, operands: list[Value], length: Callable[[Lengths], Value]) -> Sequence[Value]:
        primitive, params, (x, *rest) = self._primitive, self._params, operands

        def masked(j: int, axes: Sequence[int], fill: object) -> Value:
            y = operands[j]
            for axis in self._operands[j].keys() & axes:
                y = ops.select(_inside(y, axis, 0, length(self._operands[j][axis])), y, y.dtype.type(fill))
            return y

        if primitive is slice_p:
            return [self._read(x, rest, length)]
        if primitive is update_slice_p and not self._result:
            return [self._write(x, rest[0], rest[1:], length)]
        if primitive is broadcast_p or (primitive is reshape_p and self._only_adds_axes()):
            return bind_all(primitive, operands, {"shape": self._type.shape})
        if primitive is contract_p:
            *own, kept = params["labels"]
            operands = [
                masked(j, [i for i, label in enumerate(own[j]) if label not in kept], 0) for j in (0, 1)
            ]
        elif isinstance(primitive, Reduction) and (
            x.dtype.kind == "f" or primitive.combine.identity is not None
        ):
            extreme = -np.inf if primitive.combine is np.maximum else np.inf
            operands = [
                masked(
                    0,
                    params["axes"],
                    extreme if primitive.combine.identity is None else primitive.combine.identity,
                )
            ]
        elif not (primitive in (transpose_p, ops.stop_gradient) or isinstance(primitive, ops.Elementwise)):
            raise Irregular
        return bind_all(primitive, operands, params)

    def _only_adds_axes(self) -> bool:
        """Or drops some, of length 1."""
        pairs = [(e.inputs[0].type.shape, e.outputs[0].type.shape) for e in self._equations]
        return all([n for n in old if n != 1] == [n for n in new if n != 1] for old, new in pairs)

    def _split(
        self, starts: Sequence[Value], part: dict[int, Lengths]
    ) -> tuple[ops.Slice, list[tuple[int, int, Value, int]]]:
        """The window on the axes of fixed length. For each other: its axis, its start's number, start and step."""
        window, fixed, varied, axis, number = [], [], [], 0, 0
        for extent, start in axes_of(self._params["window"], starts):
            is_varied = extent is not None and extent != ENTRY and axis in part
            window.append(None if is_varied else extent)
            if extent is not None and is_varied:
                varied.append((axis, number, start, extent[1]))
            elif extent is not None:
                fixed.append(start)
            axis, number = axis + (extent != ENTRY), number + (extent is not None)
        return ops.Slice(tuple(window), tuple(fixed)), varied

    def _starts(self, position: int) -> list[int]:
        starts = [e.inputs[position] for e in self._equations]
        if not all(isinstance(start, Literal) for start in starts):
            raise Irregular
        return [int(start.value) for start in starts if isinstance(start, Literal)]

    def _read(self, x: Value, starts: Sequence[Value], length: Callable[[Lengths], Value]) -> Value:
        where, varied = self._split(starts, self._result)
        x = ops.take_slice(x, where)
        for axis, number, start, step in varied:
            size, known = self._type.shape[axis], self._starts(1 + number)
            before = max(0, -min(known) - (size - 1) * step)
            after = max(0, max(known) + (size - 1) * step + 1 - x.shape[axis])
            if before + after and x.shape[axis] > _MOST_WASTE * size * abs(step) + _FEW:
                raise Irregular
            x = _along(_extended(x, axis, before, after), axis, start + before, size, step)
            spare = ops.stop_gradient(ops.slice_axis(x, axis, slice(1)))
            x = ops.select(_inside(x, axis, 0, length(self._result[axis])), x, spare)
        return x

    def _write(
        self, x: Value, part: Value, starts: Sequence[Value], length: Callable[[Lengths], Value]
    ) -> Value:
        where, varied = self._split(starts, self._operands[1])
        old = ops.take_slice(x, where)
        mask: Value = np.ones((), bool)
        if old.size > _MOST_WASTE * part.size + _FEW:
            raise Irregular
        for axis, number, start, step in varied:
            size, known = old.shape[axis], self._starts(2 + number)
            if step != 1:
                raise Irregular
            before, after = max(known), max(0, size - part.shape[axis] - min(known))
            part = _extended(part, axis, before, after)
            part = (
                _along(part, axis, before - start, size)
                if before
                else ops.slice_axis(part, axis, slice(size))
            )
            mask = mask & _inside(old, axis, start if before else 0, length(self._operands[1][axis]))
        new = ops.select(mask, part, old)
        return new if where.is_whole else ops.update_slice(x, new, where)
