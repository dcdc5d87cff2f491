"""A kernel's code as an LLVM function.

The vectors are written out, and each node is computed in the outermost loop that it can be, so no optimising
pass has to run.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from functrans._src import primitives as ops
from functrans._src.backends.cpu.code import Code, CpuOp
from functrans._src.backends.cpu.llvm.function import CHUNK, I64, Frame, Partials
from functrans._src.backends.cpu.llvm.instructions import (
    LIBRARY_FUNCTIONS,
    TRUE,
    Register,
    constant,
    identity,
    mangled,
    type_name,
    vector_constant,
)
from functrans._src.backends.cpu.numpy_loops import numpy_loop
from functrans._src.backends.fuser.kernel import Affine, Node, Op, Store
from functrans._src.ir import BOOL, DType

_U64: DType = np.dtype(np.uint64)
_BYTE: DType = np.dtype(np.uint8)
# A sum runs over at most this many terms before it joins an outer one, as NumPy's pairwise sum does.
_RUN = 128
_STORED = Op.LOAD  # in the key of a value that is stored at once, and so never combined


class KernelFrame(Frame):
    def kernel(self, code: Code, buffers: Sequence[str]) -> Register:
        """Write the code, with these pointers for its parameters. Gives the number of the first failed check, or 0."""
        self.code, self.buffers = code, buffers
        self.order, self.vector, self.lanes = code.schedule[:3]
        self.values: dict[int, Register] = {}
        self.counters: dict[int, Register] = {}
        self.starts: dict[int, Register] = {}  # the first value of each counter
        self.passed: list[int] = []  # the tests that are known to be true here
        self.tail: Register | None = None  # the lanes in use, in the last step of the vector axis
        self.used = self.lanes  # how many lanes that can be
        self.is_ragged = False  # whether the tail may also be empty
        self.failures: dict[int, Register] = {}
        self.nodes_at: dict[int, list[int]] = {}
        self.stores_at: dict[int, list[int]] = {}
        for number, axes in enumerate(code.axes):
            self.nodes_at.setdefault(self._depth(axes), []).append(number)
        for number, store in enumerate(code.stores):
            depth = self._depth(store.at.axes(code.axes)) if store.combine else len(self.order)
            self.stores_at.setdefault(depth, []).append(number)
        self._nest(0)
        status = constant(0, I64)
        for count, number in reversed(list(enumerate(sorted(self.failures), 1))):
            status = self.apply(ops.select, self.failures[number], constant(count, I64), status)
        return status

    def _depth(self, axes: int) -> int:
        """How many loops must have been entered before something that depends on these axes."""
        return max((i + 1 for i, axis in enumerate(self.order) if axes >> axis & 1), default=0)

    def _lanes_of(self, axes: int) -> int:
        return self.lanes if self.vector is not None and axes >> self.vector & 1 else 1

    # Loops

    def _nest(self, depth: int) -> Partials:
        for number in self.nodes_at.get(depth, ()):
            lanes = self._lanes_of(self.code.axes[number])
            self.values[number] = (
                TRUE if number in self.passed else self._node(self.code.nodes[number], lanes)
            )
        partials = self._axis(depth) if depth < len(self.order) else self._terms()
        for number in self.stores_at.get(depth, ()):
            self._store(number, partials.pop((number, self.code.stores[number].combine or _STORED)), depth)
        return partials

    def _terms(self) -> Partials:
        terms: Partials = {}
        for number, store in enumerate(self.code.stores):
            value = self.widen(self.values[store.node], self.lanes)
            if store.combine and self.tail is not None and self._lanes_of(store.at.axes(self.code.axes)) == 1:
                value = self.apply(ops.select, self.tail, value, identity(store.combine, value.dtype))
            terms[number, store.combine or _STORED] = value
        return terms

    def _axis(self, depth: int) -> Partials:
        axis = self.order[depth]
        size, step = self.code.domain[axis], self.lanes if axis == self.vector else 1
        whole = size - size % step

        interior = self._interior() if axis == self.vector == self.order[-1] else None

        def body(counter: Register) -> Partials:
            self.counters[axis] = counter
            return (
                self._nest(depth + 1)
                if interior is None or self.tail
                else self._by_region(counter, *interior)
            )

        is_summed = any(
            self.code.stores[n].combine is ops.add
            for d in range(depth + 1)
            for n in self.stores_at.get(d, ())
        )
        start, stop, trips, is_last = constant(0, I64), constant(whole, I64), whole // step, None
        if axis == self.code.schedule.chunk_axis:
            length = self.code.schedule.chunk_length
            start, trips = self.apply(ops.multiply, CHUNK, constant(length, I64)), length // step
            stop = self.apply(ops.minimum, self.apply(ops.add, start, constant(length, I64)), stop)
            is_last = self.apply(ops.equal, stop, constant(whole, I64))
        self.starts[axis] = start
        partials = self._runs(start, stop, trips, step, body, is_summed) if whole else {}
        if whole < size:
            self.tail = vector_constant([lane < size - whole for lane in range(step)], BOOL)
            self.tail = self.tail if is_last is None else self.apply(ops.bitwise_and, self.tail, is_last)
            self.used, self.is_ragged = size - whole, is_last is not None
            rest = body(constant(whole, I64))
            self.tail, self.used, self.is_ragged = None, self.lanes, False
            partials = {key: self.apply(key[1], partials[key], x) if whole else x for key, x in rest.items()}
        return partials

    def _interior(self) -> tuple[range, list[int]] | None:
        """Where most of a long vector axis passes the tests on it alone: that stretch, and those tests."""
        size = self.code.domain[self.order[-1]]
        stretch = range(size)
        tests: list[int] = []
        for number, node in enumerate(self.code.nodes):
            if node.op is Op.INSIDE and node.at is not None and node.at.terms == ((self.vector, 1),):
                common = range(
                    max(stretch.start, -node.at.constant), min(stretch.stop, node.data - node.at.constant)
                )
                if len(common) > max(size / 2, 8 * self.lanes):
                    stretch, tests = common, [*tests, number]
        return (stretch, tests) if tests else None

    def _by_region(self, counter: Register, stretch: range, tests: list[int]) -> Partials:
        """The innermost body twice: for the edges, and without masks for the rest."""
        offset = self.apply(ops.subtract, counter, constant(stretch.start, I64))._replace(dtype=_U64)
        is_inner = self.apply(ops.less_equal, offset, constant(len(stretch) - self.lanes, _U64))
        inner, edge, after = self.fresh("inner"), self.fresh("edge"), self.fresh("after")
        self.lines.append(f"br {is_inner}, label %{inner}, label %{edge}")
        ends = []
        for label in (inner, edge):
            self.passed = tests if label == inner else []
            self.start(label)
            ends.append((self._nest(len(self.order)), self.label))
            self.lines.append(f"br label %{after}")
        self.start(after)
        return {
            key: self.value(
                f"phi {x.type} {', '.join(f'[{own[key].name}, %{end}]' for own, end in ends)}",
                x.dtype,
                x.lanes,
            )
            for key, x in ends[0][0].items()
        }

    def _runs(
        self,
        start: Register,
        stop: Register,
        trips: int,
        step: int,
        body: Callable[[Register], Partials],
        split: bool,
    ) -> Partials:
        """A loop of at most `trips` steps. If it is to be `split`, a long one is a loop over shorter ones."""
        if trips == 1:
            return body(start)
        if not split or trips <= 2 * _RUN:
            return self.loop(start, stop, step, body)
        inner = _RUN ** math.ceil(math.log(trips / 2, _RUN) - 1)

        def run(first: Register) -> Partials:
            last = self.apply(ops.minimum, self.apply(ops.add, first, constant(inner * step, I64)), stop)
            return self._runs(first, last, inner, step, body, split)

        return self.loop(start, stop, inner * step, run)

    # Values

    def _node(self, node: Node, lanes: int) -> Register:
        args = [self.values[arg] for arg in node.args]
        if node.op is Op.CONST:
            return constant(np.frombuffer(node.data, node.dtype)[0], node.dtype)
        if node.at is not None and node.op is Op.LOAD:
            return self._load(
                node.data, node.at, node.dtype, lanes, args[0] if args and args[0] != TRUE else None
            )
        if node.at is not None:
            position = self._positions(node.at, lanes)._replace(dtype=_U64)
            return self.apply(ops.less, position, constant(node.data, position.dtype))
        if node.op is CpuOp.CHUNK:
            return CHUNK
        if node.op is CpuOp.RARELY:
            return self._rarely(node, *args)
        if node.op is ops.convert_p:
            return self.convert(args[0], node.dtype)
        if node.op is Op.REINTERPRET:
            return self.reinterpret(args[0], node.dtype)
        if node.op is not Op.CALL:
            return self.apply(node.op, *args)
        is_library = lanes == 1 and node.data in LIBRARY_FUNCTIONS
        return self.apply(node.data, *args) if is_library else self._ufunc(node, args, lanes)

    def _rarely(self, node: Node, usual: Register, is_rare: Register, x: Register) -> Register:
        before, rare, after = self.label, self.fresh("rare"), self.fresh("after")
        bits = self.assign(f"bitcast {is_rare} to i{is_rare.lanes}")
        self.lines.append(
            f"br i1 {self.assign(f'icmp eq i{is_rare.lanes} {bits}, 0')}, label %{after}, label %{rare}"
        )
        self.start(rare)
        # Each lane's result must not depend on its neighbours.
        mixed = self.apply(ops.select, is_rare, self._ufunc(node, [x], x.lanes), usual)
        self.lines.append(f"br label %{after}")
        self.start(after)
        return self.value(
            f"phi {usual.type} [{usual.name}, %{before}], [{mixed.name}, %{rare}]", usual.dtype, usual.lanes
        )

    def _ufunc(self, node: Node, args: list[Register], lanes: int) -> Register:
        dtypes = (*[x.dtype for x in args], node.dtype)
        cells = [self.reserve(type_name(_in_memory(dtype), lanes)) for dtype in dtypes]
        for x, cell in zip(args, cells, strict=False):
            self.lines.append(f"store {self.convert(self.widen(x, lanes), _in_memory(x.dtype))}, ptr {cell}")
        self.call_loop(numpy_loop(node.data.ufunc, dtypes), cells, [lanes], [d.itemsize for d in dtypes])
        stored = _in_memory(node.dtype)
        return self.convert(
            self.value(f"load {type_name(stored, lanes)}, ptr {cells[-1]}", stored, lanes), node.dtype
        )

    # Memory

    def _position(self, index: Affine) -> Register:
        """The index at the first lane. It is a vector only if it takes a vector of data."""
        total = None
        for symbol, by in index.terms:
            term = self.counters[symbol] if symbol >= 0 else self.convert(self.values[~symbol], I64)
            term = term if by == 1 else self.apply(ops.multiply, term, constant(by, I64))
            total = term if total is None else self.apply(ops.add, total, term)
        start = constant(index.constant, I64)
        return start if total is None else self.apply(ops.add, total, start) if index.constant else total

    def _positions(self, index: Affine, lanes: int) -> Register:
        if lanes == 1 or self.vector is None:
            return self._position(index)
        offsets = vector_constant([lane * index.stride(self.vector) for lane in range(lanes)], I64)
        return self.apply(ops.add, self._position(index), offsets)

    def _address(self, buffer: int, index: Affine, dtype: DType, lanes: int) -> tuple[str, bool]:
        """A pointer to consecutive entries, or else a vector of pointers; and which it is."""
        by_data = any(self.values[n].lanes > 1 for n in index.nodes)
        is_dense = lanes == 1 or (self.vector is not None and index.stride(self.vector) == 1 and not by_data)
        position = self._position(index) if is_dense else self._positions(index, lanes)
        return self.assign(
            f"getelementptr {type_name(dtype)}, ptr {self.buffers[buffer]}, {position}"
        ), is_dense

    def _spacing(self, index: Affine, lanes: int) -> int:
        """The distance between lanes that lie evenly, or else 0. Masks and gathers would be slow for those."""
        if lanes == 1 or self.vector is None or any(self.values[n].lanes > 1 for n in index.nodes):
            return 0
        return index.stride(self.vector)

    def _entries(self, buffer: int, index: Affine, dtype: DType, offsets: Iterable[int]) -> list[str]:
        first, _ = self._address(buffer, index, dtype, 1)
        return [self.assign(f"getelementptr {type_name(dtype)}, ptr {first}, i64 {n}") for n in offsets]

    def _load_spaced(self, buffer: int, index: Affine, dtype: DType, lanes: int, stride: int) -> Register:
        offsets = range(0, self.used * stride, stride)
        if abs(stride) <= 2 and self.used > 1:
            (address,), width = self._entries(buffer, index, dtype, [min(offsets)]), abs(offsets[-1]) + 1
            whole = self.value(f"load {type_name(dtype, width)}, ptr {address}, align 1", dtype, width)
            picks = [n - min(offsets) for n in offsets]
            return (
                whole
                if picks == list(range(lanes))
                else self.shuffle(whole, picks + picks[-1:] * (lanes - self.used))
            )
        result = Register("zeroinitializer", dtype, lanes)
        for lane, address in enumerate(self._entries(buffer, index, dtype, offsets)):
            entry = self.value(f"load {type_name(dtype)}, ptr {address}, align 1", dtype)
            result = self.value(f"insertelement {result}, {entry}, i32 {lane}", dtype, lanes)
        return result

    def _store_spaced(self, store: Store, value: Register, stride: int) -> None:
        if stride == 1 and self.used > 1:
            parts = [value if self.used == value.lanes else self.shuffle(value, list(range(self.used)))]
        else:
            parts = [self.value(f"extractelement {value}, i32 {i}", value.dtype) for i in range(self.used)]
        addresses = self._entries(store.buffer, store.at, value.dtype, range(0, len(parts) * stride, stride))
        self.lines += [
            f"store {x}, ptr {address}, align 1" for x, address in zip(parts, addresses, strict=True)
        ]

    def _mask(self, condition: Register | None, lanes: int) -> Register | None:
        if condition is None or self.tail is None:
            return self.tail if condition is None else self.widen(condition, lanes)
        return self.apply(ops.bitwise_and, condition, self.tail)

    def _load(
        self, buffer: int, index: Affine, dtype: DType, lanes: int, condition: Register | None
    ) -> Register:
        stored, mask = _in_memory(dtype), None if lanes == 1 else self._mask(condition, lanes)
        is_plain = condition is None and not self.is_ragged
        if is_plain and (stride := self._spacing(index, lanes)):
            return self.convert(self._load_spaced(buffer, index, stored, lanes, stride), dtype)
        type, (address, is_dense) = type_name(stored, lanes), self._address(buffer, index, stored, lanes)
        if lanes == 1 and condition is not None:  # where it is not wanted, read something harmless
            address = self.assign(f"select {condition}, ptr {address}, ptr %slots")
        # Floats fit a register, but wider integers beside them may take two. If LLVM can tell that the mask
        # of one half is all false, it reads that half unmasked, or aborts (seen in versions 20 and 22, AVX2).
        if is_dense and mask is not None and stored.kind != "f" and lanes * stored.itemsize > 32:
            mask = self.opaque(mask)
        if is_dense and mask is None:
            name = self.assign(f"load {type}, ptr {address}, align 1")
        else:
            kind, pointer = _masked("load", "gather", is_dense, stored, lanes)
            name = self.intrinsic(
                kind, type, (pointer, address), ("i32", "1"), _all_or(mask, lanes), (type, "zeroinitializer")
            )
        return self.convert(Register(name, stored, lanes), dtype)

    def _store(self, number: int, value: Register, depth: int) -> None:
        store: Store = self.code.stores[number]
        axes = store.at.axes(self.code.axes)
        if store.combine and self._lanes_of(axes) == 1:
            value = self.across_lanes(store.combine, value)
        if store.buffer is None:
            self.failures[number] = value
            return
        revisits = [
            self.apply(ops.not_equal, self.counters[a], self.starts[a])
            for a in self.order[:depth]
            if not axes >> a & 1
        ]
        if store.combine and (store.accumulates or revisits):
            old = self._load(store.buffer, store.at, value.dtype, value.lanes, None)
            if not store.accumulates:
                is_revisit = functools.reduce(functools.partial(self.apply, ops.bitwise_or), revisits)
                old = self.apply(ops.select, is_revisit, old, identity(store.combine, value.dtype))
            value = self.apply(store.combine, old, value)

        value = self.convert(value, _in_memory(value.dtype))
        mask = None if value.lanes == 1 else self.tail
        if not self.is_ragged and (stride := self._spacing(store.at, value.lanes)):
            return self._store_spaced(store, value, stride)
        address, is_dense = self._address(store.buffer, store.at, value.dtype, value.lanes)
        if is_dense and mask is None:
            self.lines.append(f"store {value}, ptr {address}, align 1")
        else:
            kind, pointer = _masked("store", "scatter", is_dense, value.dtype, value.lanes)
            operands = (value.type, value.name), (pointer, address), ("i32", "1"), _all_or(mask, value.lanes)
            self.intrinsic(kind, "void", *operands)


def kernel_frame(code: Code) -> Frame:
    frame = KernelFrame(code.parameters)
    frame.status = frame.kernel(code, frame.pointers).name
    return frame


def _in_memory(dtype: DType) -> DType:
    return _BYTE if dtype.kind == "b" else dtype


def _masked(dense: str, sparse: str, is_dense: bool, dtype: DType, lanes: int) -> tuple[str, str]:
    """The name of a masked intrinsic, and the type of its address."""
    if is_dense:
        return f"masked.{dense}.{mangled(dtype, lanes)}.p0", "ptr"
    return f"masked.{sparse}.{mangled(dtype, lanes)}.v{lanes}p0", f"<{lanes} x ptr>"


def _all_or(mask: Register | None, lanes: int) -> tuple[str, str]:
    return type_name(BOOL, lanes), "splat (i1 true)" if mask is None else mask.name
