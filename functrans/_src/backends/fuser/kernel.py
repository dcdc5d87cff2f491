"""The loop-level IR. A kernel is a graph of scalar operations, evaluated at every point of a domain."""

import dataclasses
import enum
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from functrans._src import primitives as ops
from functrans._src.ir import BOOL, Atom, DType, Equation, Shape, Var, real_dtype


class Affine(NamedTuple):
    """`constant + Σ coefficient * symbol`. A symbol is an axis of the domain, or `~n` for the value of node n."""

    constant: int = 0
    terms: tuple[tuple[int, int], ...] = ()  # (symbol, coefficient), sorted

    @staticmethod
    def of(symbol: int) -> "Affine":
        return Affine(0, ((symbol, 1),))

    @staticmethod
    def combine(constant: int, parts: Iterable[tuple["Affine", int]]) -> "Affine":
        """`constant + Σ factor * part`."""
        terms: dict[int, int] = {}
        for part, factor in parts:
            constant += part.constant * factor
            for symbol, coefficient in part.terms:
                terms[symbol] = terms.get(symbol, 0) + coefficient * factor
        return Affine(constant, tuple(sorted([term for term in terms.items() if term[1]])))

    def shifted(self, by: int) -> "Affine":
        return Affine(self.constant + by, self.terms)

    def stride(self, axis: int) -> int:
        return next((coefficient for symbol, coefficient in self.terms if symbol == axis), 0)

    @property
    def nodes(self) -> list[int]:
        return [~symbol for symbol, _ in self.terms if symbol < 0]

    def axes(self, node_axes: Sequence[int]) -> int:
        """The bit set of the axes that it depends on, given that of each node."""
        axes = 0
        for symbol, _ in self.terms:
            axes |= 1 << symbol if symbol >= 0 else node_axes[~symbol]
        return axes

    def bounds(self, domain: Shape) -> tuple[int, int] | None:
        """Its least and greatest value, unless it depends on data."""
        if self.nodes:
            return None
        reach = [coefficient * (domain[axis] - 1) for axis, coefficient in self.terms]
        return self.constant + sum(r for r in reach if r < 0), self.constant + sum(r for r in reach if r > 0)


class Op(enum.StrEnum):
    """The scalar operations that are not primitives."""

    CONST = enum.auto()  # `data` is the value's bytes
    LOAD = enum.auto()  # entry `at` of the buffer `data`; with an argument, it reads only where that is true
    INSIDE = enum.auto()  # whether `0 <= at < data`
    REINTERPRET = enum.auto()  # the same bits in another dtype
    CALL = enum.auto()  # the target's function for the primitive `data`


# A primitive that is an instruction, an `Op`, or a member of an enum that a back end has for its own passes.
Operation: TypeAlias = ops.Elementwise | enum.StrEnum


class Node(NamedTuple):
    """One scalar operation, on the values of the nodes `args`."""

    op: Operation
    dtype: DType
    args: tuple[int, ...] = ()
    data: Any = None
    at: Affine | None = None

    @property
    def reads(self) -> Sequence[int]:
        return self.args if self.at is None else (*self.args, *self.at.nodes)


class Store(NamedTuple):
    """Puts a node's value in entry `at` of a buffer. With `combine`, the points that share an index are reduced.

    Without a buffer it is a check: the kernel fails if the node is true anywhere.
    """

    buffer: Any
    at: Affine
    node: int
    combine: ops.Elementwise | None = None
    accumulates: bool = False  # what the buffer already holds takes part in the reduction

    @staticmethod
    def check(node: int) -> "Store":
        return Store(None, Affine(), node, ops.bitwise_or)


def identity_of(combine: Operation, dtype: DType) -> float:
    """The value that a reduction starts from."""
    if combine not in (ops.maximum, ops.minimum):
        return combine in (ops.multiply, ops.bitwise_and)
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if combine is ops.maximum else np.iinfo(dtype).max
    low, high = (0, 1) if dtype == BOOL else (-np.inf, np.inf)
    return low if combine is ops.maximum else high


