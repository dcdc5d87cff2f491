"""The loop-level IR. A kernel is a graph of scalar operations, evaluated at every point of a domain."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from functrans._src.ir import BOOL, DType, Equation, Shape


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

    def bounds(self, domain: Shape) -> tuple[int, int] | None:
        """Its least and greatest value, unless it depends on data."""
        if self.nodes:
            return None
        reach = [coefficient * (domain[axis] - 1) for axis, coefficient in self.terms]
        return self.constant + sum(r for r in reach if r < 0), self.constant + sum(r for r in reach if r > 0)


class Node(NamedTuple):
    """One scalar operation.

    - "const": `data` is the value's bytes.
    - "load": entry `at` of the buffer `data`. With an argument, it reads only where that is true.
    - "inside": whether `0 <= at < data`.
    - "chunk": the number of the chunk that is being run.
    - "rarely": the first argument, unless the second is true in some lane; then the ufunc `data` of the third.
    - "ufunc": NumPy's own loop for the ufunc `data`.
    - any other `op` is an instruction on `args`.
    """

    op: str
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
    combine: str | None = None
    accumulates: bool = False  # what the buffer already holds takes part in the reduction


class Graph:
    """Nodes in the order of their evaluation. Equal ones are shared, and known conditions are folded."""

    def __init__(self, domain: Shape) -> None:
        self.domain = domain
        self.nodes: list[Node] = []
        self.axes: list[int] = []  # for each node, the bit set of the axes that it depends on
        self._numbers: dict[Node, int] = {}

    def add(self, node: Node) -> int:
        number = self._numbers.get(node)
        if number is None and (number := self._fold(node)) is None:
            number = self._numbers[node] = len(self.nodes)
            axes = 0 if node.at is None else self.axes_of(node.at)
            for arg in node.args:
                axes |= self.axes[arg]
            self.nodes.append(node)
            self.axes.append(axes)
        return number

    def constant(self, value: Any, dtype: DType) -> int:
        return self.add(Node("const", dtype, data=dtype.type(value).tobytes()))

    def apply(self, op: str, *args: int, dtype: DType | None = None) -> int:
        """An instruction, whose result is like its last argument unless `dtype` is given."""
        return self.add(Node(op, dtype or self.nodes[args[-1]].dtype, args))

    def axes_of(self, index: Affine) -> int:
        axes = 0
        for symbol, _ in index.terms:
            axes |= 1 << symbol if symbol >= 0 else self.axes[~symbol]
        return axes

    def truth(self, number: int) -> bool | None:
        """The value of a boolean node, if it is constant."""
        node = self.nodes[number]
        return node.data != b"\0" if node.op == "const" and node.dtype == BOOL else None

    def _fold(self, node: Node) -> int | None:
        if node.op == "inside" and node.at is not None and (bounds := node.at.bounds(self.domain)):
            always, never = bounds[0] >= 0 and bounds[1] < node.data, bounds[1] < 0 or bounds[0] >= node.data
            return self.constant(always, BOOL) if always or never else None
        if node.op == "select" and (known := self.truth(node.args[0])) is not None:
            return node.args[1 if known else 2]
        if node.op == "load" and node.args and (known := self.truth(node.args[0])) is not None:
            return self.add(node._replace(args=())) if known else self.constant(0, node.dtype)
        if node.op == "bitwise_and" and node.dtype == BOOL:
            for arg, other in (node.args, node.args[::-1]):
                if (known := self.truth(arg)) is not None:
                    return other if known else arg
        return None


@dataclasses.dataclass
class Kernel:
    graph: Graph
    stores: list[Store]
    # What a failure of each check means, in their order: a guard's equation, or anything else for an error.
    checks: list[Any] = dataclasses.field(default_factory=list)
    equations: list[Equation] = dataclasses.field(default_factory=list)  # what it computes, for `explain`
    ordered: bool = False  # two points may write one entry, and the later must win

    @property
    def domain(self) -> Shape:
        return self.graph.domain

    @property
    def reads(self) -> list[Any]:
        loaded = [node.data for node in self.graph.nodes if node.op == "load"]
        return list(dict.fromkeys(loaded))

    @property
    def writes(self) -> list[Any]:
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

        def move(index: Affine) -> Affine:
            if axes is None and not index.nodes:
                return index
            parts = [
                (
                    Affine.of(~numbers[~symbol])
                    if symbol < 0
                    else Affine.of(symbol)
                    if axes is None
                    else axes[symbol],
                    by,
                )
                for symbol, by in index.terms
            ]
            return Affine.combine(index.constant, parts)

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


def constant_value(node: Node) -> Any:
    return np.frombuffer(node.data, node.dtype)[0]


def flat_index(index: Sequence[Affine], strides: Sequence[int], offset: int = 0) -> Affine:
    return Affine.combine(offset, zip(index, strides, strict=True))


class Schedule(NamedTuple):
    """How a kernel's domain is traversed."""

    order: tuple[int, ...]  # the axes, from the outermost loop inwards
    vector: int | None  # the axis that is taken `lanes` points at a time
    lanes: int
    chunks: int = 1  # the outermost loop is cut into this many calls, which threads share
    chunk_length: int = 0


class Code(NamedTuple):
    """A scheduled kernel whose buffers are numbered parameters. Equal ones are compiled once."""

    domain: Shape
    nodes: tuple[Node, ...]
    axes: tuple[int, ...]
    stores: tuple[Store, ...]
    schedule: Schedule


def detach(kernel: Kernel, schedule: Schedule) -> tuple[Code, list[tuple[Any, int]]]:
    """The kernel's code, and for each parameter the buffer and the entry that it points at."""
    accesses = [(node.data, node.at) for node in kernel.graph.nodes if node.op == "load"]
    accesses += [(store.buffer, store.at) for store in kernel.stores if store.buffer is not None]
    starts: dict[Hashable, int] = {}
    for buffer, index in accesses:
        starts.setdefault(buffer, index.constant)  # type: ignore[union-attr]
    numbers = {buffer: number for number, buffer in enumerate(starts)}
    nodes = [
        node._replace(data=numbers[node.data], at=node.at.shifted(-starts[node.data]))
        if node.op == "load" and node.at is not None
        else node
        for node in kernel.graph.nodes
    ]
    stores = [
        store
        if store.buffer is None
        else store._replace(buffer=numbers[store.buffer], at=store.at.shifted(-starts[store.buffer]))
        for store in kernel.stores
    ]
    return Code(kernel.domain, tuple(nodes), tuple(kernel.graph.axes), tuple(stores), schedule), list(
        starts.items()
    )
