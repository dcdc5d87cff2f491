"""A scheduled kernel as CUDA C. Shapes are constants in the text, and each buffer is a parameter."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from functrans._src import primitives as ops
from functrans._src.backends.cuda.operations import constant, expression, type_name
from functrans._src.backends.cuda.scheduling import CudaOp, Grid, reduced_axes
from functrans._src.backends.fuser.kernel import Affine, Kernel, Node, Op, Store, identity_of
from functrans._src.backends.fuser.parameters import Pointer, numbered
from functrans._src.ir import DType


class Source(NamedTuple):
    """A kernel that lacks only a name. Equal ones are compiled once."""

    text: str  # from the parenthesis before its parameters
    blocks: tuple[int, int]
    threads: int


class _Emitter:
    def __init__(self, kernel: Kernel, grid: Grid) -> None:
        self.domain, self.grid = kernel.domain, grid
        self.nodes, self.stores, self.pointers = numbered(kernel)
        self.signed, self.unsigned = ("i64", "u64") if self.grid.wide else ("i32", "u32")
        self.results, self.terms = (
            math.prod(self.domain[axis] for axis in axes) for axes in (self.grid.kept, self.grid.walked)
        )
        self.across = self.grid.threads // self.grid.along
        self.checks = [store for store in self.stores if store.buffer is None]
        self.sums = [
            own for own, s in zip(self.stores, kernel.stores, strict=True) if reduced_axes(kernel, s)
        ]

    def source(self) -> Source:
        lines = self._reduction() if self.grid.walked else self._map()
        text = "\n  ".join([f"({', '.join(self._parameters())}) {{", *lines]) + "\n}\n"
        blocks = math.ceil(self.results / (self.across * self.grid.repeats))
        return Source(text, (blocks, self.grid.splits), self.grid.threads)

    def _dtype(self, store: Store) -> DType:
        return self.nodes[store.node].dtype

    def _parameters(self) -> list[str]:
        types = {node.data: f"const {type_name(node.dtype)}" for node in self.nodes if node.op is Op.LOAD}
        types |= {s.buffer: type_name(self._dtype(s)) for s in self.stores if s.buffer is not None}
        # In a loop, scalar code may write a carry where it has read the previous one.
        star = "* __restrict__" if self.domain else "*"
        buffers = [f"{types[number]}{star} p{number}" for number in range(len(types))]
        return [*buffers, "u64* failure", "u64 first_check"] if self.checks else buffers

    def _map(self) -> Iterator[str]:
        threads, repeats = self.grid.threads, self.grid.repeats
        first = f"({self.unsigned})blockIdx.x * {threads * repeats} + threadIdx.x"
        if repeats == 1:
            yield f"{self.unsigned} k = {first};"
            yield f"if (k < {self.results}) {{"
        else:  # spare points repeat the last one: a branch would keep each load waiting for the one before
            yield "#pragma unroll"
            yield f"for (int repeat = 0; repeat < {repeats}; repeat++) {{"
            yield f"  {self.unsigned} k = {first} + repeat * {threads};"
            yield f"  k = k < {self.results} ? k : {self.results - 1};"
        yield from (f"  {line}" for line in (*self._counters("k", self.grid.kept), *self._point()))
        yield "}"

    def _reduction(self) -> Iterator[str]:
        grid, unsigned = self.grid, self.unsigned
        own, lane = (
            (f"/ {grid.along}", f"% {grid.along}")
            if grid.by_rows
            else (f"% {self.across}", f"/ {self.across}")
        )
        yield f"__shared__ i64 shared[{grid.threads}];"
        yield f"const {unsigned} k = ({unsigned})blockIdx.x * {self.across} + threadIdx.x {own};"
        yield f"const {unsigned} lane = threadIdx.x {lane};"
        yield from self._counters("k", grid.kept)
        for number, store in enumerate(self.sums):
            assert store.combine is not None
            dtype = self._dtype(store)
            yield f"{type_name(dtype)} s{number} = {constant(identity_of(store.combine, dtype), dtype)};"
        start = f"({unsigned})blockIdx.y * {grid.along} + lane" if grid.splits > 1 else "lane"
        yield f"if (k < {self.results}) {{"
        yield f"  #pragma unroll {4 if len(self.nodes) <= 40 else 1}"
        yield f"  for ({unsigned} r = {start}; r < {self.terms}; r += {grid.along * grid.splits}) {{"
        yield from (f"    {line}" for line in (*self._counters("r", grid.walked), *self._point()))
        yield "  }"
        yield "}"
        for number, store in enumerate(self.sums if grid.along > 1 else ()):
            name = type_name(self._dtype(store))
            combine = f"[]({name} a, {name} b) -> {name} {{ return {self._combined(store, 'a', 'b')}; }}"
            step = 1 if grid.by_rows else self.across
            yield f"s{number} = fold<{grid.along}, {step}>(s{number}, lane == 0, shared, {combine});"
        for number, store in enumerate(self.sums):
            yield f"if (lane == 0 && k < {self.results}) {self._entry(store)} = s{number};"

    def _counters(self, flat: str, axes: tuple[int, ...]) -> Iterator[str]:
        for place, axis in enumerate(axes):
            inner = math.prod(self.domain[other] for other in axes[place + 1 :])
            value = flat + (f" / {inner}" if inner > 1 else "") + (f" % {self.domain[axis]}" if place else "")
            yield f"const {self.signed} a{axis} = {value};"

    def _point(self) -> Iterator[str]:
        for number, node in enumerate(self.nodes):
            if node.op is not CudaOp.SPLIT:
                yield f"const {type_name(node.dtype)} v{number} = {self._value(node)};"
        yield from map(self._store, self.stores)

    def _position(self, index: Affine, cast: str | None = None) -> str:
        def symbol(number: int) -> str:
            if number >= 0:
                return f"a{number}"
            name = "blockIdx.y" if self.nodes[~number].op is CudaOp.SPLIT else f"v{~number}"
            return f"({cast or self.signed}){name}"

        terms = [symbol(number) + (f" * {by}" if by != 1 else "") for number, by in index.terms]
        return " + ".join([*terms, str(index.constant)] if index.constant or not terms else terms)

    def _value(self, node: Node) -> str:
        args = [f"v{arg}" for arg in node.args]
        if node.op is Op.CONST:
            return constant(np.frombuffer(node.data, node.dtype)[0], node.dtype)
        if node.at is None:
            op = node.data if node.op is Op.CALL else node.op
            operand = self.nodes[node.args[-1]].dtype
            return args[1] if op is CudaOp.ONLY_IF else expression(op, args, operand, node.dtype)
        if node.op is Op.LOAD:
            entry = f"p{node.data}[{self._position(node.at)}]"
            return f"{args[0]} ? {entry} : ({type_name(node.dtype)})0" if args else entry
        if node.op is Op.INSIDE:  # an index that is being checked must keep all of its bits
            unsigned = "u64" if node.at.nodes else self.unsigned
            return f"({unsigned})({self._position(node.at, 'i64')}) < {node.data}"
        return self._position(node.at)

    def _entry(self, store: Store) -> str:
        return f"p{store.buffer}[{self._position(store.at)}]"

    def _combined(self, store: Store, a: str, b: str) -> str:
        assert store.combine is not None
        return expression(store.combine, [a, b], self._dtype(store), self._dtype(store))

    def _store(self, store: Store) -> str:
        value, node = f"v{store.node}", self.nodes[store.node]
        if store.buffer is None:
            number = next(i for i, check in enumerate(self.checks) if check is store)
            return f"if ({value}) atomicMin(failure, first_check + {number});"
        if store in self.sums:
            total = f"s{self.sums.index(store)}"
            return f"{total} = {self._combined(store, total, value)};"
        entry = self._entry(store)
        if self.grid.atomic and store.combine is ops.maximum:
            return f"atomicMax(&{entry}, {value});"
        if self.grid.atomic:  # CUDA has no sum for i64
            name = type_name(node.dtype).replace("i", "u")
            return f"atomicAdd(({name}*)&{entry}, ({name}){value});"
        if store.accumulates:
            return f"{entry} = {self._combined(store, entry, value)};"
        return (
            f"if (v{node.args[0]}) {entry} = {value};" if node.op is CudaOp.ONLY_IF else f"{entry} = {value};"
        )


def emit(kernel: Kernel, grid: Grid) -> tuple[Source, list[Pointer]]:
    """The code, and what its parameters point at. One with checks also takes the failure word, and a number."""
    emitter = _Emitter(kernel, grid)
    return emitter.source(), emitter.pointers
