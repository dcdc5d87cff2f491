"""The kernel for one stored value: its equation, and all that is computed on the way from other buffers."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from functrans._src import primitives as ops
from functrans._src.backends.fuser.kernel import Affine, Graph, Kernel, Node, Op, Store, domain_of, flat_index
from functrans._src.backends.fuser.lowering import TINY
from functrans._src.backends.fuser.placement import Placement, Strided, split_axes
from functrans._src.backends.fuser.target import Strategy
from functrans._src.core import guard
from functrans._src.ir import BOOL, Atom, Equation, Literal, Role, Shape, is_inexact
from functrans._src.ir.types import contiguous_strides
from functrans._src.primitives.arithmetic import imag_p
from functrans._src.primitives.indexing.gathering import scatter_add_p, scatter_p
from functrans._src.primitives.indexing.slicing import ENTRY, add_slice_p, axes_of, slice_p, update_slice_p
from functrans._src.primitives.joining import concatenate_p
from functrans._src.primitives.pointwise import real_p
from functrans._src.primitives.reduction import Reduction, reduced_shape
from functrans._src.primitives.requirement import require_p
from functrans._src.primitives.shape import reshape_p, transpose_p

Index: TypeAlias = tuple[Affine, ...]
# The nodes that are all true wherever a value is wanted. Elsewhere, its index may be out of range.
Conditions: TypeAlias = tuple[int, ...]

_ZERO = Affine()
# The operand whose entries a kernel walks, where it does not walk the result's.
_WALKED = {Strategy.UPDATE: 1, Strategy.REDUCE: 0, Strategy.CHECK: 0, Strategy.JOIN: 0}
# By a reduction's ufunc. The operands of the logical ones are bools already.
_COMBINE = ops.BY_UFUNC | {np.logical_or: ops.bitwise_or, np.logical_and: ops.bitwise_and}


def _broadcast_index(index: Index, shape: Shape) -> Index:
    return tuple(
        [_ZERO if size == 1 else i for i, size in zip(index[len(index) - len(shape) :], shape, strict=True)]
    )


def _in_complex(index: Index, shape: Shape, is_imaginary: bool) -> Affine:
    return flat_index(index, [2 * stride for stride in contiguous_strides(shape)], is_imaginary + 0)


class _Expressions:
    def __init__(self, placement: Placement, graph: Graph) -> None:
        self.placement = placement
        self.graph = graph
        self.equations: dict[int, Equation] = {}
        self._known: dict[tuple[Atom, Index, Conditions], int] = {}

    def value(self, atom: Atom, index: Index, wanted: Conditions = ()) -> int:
        """The node for one entry of `atom`."""
        key = (atom, index, wanted)
        if key not in self._known:
            view = self.placement.view(atom)
            if self.placement.has_buffer(view.base):
                self._known[key] = self._load(view, index, wanted)
            else:
                self._known[key] = self.compute(self.placement.makers[atom], index, wanted)
        return self._known[key]

    def _load(self, view: Strided, index: Index, wanted: Conditions) -> int:
        graph, base = self.graph, view.base
        position = flat_index(index, view.strides, view.offset)
        bounds = position.bounds(graph.domain)
        is_safe = bounds is not None and bounds[0] >= 0 and bounds[1] < base.type.size
        if isinstance(base, Literal) and is_safe and not position.terms:
            number = base.value[np.unravel_index(position.constant, base.type.shape)]
            # Loops that differ only in their numbers load them, and so share their code.
            if not graph.domain or number in (0, 1):
                return graph.constant(number, base.type.dtype)
        mask = () if is_safe or not wanted else (self._all(wanted),)
        return graph.load(base, position, *mask)

    def _all(self, conditions: Conditions) -> int:
        return functools.reduce(functools.partial(self.graph.apply, ops.bitwise_and), conditions)

    def compute(self, equation: Equation, index: Index, wanted: Conditions = ()) -> int:
        """The node for one entry of the equation's result."""
        primitive, inputs, outputs, params = equation
        self.equations[id(equation)] = equation
        if primitive in (real_p, imag_p):
            position = _in_complex(index, inputs[0].type.shape, primitive is imag_p)
            return self.graph.load(inputs[0], position, *[self._all(wanted)] if wanted else ())
        if isinstance(primitive, ops.Elementwise):
            args = tuple([self.value(x, _broadcast_index(index, x.type.shape), wanted) for x in inputs])
            if self.placement.target.has_instruction(primitive, inputs[-1].type.dtype):
                return self.graph.add(Node(primitive, outputs[0].type.dtype, args))
            return self.graph.add(Node(Op.CALL, outputs[0].type.dtype, args, primitive))
        if isinstance(primitive, Reduction):
            terms = self._reduced_terms(equation, index, wanted)
            return functools.reduce(functools.partial(self.graph.apply, _COMBINE[primitive.combine]), terms)
        if primitive is concatenate_p:
            return self._concatenation(inputs, params["axis"], index, wanted)
        if primitive.role is Role.WRITE:
            return self._window(equation, index, wanted)
        shown = self.placement.source(outputs[0])
        if self.placement.has_buffer(shown.base) and shown.base is not outputs[0]:
            return self._load(shown, index, wanted)
        return self.value(inputs[0], self._source_index(equation, index, wanted), wanted)

    def _source_index(self, equation: Equation, index: Index, wanted: Conditions) -> Index:
        """Which entry of its first operand an equation that only moves entries takes."""
        primitive, (x, *_), (y,), params = equation
        if primitive is transpose_p:
            return tuple([index[params["order"].index(axis)] for axis in range(len(index))])
        if primitive is reshape_p:
            groups = split_axes(x.type.shape, y.type.shape)
            assert groups is not None
            strides = [contiguous_strides(tuple(y.type.shape[axis] for axis in group)) for group in groups]
            return tuple(
                [flat_index([index[a] for a in group], by) for group, by in zip(groups, strides, strict=True)]
            )
        if primitive.role is Role.READ:
            return self._picked(equation, index, wanted)
        return _broadcast_index(index, x.type.shape)

    def _picked(self, equation: Equation, index: Index, wanted: Conditions) -> Index:
        """The entry of its first operand that a read or a write picks for `index`."""
        primitive, (x, *operands), _, params = equation
        operands = operands[1:] if primitive.role is Role.WRITE else operands
        if primitive in (slice_p, update_slice_p, add_slice_p):
            own, picked = iter(index), []
            for axis, start in axes_of(params["window"], operands):
                position = _ZERO if axis == ENTRY else next(own)
                if axis is not None:
                    position = Affine.combine(0, [(self._integer(start, (), wanted), 1), (position, axis[1])])
                picked.append(position)
            return tuple(picked)
        rank = len(index) - (x.type.ndim - len(operands))
        chosen = {
            axis: self._integer(atom, _broadcast_index(index[:rank], atom.type.shape), wanted)
            for axis, atom in zip(params["axes"], operands, strict=True)
        }
        rest = iter(index[rank:])
        return tuple([chosen[axis] if axis in chosen else next(rest) for axis in range(x.type.ndim)])

    def _integer(self, atom: Atom, index: Index, wanted: Conditions) -> Affine:
        if isinstance(atom, Literal) and not wanted and not any(i.terms for i in index):
            return Affine(int(atom.value[tuple(i.constant for i in index)]))
        if isinstance(atom, Literal) and not index:
            return Affine(int(atom.value))
        return Affine.of(~self.value(atom, index, wanted))

    def _reduced_terms(self, equation: Equation, index: Index, wanted: Conditions) -> list[int]:
        _, (x,), _, params = equation
        own = iter(index)
        choices = []
        for axis, size in enumerate(x.type.shape):
            kept = next(own) if params["keepdims"] or axis not in params["axes"] else _ZERO
            choices.append([Affine(i) for i in range(size)] if axis in params["axes"] else [kept])
        return [self.value(x, entry, wanted) for entry in itertools.product(*choices)]

    def _inside(self, position: Affine, size: int) -> int:
        return self.graph.add(Node(Op.INSIDE, BOOL, data=size, at=position))

    def _where(self, tests: Sequence[int], wanted: Conditions) -> Conditions | None:
        """`wanted` with these tests added, or None if one of them never holds."""
        if any(self.graph.truth(test) is False for test in tests):
            return None
        return (*wanted, *[test for test in tests if self.graph.truth(test) is None])

    def _concatenation(self, parts: Sequence[Atom], axis: int, index: Index, wanted: Conditions) -> int:
        result, start = None, 0
        for part in parts:
            position, size = index[axis].shifted(-start), part.type.shape[axis]
            test, start = self._inside(position, size), start + size
            if (conditions := self._where([test], wanted)) is not None:
                entry = self.value(part, (*index[:axis], position, *index[axis + 1 :]), conditions)
                result = entry if result is None else self.graph.apply(ops.select, test, entry, result)
        return self.graph.constant(0, parts[0].type.dtype) if result is None else result

    def _window(self, equation: Equation, index: Index, wanted: Conditions) -> int:
        primitive, (x, part, *starts), _, params = equation
        tests, inner = [self.graph.constant(True, BOOL)], []
        for (axis, start), position in zip(axes_of(params["window"], starts), index, strict=True):
            if axis is not None:
                position = position.shifted(-int(start.value))
                tests.append(self._inside(position, axis[0]))
            inner += [] if axis == ENTRY else [position]
        old = self.value(x, index, wanted)
        if (conditions := self._where(tests, wanted)) is None:
            return old
        new = self.value(part, tuple(inner), conditions)
        is_zero = self.graph.nodes[old].op is Op.CONST and not any(self.graph.nodes[old].data)
        new = self.graph.apply(ops.add, old, new) if primitive is add_slice_p and not is_zero else new
        return self.graph.apply(ops.select, self._all(tuple(tests)), new, old)

    def stores(self, equation: Equation, strategy: Strategy, index: Index) -> list[Store]:
        """What the equation writes or checks at one point of its domain."""
        primitive, inputs, outputs, params = equation
        self.equations[id(equation)] = equation
        if primitive is guard:
            return [Store.check(self._differ(*[self.value(x, index) for x in inputs]))]
        (y,) = outputs
        strides = contiguous_strides(y.type.shape)
        if strategy is Strategy.REDUCE and isinstance(primitive, Reduction):
            kept = [_ZERO if axis in params["axes"] else i for axis, i in enumerate(index)]
            strides = contiguous_strides(reduced_shape(inputs[0].type.shape, params["axes"], keepdims=True))
            term = self.value(inputs[0], index)
            return [Store(y, flat_index(kept, strides), term, _COMBINE[primitive.combine])]
        if strategy is Strategy.UPDATE:
            position = flat_index(self._picked(equation, index, ()), strides)
            combine = ops.add if primitive in (add_slice_p, scatter_add_p) else None
            return [Store(y, position, self.value(inputs[1], index), combine, accumulates=bool(combine))]
        if primitive is ops.make_complex:
            parts = [self.value(x, _broadcast_index(index, x.type.shape)) for x in inputs]
            return [Store(y, _in_complex(index, y.type.shape, k == 1), part) for k, part in enumerate(parts)]
        if strategy is Strategy.JOIN:
            gap = inputs[0].type.shape[params["axis"]] * strides[params["axis"]]
            return [
                Store(y, flat_index(index, strides, k * gap), self.value(x, index))
                for k, x in enumerate(inputs)
            ]
        if primitive is require_p:
            holds = self.value(inputs[0], index)
            return [
                Store(y, flat_index(index, strides), holds),
                Store.check(self.graph.apply(ops.invert, holds)),
            ]
        if strategy is Strategy.CHECK:
            checked, outside = self._checked_index(self.value(inputs[0], index), params["size"])
            return [Store(y, flat_index(index, strides), checked), Store.check(outside)]
        return [Store(y, flat_index(index, strides), self.compute(equation, index))]

    def _differ(self, a: int, b: int) -> int:
        dtype = self.graph.nodes[a].dtype
        if is_inexact(dtype):
            a, b = (self.graph.apply(Op.REINTERPRET, x, dtype=np.dtype(f"i{dtype.itemsize}")) for x in (a, b))
        return self.graph.apply(ops.not_equal, a, b, dtype=BOOL)

    def _checked_index(self, given: int, size: int) -> tuple[int, int]:
        """The index counted from the front, or 0 so that the kernel can finish; and whether it is out of range."""
        graph, dtype = self.graph, self.graph.nodes[given].dtype
        zero = graph.constant(0, dtype)
        from_back = graph.apply(ops.add, given, graph.constant(size, dtype))
        wrapped = graph.apply(ops.select, graph.apply(ops.less, given, zero, dtype=BOOL), from_back, given)
        inside = self._inside(Affine.of(~wrapped), size)
        return graph.apply(ops.select, inside, wrapped, zero), graph.apply(ops.invert, inside)


def kernel_for(equation: Equation, strategy: Strategy, placement: Placement) -> Kernel:
    walked = None if equation.primitive is ops.make_complex else _WALKED.get(strategy)
    shape = (equation.outputs[0] if walked is None else equation.inputs[walked]).type.shape
    domain, point = domain_of(shape)
    points = [point]
    if strategy not in (Strategy.UPDATE, Strategy.REDUCE) and math.prod(shape) <= TINY:
        domain, points = (), [tuple(map(Affine, entry)) for entry in np.ndindex(shape)]
    expressions = _Expressions(placement, Graph(domain))
    stores = [store for point in points for store in expressions.stores(equation, strategy, point)]
    checks = [equation for store in stores if store.buffer is None]
    ordered = equation.primitive in (scatter_p, scatter_add_p)
    return Kernel(expressions.graph, stores, checks, list(expressions.equations.values())[::-1], ordered)
