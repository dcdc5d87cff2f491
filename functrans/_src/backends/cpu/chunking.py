"""Cutting a large kernel's loop over one axis into chunks for threads.

The cut depends on the kernel alone, and partial sums are added in the chunks' order, so the result has the
same bits with any number of threads.
"""

import math

import numpy as np

from functrans._src.backends.cpu.code import CpuOp, Schedule
from functrans._src.backends.fuser.kernel import (
    Affine,
    Graph,
    Kernel,
    Node,
    Op,
    Store,
    copy_kernel,
    domain_of,
    flat_index,
)
from functrans._src.ir import ArrayType, Var

# In instructions: a chunk takes some microseconds, against a fraction of one to hand it over.
_CHUNK_WORK = 25_000
_MIN_CHUNKS, _ENOUGH, AT_ONCE = 3, 16, 64
# The chunks that are handed out at once take about a tenth of a second at most, so that Ctrl-C is prompt.
_MAX_CHUNK_WORK, _MAX_CHUNKS = 2**22, 2**14
_MAX_PARTIALS = 2**22  # entries; further chunks may not take more
_LINE = 64


def _work(kernel: Kernel, loops: Schedule) -> int:
    graph = kernel.graph
    innermost = [
        node for node, axes in zip(graph.nodes, graph.axes, strict=True) if axes >> loops.order[-1] & 1
    ]

    def cost(node: Node) -> int:
        if node.op is not Op.LOAD or node.at is None:
            return 5 * loops.lanes if node.op is Op.CALL else 1
        return 4 if loops.vector is None or abs(node.at.stride(loops.vector)) <= 1 else 3 * loops.lanes

    each = sum(map(cost, innermost))
    return (each + 4 * len(kernel.stores)) * math.prod(kernel.domain) // loops.lanes


def _combiner(partial: Var, store: Store) -> Kernel:
    domain, index = domain_of(partial.type.shape)
    source = flat_index(index, (store.buffer.type.size, 1))
    kernel = copy_kernel(domain, (partial, source), (store.buffer, index[1]), store.combine)
    kernel.stores = [kernel.stores[0]._replace(accumulates=store.accumulates)]
    return kernel


def _zeros(partial: Var) -> Kernel:
    graph = Graph((partial.type.size,))
    return Kernel(graph, [Store(partial, Affine.of(0), graph.constant(0, partial.type.dtype))])


def _shared(kernel: Kernel, axis: int) -> dict[Var, Store]:
    """The buffers in which different places along the axis may write one entry."""
    by_data = [kernel.graph.axes[number] for store in kernel.stores for number in store.at.nodes]
    may_collide = kernel.ordered and any(axes >> axis & 1 for axes in by_data)
    return {
        s.buffer: s
        for s in kernel.stores
        if s.buffer is not None and (may_collide or not s.at.axes(kernel.graph.axes) >> axis & 1)
    }


def _most_chunks(kernel: Kernel, loops: Schedule, axis: int) -> int:
    shared, size = _shared(kernel, axis), kernel.domain[axis]
    if any(store.combine is None for store in shared.values()):
        return 0
    entries = sum(buffer.type.size for buffer in shared)
    # Chunks of the innermost loop keep to cache lines of their own.
    least = _LINE if axis == loops.order[-1] != loops.order[0] else loops.lanes if axis == loops.vector else 1
    points_per_entry = 4 if kernel.ordered else 16
    most = max(AT_ONCE, _MAX_PARTIALS // (entries + 1))
    return min(size // least, math.prod(kernel.domain) // (points_per_entry * entries + 1), most)


def cut(kernel: Kernel, loops: Schedule) -> tuple[list[Kernel], Kernel, Schedule, list[Kernel]]:
    """The kernel in chunks if that pays, between the kernels that clear and combine what the chunks reduce."""
    work = _work(kernel, loops) if kernel.domain else 0
    wanted = max(min(AT_ONCE, work // _CHUNK_WORK), min(_MAX_CHUNKS, work // _MAX_CHUNK_WORK))
    if wanted < _MIN_CHUNKS:
        return [], kernel, loops, []
    # The outermost loop that gives enough of them.
    axis = max(loops.order, key=lambda axis: min(_ENOUGH, wanted, _most_chunks(kernel, loops, axis)))
    if (chunks := min(wanted, _most_chunks(kernel, loops, axis))) < _MIN_CHUNKS:
        return [], kernel, loops, []
    step, shared = loops.lanes if axis == loops.vector else 1, _shared(kernel, axis)
    trips = kernel.domain[axis] // step
    length = -(-trips // (chunks - chunks % 2))  # most machines have an even number of threads
    chunks = -(-trips // length)

    kernel = kernel.rebuilt()
    number = Affine.of(~kernel.graph.add(Node(CpuOp.CHUNK, np.dtype(np.int64))))
    partials = {buffer: Var(ArrayType((chunks, buffer.type.size), buffer.type.dtype)) for buffer in shared}
    kernel.stores = [
        s._replace(buffer=partials[s.buffer], at=Affine.combine(0, [(s.at, 1), (number, s.buffer.type.size)]))
        if s.buffer in shared
        else s
        for s in kernel.stores
    ]
    return (
        [_zeros(partials[buffer]) for buffer, store in shared.items() if store.accumulates],
        kernel,
        loops._replace(chunks=chunks, chunk_axis=axis, chunk_length=length * step),
        [_combiner(partials[buffer], store) for buffer, store in shared.items()],
    )