class Graph:
    """Nodes in the order of their evaluation. Equal ones are shared, and known conditions are folded."""

    def __init__(self, domain: Shape) -> None:
        self.domain = domain
        self.nodes: list[Node] = []
        self.axes: list[int] = []  # for each node, the bit set of the axes that it depends on
        self.loads: list[Node] = []
        self._numbers: dict[Node, int] = {}

    def add(self, node: Node) -> int:
        number = self._numbers.get(node)
        if number is None and (number := self._fold(node)) is None:
            number = self._numbers[node] = len(self.nodes)
            axes = 0 if node.at is None else node.at.axes(self.axes)
            for arg in node.args:
                axes |= self.axes[arg]
            self.nodes.append(node)
            self.axes.append(axes)
            if node.at is not None and node.op is Op.LOAD:
                self.loads.append(node)
        return number

    def constant(self, value: object, dtype: DType) -> int:
        return self.add(Node(Op.CONST, dtype, data=dtype.type(value).tobytes()))

    def load(self, buffer: Atom, at: Affine, *condition: int) -> int:
        return self.add(Node(Op.LOAD, real_dtype(buffer.type.dtype), condition, buffer, at))

    def apply(self, op: Operation, *args: int, dtype: DType | None = None) -> int:
        """An instruction, whose result is like its last argument unless `dtype` is given."""
        return self.add(Node(op, dtype or self.nodes[args[-1]].dtype, args))

    def truth(self, number: int) -> bool | None:
        """The value of a boolean node, if it is constant."""
        node = self.nodes[number]
        return node.data != b"\0" if node.op is Op.CONST and node.dtype == BOOL else None

    def _fold(self, node: Node) -> int | None:
        if node.op is Op.INSIDE and node.at is not None and (bounds := node.at.bounds(self.domain)):
            always, never = bounds[0] >= 0 and bounds[1] < node.data, bounds[1] < 0 or bounds[0] >= node.data
            return self.constant(always, BOOL) if always or never else None
        if node.op is ops.select and (known := self.truth(node.args[0])) is not None:
            return node.args[1 if known else 2]
        if node.op is Op.LOAD and node.args and (known := self.truth(node.args[0])) is not None:
            return self.add(node._replace(args=())) if known else self.constant(0, node.dtype)
        if node.op is ops.bitwise_and and node.dtype == BOOL:
            for arg, other in (node.args, node.args[::-1]):
                if (known := self.truth(arg)) is not None:
                    return other if known else arg
        return None


@dataclasses.dataclass
class Kernel:
    graph: Graph
    stores: list[Store]
    # The equation behind each check, in their order: a guard, or one that raises an error.
    checks: list[Equation] = dataclasses.field(default_factory=list)
    equations: list[Equation] = dataclasses.field(default_factory=list)  # what it computes, for `explain`
    ordered: bool = False  # two points may write one entry, and the later must win

    @property
    def domain(self) -> Shape:
        return self.graph.domain

    @property
    def reads(self) -> list[Atom]:
        return list(dict.fromkeys([node.data for node in self.graph.loads]))

    @property
    def writes(self) -> list[Var]:
        return list(dict.fromkeys([store.buffer for store in self.stores if store.buffer is not None]))

    def copy_into(
        self,
        graph: Graph,
        axes: Mapping[int, Affine] | None = None,
        replace: Callable[[Node], int | None] | None = None,
    ) -> list[Store]:
        """Add the nodes that the stores need to `graph`, and return the stores there.

        `axes` gives each axis in terms of the new ones. `replace` may give a node's number in the new graph.
        """
        numbers: dict[int, int] = {}

        def renamed(symbol: int) -> Affine:
            if symbol < 0:
                return Affine.of(~numbers[~symbol])
            return Affine.of(symbol) if axes is None else axes[symbol]

        def move(index: Affine) -> Affine:
            if axes is None and not index.nodes:
                return index
            return Affine.combine(index.constant, [(renamed(symbol), by) for symbol, by in index.terms])

        for number in self._needed():
            op, dtype, args, data, index = self.graph.nodes[number]
            node = Node(op, dtype, tuple([numbers[arg] for arg in args]), data, index and move(index))
            replaced = None if replace is None else replace(node)
            numbers[number] = graph.add(node) if replaced is None else replaced
        return [store._replace(at=move(store.at), node=numbers[store.node]) for store in self.stores]

    def rebuilt(
        self,
        domain: Shape | None = None,
        axes: Mapping[int, Affine] | None = None,
        replace: Callable[[Graph, Node], int | None] | None = None,
    ) -> "Kernel":
        """A copy with no unused nodes, changed as in `copy_into`."""
        graph = Graph(self.domain if domain is None else domain)
        stores = self.copy_into(graph, axes, None if replace is None else lambda node: replace(graph, node))
        return dataclasses.replace(self, graph=graph, stores=stores)

    def _needed(self) -> list[int]:
        needed = {number for store in self.stores for number in (store.node, *store.at.nodes)}
        for number in range(len(self.graph.nodes) - 1, -1, -1):
            if number in needed:
                needed.update(self.graph.nodes[number].reads)
        return sorted(needed)


def flat_index(index: Sequence[Affine], strides: Sequence[int], offset: int = 0) -> Affine:
    return Affine.combine(offset, zip(index, strides, strict=True))


def domain_of(shape: Shape) -> tuple[Shape, tuple[Affine, ...]]:
    """The domain that walks an array, which has no axes of length 1, and the array's index at each point."""
    axes = itertools.count()
    index = [Affine() if size == 1 else Affine.of(next(axes)) for size in shape]
    return tuple([size for size in shape if size != 1]), tuple(index)


def copy_kernel(
    domain: Shape,
    source: tuple[Atom, Affine],
    target: tuple[Atom, Affine],
    combine: ops.Elementwise | None = None,
) -> Kernel:
    """Moves entries from one buffer to another, and converts them to its dtype."""
    graph, dtype = Graph(domain), real_dtype(target[0].type.dtype)
    entry = graph.load(*source)
    entry = entry if graph.nodes[entry].dtype == dtype else graph.apply(ops.convert_p, entry, dtype=dtype)
    return Kernel(graph, [Store(*target, entry, combine)])
