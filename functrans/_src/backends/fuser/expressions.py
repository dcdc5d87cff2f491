"""The kernel for one stored value: its equation, and all that is computed on the way from other buffers."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from functrans._src.backends.cpu.instructions import has_instruction
from functrans._src.backends.fuser.kernel import Affine, Graph, Kernel, Node, Store, flat_index
from functrans._src.backends.fuser.lowering import TINY, Kind
from functrans._src.backends.fuser.placement import Placement, Strided, split_axes
from functrans._src.ir import BOOL, Atom, Equation, Literal, Shape
from functrans._src.ir.types import contiguous_strides
from functrans._src.primitives import Elementwise
from functrans._src.primitives.indexing.slicing import ENTRY, axes_of
from functrans._src.primitives.reduction import Reduction

Index: TypeAlias = tuple[Affine, ...]
# The nodes that are all true wherever a value is wanted. Elsewhere, its index may be out of range.
Conditions: TypeAlias = tuple[int, ...]

_ZERO = Affine()
_COMBINE = {np.logical_or: "bitwise_or", np.logical_and: "bitwise_and"}


def _combine_of(primitive: Reduction) -> str:
    return _COMBINE.get(primitive.combine, primitive.combine.__name__)  # type: ignore[call-overload,no-any-return]


def _broadcast_index(index: Index, shape: Shape) -> Index:
    return tuple(
        [_ZERO if size == 1 else i for i, size in zip(index[len(index) - len(shape) :], shape, strict=True)]
    )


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
            number = base.value.flat[position.constant]
            # Loops that differ only in their numbers load them, and so share their code.
            if not graph.domain or number in (0, 1):
                return graph.constant(number, base.type.dtype)
        mask = () if is_safe or not wanted else (self._all(wanted),)
        return graph.add(Node("load", base.type.dtype, mask, base, position))

    def _all(self, conditions: Conditions) -> int:
        return functools.reduce(functools.partial(self.graph.apply, "bitwise_and"), conditions)

    def compute(self, equation: Equation, index: Index, wanted: Conditions = ()) -> int:
        """The node for one entry of the equation's result."""
        primitive, inputs, outputs, params = equation
        self.equations[id(equation)] = equation
        if isinstance(primitive, Elementwise):
            args = tuple([self.value(x, _broadcast_index(index, x.type.shape), wanted) for x in inputs])
            if has_instruction(primitive.name, inputs[-1].type.dtype):
                return self.graph.add(Node(primitive.name, outputs[0].type.dtype, args))
            return self.graph.add(Node("ufunc", outputs[0].type.dtype, args, primitive.ufunc))
        if isinstance(primitive, Reduction):
            return self._short_reduction(equation, index, wanted)
        if primitive.name == "concatenate":
            return self._concatenation(inputs, params["axis"], index, wanted)
        if primitive.name in ("update_slice", "add_slice"):
            return self._window(equation, index, wanted)
        if (
            self.placement.has_buffer((shown := self.placement.source(outputs[0])).base)
            and shown.base is not outputs[0]
        ):
            return self._load(shown, index, wanted)
        return self.value(inputs[0], self._source_index(equation, index, wanted), wanted)

    def _source_index(self, equation: Equation, index: Index, wanted: Conditions) -> Index:
        """Which entry of its first operand an equation that only moves entries takes."""
        primitive, (x, *rest), (y,), params = equation
        if primitive.name == "transpose":
            return tuple([index[params["order"].index(axis)] for axis in range(len(index))])
        if primitive.name == "reshape":
            groups = split_axes(x.type.shape, y.type.shape)
            assert groups is not None
            strides = [contiguous_strides(tuple(y.type.shape[axis] for axis in group)) for group in groups]
            return tuple(
                [flat_index([index[a] for a in group], by) for group, by in zip(groups, strides, strict=True)]
            )
        if primitive.name in ("slice", "gather"):
            return self.picked(x, rest, params, index, wanted)
        return _broadcast_index(index, x.type.shape)

    def picked(
        self, x: Atom, operands: Sequence[Atom], params: dict[str, Any], index: Index, wanted: Conditions
    ) -> Index:
        """The entry of `x` that a window or index arrays pick for `index`."""
        if "window" in params:
            own = iter(index)
            return tuple(
                [
                    next(own)
                    if axis is None
                    else Affine.combine(
                        0,
                        [
                            (self._integer(start, (), wanted), 1),
                            (_ZERO if axis == ENTRY else next(own), axis[1]),
                        ],
                    )
                    for axis, start in axes_of(params["window"], operands)
                ]
            )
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

    def _short_reduction(self, equation: Equation, index: Index, wanted: Conditions) -> int:
        primitive, (x,), _, params = equation
        own = iter(index)
        choices = []
        for axis, size in enumerate(x.type.shape):
            kept = next(own) if params["keepdims"] or axis not in params["axes"] else _ZERO
            choices.append([Affine(i) for i in range(size)] if axis in params["axes"] else [kept])
        terms = [self.value(x, entry, wanted) for entry in itertools.product(*choices)]
        return functools.reduce(functools.partial(self.graph.apply, _combine_of(primitive)), terms)

    def _inside(self, position: Affine, size: int) -> int:
        return self.graph.add(Node("inside", BOOL, data=size, at=position))

    def _where(self, tests: Sequence[int], wanted: Conditions) -> Conditions | None:
        """`wanted` with these tests added, or None if one of them never holds."""
        known = [self.graph.truth(test) for test in tests]
        return (
            None
            if False in known
            else (*wanted, *[t for t, truth in zip(tests, known, strict=True) if truth is None])
        )

    def _concatenation(self, parts: Sequence[Atom], axis: int, index: Index, wanted: Conditions) -> int:
        result, start = None, 0
        for part in parts:
            position, size = index[axis].shifted(-start), part.type.shape[axis]
            test, start = self._inside(position, size), start + size
            if (conditions := self._where([test], wanted)) is not None:
                entry = self.value(part, (*index[:axis], position, *index[axis + 1 :]), conditions)
                result = entry if result is None else self.graph.apply("select", test, entry, result)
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
        is_zero = self.graph.nodes[old].op == "const" and not any(self.graph.nodes[old].data)
        new = self.graph.apply("add", old, new) if primitive.name == "add_slice" and not is_zero else new
        return self.graph.apply("select", self._all(tuple(tests)), new, old)

    def stores(self, equation: Equation, kind: Kind, index: Index) -> list[Store]:
        """What the equation writes or checks at one point of its domain."""
        primitive, inputs, outputs, params = equation
        self.equations[id(equation)] = equation
        if primitive.name == "guard":
            return [self._failure(self._differ(*[self.value(x, index) for x in inputs]))]
        (y,) = outputs
        strides = contiguous_strides(y.type.shape)
        if kind is Kind.REDUCE:
            axes = params["axes"]
            kept = [
                _ZERO if axis in axes else i
                for axis, i in enumerate(index)
                if params["keepdims"] or axis not in axes
            ]
            return [Store(y, flat_index(kept, strides), self.value(inputs[0], index), _combine_of(primitive))]
        if kind is Kind.UPDATE:
            position = flat_index(self.picked(y, inputs[2:], params, index, ()), strides)
            adds = primitive.name in ("add_slice", "scatter_add")
            return [
                Store(y, position, self.value(inputs[1], index), "add" if adds else None, accumulates=adds)
            ]
        if kind is Kind.CHECK:
            checked, outside = self._checked_index(self.value(inputs[0], index), params["size"])
            return [Store(y, flat_index(index, strides), checked), self._failure(outside)]
        return [Store(y, flat_index(index, strides), self.compute(equation, index))]

    def _failure(self, node: int) -> Store:
        return Store(None, _ZERO, node, "bitwise_or")

    def _differ(self, a: int, b: int) -> int:
        dtype = self.graph.nodes[a].dtype
        if dtype.kind == "f":
            a, b = (self.graph.apply("reinterpret", x, dtype=np.dtype(f"i{dtype.itemsize}")) for x in (a, b))
        return self.graph.apply("not_equal", a, b, dtype=BOOL)

    def _checked_index(self, given: int, size: int) -> tuple[int, int]:
        """The index counted from the front, or 0 so that the kernel can finish; and whether it is out of range."""
        graph, dtype = self.graph, self.graph.nodes[given].dtype
        zero = graph.constant(0, dtype)
        from_back = graph.apply("add", given, graph.constant(size, dtype))
        wrapped = graph.apply("select", graph.apply("less", given, zero, dtype=BOOL), from_back, given)
        inside = self._inside(Affine.of(~wrapped), size)
        return graph.apply("select", inside, wrapped, zero), graph.apply("invert", inside)


def kernel_for(equation: Equation, kind: Kind, placement: Placement) -> Kernel:
    walked = (
        equation.inputs[1]
        if kind is Kind.UPDATE
        else equation.inputs[0]
        if kind in (Kind.REDUCE, Kind.CHECK)
        else equation.outputs[0]
    )
    shape = walked.type.shape
    if kind in (Kind.VIEW, Kind.MAP, Kind.CHECK) and math.prod(shape) <= TINY:
        domain: Shape = ()
        points = [tuple(map(Affine, entry)) for entry in np.ndindex(shape)]
    else:
        domain, axes = tuple(size for size in shape if size != 1), itertools.count()
        points = [tuple([_ZERO if size == 1 else Affine.of(next(axes)) for size in shape])]
    expressions = _Expressions(placement, Graph(domain))
    stores = [store for point in points for store in expressions.stores(equation, kind, point)]
    checks = [equation for store in stores if store.buffer is None]
    ordered = equation.primitive.name in ("scatter", "scatter_add")
    return Kernel(expressions.graph, stores, checks, list(expressions.equations.values())[::-1], ordered)
