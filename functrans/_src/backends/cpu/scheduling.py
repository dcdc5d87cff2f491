"""Choosing a kernel's loops. Each pass takes a kernel and gives an equal one that runs faster."""

import math

from functrans._src.backends.cpu.chunking import cut
from functrans._src.backends.cpu.code import Schedule
from functrans._src.backends.cpu.vector_math import inline_math
from functrans._src.backends.fuser.axes import coalesce, indices, unrolled
from functrans._src.backends.fuser.kernel import (
    Affine,
    Graph,
    Kernel,
    Node,
    Op,
    Store,
    copy_kernel,
    flat_index,
)
from functrans._src.ir import ArrayType, Var, real_dtype
from functrans._src.ir.types import contiguous_strides

# A buffer is worth laying out anew for a kernel that visits each of its entries this often.
_REUSE = 4
_MAX_UNROLLED_AXIS = 16
_MAX_UNROLLED_NODES = 500
_MIN_UNROLLED_POINTS = 256
_JAM, _MAX_JAMMED_NODES = 4, 16
_FAR = 512  # entries; points that lie so far apart in every buffer share nothing, and contend for the cache


def _lanes(kernel: Kernel, axis: int, vector_bytes: int) -> int:
    sizes = [node.dtype.itemsize for node in kernel.graph.nodes if node.dtype.kind == "f"]
    return min(vector_bytes // max(sizes, default=8), 1 << (kernel.domain[axis] - 1).bit_length())


def _own_axes(index: Affine) -> list[int]:
    return [symbol for symbol, _ in index.terms]


def _should_pack(kernel: Kernel, index: Affine, vector: int) -> bool:
    if index.nodes or index.stride(vector) in (0, 1):
        return False
    return _REUSE * math.prod(kernel.domain[axis] for axis in _own_axes(index)) <= math.prod(kernel.domain)


def _is_packable(store: Store) -> bool:
    return store.combine is not None and not store.accumulates


def _cost(kernel: Kernel, vector: int, lanes: int) -> float:
    """About how many instructions the kernel takes with this vector axis."""
    graph, domain = kernel.graph, kernel.domain

    def access(index: Affine, packable: bool) -> float:
        by_data = any(graph.axes[number] >> vector & 1 for number in index.nodes)
        if index.stride(vector) in (0, 1) and not by_data:
            return 1
        return 1 + 2 * lanes / _REUSE**2 if packable and _should_pack(kernel, index, vector) else 2 * lanes

    steps = math.prod(domain) / domain[vector] * math.ceil(domain[vector] / lanes)
    each = sum(
        access(n.at, not n.args) if n.at and n.op is Op.LOAD else 8 if n.op is Op.CALL else 0.5
        for n in graph.nodes
    )
    total = 0.0
    for store in kernel.stores:
        axes = store.at.axes(graph.axes)
        if axes >> vector & 1:
            each += access(store.at, _is_packable(store))
        else:  # the lanes are combined once for each entry
            total += (
                2 * math.log2(lanes) * math.prod(size for axis, size in enumerate(domain) if axes >> axis & 1)
            )
    return total + steps * each


def choose_vector_axis(kernel: Kernel, vector_bytes: int) -> int | None:
    axes = list(range(len(kernel.domain)))
    if kernel.ordered:  # the lanes of one vector must never write the same entry
        (store,) = kernel.stores
        by_data = [kernel.graph.axes[number] for number in store.at.nodes]
        axes = [a for a in axes[-1:] if store.at.stride(a) and not any(used >> a & 1 for used in by_data)]
    return min(
        reversed(axes), key=lambda axis: _cost(kernel, axis, _lanes(kernel, axis, vector_bytes)), default=None
    )


def pack(kernel: Kernel, vector: int) -> tuple[list[Kernel], Kernel, list[Kernel]]:
    """Give small, much-used buffers a layout that is dense along the vector axis. Returns the copies around it too."""
    before: list[Kernel] = []
    after: list[Kernel] = []

    def packed(buffer: Var, index: Affine, copies: list[Kernel]) -> tuple[Var, Affine]:
        axes = sorted(_own_axes(index), key=lambda axis: axis == vector)
        shape = tuple(kernel.domain[axis] for axis in axes)
        scratch, own = (
            Var(ArrayType(shape, real_dtype(buffer.type.dtype))),
            [Affine.of(i) for i in range(len(axes))],
        )
        ends = (
            (buffer, flat_index(own, [index.stride(a) for a in axes], index.constant)),
            (scratch, flat_index(own, contiguous_strides(shape))),
        )
        copies.append(copy_kernel(shape, *(ends if copies is before else ends[::-1])))
        return scratch, flat_index([Affine.of(axis) for axis in axes], contiguous_strides(shape))

    def replace(graph: Graph, node: Node) -> int | None:
        if (
            node.op is not Op.LOAD
            or node.args
            or node.at is None
            or not _should_pack(kernel, node.at, vector)
        ):
            return None
        return graph.load(*packed(node.data, node.at, before))

    if not any(_should_pack(kernel, index, vector) for index in indices(kernel)):
        return before, kernel, after
    result = kernel.rebuilt(replace=replace)
    result.stores = [
        Store(*packed(s.buffer, s.at, after), s.node, s.combine)
        if _is_packable(s) and _should_pack(kernel, s.at, vector)
        else s
        for s in result.stores
    ]
    return before, result, after


def jam(kernel: Kernel, vector: int) -> Kernel:
    """Give a small reduction a last axis of a few rows to unroll. They share loads, and their sums run side by side."""
    domain, nodes = kernel.domain, kernel.graph.nodes
    rows = [axis for axis, size in enumerate(domain) if axis != vector and size > _MAX_UNROLLED_AXIS]
    is_small = len(nodes) <= _MAX_JAMMED_NODES and all(node.op is not Op.CALL for node in nodes)
    if len(domain) != 2 or not rows or domain[rows[0]] % _JAM or kernel.ordered or not is_small:
        return kernel
    if not any(store.combine for store in kernel.stores) or math.prod(domain) < _JAM * _MIN_UNROLLED_POINTS:
        return kernel
    shape = [size if axis == vector else size // _JAM for axis, size in enumerate(domain)]
    return kernel.rebuilt(
        (*shape, _JAM), {vector: Affine.of(vector), rows[0]: Affine(0, ((rows[0], _JAM), (2, 1)))}
    )


def unroll(kernel: Kernel, vector: int) -> tuple[Kernel, int]:
    """Write out short axes, so that their points share work. Returns the vector axis's new number too."""
    domain, short = kernel.domain, []
    nodes = sum(20 if node.op is Op.CALL else 1 for node in kernel.graph.nodes)
    for axis in sorted(range(len(domain)), key=domain.__getitem__):
        if (
            axis != vector
            and any(abs(index.stride(axis)) < _FAR for index in indices(kernel))
            and domain[axis] <= _MAX_UNROLLED_AXIS
            and nodes * domain[axis] <= _MAX_UNROLLED_NODES
        ):
            short.append(axis)
            nodes *= domain[axis]
    rest = tuple(size for axis, size in enumerate(domain) if axis not in short)
    if not short or kernel.ordered or math.prod(rest) < _MIN_UNROLLED_POINTS:
        return kernel, vector
    return unrolled(kernel, short), vector - sum(axis < vector for axis in short)


def loop_order(kernel: Kernel, vector: int, lanes: int) -> tuple[int, ...]:
    """The vector axis goes innermost, unless it is short and reductions can run inside it, in registers."""
    others = [axis for axis in range(len(kernel.domain)) if axis != vector]
    kept = [store.at.axes(kernel.graph.axes) for store in kernel.stores]
    if kernel.ordered or kernel.domain[vector] > 8 * lanes or not all(axes >> vector & 1 for axes in kept):
        return (*others, vector)
    inner = [axis for axis in others if not any(axes >> axis & 1 for axes in kept)]
    return (*[axis for axis in others if axis not in inner], vector, *inner)


def schedule(kernel: Kernel, vector_bytes: int) -> list[tuple[Kernel, Schedule]]:
    """The kernel with its loops chosen, among any copies that it needs before and after."""
    kernel = coalesce(kernel)
    vector = choose_vector_axis(kernel, vector_bytes)
    before: list[Kernel] = []
    after: list[Kernel] = []
    if vector is None:
        loops = Schedule(tuple(range(len(kernel.domain))), None, 1)
    else:
        lanes = _lanes(kernel, vector, vector_bytes)
        before, kernel, after = pack(kernel, vector)
        kernel, vector = unroll(jam(kernel, vector), vector)
        kernel = inline_math(kernel, vector)
        loops = Schedule(loop_order(kernel, vector, lanes), vector, lanes)
    clearers, kernel, loops, combiners = cut(kernel, loops)
    around = [
        [step for other in group for step in schedule(other, vector_bytes)]
        for group in (before + clearers, combiners + after)
    ]
    return [*around[0], (kernel, loops), *around[1]]
